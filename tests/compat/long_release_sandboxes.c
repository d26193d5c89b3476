/*
 * Tests blkvm's compatibility with the first release, on real KVM. A running guest goes back and forth
 * between the two versions, whichever of them booted it and gave it its agent. The first release showed its
 * guests more CPU features, and they must keep them.
 */
#include <string.h>

#include "tests/compat/release.h"
#include "tests/rig/rig.h"
#include "tests/vmm-shim/builds.h"
#include "tests/vmm-shim/saving.h"

#define THIS_BUILD "blkvm"

static struct sandbox start(const char *blkvm, const struct node *node, const char *const *args)
{
	struct build first = { blkvm, "build/first-release/guest" };

	return build_start(strcmp(blkvm, THIS_BUILD) == 0 ? build_of_this_tree() : first, node, args);
}

/* The first program boots the guest, and each of the others restores what the one before it saved. */
static void pass_a_guest_along(const char *const *programs)
{
	struct node *node = NODE(.cache_size = "512M");
	struct sandbox box;
	unsigned count;

	CTL_OK(node, "import", "root", sandbox_root_image(NULL));
	CTL_OK(node, "create", "counts", "--size", "1G");
	box = start(*programs, node,
		    LIST("run", "--cpus", "2", "--memory", "256M", "--cmdline", SANDBOX_CMDLINE, "--volume",
			 "root", "--volume", "counts"));
	sandbox_await_boot(&box);
	counter_start(&box);
	for (unsigned turn = 1; programs[turn]; turn++) {
		const char *name = rig_format("turn%u", turn);

		count = counter_await_progress(&box);
		SNAPSHOT(&box, name);
		sandbox_halt(&box);
		assert_return_code(process_wait(box.process), 0);
		box = STEP(start(programs[turn], node, LIST("restore", name)));
		assert_true(counter_await_progress(&box) > count);
		assert_null(strstr(process_log(box.process), "the guest expects"));
	}
	counter_stop(&box);
	sandbox_stop(&box);
}

static void a_guest_of_the_release_goes_on_under_this_build_and_back(void)
{
	const char *old = rig_format("%s/blkvm", release());

	pass_a_guest_along(LIST(old, THIS_BUILD, THIS_BUILD, old));
}

static void a_guest_of_this_build_goes_on_under_the_release_and_back(void)
{
	pass_a_guest_along(LIST(THIS_BUILD, rig_format("%s/blkvm", release()), THIS_BUILD));
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_guest_of_the_release_goes_on_under_this_build_and_back),
		rig_test(a_guest_of_this_build_goes_on_under_the_release_and_back),
	};

	(void)argc;
	kvm_enter(argv);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
