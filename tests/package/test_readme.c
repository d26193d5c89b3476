/*
 * Runs the README's shell commands, the tutorial included, as one script on real KVM, as an ordinary user.
 * The image comes from a registry on loopback, and the network namespace has no way out.
 */
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/mem.h"
#include "base/wire.h"
#include "tests/images/layout.h"
#include "tests/images/user.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"
#include "tests/vmm-shim/sandbox.h"

#define BLOCK_START "\n```sh\n"

/* The README's lines that begin with one of these build or install, and are skipped. Each names its test. */
static const char *const done_elsewhere[] = {
	"make demo ",			  /* guest/test_restore */
	"make test ",			  /* is what runs this */
	"make deps deb ",		  /* test_install */
	"sudo apt install ./build/blkd_", /* likewise, but unpacked */
	"blkvm setup ",			  /* mk/vmm.mk, for sandbox_file */
};

/*
 * Keeps the daemon small, and suits the guest and the waits to an emulated machine. In
 * every blkvm command but `run`, the README gives --api-sock first, so $3 is the socket.
 */
static const char prelude[] =
	"export BLKVM_GUEST_DIR=$HOME/guest; set -x\n"
	"blkd() { exec setpriv --pdeathsig KILL blkd --data-dir data --cache-size 64M \"$@\"; }\n"
	"blkvm() {\n"
	"	[ $1 != run ] || exec setpriv --pdeathsig KILL blkvm \"$@\" --cmdline '" SANDBOX_CMDLINE "'\n"
	"	until [ -S $3 ]; do kill -0 $!; sleep 0.1; done\n"
	"	command blkvm $1 --wait 5m \"${@:2}\"\n"
	"}\n";

/* Prints what the tutorial has left: the names of the volumes, and the file that it copied out. */
static const char epilogue[] = "echo volumes: $(blkctl list | awk 'NR > 1 { print $1 }')\n"
			       "echo copied: $(cat hello.txt)\n";

static bool is_done_elsewhere(const char *line)
{
	for (size_t i = 0; i < ARRAY_LEN(done_elsewhere); i++)
		if (str_starts(line, done_elsewhere[i]))
			return true;
	return false;
}

static const char *readme_script(void)
{
	AUTO_BUF struct buf script = { 0 };
	char *rest = temp_read("README.md", NULL);

	buf_printf(&script, "%s", prelude);
	while ((rest = strstr(rest, BLOCK_START))) {
		rest += strlen(BLOCK_START);
		for (const char *line; !str_starts(line = strsep(&rest, "\n"), "```");)
			if (!is_done_elsewhere(line))
				buf_printf(&script, "%s\n", line);
	}
	return rig_format("%s%s", script.data, epilogue);
}

/* The initramfs's busybox stands in for Debian. */
static void push_image(const char *home)
{
	const char *tree = temp_dir(), *layout = rig_format("%s/layout", home);
	struct buf tar = { 0 };
	struct output base;

	RUN_OK("cpio", "--quiet", "-i", "--no-preserve-owner", "-D", tree, "-F",
	       rig_format("%s/guest/initrd.cpio", home), "--nonmatching", "modules*", "init");
	base = RUN("tar", "-c", "-C", tree, ".");
	assert_int_equal(base.status, 0);
	buf_put(&tar, base.out, base.out_len);
	layout_make(layout);
	layout_index(layout, layout_tag(layout_sample(layout, layout_layer(layout, &tar, "gzip")), "sample"));
	/*
	 * The README's own name is tried only once skopeo has shown that it obeys the user's registries.conf.
	 */
	USER_OK("registry=%s; skopeo copy -q --dest-tls-verify=false oci:layout "
		"docker://$registry/library/debian:12;"
		"skopeo inspect --raw --tls-verify=false docker://$registry/alias/library/debian:12",
		registry_start(false));
}

static void the_readme_gets_from_a_registry_to_the_files_of_a_fork(void)
{
	const char *home = user_home(LIST("blkd", "blkctl", "blkvm")), *log;
	struct process *shell;

	RUN_OK("install", "-D", "-t", rig_format("%s/guest", home), sandbox_file("cloud", "vmlinuz"),
	       sandbox_file("cloud", "initrd.cpio"));
	RUN_OK("ip", "link", "set", "lo", "up");
	push_image(home);
	shell = process_start(user_command(readme_script()));
	assert_int_equal(process_wait_long(shell), 0);
	log = process_log(shell);
	assert_contains(log, "\n" SAMPLE_GREETING "\nhello from the fork\n");
	assert_contains(log, "box@greeted");
	assert_contains(log, "\nA /hello\n");
	assert_contains(log, "\nA /word\n");
	assert_contains(log, "blkctl cat best:/word\nbanana\n");
	assert_contains(log, "\nvolumes: base best box scratch\n");
	assert_contains(log, "\ncopied: hello from the fork\n");
}

/* Whether only root can open /dev/kvm, even with its group. */
static bool kvm_is_roots_alone(void)
{
	struct stat kvm;

	return stat("/dev/kvm", &kvm) < 0 ||
	       !((kvm.st_mode & S_IWOTH) || (kvm.st_gid && kvm.st_mode & S_IWGRP));
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		rig_test(the_readme_gets_from_a_registry_to_the_files_of_a_fork),
	};

	(void)argc;
	if (geteuid() == 0 && kvm_is_roots_alone())
		kvm_enter_nested(argv);
	else
		kvm_enter(argv);
	if (getenv(RIG_NESTED_MARK))
		assert_return_code(chmod("/dev/kvm", 0666), 0);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
