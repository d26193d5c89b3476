/*
 * Copies one map, page for page. The walk goes down in the order of the blocks, and passes over every entry
 * of which a base has a copy, so its cost follows the change.
 *
 * The pages that are left form batches. A batch copies its leaves' blocks, and then writes its pages from the
 * leaves up. The pages that the walk is still inside are written as far as they go, so each batch ends with a
 * partial map, which a killed copy goes on from.
 */
#include "blkd/copy/round.h"

enum {
	/*
	 * A batch has leaves for at most this many packs. It doubles, so a kill loses little of a short copy.
	 */
	FIRST_BATCH_PACKS = 8,
	BATCH_PACKS_MAX = 64,
	/*
	 * The memory of a batch for each entry of its pages: two pointers, the lists of blocks.c, and hints.
	 */
	ENTRY_BYTES = 128,
	LEAVES_AT_ONCE = 64,  /* hides the stores' latency */
	BRANCHES_AT_ONCE = 8, /* the same, for pages that take 50 KiB each */
};

enum task_state {
	TASK_NEW,
	TASK_OPEN,  /* the walk is below it */
	TASK_READY, /* it is a leaf, or the walk has passed all its entries; the next batch writes it */
};

/* The copying of one page. */
struct page_task {
	struct link link;
	enum task_state state;
	struct block_ptr from, *to; /* *to is a hole until the page has a copy */
	unsigned level;
	uint64_t first_block, key_id;
	size_t len;
	struct block_ptr *sources, *copies; /* its entries; a copy is a hole until it is known */
};

struct walk {
	struct round *round;
	const struct version *version;
	struct bases *bases;
	struct list tasks;
	size_t ready_entries, batch_entries;
	struct map_root partial;
};

static struct page_task *task_add(struct walk *walk, struct block_ptr from, struct block_ptr *to,
				  unsigned level, uint64_t first_block)
{
	struct page_task *task = NEW(struct page_task);

	*task = (struct page_task){ .from = from, .to = to, .level = level, .first_block = first_block };
	list_push(&walk->tasks, &task->link);
	return task;
}

static void task_free(struct page_task *task)
{
	link_remove(&task->link);
	free(task->sources);
	free(task);
}

static bool lacks_copy(const struct page_task *task, size_t index)
{
	return ptr_is_stored(&task->sources[index]) && !ptr_is_stored(&task->copies[index]);
}

/* Takes from the bases, from this one on, a copy of the whole page or else copies of its entries. */
static int take_from_bases(struct walk *walk, struct page_task *task, size_t first_base, struct err *err)
{
	int rc = 0;

	for (size_t base = first_base; base < walk->bases->count && rc == 0 && !ptr_is_stored(task->to);
	     base++) {
		const struct copied_page *copied;

		rc = copied_pages_find(&walk->round->copier->pages, walk->bases->list[base].root, task->level,
				       task->first_block, &copied, err);
		if (copied_is(copied, task->from.addr))
			*task->to = copied->ptr;
		for (size_t i = 0; copied && i < task->len; i++) {
			if (lacks_copy(task, i))
				task->copies[i] = copied_entry(copied, i, task->sources[i].addr);
		}
	}
	return rc;
}

struct loading {
	struct walk *walk;
	VEC(struct page_task *) tasks;
};

/* Reads the source's page, unless a base has a copy of all of it. */
static int load(void *arg, size_t index, struct err *err)
{
	struct loading *loading = arg;
	struct page_task *task = loading->tasks.items[index];
	AUTO_FREE struct page *page = NULL;
	int rc = take_from_bases(loading->walk, task, 0, err);

	if (rc == 0 && !ptr_is_stored(task->to))
		rc = round_fetch_page(loading->walk->round, &task->from, (int)task->level, &page,
				      &task->key_id, err);
	if (!page)
		return rc;
	task->len = page->len;
	task->sources = mem_zalloc(2 * task->len + 1, sizeof(*task->sources));
	task->copies = task->sources + task->len;
	page_expand(page, task->sources, task->len);
	for (size_t i = 0; i < task->len; i++)
		task->copies[i] = ptr_is_stored(&task->sources[i]) ? PTR_HOLE : task->sources[i];
	return take_from_bases(loading->walk, task, 0, err);
}

