/*
 * Checking that an orphan's blocks are still in the store would prove nothing, because a collector that has
 * passed them may delete them at any later time. So they are copied to new addresses, by way of a nameless
 * volume as in an import.
 */
#include "blkd/ops/rescue.h"

#include "base/check.h"
#include "blkd/io/write.h"
#include "blkd/layer/probe.h"
#include "blkd/layer/read.h"
#include "blkd/volume/source.h"

enum {
	COPY_BLOCKS = 1024 /* a whole pack in one request */
};

struct copy {
	const struct source *source;
	struct volume *to;
	uint64_t first, count; /* the run of data that is still to be copied */
	uint8_t *data;
};

static int copy_run(struct copy *copy, struct err *err)
{
	const struct source *source = copy->source;
	uint64_t offset = copy->first * BLOCK_BYTES;
	size_t len = MIN(copy->count * BLOCK_BYTES, source->size_bytes - offset);
	int rc;

	if (copy->count == 0)
		return 0;
	copy->count = 0;
	rc = layer_read(&source->node->layers, source->layer, offset, copy->data, len, BUCKET_DEMAND, err);
	return rc < 0 ? rc : write_and_wait(source->node->io, copy->to, offset, copy->data, len, 0, err);
}

static int copy_block(void *arg, uint64_t block, const struct probe *probe, struct err *err)
{
	struct copy *copy = arg;

	if (probe->tier == TIER_ZERO)
		return copy_run(copy, err);
	if (copy->count++ == 0)
		copy->first = block;
	return copy->count == COPY_BLOCKS ? copy_run(copy, err) : 0;
}

int orphan_rescue(struct source *source, const char *name, struct err *err)
{
	struct node *node = source->node;
	struct copy copy = { source };
	int rc;

	if (!layer_is_orphan(node, source->layer))
		return 0;
	rc = log_reserve(node->log, err);
	if (rc < 0)
		return rc;
	COVER("an orphan was copied for a fork");
	copy.data = mem_alloc_pages(MIN(COPY_BLOCKS, div_round_up(source->size_bytes, BLOCK_BYTES)) *
				    BLOCK_BYTES);
	copy.to = volume_new_empty(node, NULL, (struct volume_state){ OWNERSHIP_IMPORT, LIFE_LIVE },
				   &(struct attributes){ .settings.key_id = source->key_id });
	rc = layer_walk(&node->layers, source->layer, 0, div_round_up(source->size_bytes, BLOCK_BYTES),
			copy_block, &copy, err);
	if (rc == 0)
		rc = copy_run(&copy, err);
	free(copy.data);
	log_reserve_without_deadline(node->log);
	if (rc == 0 && volume_is_orphan(copy.to))
		rc = err_set(err, -ESTALE, "this node lost its id while it copied %s; try again", name);
	if (rc == 0) {
		source_close(source);
		source->layer = volume_freeze(copy.to);
		source->hot = (struct map_root){ 0 };
	}
	volume_start_removal(copy.to);
	if (rc == -EBADMSG)
		return err_prefix(err,
				  "cannot fork %s, as part of it has been collected; `attach "
				  "--read-only` serves what is left",
				  name);
	return rc;
}
