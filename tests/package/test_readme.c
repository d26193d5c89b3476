/* Runs the README's shell commands, the tutorial included, as one script on real KVM. */
#include <libgen.h>
#include <string.h>

#include "base/mem.h"
#include "base/wire.h"
#include "tests/rig/host.h"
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
 * Keeps the daemon out of root's real folders, and suits the guest and the waits to an emulated machine. In
 * every blkvm command but `run`, the README gives --api-sock first, so $3 is the socket.
 */
static const char prelude[] =
	"blkd() { exec setpriv --pdeathsig KILL blkd --data-dir data --cache-size 64M \"$@\"; }\n"
	"blkvm() {\n"
	"	[ $1 != run ] || exec setpriv --pdeathsig KILL blkvm \"$@\" --cmdline '" SANDBOX_CMDLINE "'\n"
	"	until [ -S $3 ]; do kill -0 $!; sleep 0.1; done\n"
	"	command blkvm $1 --wait 5m \"${@:2}\"\n"
	"}\n";

/* Prints what the tutorial has left: the names of the volumes, and the word in the one that won. */
static const char epilogue[] = "echo volumes: $(blkctl list | awk 'NR > 1 { print $1 }')\n"
			       "blkctl export best best.raw\n"
			       "PATH=$PATH:/usr/sbin:/sbin\n"
			       "e2fsck -p -E journal_only best.raw || true\n"
			       "echo word: $(debugfs -R 'cat /word' best.raw)\n";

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

static void the_readme_gets_from_an_image_to_a_tree_search(void)
{
	const char *dir = temp_dir(), *bin = dirname(rig_format("%s", program_need("blkd")));
	struct process *shell;

	RUN_OK("qemu-img", "convert", "-O", "qcow2", sandbox_root_image(NULL),
	       rig_format("%s/image.qcow2", dir));
	shell = process_start((struct process_spec){
		.argv = LIST("env", "-C", dir, "bash", "-exc", readme_script()),
		.env = LIST(rig_format("PATH=%s:%s", bin, getenv("PATH")),
			    rig_format("BLKD_SOCKET=%s/blkd.sock", dir),
			    rig_format("BLKVM_GUEST_DIR=%s", sandbox_file("cloud", "."))) });
	assert_int_equal(process_wait_long(shell), 0);
	assert_contains(process_log(shell), "\nhello from the fork\n");
	assert_contains(process_log(shell), "box@greeted");
	assert_contains(process_log(shell), "\nvolumes: base best box scratch\n");
	assert_contains(process_log(shell), "\nword: banana\n");
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		rig_test(the_readme_gets_from_an_image_to_a_tree_search),
	};

	(void)argc;
	kvm_enter(argv);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
