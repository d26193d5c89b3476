/* Both decoders take their input from the network, and trust none of it. docs/formats.md has the layout. */
#include "blkd/pack/peer_wire.h"

#include <string.h>

#define QUESTION_MAGIC "BKQ1"
#define ANSWER_MAGIC "BKA1"

static bool read_magic(struct reader *in, const char *magic)
{
	const uint8_t *found = read_span(in, 4);

	return found && memcmp(found, magic, 4) == 0;
}

void question_encode(struct buf *out, const struct peer_question *question)
{
	const struct peer_want *wants = question->wants.items;

	buf_put(out, QUESTION_MAGIC, 4);
	buf_put_u8(out, (uint8_t)question->verb);
	for (size_t i = 0; i < question->wants.len; i++) {
		ptr_encode(out, &wants[i].ptr, i ? &wants[i - 1].ptr : &PTR_HOLE);
		buf_put_u16(out, wants[i].blocks);
	}
}

int question_decode(struct reader in, struct peer_question *out, struct err *err)
{
	struct peer_want want = { 0 };
	uint64_t blocks = 0, stored_bytes = 0;

	*out = (struct peer_question){ 0 };
	if (!read_magic(&in, QUESTION_MAGIC))
		return err_set(err, -EINVAL,
			       "this is not a peer's question, or it is from another version of blkd");
	out->verb = read_u8(&in);
	while (in.left && !in.bad) {
		want.ptr = ptr_decode(&in, &want.ptr);
		want.blocks = read_u16(&in);
		in.bad |= !ptr_is_stored(&want.ptr) || !(want.blocks & addr_bit(want.ptr.addr));
		blocks += (unsigned)__builtin_popcount(want.blocks);
		stored_bytes += want.ptr.len;
		if (blocks > PEER_BLOCKS_MAX || stored_bytes > PEER_STORED_BYTES_MAX)
			return err_set(err, -EINVAL,
				       "a peer may ask for at most %d blocks and 16 MiB at once",
				       PEER_BLOCKS_MAX);
		vec_push(&out->wants, want);
	}
	return in.bad || out->verb >= PEER_VERBS ? err_set(err, -EINVAL, "the peer's question is malformed")
						 : 0;
}

void answer_begin(struct buf *out, uint64_t node_id)
{
	buf_put(out, ANSWER_MAGIC, 4);
	buf_put_u64(out, node_id);
}

void answer_add(struct buf *out, const void *data, size_t len)
{
	buf_put_varint(out, len);
	if (len)
		buf_put(out, data, len);
}

bool answer_decode(struct reader in, uint64_t *node_id, struct reader *parts, size_t count)
{
	if (!read_magic(&in, ANSWER_MAGIC))
		return false;
	*node_id = read_u64(&in);
	for (size_t i = 0; i < count; i++) {
		size_t len = read_varint(&in);

		parts[i] = reader_of(read_span(&in, len), len);
	}
	return !in.bad && !in.left && *node_id;
}
