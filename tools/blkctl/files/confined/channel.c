/* Gathers small messages, and sends them before the process waits or ends. */
#include "tools/blkctl/files/confined/channel.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"

enum {
	CHANNEL_FD = STDIN_FILENO
};

/* Static, so that the process can still say that it has run out of memory. */
static uint8_t unsent[64 * KIB];
static size_t unsent_len;

static void write_or_exit(const void *data, size_t len)
{
	if (fd_write_all(CHANNEL_FD, data, len) < 0)
		_exit(1);
}

static void flush(void)
{
	write_or_exit(unsent, unsent_len);
	unsent_len = 0;
}

static void put(const void *data, size_t len)
{
	if (len > sizeof(unsent) - unsent_len)
		flush();
	if (len > sizeof(unsent)) {
		write_or_exit(data, len);
	} else {
		memcpy(unsent + unsent_len, data, len);
		unsent_len += len;
	}
}

static void send_message(enum message_type type, const void *body, size_t len)
{
	uint32_t wire_len = htole32((uint32_t)len);

	put(&(uint8_t){ (uint8_t)type }, 1);
	put(&wire_len, sizeof(wire_len));
	put(body, len);
}

static void read_or_exit(void *out, size_t len)
{
	if (fd_read_all(CHANNEL_FD, out, len) != (ssize_t)len)
		_exit(1);
}

enum message_type channel_receive(struct buf *body)
{
	uint8_t header[MESSAGE_HEADER_BYTES];
	struct reader in = reader_of(header + 1, sizeof(header) - 1);
	uint32_t len;

	read_or_exit(header, sizeof(header));
	len = read_u32(&in);
	body->len = 0;
	read_or_exit(buf_reserve(body, len), len);
	body->len = len;
	return header[0];
}

void channel_read(const struct buf *request, void *out, size_t len)
{
	send_message(MESSAGE_READ, request->data, request->len);
	flush();
	read_or_exit(out, len);
}

void channel_send_result(const struct buf *result)
{
	send_message(MESSAGE_RESULT, result->data, result->len);
}

static PRINTF_LIKE(2, 0) void send_sentence(enum message_type type, const char *format, va_list args)
{
	struct err sentence;

	vsnprintf(sentence.text, sizeof(sentence.text), format, args);
	send_message(type, sentence.text, strlen(sentence.text));
}

void channel_send_notice(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	send_sentence(MESSAGE_NOTICE, format, args);
	va_end(args);
}

void channel_fail(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	send_sentence(MESSAGE_FAILED, format, args);
	va_end(args);
	flush();
	_exit(1);
}

void channel_finish(void)
{
	send_message(MESSAGE_DONE, "", 0);
	flush();
	_exit(0);
}
