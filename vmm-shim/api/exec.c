/*
 * POST /exec and /exec/stream. The body is a run of JSON objects: the command, and for a stream the messages
 * that follow it. A second thread passes on the input, while the exchange's own turns the output into the
 * reply. Only stderr of POST /exec is kept until the end, as it must follow stdout in one object.
 */
#include <ctype.h>
#include <limits.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/mem.h"
#include "base/poll.h"
#include "client/client.h"
#include "vmm-shim/api/encoding.h"
#include "vmm-shim/api/long_routes.h"
#include "vmm-shim/guest.h"

enum {
	/* jansson needs several times as much to parse an object. More input than this goes in a stream. */
	OBJECT_BYTES_MAX = 512 * 1024,
	OUTPUT_BYTES_DEFAULT = 1024 * 1024,
	KEPT_STDERR_BYTES_MAX = 128 * 1024,
	/* Output is encoded in steps, since it may grow to six times its size. */
	ENCODE_STEP_BYTES = 8 * 1024,
};

struct output {
	struct encoder encoder;
	uint64_t room_bytes;
	bool is_truncated;
};

struct exec {
	struct exchange *exchange;
	bool is_stream;
	struct guest_command command;
	enum encoding encoding;
	struct output out, err;
	struct buf kept_stderr;

	/* The input's thread owns these once it runs. */
	uint8_t ahead[4096]; /* what has been read of the body, from ahead_at to ahead_len */
	size_t ahead_at, ahead_len, object_bytes;
	struct buf input; /* for the command, and not sent yet */
	bool is_input_closed;
	struct err input_err;
	atomic_bool has_input_failed; /* set after input_err */
};

/* Returns 1 if ahead[ahead_at] is the body's next byte, or 0 at its end. */
static int look_ahead(struct exec *exec, struct err *err)
{
	ssize_t got;

	if (exec->ahead_at < exec->ahead_len)
		return 1;
	got = http_read_some(&exec->exchange->request, exec->ahead, sizeof(exec->ahead), err);
	exec->ahead_at = 0;
	exec->ahead_len = (size_t)MAX(got, 0);
	return (int)MIN(got, 1);
}

/* Returns 1 if the body has more than white space left. */
static int skip_space(struct exec *exec, struct err *err)
{
	int rc;

	while ((rc = look_ahead(exec, err)) > 0 && isspace(exec->ahead[exec->ahead_at]))
		exec->ahead_at++;
	return rc;
}

/* Gives jansson nothing past the next closing brace, since it drops what it has read past an object's end. */
static size_t feed_parser(void *out, size_t room, void *arg)
{
	struct exec *exec = arg;
	int rc = look_ahead(exec, &exec->input_err);
	const uint8_t *next = exec->ahead + exec->ahead_at;
	size_t len = MIN(room, exec->ahead_len - exec->ahead_at);
	const uint8_t *brace = memchr(next, '}', len);

	len = brace ? (size_t)(brace + 1 - next) : len;
	exec->object_bytes += len;
	if (exec->object_bytes > OBJECT_BYTES_MAX)
		rc = err_set(&exec->input_err, -EMSGSIZE,
			     "an object is longer than %d bytes; send more input in pieces, to /exec/stream",
			     OBJECT_BYTES_MAX);
	if (rc < 0)
		return (size_t)-1;
	memcpy(out, next, len);
	exec->ahead_at += len;
	return len;
}

/* Returns NULL if it fails, with the reason in input_err. */
static json_t *read_object(struct exec *exec)
{
	json_error_t problem;
	json_t *object;

	exec->object_bytes = 0;
	object = json_load_callback(feed_parser, exec,
				    JSON_DISABLE_EOF_CHECK | JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL,
				    &problem);
	if (!object && !exec->input_err.code)
		err_format(&exec->input_err, -EINVAL, "the body is not JSON: %s", problem.text);
	return object;
}

static int take_input(struct exec *exec, const json_t *input, struct err *err)
{
	const char *text = json_string_value(input);
	size_t len = json_string_length(input);

	if (!input)
		return 0;
	if (!text)
		return err_set(err, -EINVAL, "stdin must be a string");
	if (exec->is_input_closed)
		return err_set(err, -EINVAL, "stdin is closed already");
	if (exec->encoding == ENCODING_BASE64)
		return base64_decode(text, len, &exec->input) ? 0
							      : err_set(err, -EINVAL, "stdin is not base64");
	if (len)
		buf_put(&exec->input, text, len);
	return 0;
}

