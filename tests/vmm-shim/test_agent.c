/*
 * Tests the agent's requests by running its code in a child on the host, and copies from a dishonest sender.
 */
#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/mem.h"
#include "tests/rig/process.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"
#include "tests/vmm-shim/roots.h"
#include "vmm-shim/agent/agent.h"
#include "vmm-shim/channel/tree.h"

static int fork_agent(void)
{
	int pair[2];

	assert_return_code(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair), 0);
	if (fork() == 0) {
		close(pair[0]);
		agent_answer(pair[1]);
		_exit(0);
	}
	close(pair[1]);
	return pair[0];
}

/* Each word starts with its exec_word. */
static int begin(uint64_t timeout_ns, const char *const *words)
{
	AUTO_BUF struct buf request = { 0 };
	int fd = fork_agent();

	buf_put_u64(&request, timeout_ns);
	for (; *words; words++)
		buf_put(&request, *words, strlen(*words) + 1);
	assert_return_code(frame_send(fd, FRAME_EXEC, request.data, request.len), 0);
	return fd;
}

static struct output finish(int fd)
{
	AUTO_FRAME struct frame frame = { 0 };
	struct output output = { .out = "", .err = "" };
	struct err err;

	while (frame_receive(fd, &frame, &err) == 0 && frame.type != FRAME_DONE) {
		const char **stream = frame.type == FRAME_STDOUT ? &output.out : &output.err;

		*stream = rig_format("%s%s", *stream, frame_text(&frame));
	}
	output.status = frame.type == FRAME_DONE ? frame.payload.data[0] : -1;
	close(fd);
	wait(NULL);
	return output;
}

#define SHELL(script) "ash", "a-c", ("a" script)

static void streams_status_and_settings_are_passed(void **state)
{
	int fd = begin(0, LIST(SHELL("cat; echo \"$A|$1|$PWD\" >&2; exit 7"), "ash", "a two  words", "eA=b=c",
			       "d/usr", rig_format("u%u", getuid())));
	struct output output;

	(void)state;
	frame_send_text(fd, FRAME_STDIN, "in");
	frame_send_text(fd, FRAME_STDIN, "");
	output = finish(fd);
	assert_string_equal(output.out, "in");
	assert_string_equal(output.err, "b=c| two  words|/usr\n");
	assert_int_equal(output.status, 7);
}

static void failures_have_their_statuses(void **state)
{
	const char *self = rig_format("u%u", getuid());

	(void)state;
	assert_int_equal(finish(begin(0, LIST("ano-such-program", self))).status, EXIT_NOT_FOUND);
	assert_int_equal(finish(begin(0, LIST("a/etc/passwd", self))).status, EXIT_CANNOT_RUN);
	assert_int_equal(finish(begin(0, LIST(SHELL("kill -9 $$"), self))).status, 128 + SIGKILL);
	assert_contains(finish(begin(0, LIST("atrue", "d/no/such", self))).err, "cannot enter /no/such");
	assert_contains(finish(begin(0, LIST("atrue", "uno-such"))).err, "no user no-such");
	assert_int_equal(finish(begin(0, LIST("atrue", "?new"))).status, -1);
}

/* Makes the agent's children see this config, by way of a disk that holds it. */
static void load_config(const struct image_config *config)
{
	const char *disk = temp_file("");

	root_put_config(disk, config);
	agent_load_config(disk);
}

static void the_image_s_settings_hold_unless_overridden(void **state)
{
	const char *top = temp_dir(), *work = rig_format("%s/new/work", top);
	const char *script = "#!/bin/sh\necho \"$1|$A|$B|$HOME|$PWD\"\n";
	char *env[] = { rig_format("PATH=%s", top), "A=a", "B=b", "HOME=/h" }, *command[] = { "show", "x y" };
	struct image_config config = { { env, ARRAY_LEN(env) },
				       { command, ARRAY_LEN(command) },
				       rig_format("%s", work),
				       rig_format("%u", getuid()) };
	const char *const *no_words = (const char *[]){ NULL };
	AUTO_FRAME struct frame frame = { 0 };
	struct err err;
	int fd;

	(void)state;
	temp_write(rig_format("%s/show", top), script, strlen(script));
	chmod(rig_format("%s/show", top), 0755);
	load_config(&config);
	assert_string_equal(finish(begin(0, LIST("ashow", "eB=c", "d/usr"))).out, "|a|c|/h|/usr\n");
	assert_int_equal(access(work, F_OK), -1);
	assert_string_equal(finish(begin(0, no_words)).out, rig_format("x y|a|b|/h|%s\n", work));
	assert_string_equal(finish(begin(0, LIST("d.."))).out, rig_format("x y|a|b|/h|%s/new\n", top));
	assert_int_equal(finish(begin(0, LIST("atrue"))).status, EXIT_NOT_FOUND);

	config.user = "no-such";
	load_config(&config);
	assert_contains(finish(begin(0, no_words)).err, "no user no-such");
	assert_int_equal(finish(begin(0, LIST(rig_format("u%u", getuid())))).status, 0);

	agent_load_config("Makefile");
	fd = begin(0, no_words);
	assert_int_equal(frame_receive(fd, &frame, &err), -EREMOTEIO);
	assert_contains(err.text, "no Entrypoint or Cmd");
	finish(fd);
}

static bool has_ended(const char *pid_line)
{
	struct output stat = RUN("cat", rig_format("/proc/%ld/stat", strtol(pid_line, NULL, 10)));

	return stat.status != 0 || strstr(stat.out, ") Z ");
}

static const char *first_output(int fd)
{
	AUTO_FRAME struct frame frame = { 0 };

	assert_return_code(frame_receive(fd, &frame, NULL), 0);
	return rig_format("%s", frame_text(&frame));
}

