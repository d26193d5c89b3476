/* Whole requests go through libcurl. Those that stay open are written by hand. */
#include "tests/vmm-shim/harness.h"

#include <fcntl.h>
#include <poll.h>
#include <pty.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/mem.h"
#include "client/client.h"
#include "tests/api/spec.h"
#include "tests/rig/temp.h"

struct http_answer harness_ask(const struct sandbox *box, struct http_call call)
{
	spec_use(BLKVM_SPEC);
	return http_ask(&(struct node){ .socket = box->api }, call);
}

struct http_answer harness_expect(const struct sandbox *box, long status, struct http_call call)
{
	struct http_answer answer = harness_ask(box, call);

	if (answer.status != status)
		rig_fail("%s %s: expected %ld, got %ld %.700s", call.method, call.path, status, answer.status,
			 answer.text);
	return answer;
}

void harness_expect_fault(const struct sandbox *box, long status, const char *part, struct http_call call)
{
	assert_contains(reply_text(harness_expect(box, status, call).json, "fault_message"), part);
}

const char *harness_script(const char *script, const char *more)
{
	AUTO_JSON json_t *text = json_string(script);

	assert_null(strchr(script, '\''));
	return rig_format("{'command': ['sh', '-c', %s]%s}",
			  (char *)rig_keep(json_dumps(text, JSON_ENCODE_ANY)), more);
}

const char *harness_run(const struct sandbox *box, const char *script)
{
	json_t *result = ASK(box, 200, "POST", "/exec", harness_script(script, "")).json;

	assert_string_equal(json_text_at(result, "stderr"), "");
	assert_int_equal(json_integer_at(result, "exit_status"), 0);
	return json_text_at(result, "stdout");
}

int harness_open(const struct sandbox *box, const char *text)
{
	return http_open_raw(&(struct node){ .socket = box->api }, text);
}

int harness_open_stream(const struct sandbox *box, const char *command)
{
	int fd = harness_open(box, "POST /exec/stream HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n");

	harness_send(fd, command);
	return fd;
}

void harness_send(int fd, const char *json)
{
	char *chunk = rig_format("%zx\r\n%s\r\n", strlen(json), json);

	for (char *quote = chunk; (quote = strchr(quote, '\''));)
		*quote = '"';
	assert_int_equal(write(fd, chunk, strlen(chunk)), strlen(chunk));
}

const char *harness_read(int fd, const char *part)
{
	int timeout_s = getenv(RIG_NESTED_MARK) ? RIG_NESTED_TIMEOUT_S : RIG_TIMEOUT_S;
	char *text = rig_keep(mem_zalloc(16 * KIB, 1));

	for (size_t len = 0; !strstr(text, part); len++) {
		if (len + 1 == 16 * KIB || poll(&(struct pollfd){ fd, POLLIN }, 1, timeout_s * 1000) != 1 ||
		    read(fd, text + len, 1) != 1)
			rig_fail("expected \"%s\", but got only \"%s\"", part, text);
	}
	return text;
}

json_t *harness_find_listed(pid_t pid)
{
	static json_t *kept;
	json_t *list = json_loads(RUN_OK("blkvm", "list", "--json"), 0, NULL), *found = NULL, *entry;
	size_t i;

	assert_true(json_is_array(list));
	kept = kept ?: json_array();
	json_array_append_new(kept, list);
	json_array_foreach(list, i, entry) {
		if (json_integer_at(entry, "pid") != pid)
			continue;
		assert_null(found);
		found = entry;
	}
	return found;
}

static void take_terminal(void *unused)
{
	(void)unused;
	setsid();
	ioctl(STDIN_FILENO, TIOCSCTTY, 0);
}

struct tty_session tty_start(const struct sandbox *box, const char *const *args)
{
	struct process_spec spec = sandbox_command(box, "exec", list_join(LIST("--tty", "--"), args));
	struct tty_session session;

	assert_return_code(
		openpty(&session.keyboard_fd, &session.terminal_fd, NULL, NULL, &(struct winsize){ 31, 97 }),
		0);
	fcntl(session.keyboard_fd, F_SETFD, FD_CLOEXEC);
	fcntl(session.terminal_fd, F_SETFD, FD_CLOEXEC);
	spec.stdin_fd = spec.stdout_fd = session.terminal_fd;
	spec.env = LIST("TERM=vt220");
	spec.prepare.run = take_terminal;
	session.process = process_start(spec);
	return session;
}

int tty_finish(struct tty_session *session)
{
	int status = process_wait(session->process);

	if (status == 128 + SIGKILL)
		WAIT_UNTIL(!terminal_is_raw(session->terminal_fd));
	assert_false(terminal_is_raw(session->terminal_fd));
	close(session->keyboard_fd);
	close(session->terminal_fd);
	return status;
}

