#include "blkd/volume/orphans.h"

#include "base/check.h"
#include "base/diag.h"
#include "blkd/layer/probe.h"
#include "blkd/layer/read.h"
#include "blkd/volume/attachment.h"
#include "blkd/volume/ownership.h"
#include "blkd/volume/write.h"

enum {
	FENCES_PER_TURN = 64,
	HEADS_AT_ONCE = 32,
	COPY_BLOCKS = 1024 /* a whole pack in one request */
};

struct orphan {
	struct volume *volume;
	char name[NAME_SIZE]; /* of a head that it may own; or empty */
};

struct setting_aside {
	struct node *node;
	uint64_t retired_id; /* or 0 */
	VEC(struct orphan) orphans;
};

/* `retire` has taken the heads that it saw, but a claim may have landed after it looked. */
static int give_head_back(void *arg, size_t index, struct err *err)
{
	const struct setting_aside *job = arg;
	const char *name = job->orphans.items[index].name;
	struct head before;

	if (*name && head_take_from(job->node->bucket, name, job->retired_id, &before, err) < 0)
		diag_warn("cannot release %s: %s; run `blkctl retire` again", name, err->text);
	return 0;
}

static void set_aside(void *arg)
{
	struct setting_aside *job = arg;
	struct node *node = job->node;
	struct deadline deadline = { 0 };
	struct err err;

	log_reserve_without_deadline(node->log);
	node_save(node);
	attachments_drop_unserved(node);
	for (size_t i = 0; i < job->orphans.len; i++) {
		ownership_abandon(job->orphans.items[i].volume);
		committer_review(job->orphans.items[i].volume);
		volume_decref(job->orphans.items[i].volume);
		if ((i + 1) % FENCES_PER_TURN == 0)
			fiber_yield();
	}
	node->membership.setting_aside--;
	waitq_wake(&node->membership.changed);
	fiber_set_deadline(&deadline);
	if (job->retired_id)
		fiber_each(job->orphans.len, HEADS_AT_ONCE, give_head_back, job, &err);
	free(job->orphans.items);
	free(job);
}

static bool awaits_fence(const struct volume *volume)
{
	return volume_is_orphan(volume) && volume_has_head(volume);
}

static void start_setting_aside(struct node *node)
{
	struct setting_aside *job = NEW(struct setting_aside);

	job->node = node;
	job->retired_id = node->membership.state == MEMBERSHIP_RETIRED ? node->id : 0;
	list_each(volume, &node->volumes, struct volume, link) {
		struct orphan orphan = { volume, "" };

		if (!awaits_fence(volume))
			continue;
		if (volume->state.ownership != OWNERSHIP_UNCLAIMED)
			STR_SET(orphan.name, volume->name);
		volume_incref(volume);
		vec_push(&job->orphans, orphan);
	}
	node->membership.setting_aside++;
	fiber_start(node->loop, set_aside, job);
}

void orphans_make(struct node *node)
{
	node->identity.first_seq = log_next_seq(node->log);
	protection_lose_all(&node->layers.protections);
	start_setting_aside(node);
}

void orphans_resume(struct node *node)
{
	list_each(volume, &node->volumes, struct volume, link) {
		if (awaits_fence(volume)) {
			start_setting_aside(node);
			return;
		}
	}
}

int orphans_wait(struct node *node, struct err *err)
{
	int rc = 0;

	while (rc == 0 && node->membership.setting_aside)
		rc = fiber_wait_until_deadline(&node->membership.changed, "volumes to be set aside", err);
	return rc;
}

int orphan_refuse(const struct node *node, const struct layer *layer, const char *what, struct err *err)
{
	if (!layer_is_orphan(node, layer))
		return 0;
	return err_set(err, -ESTALE,
		       "%s dates from before this node lost its id or part of its log, so the store may no "
		       "longer have all of it; fork it, and use the fork",
		       what);
}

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
	return rc < 0 ? rc : volume_write(copy->to, offset, copy->data, len, err);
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

/*
 * Checking that the blocks are still there would prove nothing: a collector that has passed them may delete
 * them at any later time. So they get new addresses, by way of a nameless volume as in an import.
 */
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
	copy.to = volume_new_empty(node, NULL, OWNERSHIP_IMPORT,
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
