/* Neighbouring blocks mostly share a frame, so most pointers in a page take a single byte. */
#include "blkd/schema/block_ptr.h"

#include <endian.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/table.h"

enum ptr_tag {
	TAG_HOLE,
	TAG_DAMAGED,
	TAG_NEXT_IN_FRAME,
	TAG_SAME_NODE,
	TAG_OTHER_NODE
};

uint64_t pack_hash(struct pack_id pack)
{
	return hash_u64(pack.node ^ hash_u64(pack.counter));
}

struct object_key pack_key(const char *prefix, struct pack_id pack)
{
	struct object_key key;

	snprintf(key.text, sizeof(key.text), "%s%016" PRIx64 "/%016" PRIx64, prefix, pack.node, pack.counter);
	return key;
}

bool pack_key_parse(const char *prefix, const char *key, struct pack_id *out)
{
	const char *digits = key + strlen(prefix);

	if (strlen(key) != strlen(prefix) + 33 || !hex_decode(&out->node, 8, digits) ||
	    !hex_decode(&out->counter, 8, digits + 17))
		return false;
	*out = (struct pack_id){ be64toh(out->node), be64toh(out->counter) };
	return strcmp(pack_key(prefix, *out).text, key) == 0;
}

static uint64_t shape_of(const struct block_ptr *ptr)
{
	return (uint64_t)ptr->len << 5 | (uint64_t)ptr->others << 1 | ptr->sealed;
}

void ptr_encode(struct buf *out, const struct block_ptr *ptr, const struct block_ptr *before)
{
	bool same_node = ptr->addr.node == before->addr.node;
	uint64_t step = ptr->addr.number - before->addr.number;

	if (!ptr_is_stored(ptr)) {
		buf_put_u8(out, ptr_is_hole(ptr) ? TAG_HOLE : TAG_DAMAGED);
	} else if (ptr_is_next_in_frame(ptr, before)) {
		buf_put_u8(out, TAG_NEXT_IN_FRAME);
	} else {
		buf_put_u8(out, same_node ? TAG_SAME_NODE : TAG_OTHER_NODE);
		if (!same_node)
			buf_put_u64(out, ptr->addr.node);
		/* Zigzag coding keeps a small step backwards short too. */
		buf_put_varint(out, step << 1 ^ -(step >> 63));
		buf_put_varint(out, ptr->offset);
		buf_put_varint(out, shape_of(ptr));
	}
}

struct block_ptr ptr_decode(struct reader *in, const struct block_ptr *before)
{
	enum ptr_tag tag = read_u8(in);
	struct block_ptr ptr = *before;
	uint64_t step, offset, shape;

	if (tag == TAG_HOLE || tag == TAG_DAMAGED)
		return tag == TAG_HOLE ? PTR_HOLE : PTR_DAMAGED;
	if (tag == TAG_NEXT_IN_FRAME) {
		ptr.addr.number++;
	} else {
		if (tag == TAG_OTHER_NODE)
			ptr.addr.node = read_u64(in);
		step = read_varint(in);
		offset = read_varint(in);
		shape = read_varint(in);
		ptr.addr.number += step >> 1 ^ -(step & 1);
		ptr.offset = (uint32_t)offset;
		ptr.len = shape >> 5 & FRAME_BYTES_MAX;
		ptr.others = shape >> 1 & 15;
		ptr.sealed = shape & 1;
		in->bad |= tag > TAG_OTHER_NODE || offset > UINT32_MAX || shape >> 5 > FRAME_BYTES_MAX;
	}
	in->bad |= !ptr_is_stored(&ptr) || ptr.len == 0;
	return ptr;
}
