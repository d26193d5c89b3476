/* The two ways in which a JSON string carries a command's bytes. */
#pragma once

#include "base/wire.h"

enum encoding {
	ENCODING_UTF8, /* each byte that is not part of valid UTF-8 becomes U+FFFD */
	ENCODING_BASE64,
};

/* Encodes bytes that come in pieces. It holds back the start of a character, or of a group of three bytes. */
struct encoder {
	enum encoding encoding;
	uint8_t held[4];
	unsigned held_len;
};

/* These two append the inside of a JSON string. After encoder_finish, nothing is held back. */
void encoder_put(struct encoder *encoder, const uint8_t *data, size_t len, struct buf *out);
void encoder_finish(struct encoder *encoder, struct buf *out);
/* Appends the bytes that the text stands for. Line breaks are skipped. Returns false if it is not base64. */
bool base64_decode(const char *text, size_t len, struct buf *out);
