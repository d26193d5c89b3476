/* `pack`: lists a pack's frames, verifies them, and finds the volumes that use them. */
#include <string.h>

#include "blkd/gc/usage_scan.h"
#include "blkd/ops/gc_context.h"
#include "blkd/ops/retry_after_gc.h"
#include "blkd/ops/space.h"
#include "blkd/schema/forward.h"
#include "blkd/schema/frame.h"
#include "blkd/volume/node.h"

struct stored_item {
	struct block_addr addr;
	size_t frame;
};

struct inspection {
	struct usage_scan scan;
	const struct buf *bytes;
	const struct keyring *keyring;
	struct pack_report *report;
	VEC(struct stored_item) items; /* sorted by address */
};

static int by_address(const void *a, const void *b)
{
	const struct block_addr *x = a, *y = b;

	return x->node != y->node ? compare_u64(x->node, y->node) : compare_u64(x->number, y->number);
}

/*
 * A frame with a damaged header takes up the rest of the pack, since nothing says where the next one starts.
 */
static void read_frame(struct inspection *inspection, struct frame_report *out)
{
	const uint8_t *bytes = inspection->bytes->data + out->offset_bytes;
	size_t len = inspection->bytes->len - out->offset_bytes;
	struct frame frame;
	struct err err;
	int rc = frame_peek(bytes, &len, &frame, &out->is_compressed, &err);

	out->len_bytes = len;
	if (rc == 0) {
		out->plain_bytes = frame.len;
		out->key_id = frame.key_id;
		out->items = frame.count;
		out->is_blob = frame.is_blob;
		STR_SET(out->home, pack_key(PACKS_PREFIX, pack_of(frame.items[0].addr)).text);
		for (size_t i = 0; i < frame.count; i++)
			vec_push(&inspection->items,
				 (struct stored_item){ frame.items[i].addr, inspection->report->frames.len });
		rc = frame_decode(bytes, len, inspection->keyring, &frame, &err);
		free(frame.data);
	}
	if (rc < 0 && rc != -ENOKEY)
		STR_SET(out->problem, err.text);
}

/* Runs on a worker. */
static void read_frames(void *arg)
{
	struct inspection *inspection = arg;

	for (uint64_t offset = 0; offset < inspection->bytes->len;) {
		struct frame_report frame = { offset };

		read_frame(inspection, &frame);
		vec_push(&inspection->report->frames, frame);
		offset += frame.len_bytes;
	}
	vec_sort(&inspection->items, by_address);
}

static void record_user(struct usage_scan *scan, const struct block_ptr *ptr, const char *volume)
{
	const struct inspection *inspection = container_of(scan, struct inspection, scan);
	const struct stored_item *item = bsearch(&ptr->addr, inspection->items.items, inspection->items.len,
						 sizeof(*item), by_address);
	struct frame_report *frame = item ? &inspection->report->frames.items[item->frame] : NULL;

	if (frame && frame->live_items++ == 0)
		STR_SET(frame->volume, volume);
	else if (frame)
		frame->is_shared |= strcmp(frame->volume, volume) != 0;
}

static int find_users(struct inspection *inspection, struct err *err)
{
	int rc = usage_scan_run(&inspection->scan, err);

	for (size_t i = 0; i < inspection->items.len; i++) {
		const struct stored_item *item = &inspection->items.items[i];

		inspection->report->frames.items[item->frame].is_shared |=
			usage_scan_is_shared(&inspection->scan, item->addr);
	}
	usage_scan_free(&inspection->scan);
	return rc;
}

/* For a pack that is gone: lists the packs that compaction moved its data to. */
static int follow(struct node *node, struct pack_id id, struct pack_report *out, struct err *err)
{
	struct forward forward = { 0 };
	int rc = forward_get(node->bucket, id, &forward, err);

	for (size_t i = 0; i < forward.entries.len && rc == 0; i++) {
		struct pack_key_text to;
		size_t known = 0;

		STR_SET(to.text, pack_key(PACKS_PREFIX, pack_of(forward.entries.items[i].to.addr)).text);
		while (known < out->moved_to.len && strcmp(out->moved_to.items[known].text, to.text) != 0)
			known++;
		if (known == out->moved_to.len)
			vec_push(&out->moved_to, to);
	}
	free(forward.entries.items);
	return rc == -ENOENT ? err_set(err, rc, "the store has no %s", pack_key(PACKS_PREFIX, id).text) : rc;
}

static int read_pack(struct node *node, const char *key, bool with_users, struct pack_report *out,
		     struct progress *progress, struct err *err)
{
	AUTO_REPLY struct store_reply reply = { 0 };
	const struct gc_context gc = gc_context_of(node);
	struct inspection inspection = {
		{ .marks = marks_of(&gc), .progress = progress, .found = record_user },
		&reply.body,
		node->config.keyring,
		out
	};
	struct pack_id id;
	int rc;

	out->size_bytes = out->frames.len = out->moved_to.len = 0;
	if (!pack_key_parse(PACKS_PREFIX, key, &id) && !pack_key_parse("", key, &id))
		return err_set(err, -EINVAL, "\"%.64s\" is not a pack's key; `blkctl extents` shows some",
			       key);
	rc = bucket_call(node->bucket, &(struct store_request){ STORE_GET, pack_key(PACKS_PREFIX, id).text },
			 BUCKET_DEMAND, &reply, err);
	if (rc < 0)
		return rc == -ENOENT ? follow(node, id, out, err) : rc;
	out->size_bytes = reply.body.len;
	fiber_offload(WORK_BACKGROUND, read_frames, &inspection);
	if (with_users && inspection.items.len)
		rc = find_users(&inspection, err);
	free(inspection.items.items);
	return rc;
}

int ops_pack(struct node *node, const char *key, bool with_users, struct pack_report *out,
	     struct progress *progress, struct err *err)
{
	*out = (struct pack_report){ 0 };
	return RETRY_AFTER_GC(read_pack(node, key, with_users, out, progress, err));
}
