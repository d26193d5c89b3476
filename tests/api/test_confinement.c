/* The seccomp filter, by itself and in the daemon; and the daemon as an ordinary user. */
#include <asm/termbits.h>
#include <glob.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/mem.h"
#include "blkd/daemon/confine.h"
#include "tests/objstore/servers.h"
#include "tests/rig/host.h"
#include "tests/rig/node.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"

#define NOBODY 65534

/* Runs in a copy of this program, and prints what it could do. */
static _Noreturn void probe(bool may_run_programs)
{
	if (confine_process(may_run_programs, NULL) < 0)
		_exit(1);
	printf("listed=%d refused=%d ", socket(AF_UNIX, SOCK_STREAM, 0) >= 0, confine_has_refused());
	printf("unlisted=%d ", personality(0xffffffff) >= 0 || errno != ENOSYS);
	printf("family=%d ", socket(AF_PACKET, SOCK_DGRAM, 0) >= 0 || errno != ENOSYS);
	printf("refused=%d ", confine_has_refused());
	fflush(stdout);
	execl("/bin/echo", "echo", "ran", NULL);
	_exit(0);
}

static void an_unlisted_call_fails_and_is_logged(void)
{
	const char *self = rig_keep(realpath("/proc/self/exe", NULL));
	struct output output = RUN(self, "alone");

	assert_string_equal(output.out, "listed=1 refused=0 unlisted=0 family=0 refused=1 ");
	assert_contains(output.err, "refused the system call personality");
	assert_string_equal(RUN_OK(self, "programs"),
			    "listed=1 refused=0 unlisted=0 family=0 refused=1 ran\n");
}

/* Also runs in a copy of this program. The calls' arguments are invalid, so none has an effect. */
static _Noreturn void probe_as_newer_libraries(void)
{
	if (confine_process(false, NULL) < 0)
		_exit(1);
	syscall(452 /* fchmodat2 */, -1, NULL, 0, 0);
	syscall(454 /* futex_wake */, NULL, 0, 0, -1);
	syscall(SYS_openat2, -1, NULL, NULL, 0);
	ioctl(-1, TCGETS2, NULL);
	prctl(PR_CAPBSET_READ, -1);
	printf("ring=%d ", syscall(SYS_io_uring_setup, 0, NULL) >= 0 || errno != ENOSYS);
	printf("refused=%d", confine_has_refused());
	fflush(stdout);
	_exit(0);
}

static void what_newer_libraries_call_is_not_refused(void)
{
	assert_string_equal(RUN_OK(rig_keep(realpath("/proc/self/exe", NULL)), "newer"), "ring=0 refused=0");
}

/* Also runs in a copy. A process can have one listener for refusals, and some containers install theirs. */
static _Noreturn void probe_beside_a_listener(void)
{
	struct sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);

	/* Not through libseccomp, which would remember the listener and ask for no second one. */
	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
	    syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER,
		    &(struct sock_fprog){ 1, &allow }) < 0)
		_exit(2);
	probe(false);
}

static void beside_another_listener_refusals_go_unlogged(void)
{
	assert_string_equal(RUN_OK(rig_keep(realpath("/proc/self/exe", NULL)), "beside"),
			    "listed=1 refused=0 unlisted=0 family=0 refused=0 ");
}

static void expect_confined(const struct process *process)
{
	glob_t threads;

	assert_int_equal(glob(rig_format("/proc/%d/task/*/status", process->pid), 0, NULL, &threads), 0);
	assert_true(threads.gl_pathc > 2);
	for (size_t i = 0; i < threads.gl_pathc; i++) {
		struct output status = RUN("cat", threads.gl_pathv[i]);

		if (status.status == 0) /* else the thread has ended */
			assert_contains(status.out, "NoNewPrivs:\t1\nSeccomp:\t2\n");
	}
	globfree(&threads);
}

/* Runs the program from a folder of the other user's, who may have no access to the checkout. */
static struct process_spec as_user(const char *home, const char *program, const char *const *arguments)
{
	const char *const *drop = geteuid() ? NULL
					    : LIST("setpriv", "--reuid=65534", "--regid=65534",
						   "--clear-groups", "--pdeathsig=keep");

