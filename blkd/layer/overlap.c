/* Each sample belongs to the first build that announced it. */
#include "blkd/layer/overlap.h"

#include "base/check.h"

/* Longer than a pack takes on a slow link, or than the pause between packs beside a busy guest. */
#define STALL_NS (5 * NS_PER_S)
/* How often a waiting build looks for a stall, and at its own deadline. */
#define RECHECK_NS (100 * NS_PER_MS)
enum {
	/*
	 * Those of 2 GiB. They are entered in one turn of the loop, so that no two builds wait for each
	 * other.
	 */
	SAMPLES_MAX = 16 * 1024,
	AWAITED_MAX = 16,
	/*
	 * A build is worth waiting for if its size is at most eight times the data in common, plus 16 MiB. So
	 * a small checkpoint never waits for a large one.
	 */
	SIZE_FACTOR = 8,
	SIZE_SLACK_SAMPLES = 128
};

struct announced_sample {
	struct table_link by_hash;
	struct announcement *owner;
};

struct announcement {
	struct overlaps *all;
	struct link unsaved;
	unsigned refcount;
	bool is_over;
	uint64_t progress_ns;
	size_t size; /* in samples, of the whole build */
	size_t count;
	struct announced_sample samples[];
};

/* The earlier builds that one build has samples in common with. */
struct awaited {
	struct announcement *builds[AWAITED_MAX];
	size_t common[AWAITED_MAX], count;
};

static void announcement_decref(struct announcement *announcement)
{
	if (--announcement->refcount == 0)
		free(announcement);
}

static struct announcement *owner_of(const struct overlaps *all, uint64_t hash)
{
	table_each(sample, &all->by_sample, hash, struct announced_sample, by_hash)
		return sample->owner;
	return NULL;
}

static void count_common(struct awaited *awaited, struct announcement *other)
{
	size_t i = 0;

	while (i < awaited->count && awaited->builds[i] != other)
		i++;
	if (i == AWAITED_MAX)
		return;
	if (i == awaited->count) {
		awaited->builds[awaited->count++] = other;
		other->refcount++;
	}
	awaited->common[i]++;
}

static void wait_for(struct announcement *own, const struct announcement *other)
{
	struct overlaps *all = own->all;

	while (!other->is_over && loop_now_ns(all->loop) - other->progress_ns < STALL_NS &&
	       fiber_check_deadline("another upload", NULL) == 0) {
		COVER("a build waited for another with the same data");
		fiber_wait_for(&all->changed, RECHECK_NS);
		own->progress_ns = MAX(own->progress_ns, other->progress_ns);
	}
}

struct announcement *overlap_announce(struct overlaps *all, const struct sample *samples, size_t count,
				      bool only_waits)
{
	size_t entered = MIN(count, SAMPLES_MAX);
	struct announcement *own = mem_zalloc(1, sizeof(*own) + entered * sizeof(own->samples[0]));
	struct awaited awaited = { 0 };

	*own = (struct announcement){ all, .refcount = 1, .progress_ns = loop_now_ns(all->loop),
				      .size = count };
	for (size_t i = 0; i < entered; i++) {
		struct announcement *other = owner_of(all, samples[i].hash);

		if (other) {
			count_common(&awaited, other);
		} else if (!only_waits) {
			own->samples[own->count].owner = own;
			table_add(&all->by_sample, &own->samples[own->count++].by_hash, samples[i].hash);
		}
	}
	for (size_t i = 0; i < awaited.count; i++) {
		ASSERT(awaited.builds[i] != own);
		if (awaited.builds[i]->size <=
		    awaited.common[i] * count / entered * SIZE_FACTOR + SIZE_SLACK_SAMPLES)
			wait_for(own, awaited.builds[i]);
		announcement_decref(awaited.builds[i]);
	}
	return own;
}

void overlap_note_progress(struct announcement *announcement)
{
	if (announcement)
		announcement->progress_ns = loop_now_ns(announcement->all->loop);
}

static void withdraw(struct announcement *announcement)
{
	for (size_t i = 0; i < announcement->count; i++)
		table_remove(&announcement->all->by_sample, &announcement->samples[i].by_hash);
	announcement->is_over = true;
	link_remove(&announcement->unsaved);
	announcement_decref(announcement);
}

/* It has a fiber of its own, so that no checkpoint waits for RocksDB to write. */
static void withdraw_when_saved(void *arg)
{
	struct overlaps *all = arg;

	while (!list_is_empty(&all->unsaved)) {
		struct list saved = { 0 };

		list_splice(&saved, &all->unsaved);
		meta_drain(all->hints->meta);
		list_each(announcement, &saved, struct announcement, unsaved)
			withdraw(announcement);
		waitq_wake(&all->changed);
	}
	all->is_saving = false;
}

void overlap_end(struct announcement *announcement)
{
	struct overlaps *all = announcement ? announcement->all : NULL;

	if (!all)
		return;
	list_push(&all->unsaved, &announcement->unsaved);
	if (!all->is_saving)
		fiber_start(all->loop, withdraw_when_saved, all);
	all->is_saving = true;
}
