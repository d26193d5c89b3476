/*
 * The trace goes depth first, in waves. A worker takes the next wave of pages off the backlog. The fiber
 * looks up their summaries, and fetches the pages that have none. The worker then marks what the summaries
 * list, adds their pages to the backlog, and takes the next wave. The two never run at once, so there is no
 * lock.
 *
 * A page is marked when it is first reached, and is followed only then. So a page that many maps share is
 * followed once.
 */
#include "blkd/gc/trace.h"

#include "base/check.h"

enum {
	/* It keeps the store busy, and takes the owner thread well under a millisecond to hand out. */
	WAVE_PAGES_MAX = 256,
	PAGE_EXPANSION = 4 /* a guess, since a pointer does not give a page's decoded size */
};

struct load {
	struct summary_lookup lookup;
	const void *origin;
	struct wave *wave;
	struct fetch_waiter fetch;
	struct buf bytes;    /* of the page, if it was fetched */
	struct err *failure; /* or NULL */
};

struct wave {
	struct tracer *tracer;
	uint64_t budget_bytes;
	VEC(struct load) loads;
	VEC(struct trace_step) next; /* the pages of the next wave */
	size_t fetching;
	struct waitq fetched;
};

void tracer_add(struct tracer *tracer, const struct map_root *root, enum map_kind kind, const void *origin)
{
	ASSERT(!tracer->is_complete);
	if (ptr_is_stored(&root->ptr))
		vec_push(&tracer->backlog, (struct trace_step){ target_of_root(root, kind), origin });
}

/* Marks a target. For a page, it returns whether to follow it. */
static bool mark(struct tracer *tracer, const struct trace_step *step, const struct target *target)
{
	enum mark_result result = inventory_mark(tracer->inventory, &target->ptr, MAX(target->items, 1),
						 tracer->may_be_missing);

	if (result == MARK_ABSENT && tracer->may_be_missing && step->page.kind != MAP_OF_HOT_SET)
		tracer->pack_absent(tracer, step->origin, pack_of(target->ptr.addr));
	if (result == MARK_NEW || result == MARK_OLD || target->items)
		return result == MARK_NEW;
	return visited_add(&tracer->visited, target->ptr.addr);
}

static void apply_summary(struct tracer *tracer, const struct load *load)
{
	struct reader summary = reader_of(load->lookup.summary.data, load->lookup.summary.len);
	const struct trace_step step = { load->lookup.page, load->origin };

	for (struct target target = { 0 }; summary_next(&summary, &target);) {
		if (target.items)
			mark(tracer, &step, &target);
		else
			vec_push(&tracer->backlog, (struct trace_step){ target, load->origin });
	}
}

/* A page's memory while it is in a wave, and that of its children in the backlog. */
static uint64_t cost_bytes(const struct target *page)
{
	bool has_children = page->level != 0 || page->kind == MAP_OF_SNAPSHOTS;
	uint64_t children = has_children ? MIN((uint64_t)page->ptr.len, level_entries(1)) : 0;

	return sizeof(struct load) + (uint64_t)page->ptr.len * PAGE_EXPANSION +
	       children * sizeof(struct trace_step);
}

/* On a worker. */
static void advance(void *arg)
{
	struct wave *wave = arg;
	struct tracer *tracer = wave->tracer;

	for (size_t i = 0; i < wave->loads.len; i++) {
		struct load *load = &wave->loads.items[i];
		struct err err;

		if (!load->lookup.is_found && !load->failure &&
		    summary_make(&load->lookup.page, &load->bytes, &load->lookup.summary, &err) < 0)
			load->failure = mem_dup(&err, sizeof(err));
		buf_free(&load->bytes);
		if (!load->failure)
			apply_summary(tracer, load);
		inventory_fit(tracer->inventory);
	}
	wave->next.len = 0;
	for (uint64_t bytes = 0;
	     tracer->backlog.len && wave->next.len < WAVE_PAGES_MAX && bytes <= wave->budget_bytes;) {
		struct trace_step step = tracer->backlog.items[--tracer->backlog.len];

		if (!mark(tracer, &step, &step.page))
			continue;
		vec_push(&wave->next, step);
		bytes += cost_bytes(&step.page);
	}
}

static void page_fetched(struct fetch_waiter *fetch, const struct frame *frame, int item,
			 const struct err *err)
{
	struct load *load = container_of(fetch, struct load, fetch);

	if (item < 0) {
		load->failure = mem_dup(err, sizeof(*err));
		load->failure->code = fetch->is_missing ? -ENOENT : err->code;
	} else {
		buf_put(&load->bytes, frame->data, frame->len);
	}
	if (--load->wave->fetching == 0)
		waitq_wake(&load->wave->fetched);
}