static void a_timeout_or_a_lost_host_kills_the_whole_group(void **state)
{
	const char *const *words = LIST(SHELL("sleep 300 & echo $!; wait"), rig_format("u%u", getuid()));
	struct output output = finish(begin(300 * NS_PER_MS, words));
	static const char input[FRAME_CHUNK_BYTES];

	(void)state;
	assert_int_equal(output.status, EXIT_TIMED_OUT);
	WAIT_UNTIL(has_ended(output.out));
	/* With more input than a pipe holds, the agent is no longer reading from the host. */
	for (int frames = 0; frames <= 4; frames += 4) {
		int fd = begin(0, words);
		const char *pid = first_output(fd);

		for (int i = 0; i < frames; i++)
			frame_send(fd, FRAME_STDIN, input, sizeof(input));
		assert_false(has_ended(pid));
		close(fd);
		WAIT_UNTIL(has_ended(pid));
	}
}

static void a_background_process_does_not_hold_the_request(void **state)
{
	struct output output =
		finish(begin(0, LIST(SHELL("sleep 300 & echo $!"), rig_format("u%u", getuid()))));

	(void)state;
	assert_int_equal(output.status, 0);
	assert_false(has_ended(output.out));
	kill((pid_t)strtol(output.out, NULL, 10), SIGKILL);
}

static int fetch(const char *source, const char *dest, struct err *err)
{
	AUTO_CLOSE int fd = fork_agent();
	AUTO_FREE char *name = tree_name_of(source);

	frame_send_text(fd, FRAME_GET, source);
	return tree_receive(fd, &(struct tree_target){ dest, name, false }, err);
}

static void folders_are_copied_with_modes_times_and_links(void **state)
{
	const char *from = temp_dir(), *to = temp_dir();
	const char *list = "cd \"$0\" && find . -mindepth 1 ! -type l -printf '%p %m %T@\\n' -o -printf '%p "
			   "%l\\n' | sort";
	struct err err;

	(void)state;
	RUN_OK("sh", "-ec",
	       ("cd \"$0\"; mkdir -p 'a b/empty'; cd 'a b'; head -c 200000 /dev/urandom >'-\n'; truncate -s "
		"1M holes;"
		"touch none; chmod 751 none; ln -s ../gone link; chmod 500 empty"),
	       from);
	assert_return_code(fetch(rig_format("%s/a b/", from), to, &err), 0);
	assert_string_equal(RUN_OK("sh", "-c", list, to), RUN_OK("sh", "-c", list, from));
	assert_return_code(fetch(rig_format("%s/.", from), to, &err), 0);
	RUN_OK("diff", "-r", "--no-dereference", from, to);

	assert_int_equal(fetch("/no/such", to, &err), -EREMOTEIO);
	assert_contains(err.text, "/no/such: No such file");
}

struct lie {
	uint32_t mode; /* 0 for END */
	const char *name, *link;
};

/* Receives a folder of these entries as `dest`. A file has no data. */
static int receive_lies(const struct lie *lies, size_t count, const char *dest)
{
	int pair[2], rc;

	assert_return_code(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), 0);
	for (size_t i = 0; i <= count; i++) {
		struct lie lie = i ? lies[i - 1] : (struct lie){ S_IFDIR | 0755, "its-own-name", NULL };
		AUTO_BUF struct buf entry = { 0 };

		buf_put_u32(&entry, lie.mode);
		buf_put(&entry, (uint8_t[12]){ 0 }, 12);
		buf_put_str(&entry, lie.name ? lie.name : "");
		buf_put_str(&entry, lie.link ? lie.link : "");
		frame_send(pair[0], lie.mode ? FRAME_ENTRY : FRAME_END, entry.data, entry.len);
	}
	close(pair[0]);
	rc = tree_receive(pair[1], &(struct tree_target){ dest, "copy", false }, NULL);
	close(pair[1]);
	return rc;
}

static void a_guest_cannot_write_outside_the_copy(void **state)
{
	const char *outside = temp_dir(), *top = temp_dir(), *target = rig_format("%s/x", outside);
	const struct lie refused[][4] = {
		{ { S_IFREG | 0644, "../x", NULL } },
		{ { S_IFREG | 0644, target, NULL } },
		{ { S_IFDIR | 0755, "..", NULL }, { S_IFREG | 0644, "x", NULL } },
		{ { S_IFLNK, "way", outside },
		  { S_IFDIR | 0755, "way", NULL },
		  { S_IFREG | 0644, "x", NULL } },
		{ { S_IFCHR | 0666, "device", NULL } },
	};
	const struct lie replaced[4] = { { S_IFLNK, "file", target }, { S_IFREG | 06755, "file", NULL } };
	struct stat status;

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(refused); i++) {
		int rc = receive_lies(refused[i], 4, top);

		assert_true(rc == -EPROTO || rc == -ENOTDIR);
	}
	assert_return_code(receive_lies(replaced, 4, top), 0);
	assert_return_code(lstat(rig_format("%s/copy/file", top), &status), 0);
	assert_int_equal(status.st_mode, S_IFREG | 0755);
	assert_string_equal(RUN_OK("ls", "-A", outside), "");
	assert_string_equal(RUN_OK("ls", "-A", top), "copy\n");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(streams_status_and_settings_are_passed),
		cmocka_unit_test(failures_have_their_statuses),
		cmocka_unit_test(the_image_s_settings_hold_unless_overridden),
		cmocka_unit_test(a_timeout_or_a_lost_host_kills_the_whole_group),
		cmocka_unit_test(a_background_process_does_not_hold_the_request),
		cmocka_unit_test(folders_are_copied_with_modes_times_and_links),
		cmocka_unit_test(a_guest_cannot_write_outside_the_copy),
	};

	signal(SIGPIPE, SIG_IGN);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