void harness_check_exec(const struct sandbox *box)
{
	json_t *result = ASK(box, 200, "POST", "/exec",
			     harness_script("cat; echo \"$A|$PWD\" >&2; exit 7",
					    ", 'env': {'A': 'b= c'}, 'cwd': '/dev', 'stdin': 'é\\u0001\\n'"))
				 .json;

	assert_string_equal(json_text_at(result, "stdout"), "é\x01\n");
	assert_string_equal(json_text_at(result, "stderr"), "b= c|/dev\n");
	assert_int_equal(json_integer_at(result, "exit_status"), 7);
	assert_false(json_is_true(json_at(result, "stdout_truncated")) ||
		     json_is_true(json_at(result, "timed_out")));

	result = ASK(box, 200, "POST", "/exec",
		     "{'command': ['cat'], 'encoding': 'base64', 'stdin': 'AP/+gAo='}")
			 .json;
	assert_string_equal(json_text_at(result, "stdout"), "AP/+gAo=");
	assert_string_equal(harness_run(box, "printf \"a\\377b\\303\""), "a\uFFFDb\uFFFD");

	result = ASK(box, 200, "POST", "/exec",
		     harness_script("head -c 300000 /dev/zero; printf abc >&2; exit 3",
				    ", 'output_limit_bytes': 3"))
			 .json;
	assert_int_equal(json_string_length(json_at(result, "stdout")), 3);
	assert_true(json_is_true(json_at(result, "stdout_truncated")) &&
		    json_is_false(json_at(result, "stderr_truncated")));
	assert_int_equal(json_integer_at(result, "exit_status"), 3);

	result =
		ASK(box, 200, "POST", "/exec", "{'command': ['sleep', '1000'], 'timeout_seconds': 0.2}").json;
	assert_int_equal(json_integer_at(result, "exit_status"), 124);
	assert_true(json_is_true(json_at(result, "timed_out")));
	assert_int_equal(json_integer_at(ASK(box, 200, "POST", "/exec", "{'command': ['no-such']}").json,
					 "exit_status"),
			 127);
}

/* Reads "pid=N." from a command's output, and returns a script that prints whether N still runs. */
static const char *watch_pid(int fd)
{
	harness_read(fd, "pid=");
	return rig_format("grep -qs \") [^Z]\" /proc/%ld/stat && echo alive; :",
			  strtol(harness_read(fd, "."), NULL, 10));
}

void harness_check_streams(const struct sandbox *box)
{
	int fd = harness_open_stream(
		box,
		harness_script(
			"trap \"echo usr1 >&2\" USR1; echo ready; read a; read a; echo got $a; cat; exit 5",
			""));
	const char *is_alive;

	harness_read(fd, "{\"stdout\": \"ready\\n\"}");
	harness_send(fd, "{'signal': 'SIGUSR1'}");
	harness_send(fd, "{'stdin': 'it\\n'}\n{'stdin':");
	harness_read(fd, "{\"stderr\": \"usr1\\n\"}");
	harness_send(fd, " 'it\\n'}");
	harness_read(fd, "got it");
	harness_send(fd, "");
	harness_read(fd, "{\"exit_status\": 5, \"timed_out\": false}\n\r\n0\r\n\r\n");
	close(fd);

	fd = harness_open_stream(box,
				 harness_script("stty size; read a; stty size; echo $TERM; exec sleep 1000",
						", 'tty': true, 'rows': 5, 'columns': 6"));
	harness_read(fd, "5 6");
	harness_send(fd, "{'rows': 50, 'columns': 60, 'stdin': '\\r'}");
	harness_read(fd, "50 60");
	harness_read(fd, "xterm");
	harness_send(fd, "{'stdin': '\\u0003'}");
	harness_read(fd, "\"exit_status\": 130");
	close(fd);

	fd = harness_open_stream(box, harness_script("sleep 1000 & echo pid=$!.; wait", ""));
	is_alive = watch_pid(fd);
	harness_send(fd, "");
	assert_string_equal(harness_run(box, is_alive), "alive\n");
	close(fd);
	WAIT_UNTIL(!*harness_run(box, is_alive));
}

static const char *list_folder(const char *folder)
{
	return RUN_OK("sh", "-c",
		      "cd \"$0\" && find . ! -type l -printf '%p %m %Ts\\n' -o -printf '%p %l\\n' | sort",
		      folder);
}

