/*
 * A real sandbox goes on in a second region after the first is lost. It counts in memory and on disk, so a
 * replica that mixed two instants would show.
 *
 * MinIO would crawl under emulation, so the stores, the copy and `place` run on this machine. The sandbox's
 * host in each region is a guest with KVM, which runs this program again and can reach only its own region's
 * store.
 */
#include <stdlib.h>
#include <string.h>

#include "tests/fleet/regions.h"
#include "tests/guest/guest.h"
#include "tests/vmm-shim/saving.h"

#define STORE_ADDRESS "10.0.0.4:9000"

static const char *self;
static struct region one, two;

static struct node *start_daemon(void)
{
	return NODE(.store = "s3://bucket", .cache_size = "256M",
		    .env = list_join(LIST("AWS_ACCESS_KEY_ID=" S3_TEST_KEY_ID,
					  "AWS_SECRET_ACCESS_KEY=" S3_TEST_SECRET,
					  "AWS_ENDPOINT_URL=http://" STORE_ADDRESS, "AWS_REGION=us-east-1"),
				     NULL));
}

/* The command is the same in both regions. */
static struct sandbox resume(const struct node *node)
{
	struct sandbox box = sandbox_resume(node, LIST("job", "--from", "ready", "--every", "0"));

	sandbox_await_boot(&box);
	return box;
}

static void runs_until_its_host_dies(void)
{
	struct node *node = start_daemon();
	struct sandbox box;

	CTL_OK(node, "import", "root", sandbox_root_image(NULL));
	CTL_OK(node, "create", "counts", "--size", "1G");
	box = sandbox_run((struct process_spec){ 0 }, LIST("--memory", "128M", "--socket", node->socket,
							   "--volume", "root", "--volume", "counts"));
	sandbox_await_boot(&box);
	counter_start(&box);
	SNAPSHOT(&box, "ready", "--wait");
	sandbox_halt(&box);

	box = STEP(resume(node));
	sandbox_check(&box, "echo saved >/dev/shm/mark");
	counter_await_progress(&box);
	SNAPSHOT(&box, "job");
	sandbox_check(&box, "echo lost >/dev/shm/mark");
	node_kill(node);
	process_stop(box.process, SIGKILL);
}

static void goes_on_from_the_replica(void)
{
	struct sandbox box = resume(start_daemon());

	assert_string_equal(sandbox_check(&box, "cat /dev/shm/mark"), "saved");
	counter_await_progress(&box);
	assert_int_equal(process_stop(box.process, SIGTERM), 0);
}

static void run_in(const struct region *region, const char *test)
{
	/* With restrict=on, QEMU drops every packet but those of the forwarded port. */
	const char *network = rig_format("user,model=virtio-net-pci,restrict=on,ipv6=off,net=10.0.0.0/16,"
					 "guestfwd=tcp:" STORE_ADDRESS "-cmd:busybox nc 127.0.0.1 %u",
					 region->minio.port);
	struct guest *host = GUEST(.with_kvm = true, .qemu_options = LIST("-nic", network));

	guest_check(host, "ip link set eth0 up && ip address add 10.0.0.15/16 dev eth0");
	assert_int_equal(guest_relay(host, nested_line(LIST(self, test))), 0);
	guest_kill(host);
}

static void await_ranking(const char *nodes)
{
	WAIT_UNTIL(strcmp(ranked_nodes(regions_place(&one, &two, LIST("job", "--region", "one"))), nodes) ==
		   0);
}

static void a_sandbox_goes_on_in_the_second_region(void)
{
	struct process *follower;

	regions_start(&one, &two);
	follower = process_start(node_command(
		one.node, LIST("copy", "--all", "--to", OTHER_STORE, "--follow", "--interval", "1s")));
	run_in(&one, "runs_until_its_host_dies");
	WAIT_UNTIL((process_check(follower), series_number(two.node, "job") == 2));
	STEP(await_ranking("one two "));

	process_stop(one.minio.process, SIGKILL);
	STEP(await_ranking("two "));
	process_stop(follower, SIGKILL);
	node_kill(one.node);
	STEP(CTL_OK(two.node, "verify", "job"));
	run_in(&two, "goes_on_from_the_replica");
	assert_int_equal(series_number(two.node, "job"), 3);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = { rig_test(a_sandbox_goes_on_in_the_second_region) };
	const struct CMUnitTest in_guests[] = { rig_test(runs_until_its_host_dies),
						rig_test(goes_on_from_the_replica) };

	self = argv[0];
	if (!getenv(RIG_NESTED_MARK))
		return cmocka_run_group_tests(tests, NULL, NULL);
	assert_int_equal(argc, 2);
	cmocka_set_test_filter(argv[1]);
	return cmocka_run_group_tests(in_guests, NULL, NULL);
}
