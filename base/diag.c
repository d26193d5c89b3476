/*
 * Formats log lines and writes them. After diag_never_wait, lines that stderr cannot take at once go into a
 * backlog, which a short-lived thread writes out.
 */
#include "base/diag.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum {
	/* Room for the sentence of a struct err, with some context around it. */
	TEXT_MAX = 1024,
	/* A byte is escaped as at most six, such as \u001b. */
	ESCAPE_MAX = 6,
	LINE_BYTES_MAX = TEXT_MAX * ESCAPE_MAX + 128,
	BACKLOG_BYTES = 256 * KIB /* a few thousand lines */
};

static enum diag_level lowest_shown = DIAG_INFO;
static bool json_lines;
static enum diag_level lowest_diverted;
static void (*diverted_to)(enum diag_level level, const char *text);
static atomic_bool never_waits;

/* Lines that stderr could not take yet. Any thread may use it, under the lock. */
static struct {
	pthread_mutex_t lock;
	pthread_cond_t emptied;
	bool has_writer;
	size_t dropped_lines;
	size_t len;
	char bytes[BACKLOG_BYTES];
} backlog = { PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER };

void diag_configure(enum diag_level lowest, bool as_json)
{
	lowest_shown = lowest;
	json_lines = as_json;
}

void diag_divert(enum diag_level lowest, void (*take)(enum diag_level level, const char *text))
{
	lowest_diverted = lowest;
	diverted_to = take;
}

/* In JSON, every byte beyond ASCII is escaped too, because the text may not be valid UTF-8. */
static void escape(char *out, const char *text)
{
	for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
		if (json_lines && (*c < ' ' || *c > '~' || *c == '"' || *c == '\\'))
			out += sprintf(out, "\\u%04x", *c);
		else if (*c < ' ' || *c == 0x7f)
			out += sprintf(out, "\\x%02x", *c);
		else
			*out++ = (char)*c;
	}
	*out = '\0';
}

static size_t line_format(char line[LINE_BYTES_MAX], enum diag_level level, const char *text)
{
	static const char *const names[] = { "debug", "info", "warning", "error" };
	char escaped[TEXT_MAX * ESCAPE_MAX], stamp[32];
	struct timespec now;
	struct tm utc;

	escape(escaped, text);
	clock_gettime(CLOCK_REALTIME, &now);
	strftime(stamp, sizeof(stamp), "%FT%T", gmtime_r(&now.tv_sec, &utc));
	return (size_t)snprintf(line, LINE_BYTES_MAX,
				json_lines ? "{\"time\":\"%s.%03ldZ\",\"level\":\"%s\",\"message\":\"%s\"}\n"
					   : "%s.%03ldZ %s: %s\n",
				stamp, now.tv_nsec / 1000000, names[level], escaped);
}

/* When stderr is ready, a pipe or a socket takes PIPE_BUF bytes without blocking. */
static bool stderr_is_ready(int timeout_ms)
{
	return poll(&(struct pollfd){ .fd = STDERR_FILENO, .events = POLLOUT }, 1, timeout_ms) > 0;
}

/* Returns how many bytes are dealt with. If stderr is broken, all of them are given up. */
static size_t write_some(const char *bytes, size_t len)
{
	ssize_t step = write(STDERR_FILENO, bytes, len);

	if (step >= 0)
		return (size_t)step;
	return errno == EAGAIN || errno == EINTR ? 0 : len;
}

static void backlog_report_dropped(void)
{
	char text[TEXT_MAX];

	snprintf(text, sizeof(text), "dropped %zu log lines, because nothing was reading them from stderr",
		 backlog.dropped_lines);
	backlog.len = line_format(backlog.bytes, DIAG_WARN, text);
	backlog.dropped_lines = 0;
}

/* The writer thread. Other threads only append, so it can write the front without holding the lock. */
static void *backlog_write(void *arg)
{
	pthread_mutex_lock(&backlog.lock);
	while (backlog.len) {
		size_t len = backlog.len;

		pthread_mutex_unlock(&backlog.lock);
		len = stderr_is_ready(-1) ? write_some(backlog.bytes, len) : 0;
		pthread_mutex_lock(&backlog.lock);
		backlog.len -= len;
		memmove(backlog.bytes, backlog.bytes + len, backlog.len);
		if (backlog.len == 0 && backlog.dropped_lines)
			backlog_report_dropped();
	}
	backlog.has_writer = false;
	pthread_cond_broadcast(&backlog.emptied);
	pthread_mutex_unlock(&backlog.lock);
	return arg;
}

/* Writes the line at once if that cannot block, so that a crash does not lose it. Otherwise queues it. */
static void write_or_queue(const char *line, size_t len)
{
	size_t done = 0;
	pthread_t writer;

	pthread_mutex_lock(&backlog.lock);
	if (backlog.len == 0 && len <= PIPE_BUF && stderr_is_ready(0))
		done = write_some(line, len);
	if (backlog.dropped_lines || backlog.len + len - done > BACKLOG_BYTES) {
		backlog.dropped_lines++;
	} else {
		memcpy(backlog.bytes + backlog.len, line + done, len - done);
		backlog.len += len - done;
	}
	if (backlog.len && !backlog.has_writer && pthread_create(&writer, NULL, backlog_write, NULL) == 0) {
		backlog.has_writer = true;
		pthread_detach(writer);
	}
	pthread_mutex_unlock(&backlog.lock);
}

void diag_never_wait(void)
{
	never_waits = true;
}

void diag_flush(void)
{
	struct timespec deadline;

	clock_gettime(CLOCK_REALTIME, &deadline);
	deadline.tv_sec++;
	pthread_mutex_lock(&backlog.lock);
	for (int error = 0; backlog.has_writer && !error;)
		error = pthread_cond_timedwait(&backlog.emptied, &backlog.lock, &deadline);
	pthread_mutex_unlock(&backlog.lock);
}

void diag_print(enum diag_level level, const char *format, ...)
{
	char text[TEXT_MAX], line[LINE_BYTES_MAX];
	size_t len;
	va_list args;

	if (level < lowest_shown)
		return;
	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	if (diverted_to && level >= lowest_diverted) {
		diverted_to(level, text);
		return;
	}
	len = line_format(line, level, text);
	if (never_waits)
		write_or_queue(line, len);
	else
		fputs(line, stderr);
}