/* A failure to send is left for the exchange's thread to find, which may yet get the command's status. */
static void send_input(struct exec *exec, bool closes)
{
	if (exec->input.len)
		guest_command_feed(&exec->command, exec->input.data, exec->input.len);
	if (closes && !exec->is_input_closed)
		guest_command_feed(&exec->command, NULL, 0);
	exec->is_input_closed |= closes;
	buf_free(&exec->input);
}

static int find_signal(const char *name, struct err *err)
{
	for (int signal = 1; str_starts(name, "SIG") && signal <= SIGSYS; signal++) {
		if (strcmp(name + strlen("SIG"), sigabbrev_np(signal) ?: "?") == 0)
			return signal;
	}
	return err_set(err, -EINVAL, "signal must be a name such as SIGTERM");
}

static int follow_message(struct exec *exec, struct err *err)
{
	AUTO_JSON json_t *message = read_object(exec);
	uint64_t rows = 0, columns = 0;
	json_t *input = NULL;
	char name[16] = "";
	bool closes = false;
	const struct field fields[] = {
		{ "stdin", .json = &input },
		{ FIELD_FLAG("close_stdin", &closes) },
		{ FIELD_NUMBER("rows", &rows, 1, UINT16_MAX) },
		{ FIELD_NUMBER("columns", &columns, 1, UINT16_MAX) },
		{ FIELD_TEXT("signal", name) },
		{ 0 },
	};
	int rc = message ? fields_read(message, fields, err) : err->code;
	int signal = rc == 0 && name[0] ? find_signal(name, err) : rc;

	if (signal < 0)
		return signal;
	if ((rows || columns) && !(rows && columns && exec->command.term))
		return err_set(err, -EINVAL,
			       "a new size needs both rows and columns, and a command with tty");
	rc = take_input(exec, input, err);
	if (rc < 0)
		return rc;
	if (rows)
		guest_command_resize(&exec->command, (struct window){ (uint16_t)rows, (uint16_t)columns });
	send_input(exec, closes);
	if (signal)
		guest_command_signal(&exec->command, signal, false);
	return 0;
}

static void *input_main(void *arg)
{
	struct exec *exec = arg;
	int rc;

	send_input(exec, false);
	while ((rc = skip_space(exec, &exec->input_err)) > 0 &&
	       (rc = follow_message(exec, &exec->input_err)) == 0)
		continue;
	if (rc == 0) {
		send_input(exec, true);
	} else {
		exec->has_input_failed = true;
		shutdown(exec->command.fd, SHUT_RDWR);
	}
	return NULL;
}

/* Returns NULL unless the value is a string without a NUL. */
static const char *word_of(const json_t *value)
{
	const char *text = json_string_value(value);

	return text && strlen(text) == json_string_length(value) ? text : NULL;
}

static int take_words(struct guest_command *command, json_t *arguments, json_t *variables, struct err *err)
{
	bool is_valid = !arguments || json_is_array(arguments);
	const char *name;
	json_t *value;

	for (size_t i = 0; is_valid && i < json_array_size(arguments); i++) {
		const char *word = word_of(json_array_get(arguments, i));

		is_valid = word;
		guest_command_add(command, EXEC_ARGUMENT, word ?: "");
	}
	if (!is_valid)
		return err_set(err, -EINVAL,
			       "command must be an array of strings without NULs, such as [\"sh\", \"-c\", "
			       "\"date\"]");
	is_valid = !variables || json_is_object(variables);
	json_object_foreach(variables, name, value) {
		AUTO_FREE char *variable = str_format("%s=%s", name, word_of(value) ?: "");

		is_valid = is_valid && name[0] && !strchr(name, '=') && word_of(value);
		guest_command_add(command, EXEC_VARIABLE, variable);
	}
	if (!is_valid)
		return err_set(err, -EINVAL,
			       "env must be an object of strings without NULs, and no name may have =");
	return 0;
}

