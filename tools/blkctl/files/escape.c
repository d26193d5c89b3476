/* Decodes UTF-8 by hand, because the C library's decoder depends on the locale. */
#include "tools/blkctl/files/escape.h"

#include <string.h>

enum {
	UTF8_BYTES_MAX = 4
};

static bool is_control(uint32_t code)
{
	return code < ' ' || (code >= 0x7f && code <= 0x9f) || code == 0x61c || code == 0x200e ||
	       code == 0x200f || (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
}

/* Returns the length of the first character, or 0 if it is invalid or a control. */
static size_t printable_len(const uint8_t *data, size_t left)
{
	static const uint32_t lowest[] = { 0, 0, 0x80, 0x800, 0x10000 };
	size_t len = *data < 0x80 ? 1 : *data < 0xc0 ? 0 : *data < 0xe0 ? 2 : *data < 0xf0 ? 3 : 4;
	uint32_t code = len == 1 ? *data : *data & (0xffU >> len);

	if (len == 0 || len > left)
		return 0;
	for (size_t i = 1; i < len; i++) {
		if ((data[i] & 0xc0) != 0x80)
			return 0;
		code = code << 6 | (data[i] & 0x3fU);
	}
	if (code < lowest[len] || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff) || is_control(code))
		return 0;
	return len;
}

/* Returns how many bytes it took. */
static size_t put_character(struct buf *out, const uint8_t *data, size_t left)
{
	size_t len = printable_len(data, left);

	if (len)
		buf_put(out, data, len);
	else
		buf_printf(out, "\\x%02x", *data);
	return MAX(len, 1);
}

char *escape_name(const char *name)
{
	struct buf out = { 0 };

	for (size_t at = 0, len = strlen(name); at < len;) {
		if (name[at] == '\\')
			buf_put_u8(&out, '\\');
		at += put_character(&out, (const uint8_t *)name + at, len - at);
	}
	buf_put_u8(&out, '\0');
	return (char *)out.data;
}

size_t escape_content(struct buf *out, const uint8_t *data, size_t len, bool is_last)
{
	size_t at = 0;

	while (len - at >= (is_last ? 1 : UTF8_BYTES_MAX)) {
		bool is_crlf = data[at] == '\r' && at + 1 < len && data[at + 1] == '\n';

		if (data[at] == '\n' || data[at] == '\t' || is_crlf)
			buf_put_u8(out, data[at++]);
		else
			at += put_character(out, data + at, len - at);
	}
	return at;
}
