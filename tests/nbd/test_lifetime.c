/* How `blkctl nbd` starts and ends, and what it does when the daemon or its attachment goes away. */
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "tests/nbd/server.h"
#include "tests/rig/host.h"
#include "tests/rig/temp.h"

static struct node *with_volume(void)
{
	struct node *node = NODE(.store = store_dir_url(), .options = LIST("--checkpoint-interval", "1h"));

	CTL_OK(node, "create", "a", "--size", "1M");
	return node;
}

static bool is_attached(struct node *node)
{
	return !json_is_null(json_at(CTL_JSON(node, "info", "a"), "attachment"));
}

static void a_signal_detaches_even_with_a_client(void)
{
	const int signals[] = { SIGINT, SIGTERM };
	struct node *node = with_volume();

	for (size_t i = 0; i < ARRAY_LEN(signals); i++) {
		struct nbd_server server = SERVE(node, "a");
		struct nbd_handle *nbd = server_connect(server);
		const char *text = rig_format("unflushed %zu", i);
		struct stat socket;

		assert_int_equal(stat(server.path, &socket), 0);
		assert_int_equal(socket.st_mode & 0777, 0600);
		write_text(nbd, 0, text);
		assert_int_equal(process_stop(server.process, signals[i]), 0);
		assert_false(path_exists(server.path));
		assert_int_equal(nbd_flush(nbd, 0), -1);
		assert_string_equal(json_text_at(CTL_JSON(node, "info", "a"), "state"), "durable");
		assert_string_equal(CTL_OK(node, "export", "a", "-"), text);
		nbd_close(nbd);
	}
}

static void a_second_signal_ends_a_detach_that_hangs(void)
{
	struct node *node = with_volume();
	struct nbd_server server = SERVE(node, "a");

	process_signal(node->process, SIGSTOP);
	WAIT_UNTIL((process_signal(server.process, SIGTERM), !process_is_running(server.process)));
	process_signal(node->process, SIGCONT);
	assert_int_equal(server.process->status, 128 + SIGTERM);
	assert_false(path_exists(server.path));
}

static void expect_refusal(struct output output, const char *part)
{
	assert_int_equal(output.status, 1);
	assert_contains(output.err, part);
}

static void other_attachments_are_left_alone(void)
{
	struct node *node = with_volume();
	struct nbd_server server = SERVE(node, "a");
	const char *path = temp_path("second.sock"), *theirs;

	expect_refusal(CTL(node, "nbd", "a", "--path", path), "attached here already");
	expect_refusal(CTL(node, "nbd", "a", "--path", server.path, "--read-only"), "is in use");
	assert_string_equal(data_ranges(server), "");
	process_signal(server.process, SIGSTOP);
	CTL_OK(node, "detach", "a");
	theirs = json_text_at(CTL_JSON(node, "attach", "a"), "path");
	process_signal(server.process, SIGCONT);
	server_expect_failure(server, "a has been detached");
	expect_refusal(CTL(node, "nbd", "a", "--path", path), "--read-only");
	assert_false(path_exists(path));
	assert_string_equal(json_text_at(CTL_JSON(node, "info", "a"), "attachment.path"), theirs);
}

/* blkctl is held still, so that it cannot end the server when the name changes hands. */
static void block_status_never_describes_another_volume(void)
{
	struct node *node = with_volume(), *other = NODE(.store = node->spec.store, .name = "other");
	struct nbd_server server = SERVE(node, "a");
	struct nbd_handle *nbd = server_connect(server);

	CTL_OK(node, "checkpoint", "a");
	process_signal(server.process, SIGSTOP);
	write_text(nbd, 8192, "only here");
	CTL_OK(other, "attach", "a", "--force");
	expect_refusal(CTL(node, "checkpoint", "a"), "fenced");
	expect_text(nbd, 8192, "only here");
	assert_string_equal(data_ranges(server), "0+1048576 ");
	process_signal(server.process, SIGCONT);
	server_expect_failure(server, "fenced");
	nbd_close(nbd);
}