static int take_command(struct exec *exec, json_t *body, struct err *err)
{
	struct guest_command *command = &exec->command;
	uint64_t rows = command->window.rows, columns = command->window.columns, limit = OUTPUT_BYTES_DEFAULT;
	char folder[PATH_MAX] = "", user[2 * LOGIN_NAME_MAX] = "", encoding[16] = "utf-8";
	json_t *arguments = NULL, *variables = NULL, *input = NULL;
	bool has_terminal = false;
	const struct field fields[] = {
		{ "command", .json = &arguments },
		{ "env", .json = &variables },
		{ FIELD_TEXT("cwd", folder) },
		{ FIELD_TEXT("user", user) },
		{ "timeout_seconds", .ns = &command->timeout_ns },
		{ "stdin", .json = &input },
		{ FIELD_TEXT("encoding", encoding) },
		{ FIELD_FLAG("tty", &has_terminal) },
		{ FIELD_NUMBER("rows", &rows, 1, UINT16_MAX) },
		{ FIELD_NUMBER("columns", &columns, 1, UINT16_MAX) },
		{ FIELD_NUMBER(exec->is_stream ? NULL : "output_limit_bytes", &limit, 0, INT64_MAX) },
		{ 0 },
	};
	int rc = fields_read(body, fields, err);

	if (rc == 0)
		rc = take_words(command, arguments, variables, err);
	if (rc < 0)
		return rc;
	if (strcmp(encoding, "utf-8") != 0 && strcmp(encoding, "base64") != 0)
		return err_set(err, -EINVAL, "encoding must be utf-8 or base64");
	exec->encoding = strcmp(encoding, "base64") == 0 ? ENCODING_BASE64 : ENCODING_UTF8;
	exec->out = (struct output){ { exec->encoding }, limit };
	exec->err = (struct output){ { exec->encoding }, MIN(limit, KEPT_STDERR_BYTES_MAX) };
	command->term = has_terminal ? GUEST_TERM_DEFAULT : NULL;
	command->window = (struct window){ (uint16_t)rows, (uint16_t)columns };
	if (folder[0])
		guest_command_add(command, EXEC_FOLDER, folder);
	if (user[0])
		guest_command_add(command, EXEC_USER, user);
	rc = take_input(exec, input, err);
	return rc < 0 ? rc : guest_command_check(command, err);
}

static int read_command(struct exec *exec, struct err *err)
{
	AUTO_JSON json_t *body = read_object(exec);
	int rc;

	if (!body)
		return (*err = exec->input_err).code;
	rc = take_command(exec, body, err);
	if (rc == 0 && !exec->is_stream)
		rc = skip_space(exec, err);
	return rc > 0 ? err_set(err, -EINVAL, "the body has more than one object; use /exec/stream") : rc;
}

static int encode(struct exec *exec, struct output *output, const uint8_t *data, size_t len, struct err *err)
{
	int rc = 0;

	for (size_t done = 0; rc == 0 && done < len; done += ENCODE_STEP_BYTES) {
		encoder_put(&output->encoder, data + done, MIN(len - done, ENCODE_STEP_BYTES),
			    &exec->exchange->reply.pending);
		rc = http_stream_offer(&exec->exchange->reply, err);
	}
	return rc;
}

/* Output past the limit is read and dropped, so that the command runs to its end. */
static int collect_output(void *arg, int stream, const struct buf *data, struct err *err)
{
	struct exec *exec = arg;
	struct output *output = stream == STDOUT_FILENO ? &exec->out : &exec->err;
	size_t len = MIN(data->len, output->room_bytes);

	output->room_bytes -= len;
	output->is_truncated |= len < data->len;
	if (stream == STDOUT_FILENO)
		return encode(exec, output, data->data, len, err);
	if (len)
		buf_put(&exec->kept_stderr, data->data, len);
	return 0;
}

/* Each event's base64 stands alone, but a character that is split between frames goes whole into the later.
 */
static int send_event(struct exec *exec, int stream, const struct buf *data, bool is_last, struct err *err)
{
	struct output *output = stream == STDOUT_FILENO ? &exec->out : &exec->err;
	struct http_stream *reply = &exec->exchange->reply;
	int rc;

	if (data->len == 0 && !(is_last && output->encoder.held_len))
		return 0;
	buf_printf(&reply->pending, "{\"%s\": \"", stream == STDOUT_FILENO ? "stdout" : "stderr");
	rc = encode(exec, output, data->data, data->len, err);
	if (is_last || exec->encoding == ENCODING_BASE64)
		encoder_finish(&output->encoder, &reply->pending);
	buf_printf(&reply->pending, "\"}\n");
	return rc < 0 ? rc : http_stream_flush(reply, err);
}

