/*
 * Long tests of sandboxes with a lasting name, on real KVM and two daemons: moves, stops, kills and
 * replacements. The guest counts in memory and on disk, so a start from the wrong instant shows.
 */
#include <stdlib.h>
#include <string.h>

#include "tests/api/http.h"
#include "tests/objstore/servers.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"
#include "tests/vmm-shim/jailed.h"
#include "tests/vmm-shim/saving.h"

#define IDENTITY                                                                                        \
	"cat /sys/class/net/eth0/address /proc/sys/kernel/random/boot_id; hostname; pidof sh | tr ' ' " \
	"'\\n' | sort -n | head -1"
#define RESUME(node, ...) \
	sandbox_resume(node, list_join(LIST("job", "--cmdline", SANDBOX_CMDLINE), LIST(__VA_ARGS__)))

static struct node *a, *b;

static void start_nodes_on(struct s3_site site)
{
	a = NODE(.name = "a", .store = site.url, .env = site.env, .cache_size = "256M");
	b = NODE(.name = "b", .store = site.url, .env = site.env, .cache_size = "256M");
	CTL_OK(a, "import", "root", sandbox_root_image(NULL), "--label", "team=7");
}

static void start_nodes(void)
{
	start_nodes_on((struct s3_site){ .url = store_dir_url() });
}

/* Makes the sandbox snapshot `ready`, of a guest that counts. */
static void make_template(void)
{
	struct sandbox box;

	CTL_OK(a, "create", "counts", "--size", "1G", "--durability", "store");
	box = sandbox_run((struct process_spec){ 0 },
			  LIST("--memory", "128M", "--socket", a->socket, "--volume", "root", "--volume",
			       "counts", "--tap", "tap0"));
	sandbox_await_boot(&box);
	counter_start(&box);
	assert_contains(RUN("blkvm", "migrate", "--api-sock", box.api, "--to", "b").err, "no lasting name");
	CTL_OK(a, "limit", "counts", "--iops", "9000");
	/* A guest's first snapshot needs a new volume for its memory, which a cordon must allow. */
	CTL_OK(a, "cordon");
	SNAPSHOT(&box, "ready", "--wait");
	CTL_OK(a, "uncordon");
	sandbox_halt(&box);
	CTL_OK(a, "rm", "root", "counts");
}

static json_t *series(struct node *node)
{
	return EXPECT(node, 200, "GET", "/v1/sandboxes/job/writer");
}

static bool series_is(const char *state)
{
	rig_sleep_ms(100);
	return strcmp(json_text_at(series(a), "state"), state) == 0;
}

static size_t count_names(struct node *node)
{
	return json_array_size(json_at(EXPECT(node, 200, "GET", "/v1/volumes"), "items"));
}

/* The two names are job and what it was forked from. */
static void await_no_stale_volume(struct node *node)
{
	WAIT_UNTIL(count_names(node) == 2 &&
		   json_integer_at(EXPECT(node, 200, "GET", "/v1/status"), "local_volumes") == 0);
}

static struct process_spec migrate(const struct sandbox *box, const char *to, const char *const *options)
{
	return (struct process_spec){ .argv = list_join(LIST("blkvm", "migrate", "--json", "--max-pause",
							     "5m", "--api-sock", box->api, "--to", to),
							options) };
}

/* The mark is in memory and in no snapshot yet, so only a guest that has lost nothing has it. */
static const char *leave_mark(const struct sandbox *box)
{
	static unsigned marks;

	return sandbox_check(box, rig_format("echo mark %u | tee /dev/shm/mark", ++marks));
}

static void check_goes_on(const struct sandbox *box, const char *mark, unsigned count)
{
	sandbox_await_boot(box);
	assert_string_equal(sandbox_check(box, "cat /dev/shm/mark"), mark);
	assert_true(counter_await_progress(box) > count);
}

/* Has the guest count on its console too, whose output outlasts each copy. */
static void show_counts(const struct sandbox *box)
{
	sandbox_check(box,
		      "cd /dev/shm; setsid sh -c 'n=0; while sleep 0.2; do n=$((n + 1)); echo \"tick $n.\"; "
		      "done' </dev/null >/dev/console 2>&1 &");
}

/* The consoles of all copies together must have every tick once, in order. */
static void check_ticks(const char *consoles)
{
	unsigned long expected = 1;

	for (const char *at = consoles; (at = strstr(at, "tick ")); at++) {
		char *end;
		unsigned long tick = strtoul(at + strlen("tick "), &end, 10);

		if (*end == '.')
			assert_int_equal(tick, expected++);
	}
	printf("    %lu ticks, none missed or repeated\n", expected - 1);
	assert_true(expected > 10);
}

