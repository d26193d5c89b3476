#include "blkd/pack/ref.h"

#include <endian.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/table.h"

enum ref_tag {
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

static uint64_t shape_of(const struct block_ref *ref)
{
	return (uint64_t)ref->len << 5 | (uint64_t)ref->others << 1 | ref->sealed;
}

void ref_encode(struct buf *out, const struct block_ref *ref, const struct block_ref *before)
{
	bool same_node = ref->addr.node == before->addr.node;
	uint64_t step = ref->addr.number - before->addr.number;

	if (!ref_is_stored(ref)) {
		buf_put_u8(out, ref_is_hole(ref) ? TAG_HOLE : TAG_DAMAGED);
	} else if (same_node && step == 1 && ref->offset == before->offset &&
		   shape_of(ref) == shape_of(before)) {
		buf_put_u8(out, TAG_NEXT_IN_FRAME);
	} else {
		buf_put_u8(out, same_node ? TAG_SAME_NODE : TAG_OTHER_NODE);
		if (!same_node)
			buf_put_u64(out, ref->addr.node);
		buf_put_varint(out, step << 1 ^ -(step >> 63)); /* so that a small step back is small too */
		buf_put_varint(out, ref->offset);
		buf_put_varint(out, shape_of(ref));
	}
}

struct block_ref ref_decode(struct reader *in, const struct block_ref *before)
{
	enum ref_tag tag = read_u8(in);
	struct block_ref ref = *before;
	uint64_t step, offset, shape;

	if (tag == TAG_HOLE || tag == TAG_DAMAGED)
		return tag == TAG_HOLE ? REF_HOLE : REF_DAMAGED;
	if (tag == TAG_NEXT_IN_FRAME) {
		ref.addr.number++;
	} else {
		if (tag == TAG_OTHER_NODE)
			ref.addr.node = read_u64(in);
		step = read_varint(in);
		offset = read_varint(in);
		shape = read_varint(in);
		ref.addr.number += step >> 1 ^ -(step & 1);
		ref.offset = (uint32_t)offset;
		ref.len = shape >> 5 & FRAME_BYTES_MAX;
		ref.others = shape >> 1 & 15;
		ref.sealed = shape & 1;
		in->bad |= tag > TAG_OTHER_NODE || offset > UINT32_MAX || shape >> 5 > FRAME_BYTES_MAX;
	}
	in->bad |= !ref_is_stored(&ref) || ref.len == 0;
	return ref;
}
