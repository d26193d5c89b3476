/* The walk goes in waves. Each takes pages off the top of the backlog, and visits them in parallel. */
#include "blkd/map/walk.h"

#include <string.h>

enum {
	/* A larger wave keeps more fibers busy, but can add up to 1,024 steps to the backlog per page. */
	PAGES_PER_WAVE = 256,
	/* Visits of cached pages never wait, so the walk has to let guests have a turn. */
	PAGES_PER_TURN = 16
};

struct wave {
	struct map_walk *walk;
	size_t visits; /* in all waves so far, since one may have a single page */
	struct map_step steps[PAGES_PER_WAVE];
};

static void add(struct map_walk *walk, struct map_step step)
{
	if (ptr_is_stored(&step.ptr) && (!walk->accept || walk->accept(walk, &step)))
		vec_push(&walk->backlog, step);
}

void map_walk_add(struct map_walk *walk, const struct map_root *root, int kind, void *context)
{
	add(walk, (struct map_step){ root->ptr, 0, root->height - 1, kind, context });
}

void map_walk_descend(struct map_walk *walk, const struct map_step *step, const struct page *page)
{
	size_t low = walk->backlog.len;

	for (uint64_t i = 0; i < page->len; i++)
		add(walk, (struct map_step){ page_entry(page, i),
					     step->first_block + (i << level_shift((unsigned)step->level)),
					     step->level - 1, step->kind, step->context });
	/* The first child has to end up on top of the stack. */
	for (size_t high = walk->backlog.len; walk->in_order && low + 1 < high; low++, high--) {
		struct map_step first = walk->backlog.items[low];

		walk->backlog.items[low] = walk->backlog.items[high - 1];
		walk->backlog.items[high - 1] = first;
	}
}

/* Moves the next pages from the backlog to the wave, and returns how many. */
static size_t fill_wave(struct wave *wave)
{
	struct map_walk *walk = wave->walk;
	size_t most = MIN(walk->backlog.len, PAGES_PER_WAVE), count = 0;

	if (!walk->in_order) {
		walk->backlog.len -= most;
		memcpy(wave->steps, walk->backlog.items + walk->backlog.len, most * sizeof(*wave->steps));
		return most;
	}
	do
		wave->steps[count++] = walk->backlog.items[--walk->backlog.len];
	while (count < most && wave->steps[0].level == 0 && vec_last(&walk->backlog)->level == 0);
	return count;
}

static int visit(void *arg, size_t index, struct err *err)
{
	struct wave *wave = arg;
	int rc = wave->walk->visit(wave->walk, &wave->steps[index], err);

	if (++wave->visits % PAGES_PER_TURN == 0)
		fiber_yield();
	return rc;
}

int map_walk_run(struct map_walk *walk, struct err *err)
{
	AUTO_FREE struct wave *wave = NEW(struct wave);
	int rc = 0;

	wave->walk = walk;
	while (rc == 0 && walk->backlog.len)
		rc = fiber_each(fill_wave(wave), walk->width, visit, wave, err);
	free(walk->backlog.items);
	walk->backlog = (typeof(walk->backlog)){ 0 };
	return rc;
}