/* blkvm's own lines begin with the date, and may fall in the middle of one of the guest's. */
static const char *console_of(const struct sandbox *box)
{
	const char *path = temp_path("log"), *log = process_log(box->process);

	temp_write(path, log, strlen(log));
	return RUN_OK("sed", "-zE", "s/[0-9]{4}-[0-9]{2}-[0-9]{2}T[^\\n]*\\n//g", path);
}

static struct sandbox move(const struct sandbox *box, struct node *from, struct node *to, const char *tap)
{
	struct sandbox next = RESUME(to, "--incoming", "--tap", tap);
	const char *identity = sandbox_check(box, IDENTITY), *mark = leave_mark(box);
	unsigned count = counter_await_progress(box);
	json_t *result = json_loads(command_check(migrate(box, to->spec.name, NULL)), 0, NULL);

	printf("    %jd rounds, and a pause of %.1f s\n", (intmax_t)json_integer_at(result, "rounds"),
	       json_number_value(json_at(result, "paused_seconds")));
	assert_int_equal(process_wait(box->process), 0);
	await_no_stale_volume(from);
	check_goes_on(&next, mark, count);
	assert_string_equal(sandbox_check(&next, IDENTITY), identity);
	assert_contains(sandbox_request(&next, "GET", "/", NULL), "\"job\"");
	return next;
}

static void check_stays(const struct sandbox *box, struct process *client, int status, const char *reason)
{
	assert_int_equal(process_wait(client), status);
	assert_contains(process_log(client), "job stays here");
	assert_contains(process_log(client), reason);
	counter_await_progress(box);
	WAIT_UNTIL(series_is("running"));
}

static void stays_if_nobody_waits(const struct sandbox *box)
{
	struct process *client = process_start(migrate(box, "b", NULL));

	WAIT_UNTIL(series_is("moving"));
	process_signal(client, SIGINT);
	check_stays(box, client, 128 + SIGINT, "cancelled");
	check_stays(box, process_start(migrate(box, "b", LIST("--timeout", "3s"))), 1, "--incoming");
}

/* It is refused unless the series is moving. */
static void answer_ready(void)
{
	HTTP(b, "PATCH", "/v1/sandboxes/job/writer",
	     rig_format("{'state': 'ready', 'if_latest': '%s'}", json_text_at(series(b), "latest")));
}

/*
 * The test plays a destination that fetches each round, and then never claims. While its daemon is down, the
 * source cannot know that, so the guest must not run.
 */
static void stays_if_cancelled_while_paused(const struct sandbox *box)
{
	struct process *client = process_start(migrate(box, "b", NULL));
	size_t ticks;

	WAIT_UNTIL((answer_ready(), series_is("offered")));
	node_kill(a);
	process_signal(client, SIGINT);
	WAIT_UNTIL(strstr(process_log(box->process), "job stays paused"));
	ticks = count_lines(console_of(box));
	rig_sleep_ms(3000);
	assert_int_equal(count_lines(console_of(box)), ticks);
	node_start(a);
	check_stays(box, client, 128 + SIGINT, "cancelled");
}

static void stays_if_the_destination_fails(const struct sandbox *box)
{
	struct sandbox broken = RESUME(b, "--incoming", "--cpu-limit", "1", "--cgroup", "/nowhere");

	check_stays(box, process_start(migrate(box, "b", NULL)), 1, "node b cannot run it");
	assert_int_equal(process_wait(broken.process), 1);
	await_no_stale_volume(b);
}

static void a_guest_moves_there_and_back_and_misses_no_count(void)
{
	struct sandbox first, second, third;

	start_nodes();
	STEP(make_template());
	first = RESUME(a, "--from", "ready", "--tap", "tap0", "--every", "0");
	sandbox_await_boot(&first);
	show_counts(&first);
	STEP(stays_if_nobody_waits(&first));
	STEP(stays_if_cancelled_while_paused(&first));
	STEP(stays_if_the_destination_fails(&first));
	second = STEP(move(&first, a, b, "tap1"));
	third = STEP(move(&second, b, a, "tap0"));
	assert_int_equal(json_integer_at(series(b), "epoch"), 3);
	assert_contains(CTL_OK(a, "list", "--local", "--json"), "9000");
	assert_int_equal(process_stop(third.process, SIGTERM), 0);
	check_ticks(rig_format("%s%s%s", console_of(&first), console_of(&second), console_of(&third)));
	await_no_stale_volume(a);
}

/* As in a drain, the replacement starts first. */
static struct sandbox loses_nothing_in_a_drain(const struct sandbox *box)
{
	const char *mark = leave_mark(box);
	unsigned count = counter_await_progress(box);
	struct sandbox next = { .api = temp_path("api.sock") };
	struct process *drain = process_start(node_command(a, LIST("drain", "--wait")));