static void requests_wait_for_a_restart(void)
{
	struct node *node = with_volume();
	struct nbd_server volume = SERVE(node, "a"), snapshot, instant;
	struct nbd_handle *writer = server_connect(volume), *reader;
	char got[8] = "";

	write_text(writer, 0, "first");
	CTL_OK(node, "snapshot", "a@s");
	write_text(writer, 4096, "unflushed");
	snapshot = SERVE(node, "a@s");
	instant = SERVE(node, "a", "--read-only");
	reader = server_connect(snapshot);
	node_kill(node);
	NBD_OK(nbd_aio_pwrite(writer, "later", 5, 0, NBD_NULL_COMPLETION, LIBNBD_CMD_FLAG_FUA));
	NBD_OK(nbd_aio_pread(reader, got, 5, 0, NBD_NULL_COMPLETION, 0));
	node_start(node);
	while (nbd_aio_in_flight(writer) > 0)
		NBD_OK(nbd_poll(writer, -1));
	while (nbd_aio_in_flight(reader) > 0)
		NBD_OK(nbd_poll(reader, -1));
	assert_string_equal(got, "first");
	expect_text(writer, 0, "later");
	expect_text(writer, 4096, "unflushed");
	server_expect_failure(instant, "no longer has a as it was");
	nbd_close(writer);
	nbd_close(reader);
	server_stop(snapshot);
	server_stop(volume);
}

static void a_dead_daemon_fails_the_flush_and_the_command(void)
{
	struct node *node = with_volume();
	struct nbd_server server = SERVE(node, "a", "--timeout", "5s");
	struct nbd_handle *nbd = server_connect(server);

	write_text(nbd, 0, "kept");
	node_kill(node);
	assert_int_equal(nbd_flush(nbd, 0), -1);
	server_expect_failure(server, "gave up after 5s");
	assert_contains(process_log(server.process), "`blkctl detach a`");
	node_start(node);
	CTL_OK(node, "detach", "a");
	assert_string_equal(CTL_OK(node, "export", "a", "-"), "kept");
	nbd_close(nbd);
}

static void either_process_may_be_killed(void)
{
	struct node *node = with_volume();
	struct nbd_server server = SERVE(node, "a");
	struct nbd_handle *nbd = server_connect(server);
	pid_t child;

	process_stop(server.process, SIGKILL);
	WAIT_UNTIL(nbd_flush(nbd, 0) < 0);
	nbd_close(nbd);
	CTL_OK(node, "detach", "a");
	server = server_start(node, server.path, LIST("a"));
	child = (pid_t)strtol(RUN_OK("cat", rig_format("/proc/%1$d/task/%1$d/children", server.process->pid)),
			      NULL, 10);
	assert_true(child > 1);
	kill(child, SIGKILL);
	server_expect_failure(server, "nbdkit died of signal 9");
	assert_false(is_attached(node));
}

static void what_is_missing_is_named(void)
{
	struct node *node = with_volume();
	const char *path = temp_path("nbd.sock"), *file = temp_file("mine"), *alone = temp_path("blkctl");
	struct process_spec command = node_command(node, LIST("nbd", "a", "--path", path));

	assert_int_equal(CTL(node, "nbd", "a").status, 2);
	expect_refusal(CTL(node, "nbd", "b", "--path", path), "no volume");
	expect_refusal(CTL(node, "nbd", "a", "--path", file), "is not a socket");
	assert_string_equal(temp_read(file, NULL), "mine");
	expect_refusal(CTL(node, "nbd", "a", "--path", rig_format("%s/below", file)), file);
	command.env = list_join(command.env, LIST("PATH=/nonexistent"));
	expect_refusal(command_run(command), "install the package nbdkit");
	RUN_OK("cp", program_need("blkctl"), alone);
	expect_refusal(RUN(alone, "--socket", node->socket, "nbd", "a", "--path", path),
		       "nbdkit-blkd-plugin.so");
	assert_false(path_exists(path));
	assert_false(is_attached(node));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_signal_detaches_even_with_a_client),
		rig_test(a_second_signal_ends_a_detach_that_hangs),
		rig_test(other_attachments_are_left_alone),
		rig_test(block_status_never_describes_another_volume),
		rig_test(requests_wait_for_a_restart),
		rig_test(a_dead_daemon_fails_the_flush_and_the_command),
		rig_test(either_process_may_be_killed),
		rig_test(what_is_missing_is_named),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