/* Waits until each page of the next wave has a summary, its bytes or a failure; or until the deadline. */
static int load_next(struct wave *wave, struct err *err)
{
	struct summary_lookup *lookups[WAVE_PAGES_MAX];
	int rc = fiber_check_deadline("the store", err);

	/* The backlog reversed them. In a page's order, neighbours in a pack are fetched in one request. */
	for (size_t i = wave->next.len; i-- > 0;)
		vec_push(&wave->loads,
			 (struct load){ { wave->next.items[i].page }, wave->next.items[i].origin, wave });
	for (size_t i = 0; i < wave->loads.len; i++)
		lookups[i] = &wave->loads.items[i].lookup;
	summary_cache_get(&wave->tracer->summaries, lookups, wave->loads.len);
	for (size_t i = 0; i < wave->loads.len; i++) {
		struct load *load = &wave->loads.items[i];

		if (load->lookup.is_found)
			continue;
		load->fetch = (struct fetch_waiter){ page_fetched, load->lookup.page.ptr, BUCKET_BACKGROUND,
						     .bypass = true, .route = FETCH_FROM_STORE };
		wave->fetching++;
		fetch_submit(wave->tracer->gc->fetcher, &load->fetch);
	}
	while (rc == 0 && wave->fetching)
		rc = fiber_wait_until_deadline(&wave->fetched, "the store", err);
	return rc;
}

/* Saves the new summaries, and decides what each failure means. */
static int conclude(struct wave *wave, struct err *err)
{
	struct tracer *tracer = wave->tracer;
	int rc = 0;

	for (size_t i = 0; i < wave->loads.len; i++) {
		const struct load *load = &wave->loads.items[i];
		int code = load->failure ? load->failure->code : 0;

		if (!load->failure && !load->lookup.is_found)
			summary_cache_put(&tracer->summaries, &load->lookup.page, &load->lookup.summary);
		/* GC roots do not protect hot sets, so one may have been collected. Nothing depends on it. */
		if (rc < 0 || !code ||
		    (load->lookup.page.kind == MAP_OF_HOT_SET && (code == -EBADMSG || code == -ENOENT)))
			continue;
		*err = *load->failure;
		rc = tracer->page_failed(tracer, load->origin, err);
	}
	return rc;
}

static void clear_loads(struct wave *wave)
{
	while (wave->loads.len) {
		struct load *load = &wave->loads.items[--wave->loads.len];

		fetch_cancel(&load->fetch);
		buf_free(&load->lookup.summary);
		buf_free(&load->bytes);
		free(load->failure);
	}
}

int tracer_follow(struct tracer *tracer, struct err *err)
{
	const struct gc_context *gc = tracer->gc;
	struct wave wave = { tracer };
	int rc = 0;

	if (!tracer->summaries.meta)
		tracer->summaries = summary_cache_open(gc->meta, gc->summaries_bytes);
	tracer->visited.budget_bytes = gc_share_bytes(gc, SHARE_VISITED);
	while (rc == 0 && (wave.loads.len || tracer->backlog.len)) {
		uint64_t began_ns = spacing_begin(tracer->spacing);

		/* Another collection may have begun or ended. */
		wave.budget_bytes = gc_share_bytes(gc, SHARE_WAVE);
		tracer->inventory->budget_bytes = gc_share_bytes(gc, SHARE_INVENTORY);
		fiber_offload(WORK_BACKGROUND, advance, &wave);
		rc = conclude(&wave, err);
		clear_loads(&wave);
		tracer->on_progress(tracer);
		if (rc == 0 && wave.next.len)
			rc = load_next(&wave, err);
		spacing_end(tracer->spacing, began_ns);
	}
	clear_loads(&wave);
	free(wave.loads.items);
	free(wave.next.items);
	tracer->backlog.len = 0;
	return rc;
}

void tracer_end(struct tracer *tracer)
{
	ASSERT(tracer->backlog.len == 0);
	summary_cache_trim(&tracer->summaries);
	tracer_free(tracer);
	tracer->is_complete = true;
}

void tracer_free(struct tracer *tracer)
{
	free(tracer->backlog.items);
	tracer->backlog = (typeof(tracer->backlog)){ 0 };
	visited_free(&tracer->visited);
}