static int stream_output(void *exec, int stream, const struct buf *data, struct err *err)
{
	return send_event(exec, stream, data, false, err);
}

static const char *truth(bool value)
{
	return value ? "true" : "false";
}

static int end_object(struct exec *exec, int status, bool timed_out, struct err *err)
{
	struct buf *text = &exec->exchange->reply.pending;
	int rc;

	encoder_finish(&exec->out.encoder, text);
	buf_printf(text, "\", \"stderr\": \"");
	rc = encode(exec, &exec->err, exec->kept_stderr.data, exec->kept_stderr.len, err);
	encoder_finish(&exec->err.encoder, text);
	buf_printf(text,
		   "\", \"stdout_truncated\": %s, \"stderr_truncated\": %s, \"exit_status\": %d, "
		   "\"timed_out\": %s}\n",
		   truth(exec->out.is_truncated), truth(exec->err.is_truncated), status, truth(timed_out));
	return rc;
}

/* The reply's status has been sent, so a failure is the last event. */
static int end_stream(struct exec *exec, int status, bool timed_out, struct err *err)
{
	AUTO_JSON json_t *last =
		status < 0 ? http_fault(err)
			   : json_pack("{s:i s:b}", "exit_status", status, "timed_out", timed_out);
	AUTO_FREE char *text = json_dumps(last, 0);

	send_event(exec, STDOUT_FILENO, &(struct buf){ 0 }, true, NULL);
	send_event(exec, STDERR_FILENO, &(struct buf){ 0 }, true, NULL);
	buf_printf(&exec->exchange->reply.pending, "%s\n", text ?: "{}");
	return 0;
}

static int relay_output(struct exec *exec, uint64_t start_ns, struct err *err)
{
	uint64_t timeout_ns = exec->command.timeout_ns;
	int status = guest_command_await(&exec->command, exec->is_stream ? stream_output : collect_output,
					 exec, err);
	bool timed_out;

	if (status == -ECONNRESET && exec->has_input_failed)
		status = (*err = exec->input_err).code;
	else if (status == -ECONNRESET && exec->exchange->is_overdue)
		status = EXIT_TIMED_OUT;
	timed_out = status == EXIT_TIMED_OUT && timeout_ns && clock_now_ns() - start_ns >= timeout_ns;
	if (exec->is_stream)
		return end_stream(exec, status, timed_out, err);
	return status < 0 ? status : end_object(exec, status, timed_out, err);
}

static int run(struct exec *exec, struct err *err)
{
	struct exchange *exchange = exec->exchange;
	int rc = exchange_read_head(exchange, NULL, err);
	pthread_t input_thread;
	uint64_t start_ns;

	if (rc == 0)
		rc = read_command(exec, err);
	if (rc == 0)
		rc = exchange_dial_agent(exchange, err);
	if (rc < 0)
		return rc;
	start_ns = clock_now_ns();
	exchange_set_timeout(
		exchange, exec->command.timeout_ns ? exec->command.timeout_ns + GUEST_TIMEOUT_GRACE_NS : 0);
	rc = guest_command_start(&exec->command, rc, err);
	exchange->reply.content_type = exec->is_stream ? "application/x-ndjson" : "application/json";
	if (rc == 0 && exec->is_stream)
		rc = http_stream_flush(&exchange->reply, err);
	if (rc < 0)
		return rc;
	if (!exec->is_stream)
		buf_printf(&exchange->reply.pending, "{\"stdout\": \"");
	if (pthread_create(&input_thread, NULL, input_main, exec) != 0)
		return err_set(err, -EUSERS, "cannot start a thread for the command's input");
	exchange_reply(exchange, relay_output(exec, start_ns, err), err);
	pthread_join(input_thread, NULL);
	return 0;
}

static int serve(struct exchange *exchange, bool is_stream, struct err *err)
{
	struct exec exec = { .exchange = exchange, .is_stream = is_stream, .command = GUEST_COMMAND_INIT };
	int rc = run(&exec, err);

	buf_free(&exec.command.words);
	buf_free(&exec.kept_stderr);
	buf_free(&exec.input);
	return rc;
}

int api_exec(struct exchange *exchange, struct err *err)
{
	return serve(exchange, false, err);
}

int api_exec_stream(struct exchange *exchange, struct err *err)
{
	return serve(exchange, true, err);
}
