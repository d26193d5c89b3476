/* Encodes a byte at a time. OpenSSL has base64, but loading it would double blkvm's own memory. */
#include "vmm-shim/api/encoding.h"

#include <string.h>

#define REPLACEMENT "\xef\xbf\xbd"

static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

static void put_group(struct encoder *encoder, struct buf *out)
{
	uint32_t bits = (uint32_t)load_be(encoder->held, encoder->held_len) << 8 * (3 - encoder->held_len);
	uint8_t *group = buf_reserve(out, 4);

	for (unsigned i = 0; i < 4; i++)
		group[i] = (uint8_t)(i <= encoder->held_len ? digits[bits >> (18 - 6 * i) & 63] : '=');
	out->len += 4;
}

void encoder_finish(struct encoder *encoder, struct buf *out)
{
	if (encoder->held_len && encoder->encoding == ENCODING_BASE64)
		put_group(encoder, out);
	for (unsigned i = 0; i < encoder->held_len && encoder->encoding == ENCODING_UTF8; i++)
		buf_put(out, REPLACEMENT, strlen(REPLACEMENT));
	encoder->held_len = 0;
}

/* Whether the byte may follow those that are held. The ranges are those of RFC 3629, section 4. */
static bool continues_character(const struct encoder *encoder, uint8_t byte)
{
	uint8_t first = encoder->held_len == 1 ? encoder->held[0] : 0;
	uint8_t low = first == 0xe0 ? 0xa0 : first == 0xf0 ? 0x90 : 0x80;
	uint8_t high = first == 0xed ? 0x9f : first == 0xf4 ? 0x8f : 0xbf;

	return byte >= low && byte <= high;
}

static void put_text_byte(struct encoder *encoder, uint8_t byte, struct buf *out)
{
	static const char plain[] = "\"\\\n\r\t", escaped[] = "\"\\nrt";
	const char *special;

	if (encoder->held_len && continues_character(encoder, byte)) {
		encoder->held[encoder->held_len++] = byte;
		if (encoder->held_len == 2U + (encoder->held[0] >= 0xe0) + (encoder->held[0] >= 0xf0)) {
			buf_put(out, encoder->held, encoder->held_len);
			encoder->held_len = 0;
		}
		return;
	}
	encoder_finish(encoder, out);
	special = memchr(plain, byte, sizeof(plain) - 1);
	if (byte >= 0xc2 && byte <= 0xf4)
		encoder->held[encoder->held_len++] = byte;
	else if (byte >= 0x80)
		buf_put(out, REPLACEMENT, strlen(REPLACEMENT));
	else if (special)
		buf_put(out, (char[]){ '\\', escaped[special - plain] }, 2);
	else if (byte < ' ')
		buf_put(out, (char[]){ '\\', 'u', '0', '0', "01"[byte >> 4], "0123456789abcdef"[byte & 15] },
			6);
	else
		buf_put_u8(out, byte);
}

void encoder_put(struct encoder *encoder, const uint8_t *data, size_t len, struct buf *out)
{
	for (size_t i = 0; i < len; i++) {
		if (encoder->encoding == ENCODING_UTF8) {
			put_text_byte(encoder, data[i], out);
			continue;
		}
		encoder->held[encoder->held_len++] = data[i];
		if (encoder->held_len == 3)
			encoder_finish(encoder, out);
	}
}

bool base64_decode(const char *text, size_t len, struct buf *out)
{
	unsigned bits = 0, bit_count = 0;
	bool is_padded = false;

	for (size_t i = 0; i < len; i++) {
		const char *digit = memchr(digits, text[i], sizeof(digits) - 1);

		is_padded |= text[i] == '=';
		if (text[i] == '=' || text[i] == '\n' || text[i] == '\r')
			continue;
		if (!digit || is_padded)
			return false;
		bits = (bits << 6 | (unsigned)(digit - digits)) & 0xffff;
		bit_count += 6;
		if (bit_count >= 8) {
			bit_count -= 8;
			buf_put_u8(out, (uint8_t)(bits >> bit_count));
		}
	}
	return bit_count != 6;
}