	return (struct process_spec){
		.argv = list_join(list_join(drop, LIST(rig_format("%s/%s", home, program))), arguments),
		.env = list_join(LIST(rig_format("HOME=%s", home), rig_format("TMPDIR=%s", home),
				      "XDG_DATA_HOME", "XDG_RUNTIME_DIR"),
				 NULL),
	};
}

static void an_ordinary_user_needs_no_paths(void)
{
	char *home = rig_format("/tmp/blkd-user-XXXXXX");
	struct process_spec command;
	struct process *daemon;

	assert_non_null(mkdtemp(home));
	RUN_OK("cp", program_need("blkd"), program_need("blkctl"), home);
	RUN_OK("tar", "-cf", rig_format("%s/files.tar", home), "--owner=1234", "--group=5678", "Makefile");
	RUN_OK("chmod", "-R", "a+rX", home);
	assert_true(geteuid() || chown(home, NOBODY, NOBODY) == 0);
	command = as_user(home, "blkd", LIST("--cache-size", "64M"));
	command.graceful = true;
	daemon = process_start(command);
	WAIT_UNTIL((process_check(daemon), command_run(as_user(home, "blkctl", LIST("status"))).status == 0));
	command_check(as_user(home, "blkctl", LIST("import", "a", rig_format("%s/files.tar", home))));
	assert_contains(command_check(as_user(home, "blkctl", LIST("attach", "a"))),
			rig_format("%s/.local/state/blkd/blkd.d/a.", home));
	command_check(as_user(home, "blkctl", LIST("export", "a", rig_format("%s/a.raw", home))));
	assert_contains(RUN_OK("debugfs", "-R", "stat Makefile", rig_format("%s/a.raw", home)),
			"User:  1234   Group:  5678");
	assert_true(path_exists(rig_format("%s/.local/share/blkd/store", home)));
	expect_confined(daemon);
	assert_int_equal(process_stop(daemon, SIGTERM), 0);
	temp_remove(home);
}

static void tls_names_and_a_credential_process_work_under_the_filter(void)
{
	struct s3_site site = minio_tls_site(), plain = minio_site("");
	const char *config = temp_path("config"), *keys = temp_path("keys");
	const char *text = "{\"Version\": 1, \"AccessKeyId\": \"" S3_TEST_KEY_ID
			   "\", \"SecretAccessKey\": \"" S3_TEST_SECRET "\"}";
	struct node *node;

	temp_write(keys, text, strlen(text));
	text = rig_format("[default]\ncredential_process = sh -c \"cat %s | cat\"\n", keys);
	temp_write(config, text, strlen(text));
	node = NODE(.store = site.url,
		    .env = list_join(site.env, LIST("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY",
						    rig_format("AWS_CONFIG_FILE=%s", config))));
	CTL_OK(node, "import", "a", keys);
	expect_confined(node->process);
	assert_null(strstr(node_log(node), "seccomp"));

	node = NODE(.store = plain.url, .options = LIST("--io-engine", "aio"),
		    .env = list_join(plain.env,
				     LIST(rig_format("AWS_ENDPOINT_URL=http://localhost:%u", plain.port))));
	CTL_OK(node, "import", "a", keys);
	assert_null(strstr(node_log(node), "seccomp"));
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		rig_test(an_unlisted_call_fails_and_is_logged),
		rig_test(what_newer_libraries_call_is_not_refused),
		rig_test(beside_another_listener_refusals_go_unlogged),
		rig_test(an_ordinary_user_needs_no_paths),
		rig_test(tls_names_and_a_credential_process_work_under_the_filter),
	};

	if (argc == 2 && strcmp(argv[1], "newer") == 0)
		probe_as_newer_libraries();
	if (argc == 2 && strcmp(argv[1], "beside") == 0)
		probe_beside_a_listener();
	if (argc == 2)
		probe(strcmp(argv[1], "programs") == 0);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