void harness_check_copies(const struct sandbox *box, const char *folder)
{
	const char *from = temp_dir(), *file = rig_format("/files?path=%s/a+b%%26%%ff", folder);
	struct http_answer answer;
	size_t len;
	const char *data;

	RUN_OK("sh", "-ec",
	       ("cd \"$0\"; long=$(printf %090d 7); mkdir -p \"a b/empty\" $long/$long; head -c 200000 "
		"/dev/urandom >data;"
		"echo x >$long/$long/$long; : >none; chmod 751 none; ln -s ../$long/$long/gone 'a b/link';"
		"touch -d 2001-02-03 none; chmod 700 'a b/empty'"),
	       from);
	data = temp_read(rig_format("%s/data", from), &len);
	ASK(box, 204, "PUT", rig_format("%s&mode=750", file), data, len);
	assert_string_equal(harness_run(box, rig_format("stat -c \"%%a %%s\" %s/a\\ b\\&?", folder)),
			    "750 200000\n");
	answer = ASK(box, 200, "GET", file);
	assert_int_equal(answer.len, len);
	assert_memory_equal(answer.text, data, len);
	ASK(box, 204, "PUT", file, "");
	assert_int_equal(ASK(box, 200, "GET", file).len, 0);

	for (const char *const *format = LIST("gnu", "pax"); *format; format++) {
		const char *path = rig_format("/archive?path=%s/%s", folder, *format);
		const char *to = temp_dir(), *archive = temp_path("back.tar");
		struct output tar = RUN("tar", "-c", "--format", *format, "-C", from, ".");

		ASK(box, 204, "PUT", path, tar.out, tar.out_len,
		    .headers = LIST("Transfer-Encoding: chunked", "Expect: 100-continue"));
		answer = ASK(box, 200, "GET", path);
		temp_write(archive, answer.text, answer.len);
		RUN_OK("tar", "-xpf", archive, "-C", to);
		assert_string_equal(list_folder(to), list_folder(from));
		RUN_OK("diff", "-r", "--no-dereference", from, to);
	}
	ASK_FAULT(box, 404, "in the guest: cannot copy /no/such", "GET", "/files?path=/no/such");
	ASK_FAULT(box, 404, "in the guest: cannot make /no/such", "PUT", "/files?path=/no/such", data, len);
	ASK_FAULT(box, 400, "/archive copies a folder", "GET", rig_format("/files?path=%s", folder));
	ASK_FAULT(box, 400, "Is a directory", "PUT", rig_format("/files?path=%s", folder), "x");
}

static void type(const struct tty_session *session, const char *keys, const char *answer)
{
	assert_int_equal(write(session->keyboard_fd, keys, strlen(keys)), strlen(keys));
	harness_read(session->keyboard_fd, answer);
}

/* Each answer is computed, so that the echo of the keys cannot pass for it. */
void harness_check_tty(const struct sandbox *box)
{
	const char *const *shell = LIST("env", "PS1=ready>", "sh", "-i");
	struct tty_session session = tty_start(box, shell);
	const char *is_alive;

	harness_read(session.keyboard_fd, "ready>");
	assert_true(terminal_is_raw(session.terminal_fd));
	type(&session, "echo $TERM $(stty size) >/dev/tty\r", "vt220 31 97\r\n");
	type(&session,
	     "sh -c 'trap \"stty size; exit\" WINCH; echo $((6*7))nd; while :; do sleep 0.1; done'\r",
	     "42nd");
	ioctl(session.keyboard_fd, TIOCSWINSZ, &(struct winsize){ 40, 120 });
	harness_read(session.keyboard_fd, "40 120");
	harness_read(session.keyboard_fd, "ready>");
	type(&session, "sh -c 'echo $((6*7))nd; exec sleep 1000'\r", "42nd");
	type(&session, "\x1a", "Stopped");
	harness_read(session.keyboard_fd, "ready>");
	type(&session, "kill -9 %1; sh -c 'echo $((6*7))nd; exec sleep 1000'\r", "42nd");
	type(&session, "\x03", "ready>");
	type(&session, "exit $?\r", "\n");
	assert_int_equal(tty_finish(&session), 128 + SIGINT);

	/* A job in the background has a process group of its own. */
	session = tty_start(box, shell);
	harness_read(session.keyboard_fd, "ready>");
	type(&session, "sleep 1000 & echo pi''d=$!.\r", "\n");
	is_alive = watch_pid(session.keyboard_fd);
	assert_string_equal(harness_run(box, is_alive), "alive\n");
	process_signal(session.process, SIGKILL);
	assert_int_equal(tty_finish(&session), 128 + SIGKILL);
	WAIT_UNTIL(!*harness_run(box, is_alive));
}
