/*
 * Little-endian encoding into a growing buffer, and decoding that cannot overrun. A reader that runs out of
 * bytes returns zeroes and sets `bad`, so a parser needs to check only once, at its end.
 */
#pragma once

#include "base/util.h"

/* A zeroed buffer is empty. */
struct buf {
	uint8_t *data;
	size_t len;
	size_t room;
};

/* Makes room for len more bytes, and returns where they go. The caller adds what it writes to buf->len. */
uint8_t *buf_reserve(struct buf *buf, size_t len);
void buf_put(struct buf *buf, const void *data, size_t len);
void buf_put_u8(struct buf *buf, uint8_t value);
void buf_put_u16(struct buf *buf, uint16_t value);
void buf_put_u32(struct buf *buf, uint32_t value);
void buf_put_u64(struct buf *buf, uint64_t value);
void buf_put_varint(struct buf *buf, uint64_t value);
/* A varint length, then the bytes. */
void buf_put_str(struct buf *buf, const char *text);
/* Appends text, and keeps a NUL after it that len does not count. */
void buf_printf(struct buf *buf, const char *format, ...) PRINTF_LIKE(2, 3);
void buf_free(struct buf *buf);

#define AUTO_BUF __attribute__((cleanup(buf_free)))

struct reader {
	const uint8_t *at;
	size_t left;
	bool bad;
};

static inline struct reader reader_of(const void *data, size_t len)
{
	return (struct reader){ .at = data, .left = len };
}

/* Consumes len bytes and returns their address, or NULL if fewer are left. */
const uint8_t *read_span(struct reader *in, size_t len);
void read_bytes(struct reader *in, void *out, size_t len);
uint8_t read_u8(struct reader *in);
uint16_t read_u16(struct reader *in);
uint32_t read_u32(struct reader *in);
uint64_t read_u64(struct reader *in);
uint64_t read_varint(struct reader *in);
/* Reads what buf_put_str wrote. A string that does not fit, or that holds a NUL, sets `bad`. */
void read_str(struct reader *in, char *out, size_t size);

/* The little-endian or big-endian number in 1 to 8 bytes, for formats with fields at fixed offsets. */
uint64_t load_le(const uint8_t *at, size_t len);
uint64_t load_be(const uint8_t *at, size_t len);

/* Writes 2 * len lower-case digits and a NUL. */
void hex_encode(char *out, const void *data, size_t len);
/* Reads 2 * len digits of either case. */
bool hex_decode(void *out, size_t len, const char *text);
