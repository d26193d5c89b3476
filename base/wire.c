/* Encodes and decodes integers, strings and hex. A varint has 7 bits in each byte, lowest first. */
#include "base/wire.h"

#include <endian.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/mem.h"

uint8_t *buf_reserve(struct buf *buf, size_t len)
{
	if (!buf->data || len > buf->room - buf->len) {
		buf->room = MAX(MAX(buf->room * 2, buf->len + len), 64);
		buf->data = mem_resize(buf->data, buf->room, 1);
	}
	return buf->data + buf->len;
}

void buf_put(struct buf *buf, const void *data, size_t len)
{
	if (len == 0)
		return;
	memcpy(buf_reserve(buf, len), data, len);
	buf->len += len;
}

static void put_little_endian(struct buf *buf, uint64_t value, size_t len)
{
	value = htole64(value);
	buf_put(buf, &value, len);
}

void buf_put_u8(struct buf *buf, uint8_t value)
{
	put_little_endian(buf, value, sizeof(value));
}

void buf_put_u16(struct buf *buf, uint16_t value)
{
	put_little_endian(buf, value, sizeof(value));
}

void buf_put_u32(struct buf *buf, uint32_t value)
{
	put_little_endian(buf, value, sizeof(value));
}

void buf_put_u64(struct buf *buf, uint64_t value)
{
	put_little_endian(buf, value, sizeof(value));
}

void buf_put_varint(struct buf *buf, uint64_t value)
{
	buf_reserve(buf, 10);
	for (; value >= 0x80; value >>= 7)
		buf->data[buf->len++] = (uint8_t)(value | 0x80);
	buf->data[buf->len++] = (uint8_t)value;
}

void buf_put_str(struct buf *buf, const char *text)
{
	buf_put_varint(buf, strlen(text));
	buf_put(buf, text, strlen(text));
}

void buf_printf(struct buf *buf, const char *format, ...)
{
	va_list args;
	size_t len;

	va_start(args, format);
	len = (size_t)vsnprintf(NULL, 0, format, args);
	va_end(args);
	va_start(args, format);
	vsnprintf((char *)buf_reserve(buf, len + 1), len + 1, format, args);
	va_end(args);
	buf->len += len;
}

void buf_free(struct buf *buf)
{
	mem_free(buf->data);
	*buf = (struct buf){ 0 };
}

const uint8_t *read_span(struct reader *in, size_t len)
{
	const uint8_t *span = in->at;

	if (len > in->left || !span) {
		in->bad = true;
		in->left = 0;
		return NULL;
	}
	in->at += len;
	in->left -= len;
	return span;
}

void read_bytes(struct reader *in, void *out, size_t len)
{
	const uint8_t *span = read_span(in, len);

	if (span)
		memcpy(out, span, len);
	else
		memset(out, 0, len);
}

static uint64_t read_little_endian(struct reader *in, size_t len)
{
	uint64_t value = 0;

	read_bytes(in, &value, len);
	return le64toh(value);
}

uint8_t read_u8(struct reader *in)
{
	return (uint8_t)read_little_endian(in, 1);
}

uint16_t read_u16(struct reader *in)
{
	return (uint16_t)read_little_endian(in, 2);
}

uint32_t read_u32(struct reader *in)
{
	return (uint32_t)read_little_endian(in, 4);
}

uint64_t read_u64(struct reader *in)
{
	return read_little_endian(in, 8);
}

uint64_t read_varint(struct reader *in)
{
	uint64_t value = 0;

	for (unsigned shift = 0; shift < 64; shift += 7) {
		uint8_t byte = read_u8(in);

		if (shift == 63 && byte > 1)
			break;
		value |= (uint64_t)(byte & 0x7f) << shift;
		if (byte < 0x80)
			return value;
	}
	in->bad = true;
	return 0;
}

void read_str(struct reader *in, char *out, size_t size)
{
	uint64_t len = read_varint(in);
	const uint8_t *span = read_span(in, len);

	if (!span || len >= size || memchr(span, 0, len)) {
		in->bad = true;
		len = 0;
	} else {
		memcpy(out, span, len);
	}
	out[len] = '\0';
}

uint64_t load_le(const uint8_t *at, size_t len)
{
	uint64_t value = 0;

	memcpy(&value, at, len);
	return le64toh(value);
}

uint64_t load_be(const uint8_t *at, size_t len)
{
	return __builtin_bswap64(load_le(at, len)) >> (64 - 8 * len);
}

void hex_encode(char *out, const void *data, size_t len)
{
	static const char digits[] = "0123456789abcdef";
	const uint8_t *bytes = data;

	for (size_t i = 0; i < len; i++) {
		*out++ = digits[bytes[i] >> 4];
		*out++ = digits[bytes[i] & 15];
	}
	*out = '\0';
}

static int hex_digit(char c)
{
	if (c >= '0' && c <= '9')
		return c - '0';
	c |= 0x20;
	return c >= 'a' && c <= 'f' ? c - 'a' + 10 : -1;
}

bool hex_decode(void *out, size_t len, const char *text)
{
	for (size_t i = 0; i < len; i++) {
		int high = hex_digit(text[2 * i]);
		int low = high < 0 ? -1 : hex_digit(text[2 * i + 1]);

		if (low < 0)
			return false;
		((uint8_t *)out)[i] = (uint8_t)(high << 4 | low);
	}
	return true;
}