static int copy_leaves(struct walk *walk, struct err *err)
{
	struct loading leaves = { walk };
	VEC(struct wanted_block) wanted = { 0 };
	int rc;

	list_each(task, &walk->tasks, struct page_task, link) {
		if (task->level == 0)
			vec_push(&leaves.tasks, task);
	}
	rc = fiber_each(leaves.tasks.len, LEAVES_AT_ONCE, load, &leaves, err);
	for (size_t at = 0; at < leaves.tasks.len; at++) {
		struct page_task *leaf = leaves.tasks.items[at];

		for (size_t i = 0; i < leaf->len && !ptr_is_stored(leaf->to); i++) {
			if (lacks_copy(leaf, i))
				vec_push(&wanted,
					 (struct wanted_block){ { &leaf->sources[i], &leaf->copies[i] },
								leaf->first_block >> LEAF_BITS });
		}
	}
	if (rc == 0)
		rc = blocks_copy(walk->round, walk->version, &walk->partial, walk->bases, wanted.items,
				 wanted.len, err);
	free(wanted.items);
	free(leaves.tasks.items);
	return rc;
}

static int write_whole(struct walk *walk, struct page_task *task, struct err *err)
{
	struct page *source = page_new((int)task->level, task->sources, task->len);

	for (size_t i = 0; i < task->len; i++)
		ASSERT(!lacks_copy(task, i));
	source->addr = task->from.addr;
	return round_add_page(walk->round, page_new((int)task->level, task->copies, task->len), source,
			      task->key_id, task->to, err);
}

/*
 * Writes an open page as far as it goes. `below` is the partial copy of its open child, if it has one, and
 * becomes that of the page itself. The origin names only the entries that are whole.
 */
static int write_partial(struct walk *walk, const struct page_task *task, const struct page_task *child,
			 struct block_ptr *below, struct err *err)
{
	AUTO_FREE struct block_ptr *sources = mem_dup(task->sources, (2 * task->len + 1) * sizeof(*sources));
	struct block_ptr *copies = sources + task->len;

	for (size_t i = 0; i < task->len; i++) {
		if (!lacks_copy(task, i))
			continue;
		sources[i] = PTR_HOLE;
		if (child && child->to == &task->copies[i])
			copies[i] = *below;
	}
	return round_add_page(walk->round, page_new((int)task->level, copies, task->len),
			      page_new((int)task->level, sources, task->len), task->key_id, below, err);
}

/* The bases from first_base on are new, and may have copies of whole pages. */
static int write_pages(struct walk *walk, size_t first_base, struct block_ptr *partial, struct err *err)
{
	const struct page_task *open_child = NULL;
	int rc = 0;

	for (unsigned level = 0; level < MAP_HEIGHT_MAX; level++) {
		list_each(task, &walk->tasks, struct page_task, link) {
			if (rc < 0 || task->level != level || task->state == TASK_NEW)
				continue;
			rc = take_from_bases(walk, task, first_base, err);
			if (rc == 0 && task->state == TASK_OPEN) {
				rc = write_partial(walk, task, open_child, partial, err);
				open_child = task;
			} else if (rc == 0) {
				rc = ptr_is_stored(task->to) ? 0 : write_whole(walk, task, err);
				task_free(task);
			}
		}
	}
	return rc;
}

/* Makes `root` the unfinished map of this walk, in place of the last one. */
static int keep(struct walk *walk, struct map_root root, struct block_addr source, struct err *err)
{
	struct round *round = walk->round;
	int rc = round_upload(round, &round->packer, err);

	if (rc < 0)
		return rc;
	copy_record_forget(round->record, round->name_sum, &walk->partial);
	walk->partial = root;
	return round_keep(round, &root, source, err);
}

static size_t batch_entries(const struct round *round, size_t wanted)
{
	return MIN(MIN(wanted, (size_t)BATCH_PACKS_MAX * round->record->packs.pack_blocks),
		   round->copier->memory_bytes / 8 / ENTRY_BYTES);
}

