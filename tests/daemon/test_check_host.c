/* What `blkd --check` finds on hosts that lack something, and whether the daemon then agrees. */
#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <sched.h>
#include <seccomp.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/timex.h>
#include <unistd.h>

#include "base/mem.h"
#include "tests/daemon/findings.h"
#include "tests/e2e/powerfs.h"
#include "tests/rig/host.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"

#define NEW_NODE(...) node_new((struct node_spec){ __VA_ARGS__ })

/* The hooks below set up each condition in the child process only. If one fails, the child exits with 126. */
static void must(bool succeeded)
{
	if (!succeeded)
		_exit(126);
}

struct ban {
	int call;
	uint32_t action;
	int second_call;
};

static void apply_ban(void *arg)
{
	const struct ban *ban = arg;
	scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);

	must(seccomp_rule_add(filter, ban->action, ban->call, 0) == 0);
	must(!ban->second_call || seccomp_rule_add(filter, ban->action, ban->second_call, 0) == 0);
	must(setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 }) == 0 && seccomp_load(filter) == 0);
}

#define BAN(call, ...) ((struct process_hook){ apply_ban, &(struct ban){ SCMP_SYS(call), __VA_ARGS__ } })

struct limit {
	int resource;
	struct rlimit value;
};

static void apply_limit(void *arg)
{
	const struct limit *limit = arg;

	must(setrlimit(limit->resource, &limit->value) == 0);
}

#define LIMIT(resource, soft, hard) \
	((struct process_hook){ apply_limit, &(struct limit){ resource, { soft, hard } } })

static void obey_modes(void *arg)
{
	(void)arg;
	must(geteuid() != 0 || (prctl(PR_CAPBSET_DROP, CAP_DAC_OVERRIDE) == 0 &&
				prctl(PR_CAPBSET_DROP, CAP_DAC_READ_SEARCH) == 0));
}

static const struct process_hook unprivileged = { obey_modes };

/* With no type, source is bound over target. */
struct mounting {
	const char *source, *target, *type, *options;
	unsigned long flags;
};

static void map_to_root(const char *path, unsigned id)
{
	must(dprintf(open(path, O_WRONLY | O_CLOEXEC), "0 %u 1", id) > 0);
}

