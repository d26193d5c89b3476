/*
 * Merges a trace into a hot set, and uploads the result. The new set keeps each old bundle that is still
 * mostly of use, so a descendant uploads only what it adds. Two kinds of block are listed but not copied into
 * bundles: long runs, which large requests fetch from their own packs, and the guest's own writes, which this
 * node has just uploaded.
 *
 * A guess has no bundles, so that it adds next to nothing to an import's upload. The first whole start-up
 * replaces it, and a shorter one only adds to it.
 */
#include "base/check.h"
#include "blkd/hot/batch.h"
#include "blkd/hot/bundle.h"
#include "blkd/hot/trace.h"

enum {
	/* A block leaves the set once this many start-ups have not read it, so one odd boot loses nothing. */
	AGE_MAX = 4,
	/* A run of 1 MiB is worth a request of its own, so copying it would gain little. */
	LONG_RUN_BLOCKS = 256,
	/* 2 MiB. Larger bundles need fewer requests, but make a guest wait longer for the first. */
	BUNDLE_BLOCKS = 512,
	/* Each save may add a bundle that is under half full. Beyond this many, they are merged. */
	SMALL_BUNDLES_MAX = 8,
	WRITES_AT_ONCE = 4, /* bundles being built, each of which is in memory as a whole */
	/* A save uploads the whole list, so it is skipped unless one entry in this many has changed. */
	CHANGED_ONE_IN = 256,
	/*
	 * A start-up is whole if it reads one block for this many of the guess. A probe of the disk is not.
	 */
	GUESS_READ_ONE_IN = 8,
};

struct update {
	const struct hot_save *save;
	struct hot_set set;
	uint64_t first_counter;	  /* as in struct trace */
	uint64_t node_id;	  /* a copy of the packer's, which workers must not read */
	bool may_age;		  /* no earlier save has counted this start-up */
	bool was_guess, is_guess; /* the set as it was loaded, and as it will be saved */
	/* entries that were loaded; that are new or have changed; of those, that the guest did not write */
	size_t old_count, changed_count, gained_count;
	VEC(struct hot_entry *) copies; /* the entries that go into new bundles */
	size_t bundle_blocks, kept_bundles;
};

static int by_block(const void *a, const void *b)
{
	const struct hot_entry *x = a, *y = b;

	return x->block != y->block ? compare_u64(x->block, y->block) : compare_u64(x->rank, y->rank);
}

static int by_age_and_rank(const void *a, const void *b)
{
	const struct hot_entry *x = a, *y = b;

	return x->age != y->age ? compare_u64(x->age, y->age) : compare_u64(x->rank, y->rank);
}

static int by_first_use(const void *a, const void *b)
{
	return by_age_and_rank(*(struct hot_entry *const *)a, *(struct hot_entry *const *)b);
}

static int by_number(const void *a, const void *b)
{
	return compare_u64(*(const uint64_t *)a, *(const uint64_t *)b);
}

/* Adds an entry for each block that the trace read. The old entries rank after all of those. */
static void add_trace(struct update *update, const struct trace *trace)
{
	uint32_t rank = 0;

	update->old_count = update->set.entries.len;
	for (size_t i = 0; i < update->old_count; i++)
		update->set.entries.items[i].rank = UINT32_MAX;
	for (size_t i = 0; i < trace->runs.len; i++) {
		uint64_t first = trace->runs.items[i] >> TRACE_COUNT_BITS;

		for (uint64_t j = 0; j < trace->runs.items[i] % (1 << TRACE_COUNT_BITS); j++)
			vec_push(&update->set.entries,
				 (struct hot_entry){ .block = first + j, .rank = rank++ });
	}
}

/* Leaves one entry for each block, and returns how many of those blocks the trace read. */
static size_t merge_repeats(struct hot_set *set)
{
	struct hot_entry *entries = set->entries.items;
	size_t kept = 0, read = 0;

	vec_sort(&set->entries, by_block);
	for (size_t i = 0; i < set->entries.len; i++) {
		if (kept && entries[kept - 1].block == entries[i].block) {
			entries[kept - 1].addr = entries[i].addr;
			entries[kept - 1].bundle = entries[i].bundle;
		} else {
			read += entries[i].rank != UINT32_MAX;
			entries[kept++] = entries[i];
		}
	}
	set->entries.len = kept;
	return read;
}