static int run_batch(struct walk *walk, struct err *err)
{
	struct map_root partial = { PTR_HOLE, walk->version->root.height };
	size_t first_base = walk->bases->count;
	int rc = copy_leaves(walk, err);

	if (rc == 0)
		rc = write_pages(walk, first_base, &partial.ptr, err);
	walk->ready_entries = 0;
	walk->batch_entries = batch_entries(walk->round, 2 * walk->batch_entries);
	return rc < 0 || !ptr_is_stored(&partial.ptr) ? rc
						      : keep(walk, partial, (struct block_addr){ 0 }, err);
}

/* A full batch runs only when another page comes, so that the last one can write the whole map. */
static int make_room(struct walk *walk, struct err *err)
{
	return walk->ready_entries >= walk->batch_entries ? run_batch(walk, err) : 0;
}

static void make_ready(struct walk *walk, struct page_task *task)
{
	task->state = TASK_READY;
	walk->ready_entries += level_entries(task->level);
}

static struct page_task *add_child(struct walk *walk, struct page_task *task, size_t index)
{
	return task_add(walk, task->sources[index], &task->copies[index], task->level - 1,
			task->first_block + ((uint64_t)index << level_shift(task->level)));
}

static int add_leaves(struct walk *walk, struct page_task *task, struct err *err)
{
	int rc = 0;

	for (size_t i = 0; i < task->len && rc == 0; i++) {
		if (lacks_copy(task, i))
			rc = make_room(walk, err);
		if (rc == 0 && lacks_copy(task, i))
			make_ready(walk, add_child(walk, task, i));
	}
	return rc;
}

static int descend(struct walk *walk, struct page_task *task, struct err *err);

static int add_branches(struct walk *walk, struct page_task *task, struct err *err)
{
	struct loading children = { walk };
	int rc = 0;

	for (size_t next = 0; next < task->len && rc == 0; children.tasks.len = 0) {
		for (; next < task->len && children.tasks.len < BRANCHES_AT_ONCE; next++) {
			if (lacks_copy(task, next))
				vec_push(&children.tasks, add_child(walk, task, next));
		}
		rc = children.tasks.len ? make_room(walk, err) : 0;
		if (rc == 0)
			rc = fiber_each(children.tasks.len, BRANCHES_AT_ONCE, load, &children, err);
		for (size_t i = 0; i < children.tasks.len && rc == 0; i++)
			rc = descend(walk, children.tasks.items[i], err);
	}
	free(children.tasks.items);
	return rc;
}

/* Goes through a loaded page above the leaves. It recurses at most MAP_HEIGHT_MAX deep. */
static int descend(struct walk *walk, struct page_task *task, struct err *err)
{
	int rc = 0;

	task->state = TASK_OPEN;
	if (!ptr_is_stored(task->to))
		rc = task->level == 1 ? add_leaves(walk, task, err) : add_branches(walk, task, err);
	make_ready(walk, task);
	return rc;
}

int map_copy(struct round *round, struct version *version, struct bases *bases, struct err *err)
{
	struct walk walk = { round, version, bases };
	struct map_root source = version->root, copy = { PTR_HOLE, source.height };
	struct page_task *top;
	int rc = 0;

	if (!source.height || find_unfinished(round, &source, &version->root))
		return 0;
	walk.batch_entries =
		batch_entries(round, (size_t)FIRST_BATCH_PACKS * round->record->packs.pack_blocks);
	top = task_add(&walk, source.ptr, &copy.ptr, source.height - 1U, 0);
	if (top->level == 0)
		make_ready(&walk, top);
	else if ((rc = load(&(struct loading){ &walk, { &top, 1 } }, 0, err)) == 0)
		rc = descend(&walk, top, err);
	if (rc == 0)
		rc = run_batch(&walk, err);
	if (rc == 0)
		rc = keep(&walk, copy, source.ptr.addr, err);
	list_each(task, &walk.tasks, struct page_task, link)
		task_free(task);
	version->root = copy;
	return rc;
}