static void apply_mounting(void *arg)
{
	const struct mounting *at = arg;
	unsigned user = geteuid(), group = getegid();

	if (unshare(CLONE_NEWNS) < 0) {
		must(unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0);
		must(dprintf(open("/proc/self/setgroups", O_WRONLY | O_CLOEXEC), "deny") > 0);
		map_to_root("/proc/self/uid_map", user);
		map_to_root("/proc/self/gid_map", group);
	}
	must(mount("none", "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0);
	must(mount(at->source, at->target, at->type, at->type ? at->flags : MS_BIND, at->options) == 0);
}

#define MOUNT(...) ((struct process_hook){ apply_mounting, &(struct mounting){ __VA_ARGS__ } })

static void need_mounts(void)
{
	struct process_spec trial = { LIST("true"), .prepare = MOUNT("none", temp_dir(), "tmpfs") };

	if (command_run(trial).status != 0)
		rig_skip("this user may not make a mount namespace");
}

static void one_run_shows_every_failure_on_a_line_of_its_own(void)
{
	const char *data_dir = rig_format("%s/two\nlines \xff %%s", temp_file(""));
	struct node *node = NEW_NODE(.data_dir = data_dir, .store = "ftp://x",
				     .options = LIST("--memory", "20M", "--key-file", temp_file("short")));
	const char *const failed[] = { "data_dir.rights", "socket.control", "secrets", "limits.memory",
				       "store.access" };
	struct output output;
	json_t *report;

	node->socket = rig_format("%s/%0108d", temp_dir(), 0);
	report = findings_of(node);
	expect_finding(report, "socket.control", "failure", "longer than 107 bytes; choose a shorter one");
	expect_finding(report, "limits.memory", "failure", "give --memory");
	expect_finding(report, "cache.io", "warning", "not tested; put data_dir.rights right");
	expect_finding(report, "store.listing", "warning", "not tested; put store.access right");

	node->spec.options = list_join(node->spec.options, LIST("--check"));
	output = node_run(node);
	assert_int_equal(output.status, 1);
	assert_string_equal(output.err, "");
	for (size_t i = 0; i < ARRAY_LEN(failed); i++)
		assert_contains(output.out, rig_format("\nfailure  %s ", failed[i]));
	assert_contains(output.out, "two\\x0alines \xff %s");
	assert_contains(output.out, "\n\n5 failures, ");
	assert_int_equal(count_lines(output.out), json_array_size(json_at(report, "findings")) + 2);
}

static void it_reads_the_daemons_file_and_refuses_wrong_usage(void)
{
	struct node *node = NEW_NODE(.options = LIST("--config", temp_file("io-engine = aio\r\n")));
	struct output output;

	expect_finding(findings_of(node), "cache.io", "ok", "engine aio");
	expect_finding(FINDINGS(.options = LIST("--node", "other")), "options", "warning", "given again");
	output = node_run(NEW_NODE(.options = LIST("--json")));
	assert_int_equal(output.status, 2);
	assert_contains(output.err, "--json is for --check");
	output = node_run(NEW_NODE(.options = LIST("--config", temp_file("check = yes"))));
	assert_int_equal(output.status, 2);
	assert_contains(output.err, "only for the command line");
}

static void kvm_is_judged_by_the_cpu_and_never_fails_the_check(void)
{
	json_t *report;

	need_mounts();
	report = FINDINGS(.prepare = MOUNT(temp_file("flags\t: fpu svm_lock hypervisor\n"), "/proc/cpuinfo"));
	expect_finding(report, "kvm.hardware", "warning", "neither vmx nor svm");
	expect_finding(report, "kvm.hardware", "warning", "blkd itself needs no KVM");
	assert_int_equal(json_integer_at(report, "failures"), 0);
	report = FINDINGS(.prepare = MOUNT(temp_file("model\t: 1\nflags\t: fpu vmx\n"), "/proc/cpuinfo"));
	expect_finding(report, "kvm.hardware", "ok", "vmx");
	expect_finding(report, "kvm.pidfd", "ok", "blkvm");
	expect_finding(FINDINGS(.prepare = BAN(pidfd_open, SCMP_ACT_ERRNO(ENOSYS))), "kvm.pidfd", "warning",
		       "Linux 5.3");
	if (path_exists("/dev/kvm"))
		expect_finding(FINDINGS(.prepare = MOUNT("/dev/null", "/dev/kvm")), "kvm.device", "warning",
			       "does not speak");
	else
		expect_finding(report, "kvm.device", "warning", "load kvm_intel or kvm_amd");
}

static void a_refused_io_uring_matters_by_the_engine_that_is_chosen(void)
{
	struct process_hook refused = BAN(io_uring_setup, SCMP_ACT_ERRNO(EPERM));
	struct node *node = NEW_NODE(.prepare = refused);
	json_t *report;

	need_io_uring();
	expect_finding(FINDINGS(0), "engine.io_uring", "ok", "will use io_uring");
	expect_both_work(node, "engine.io_uring", "warning",
			 "use libaio, and threads for the page cache; allow");
	assert_contains(json_text_at(CTL_JSON(node, "status"), "cache.io_engine"), "aio");
	node = NEW_NODE(.prepare = refused, .options = LIST("--io-engine", "uring"));
	report = expect_both_fail(node, "engine.io_uring", "or give --io-engine aio");
	expect_finding(report, "cache.io", "ok", "engine aio");
	expect_both_fail(NEW_NODE(.prepare = BAN(io_uring_setup, SCMP_ACT_KILL_PROCESS)), "engine.io_uring",
			 "is killed");
	report = FINDINGS(.prepare = BAN(io_uring_setup, SCMP_ACT_KILL_PROCESS),
			  .options = LIST("--io-engine", "aio"));
	assert_int_equal(json_integer_at(report, "failures"), 0);
	expect_finding(FINDINGS(.prepare = BAN(io_uring_setup, SCMP_ACT_ERRNO(ENOMEM))), "engine.io_uring",
		       "warning", "locked memory");
}

/* Imitates, for this child only, a kernel on which kernel.io_uring_disabled is set. */
static void feign_disabled_io_uring(void *sysctl_dir)
{
	apply_mounting(&(struct mounting){ sysctl_dir, "/proc/sys/kernel" });
	apply_ban(&(struct ban){ SCMP_SYS(io_uring_setup), SCMP_ACT_ERRNO(EPERM) });
}

static void the_sysctl_that_disables_io_uring_is_named(void)
{
	char *dir = rig_format("%s", temp_dir());

	need_mounts();
	temp_write(rig_format("%s/io_uring_disabled", dir), "2\n", 2);
	expect_finding(FINDINGS(.prepare = { feign_disabled_io_uring, dir }), "engine.io_uring", "warning",
		       "kernel.io_uring_disabled to 0");
}

/* The kernel answers EAGAIN when fs.aio-max-nr is reached. */
static void with_no_engine_the_cache_is_not_called_ok(void)
{
	struct node *node =
		NEW_NODE(.prepare = BAN(io_setup, SCMP_ACT_ERRNO(EAGAIN), SCMP_SYS(io_uring_setup)));

	expect_finding(expect_both_fail(node, "engine.aio", "raise the sysctl fs.aio-max-nr"), "cache.io",
		       "warning", "not tested");
}

static void seccomp_and_the_clock_are_tried(void)
{
	bool is_synchronised = adjtimex(&(struct timex){ 0 }) != TIME_ERROR;

	expect_both_fail(NEW_NODE(.prepare = BAN(seccomp, SCMP_ACT_ERRNO(EPERM))), "seccomp", "--no-seccomp");
	expect_finding(FINDINGS(0), "clock.sync", is_synchronised ? "ok" : "warning", "synchronised");
	expect_finding(FINDINGS(.prepare = BAN(adjtimex, SCMP_ACT_KILL_PROCESS, SCMP_SYS(clock_adjtime))),
		       "clock.sync", "warning", "not tested");
}

static void limits_are_those_that_the_daemon_would_have(void)
{
	expect_finding(FINDINGS(.prepare = LIMIT(RLIMIT_NOFILE, 100, 100)), "limits.open_files", "failure",
		       "only 100");
	expect_both_work(NEW_NODE(.prepare = LIMIT(RLIMIT_NOFILE, 100, 256)), "limits.open_files", "warning",
			 "256 files");
	expect_both_fail(NEW_NODE(.prepare = LIMIT(RLIMIT_FSIZE, MIB, MIB)), "cache.room", "ulimit -f");
	expect_both_fail(NEW_NODE(.options = LIST("--memory", "100M")), "limits.memory", "too small");
	expect_finding(FINDINGS(.options = LIST("--memory", "100T")), "limits.memory", "warning",
		       "lower --memory");
	expect_finding(FINDINGS(.cache_size = "16T"), "cache.room", "failure", "smaller than 16 TiB");
	need_mounts();
	expect_finding(FINDINGS(.prepare = MOUNT(temp_file("1000\n"), "/proc/sys/vm/max_map_count")),
		       "limits.mappings", "warning", "only 1000");
}

static void filesystems_in_memory_are_warned_of(void)
{
	const char *dir = temp_dir();
	struct node *node = NEW_NODE(.data_dir = dir, .prepare = MOUNT("none", dir, "tmpfs", "size=100m"));
	json_t *report;

	need_mounts();
	report = findings_of(node);
	expect_finding(report, "cache.filesystem", "warning", "tmpfs, which is in memory");
	expect_finding(report, "cache.fast_reads", "ok", "fast path");
	expect_finding(report, "cache.preallocation", "ok", "reserved");
	expect_both_work(node, "cache.room", "warning", "leaves 36 MiB free");
	assert_null(strstr(node_log(node), "RWF_NOWAIT"));
	node_stop(node);
	node->spec.cache_size = "101M";
	expect_both_fail(node, "cache.room", "lower --cache-size");

	node = NEW_NODE(.data_dir = dir, .prepare = MOUNT("none", dir, "ramfs"));
	expect_finding(findings_of(node), "cache.preallocation", "warning", "not reserved");
	node->spec.options = LIST("--direct");
	expect_both_fail(node, "cache.io", "leave out --direct");
}

static void a_filesystem_without_fast_reads_is_warned_of_by_both(void)
{
	const char *dir = powerfs_mount(1);
	struct node *node = NEW_NODE(.data_dir = dir, .store = store_dir_url());
	json_t *report = findings_of(node);

	expect_finding(report, "cache.filesystem", "warning", "FUSE");
	expect_finding(report, "cache.fast_reads", "warning", "refuses RWF_NOWAIT");
	assert_string_equal(RUN_OK("ls", "-A", dir), "");
	assert_contains(node_log(node_start(node)), "refuses RWF_NOWAIT");
}

static void folders_and_files_that_cannot_be_written_are_named(void)
{
	const char *dir = temp_dir(), *link = temp_path("link");
	struct node *node = NODE(0);

	node_stop(node);
	node->spec.prepare = unprivileged;
	for (const char *const *name = LIST("cache", "lock", "meta"); *name; name++) {
		const char *path = rig_format("%s/%s", node->spec.data_dir, *name);

		assert_int_equal(chmod(path, 0500), 0);
		expect_both_fail(node, "data_dir.rights", path);
		assert_int_equal(chmod(path, 0700), 0);
	}
	assert_int_equal(chmod(dir, 0500), 0);
	expect_both_fail(NEW_NODE(.data_dir = rig_format("%s/a/b", dir), .prepare = unprivileged),
			 "data_dir.rights", "Permission denied");
	expect_both_fail(NEW_NODE(.store = rig_format("file://%s", dir), .prepare = unprivileged),
			 "store.access", "Permission denied");
	expect_both_fail(NEW_NODE(.options = LIST("--socket-dir", "/proc/none")), "socket.disks", "/proc");
	assert_int_equal(symlink(temp_path("nothing"), link), 0);
	expect_both_fail(NEW_NODE(.data_dir = link), "data_dir.rights", "leads nowhere");
	need_mounts();
	expect_both_fail(
		NEW_NODE(.data_dir = dir, .prepare = MOUNT("none", dir, "tmpfs", .flags = MS_RDONLY)),
		"data_dir.rights", "Read-only file system");
}

static void a_cache_file_that_is_there_is_read(void)
{
	struct node *node = NODE(0);
	const char *path = rig_format("%s/cache", node->spec.data_dir);

	node_stop(node);
	expect_finding(findings_of(node), "cache.file", "ok", "a format that this blkd reads");
	assert_int_equal(truncate(path, 128 * MIB), 0);
	expect_finding(findings_of(node), "cache.preallocation", "warning", "fill its holes");
	temp_write(path, rig_format("%09000d", 0), 9000);
	expect_both_fail(node, "cache.file", "damaged or not blkd's");
}

static void sockets_of_another_daemon_fail_and_its_own_do_not(void)
{
	const char *const *tcp = list_join(
		LIST("--listen", rig_format("127.0.0.1:%u", port_free()), "--token-file", temp_file("t")),
		NULL);
	struct node *node = NEW_NODE(.options = tcp), *other = NEW_NODE(.options = tcp);
	const char *longest = rig_format("%s/%0100d", temp_dir(), 0);
	json_t *report;

	expect_both_work(node, "socket.tcp", "ok", "can listen");
	report = findings_of(node);
	expect_finding(report, "socket.tcp", "warning", "presumably by the daemon");
	expect_finding(report, "secrets", "ok", "can be used");
	assert_int_equal(json_integer_at(report, "failures"), 0);
	other->socket = node->socket;
	expect_finding(expect_both_fail(other, "socket.tcp", "in use"), "socket.control", "failure",
		       "in use");
	node_kill(node);
	report = findings_of(node);
	expect_finding(report, "socket.control", "ok", "can listen");
	assert_null(finding_named(report, "data_dir.in_use"));
	assert_true(path_exists(node->socket));

	expect_both_work(NEW_NODE(.options = LIST("--tls-ca", temp_file("none"))), "secrets", "warning",
			 "cannot read a PEM certificate from --tls-ca");

	for (int len = 89; len <= 90; len++) {
		node = NEW_NODE(.options = LIST("--socket-dir", rig_format("%.*s", len, longest)));
		expect_both_work(node, "socket.disks", len == 89 ? "ok" : "warning", "");
		CTL_OK(node, "create", "long-name", "--size", "1M");
		assert_int_equal(CTL(node, "attach", "long-name").status, len == 89 ? 0 : 1);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(one_run_shows_every_failure_on_a_line_of_its_own),
		rig_test(it_reads_the_daemons_file_and_refuses_wrong_usage),
		rig_test(kvm_is_judged_by_the_cpu_and_never_fails_the_check),
		rig_test(a_refused_io_uring_matters_by_the_engine_that_is_chosen),
		rig_test(the_sysctl_that_disables_io_uring_is_named),
		rig_test(with_no_engine_the_cache_is_not_called_ok),
		rig_test(seccomp_and_the_clock_are_tried),
		rig_test(limits_are_those_that_the_daemon_would_have),
		rig_test(filesystems_in_memory_are_warned_of),
		rig_test(folders_and_files_that_cannot_be_written_are_named),
		rig_test(a_cache_file_that_is_there_is_read),
		rig_test(sockets_of_another_daemon_fail_and_its_own_do_not),
		rig_test(a_filesystem_without_fast_reads_is_warned_of_by_both),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