/* Returns the age of an entry in the new set, or AGE_MAX if it leaves the set. */
static uint8_t next_age(const struct update *update, const struct hot_entry *entry, bool ages)
{
	if (update->is_guess)
		return 1;
	if (entry->rank != UINT32_MAX)
		return 0;
	return update->was_guess ? AGE_MAX : (uint8_t)(entry->age + ages);
}

/*
 * Runs on a worker. Ages the blocks that the trace did not read, and cuts the set down to its limit. A
 * start-up that read less than a quarter as many blocks as the set has says little about the others, and ages
 * none.
 */
static void merge(void *arg)
{
	struct update *update = arg;
	struct hot_set *set = &update->set;
	size_t read = merge_repeats(set), kept = 0;
	bool ages = read * 4 >= update->old_count && update->may_age;

	update->is_guess |= update->was_guess && read * GUESS_READ_ONE_IN < update->old_count;
	for (size_t i = 0; i < set->entries.len; i++) {
		struct hot_entry entry = set->entries.items[i];

		entry.age = next_age(update, &entry, ages);
		if (entry.age < AGE_MAX)
			set->entries.items[kept++] = entry;
	}
	set->entries.len = kept;
	if (kept <= update->save->blocks_max)
		return;
	vec_sort(&set->entries, by_age_and_rank);
	set->entries.len = update->save->blocks_max;
	vec_sort(&set->entries, by_block);
}

static bool is_own_write(const struct update *update, const struct hot_entry *entry)
{
	return entry->addr.node == update->node_id && pack_of(entry->addr).counter >= update->first_counter;
}

/*
 * Looks every entry up in the current map. Drops holes, and sealed blocks if the set itself will not be
 * sealed. A block that has been overwritten loses its place in a bundle.
 */
static int refresh(struct update *update, struct err *err)
{
	struct hot_set *set = &update->set;
	AUTO_FREE uint64_t *blocks = mem_zalloc(set->entries.len, sizeof(*blocks));
	AUTO_FREE struct block_ptr *ptrs = mem_zalloc(set->entries.len, sizeof(*ptrs));
	size_t kept = 0;
	int rc;

	for (size_t i = 0; i < set->entries.len; i++)
		blocks[i] = set->entries.items[i].block;
	rc = batch_resolve(update->save->layers->pages, &update->save->layer->base, blocks, set->entries.len,
			   ptrs, err);
	for (size_t i = 0; i < set->entries.len && rc == 0; i++) {
		struct hot_entry entry = set->entries.items[i];

		if (!ptr_is_stored(&ptrs[i]) || (ptrs[i].sealed && !update->save->key_id))
			continue;
		if (!addr_equal(entry.addr, ptrs[i].addr) || update->save->recopy) {
			entry.addr = ptrs[i].addr;
			entry.bundle = 0;
			update->changed_count++;
			update->gained_count += !is_own_write(update, &entry);
		}
		set->entries.items[kept++] = entry;
	}
	set->entries.len = kept;
	return rc;
}

/*
 * Gives up the bundles whose blocks are better copied again: those of which under two thirds are still live,
 * those under half full once there are many, and those under three quarters full if the set might run out of
 * bundle numbers.
 */
static void prune_bundles(struct update *update)
{
	struct hot_set *set = &update->set;
	uint32_t live[1 + HOT_BUNDLES_MAX] = { 0 };
	uint8_t renamed[1 + HOT_BUNDLES_MAX] = { 0 };
	size_t small = 0, kept = 0;
	bool crowded =
		set->bundles.len + div_round_up(set->entries.len, update->bundle_blocks) > HOT_BUNDLES_MAX;

	for (size_t i = 0; i < set->entries.len; i++)
		live[set->entries.items[i].bundle]++;
	for (size_t i = 0; i < set->bundles.len; i++)
		small += live[1 + i] < update->bundle_blocks / 2;
	for (size_t i = 0; i < set->bundles.len; i++) {
		if (live[1 + i] * 3 < set->bundles.items[i].blocks * 2 || live[1 + i] == 0 ||
		    (small > SMALL_BUNDLES_MAX && live[1 + i] < update->bundle_blocks / 2) ||
		    (crowded && live[1 + i] < update->bundle_blocks * 3 / 4))
			continue;
		set->bundles.items[kept++] = set->bundles.items[i];
		renamed[1 + i] = (uint8_t)kept;
	}
	set->bundles.len = update->kept_bundles = kept;
	for (size_t i = 0; i < set->entries.len; i++)
		set->entries.items[i].bundle = renamed[set->entries.items[i].bundle];
}