	WAIT_UNTIL(json_is_true(json_at(EXPECT(a, 200, "GET", "/v1/status"), "cordoned")));
	next.process = process_start(
		(struct process_spec){ .argv = LIST("blkvm", "resume", "job", "--from", "ready", "--wait",
						    "5m", "--socket", b->socket, "--api-sock", next.api) });
	WAIT_UNTIL(strstr(process_log(next.process), "waiting up to"));
	process_check(drain);
	assert_int_equal(process_stop(box->process, SIGTERM), 0);
	assert_int_equal(process_wait(drain), 0);
	assert_null(strstr(process_log(drain), "cut off"));
	await_no_stale_volume(a);
	WAIT_UNTIL(path_exists(next.api));
	check_goes_on(&next, mark, count);
	return next;
}

static void signal_with_warden(const struct sandbox *box, int signal)
{
	assert_return_code(kill(child_named(box->process->pid, "blkvm-warden"), signal), 0);
	process_signal(box->process, signal);
}

static struct sandbox a_paused_copy_ends_when_it_wakes(const struct sandbox *box)
{
	const char *mark = leave_mark(box);
	unsigned count = counter_await_progress(box);
	int64_t number = json_integer_at(SNAPSHOT(box, "job", "--wait"), "number");
	struct sandbox next;

	leave_mark(box);
	signal_with_warden(box, SIGSTOP);
	next = RESUME(a, "--every", "0");
	check_goes_on(&next, mark, count);
	/* With the signal, it tries to save itself before it has looked at the series. */
	process_signal(box->process, SIGTERM);
	process_signal(box->process, SIGCONT);
	rig_sleep_ms(3000);
	signal_with_warden(box, SIGCONT);
	assert_int_equal(process_wait(box->process), 3);
	assert_contains(process_log(box->process), "a later copy of job has started");
	assert_int_equal(json_integer_at(series(b), "number"), number);
	await_no_stale_volume(b);
	return next;
}

/* Only the guest's process is stopped, in a snapshot that its privileged process has begun. */
static struct sandbox a_snapshot_from_before_a_pause_is_refused(const struct sandbox *box)
{
	struct process *client = process_start(snapshot_command(box, LIST("job")));
	struct sandbox next;
	int64_t number;

	WAIT_UNTIL(json_is_true(json_at(series(b), "busy")));
	process_signal(box->process, SIGSTOP);
	next = RESUME(b, "--wait", "3s", "--every", "0", "--tap", "tap0");
	sandbox_await_boot(&next);
	number = json_integer_at(series(b), "number");
	process_signal(box->process, SIGCONT);
	assert_int_equal(process_wait(box->process), 3);
	/* On a slow host the snapshot may have been done before the stop. */
	if (process_wait(client) == 0)
		assert_contains(process_log(client), rig_format("job@%jd", (intmax_t)number));
	else
		printf("    %s", process_log(client));
	assert_int_equal(json_integer_at(series(b), "number"), number);
	await_no_stale_volume(a);
	return next;
}

/* The new copy has to wait for the tap, which the earlier one has. */
static struct sandbox a_running_copy_ends_by_itself(const struct sandbox *box)
{
	struct sandbox next = RESUME(b, "--wait", "0", "--every", "3s", "--tap", "tap0");

	assert_int_equal(process_wait(box->process), 3);
	assert_contains(process_log(box->process), "so this copy ends");
	sandbox_await_boot(&next);
	return next;
}

static struct sandbox outlives_its_node(const struct sandbox *box)
{
	const char *mark = leave_mark(box);
	unsigned count = counter_await_progress(box);
	int64_t number = json_integer_at(series(b), "number");
	struct sandbox next;

	sandbox_check(box, "sync; dd if=/dev/zero of=/dev/vdb bs=4k seek=200000 count=1 conv=fsync");
	WAIT_UNTIL(json_integer_at(series(a), "number") >= number + 2);
	node_wipe(b);
	signal_with_warden(box, SIGKILL);
	process_wait(box->process);
	assert_int_equal(count_names(a), 2);
	next = RESUME(a, "--wait", "2s", "--every", "0");
	check_goes_on(&next, mark, count);
	return next;
}

static void a_sandbox_goes_on_whatever_ends_its_copy(void)
{
	struct sandbox box;

	start_nodes();
	STEP(make_template());
	box = RESUME(a, "--from", "ready");
	sandbox_await_boot(&box);
	EXPECT(a, 200, "PATCH", "/v1/volumes/job", "{'labels': {'owner': 'me'}}");
	box = STEP(loses_nothing_in_a_drain(&box));
	box = STEP(a_paused_copy_ends_when_it_wakes(&box));
	box = STEP(a_snapshot_from_before_a_pause_is_refused(&box));
	box = STEP(a_running_copy_ends_by_itself(&box));
	box = STEP(outlives_its_node(&box));
	assert_string_equal(json_text_at(CTL_JSON(a, "info", "job"), "labels.owner"), "me");
	process_stop(box.process, SIGKILL);
	await_no_stale_volume(a);
	assert_true(series_is("stopped"));
}