/* Runs on a worker. Chooses the blocks for new bundles, in the order in which guests read them. */
static void choose_copies(void *arg)
{
	struct update *update = arg;
	struct hot_entry *entries = update->set.entries.items;

	prune_bundles(update);
	if (update->is_guess)
		return;
	for (size_t first = 0, end = 1; first < update->set.entries.len; first = end++) {
		while (end < update->set.entries.len && entries[end].addr.node == entries[first].addr.node &&
		       entries[end].addr.number == entries[first].addr.number + (end - first))
			end++;
		for (size_t i = first; i < end && end - first < LONG_RUN_BLOCKS; i++) {
			if (!entries[i].bundle && !is_own_write(update, &entries[i]))
				vec_push(&update->copies, &entries[i]);
		}
	}
	vec_sort(&update->copies, by_first_use);
	update->copies.len =
		MIN(update->copies.len, (HOT_BUNDLES_MAX - update->kept_bundles) * update->bundle_blocks);
}

static int write_bundle(void *arg, size_t index, struct err *err)
{
	struct update *update = arg;
	size_t first = index * update->bundle_blocks,
	       count = MIN(update->copies.len - first, update->bundle_blocks);
	AUTO_FREE uint64_t *blocks = mem_zalloc(count, sizeof(*blocks));

	for (size_t i = 0; i < count; i++) {
		blocks[i] = update->copies.items[first + i]->block;
		update->copies.items[first + i]->bundle = (uint8_t)(1 + update->kept_bundles + index);
	}
	qsort(blocks, count, sizeof(*blocks), by_number);
	return bundle_write(update->save->layers, update->save->layer, blocks, count, update->save->key_id,
			    &update->set.bundles.items[update->kept_bundles + index], err);
}

static int store(struct update *update, struct map_root *hot, struct err *err)
{
	size_t count = div_round_up(update->copies.len, update->bundle_blocks);
	int rc;

	COVER("a hot set was saved");
	for (size_t i = 0; i < count; i++)
		vec_push(&update->set.bundles, (struct hot_bundle){ 0 });
	rc = fiber_each(count, WRITES_AT_ONCE, write_bundle, update, err);
	return rc < 0 ? rc
		      : hot_set_store(update->save->layers->pages, &update->save->layers->packs, &update->set,
				      update->save->key_id, hot, err);
}

/*
 * Makes the new set in memory. It is empty if there is nothing to save: a guess never changes a set that a
 * guest has recorded. Bundles grow with the set's limit, so that a full set needs at most 128: half of
 * HOT_BUNDLES_MAX.
 */
static int update_begin(struct update *update, const struct hot_save *save, const struct trace *trace,
			const struct map_root *hot, struct err *err)
{
	int rc;

	*update = (struct update){ .save = save,
				   .first_counter = trace->first_counter,
				   .node_id = save->layers->packs.node_id,
				   .may_age = !trace->aged,
				   .is_guess = trace->is_guess,
				   .bundle_blocks = MAX(BUNDLE_BLOCKS, save->blocks_max / 128) };
	rc = hot_set_load(save->layers->pages, hot, &update->set, err);
	update->was_guess = hot_set_is_guess(&update->set);
	if (rc < 0 || (trace->is_guess && update->set.entries.len && !update->was_guess)) {
		hot_set_free(&update->set);
		return rc;
	}
	add_trace(update, trace);
	fiber_offload(WORK_BACKGROUND, merge, update);
	return refresh(update, err);
}

static bool replaces_guess(const struct update *update)
{
	return update->was_guess && !update->is_guess && update->set.entries.len;
}

int hot_save(const struct hot_save *save, const struct trace *trace, struct map_root *hot, struct err *err)
{
	struct update update;
	int rc = update_begin(&update, save, trace, hot, err);

	if (rc == 0 && update.set.entries.len) {
		fiber_offload(WORK_BACKGROUND, choose_copies, &update);
		if (replaces_guess(&update) ||
		    MAX(update.changed_count, update.copies.len) * CHANGED_ONE_IN >= update.set.entries.len)
			rc = store(&update, hot, err);
	}
	hot_set_free(&update.set);
	free(update.copies.items);
	return rc;
}

int hot_measure(const struct hot_save *save, const struct trace *trace, const struct map_root *hot,
		struct hot_gain *out, struct err *err)
{
	struct update update;
	int rc = update_begin(&update, save, trace, hot, err);

	*out = (struct hot_gain){ update.old_count, update.gained_count, replaces_guess(&update) };
	hot_set_free(&update.set);
	return rc;
}