static void a_disk_boots_and_keeps_its_files_over_a_shutdown(void)
{
	const char *size = "grep MemTotal /proc/meminfo | cut -c 1-21", *before;
	struct sandbox box;

	start_nodes();
	box = RESUME(a, "--from", "root", "--memory", "128M");
	sandbox_await_boot(&box);
	before = sandbox_check(&box, size);
	sandbox_check(&box, "echo kept >/note");
	sandbox_stop(&box);
	await_no_stale_volume(a);
	box = RESUME(b, "--from", "root", "--json");
	sandbox_await_boot(&box);
	assert_string_equal(sandbox_check(&box, "cat /note"), "kept");
	assert_string_equal(sandbox_check(&box, size), before);
	assert_int_equal(json_array_size(json_at(CTL_JSON(b, "list", "--label", "team=7"), "items")), 2);
	WAIT_UNTIL(CTL(b, "rm", "job").status == 0);
	assert_int_equal(process_wait(box.process), 3);
	assert_int_equal(count_names(b), 1);
}

static void check_serves(const struct sandbox *box, const char *port, const char *mark)
{
	sandbox_await_boot(box);
	assert_string_equal(RUN_OK("curl", "-sSf", rig_format("http://127.0.0.1:%s/mark", port)),
			    rig_format("%s\n", mark));
}

static struct sandbox moves_with_its_server(const struct sandbox *box)
{
	struct sandbox next = RESUME(b, "--incoming", "--net", "user", "--publish", "8082:80");
	const char *mark = leave_mark(box);

	check_serves(box, "8081", mark);
	printf("    %s", command_check(migrate(box, "b", NULL)));
	assert_int_equal(process_wait(box->process), 0);
	check_serves(&next, "8082", mark);
	/* It has kept --every 0. */
	assert_null(strstr(process_log(next.process), "it adds to the series"));
	return next;
}

/* systemd sends the signal to every process of a service. passt, which publishes the port, is no child. */
static struct sandbox is_saved_if_all_its_processes_get_sigterm(const struct sandbox *box)
{
	const char *mark = leave_mark(box);
	struct sandbox next;

	assert_return_code(kill(passt_of(8082), SIGTERM), 0);
	for (const char *const *name = LIST("blkvm-net0", "blkvm-vsock", "blkvm-warden"); *name; name++)
		assert_return_code(kill(child_named(box->process->pid, *name), SIGTERM), 0);
	assert_int_equal(process_stop(box->process, SIGTERM), 0);
	next = RESUME(a, "--net", "user", "--publish", "8081:80");
	check_serves(&next, "8081", mark);
	return next;
}

/* The test plays a destination that never claims. */
static void saves_its_disks_if_stopped_while_offered(const struct sandbox *box)
{
	struct process *client = process_start(migrate(box, "b", NULL));

	WAIT_UNTIL((answer_ready(), series_is("offered")));
	sandbox_halt(box);
	assert_contains(process_log(box->process), "saved the disks");
	assert_true(series_is("stopped"));
	assert_int_equal(process_wait(client), 1);
}

static void a_guest_with_a_user_network_moves_over_minio(void)
{
	struct sandbox box;

	start_nodes_on(minio_site(""));
	box = RESUME(a, "--from", "root", "--memory", "128M", "--every", "0", "--net", "user", "--publish",
		     "8081:80");
	sandbox_await_boot(&box);
	sandbox_check(&box, "httpd -h /dev/shm >/dev/null 2>&1");
	box = STEP(moves_with_its_server(&box));
	box = STEP(is_saved_if_all_its_processes_get_sigterm(&box));
	STEP(saves_its_disks_if_stopped_while_offered(&box));
	await_no_stale_volume(a);
	await_no_stale_volume(b);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_guest_moves_there_and_back_and_misses_no_count),
		rig_test(a_sandbox_goes_on_whatever_ends_its_copy),
		rig_test(a_disk_boots_and_keeps_its_files_over_a_shutdown),
		rig_test(a_guest_with_a_user_network_moves_over_minio),
	};

	kvm_enter_nested(argv);
	RUN_OK("ip", "link", "set", "lo", "up");
	sandbox_make_tap();
	RUN_OK("ip", "tuntap", "add", "tap1", "mode", "tap");
	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
