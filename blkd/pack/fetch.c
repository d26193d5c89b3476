/*
 * A job fetches one frame, and each of its waiters queues for a slot in its own name. When the turn of any of
 * them comes, a fiber takes the job, together with the jobs for the frames that follow it in its pack. That
 * is a group. Each slot stands for an equal part of the memory, so a large group takes several. If the store
 * fails, the fiber ends, and each job backs off without a slot before its waiters queue again.
 *
 * A pack that is gone has normally been compacted, and its forwarding object says where its frames are.
 */
#include "blkd/pack/fetch.h"

#include <string.h>

#include "base/check.h"
#include "base/table.h"
#include "blkd/pack/forward_cache.h"

enum {
	DEFAULT_SLOTS = 96,  /* three quarters of the store's 128, so that heads and uploads get through */
	BLOB_EXPANSION = 4,  /* a guess, since a pointer does not give a blob's decoded size */
	GROUP_JOBS_MAX = 64, /* full frames that make up GROUP_BYTES_MAX */
	/*
	 * Enough for damage in transit, and for a frame that several runs of the collector move in a row.
	 * tests/model/compaction.pml checks the latter.
	 */
	TRIES = 6,
	/*
	 * Large groups that write to the read cache at once. If all did, they would end together, and the
	 * link would be idle until then. Their blocks would also be interleaved in the file.
	 */
	CACHING_MAX = 2,
	FRAMES_PER_WRITE =
		8, /* 512 KiB. A larger write to the cache file would hold up the log's for longer. */
	SMALL_GROUP_JOBS = 4, /* up to 256 KiB, which is cached without waiting for the large groups */
};
/* One pack of the default size. A request never spans packs, so more would gain little. */
#define GROUP_BYTES_MAX (4 * MIB)
/* For callers with no memory plan. It makes each default slot a little larger than GROUP_BYTES_MAX. */
#define DEFAULT_MEMORY_BYTES (512 * MIB)
/* A full frame must fit in one slot: 64 KiB as it is stored, 64 KiB decoded, and room for its header. */
#define SLOT_BYTES_MIN (132 * KIB)

enum fetch_class {
	CLASS_DEMAND,
	CLASS_PEER,
	CLASS_PREFETCH,
	CLASS_BULK,
	CLASS_BACKGROUND,
	CLASSES
};

/*
 * In 32nds of the slots. Reads that a guest or a command waits for are assured a quarter, and the other
 * classes just enough never to starve. Checkpoints' reads may take at most half, and the collector's a third.
 */
static const struct fair_share shares[CLASSES] = {
	[CLASS_DEMAND] = { .assured = 8, .most = FAIR_WHOLE },
	[CLASS_PEER] = { .assured = 2, .most = FAIR_WHOLE },
	[CLASS_PREFETCH] = { .assured = 2, .most = FAIR_WHOLE },
	[CLASS_BULK] = { .assured = 1, .most = 16 },
	[CLASS_BACKGROUND] = { .assured = 0, .most = 11 },
};

struct fetch_job {
	struct table_link by_place;
	struct fetcher *fetcher;
	struct group *group; /* NULL while the job queues or backs off, which it does only with a waiter */
	struct bucket_retry retry;
	struct block_ptr ptr, where; /* as the map has it, and after forwarding */
	enum bucket_priority priority;
	enum fetch_route route;
	struct list waiters;
	struct list unserved; /* waiters for blocks that a peer's frame lacks */
	bool from_peer;
	int tries;
	bool settled, is_missing;
	struct frame frame;
	struct err *err; /* of the last try, if it failed */
};

struct fetcher {
	struct loop *loop;
	struct bucket *bucket;
	const struct keyring *keyring;
	struct read_cache *read_cache;
	struct table jobs;
	struct peers *peers;
	struct fair slots;
	uint64_t slot_bytes, memory_bytes;
	struct task dispatcher;
	uint64_t cachings_asked, cachings_ended; /* by large groups, which go in that order */
	struct waitq caching_ended;
	struct forward_cache forwards;
};

struct group {
	struct fetcher *fetcher;
	const void *owner;
	struct fair_grant slots;
	uint64_t memory_bytes;
	/* Cancelled while nobody waits for the frames that are still to be fetched. */
	struct deadline deadline;
	enum bucket_priority priority;
	struct fetch_job *jobs[GROUP_JOBS_MAX];
	size_t count;
	VEC(uint8_t *) replies; /* the bodies of replies that frames point into; see frame_borrow */
};

/* Jobs that one ranged request serves. */
struct range {
	struct fetcher *fetcher;
	struct fetch_job **jobs;
	size_t count;
	uint32_t offset;
	struct store_reply reply;
	bool may_borrow, lends;
};

static uint64_t job_hash(struct pack_id pack, uint64_t offset)
{
	return hash_u64(pack_hash(pack) + offset);
}

/* A job that is already running in the background is passed over, so that no guest waits for it. */
static struct fetch_job *job_find(const struct fetcher *fetcher, struct pack_id pack, uint64_t offset)
{
	uint64_t hash = job_hash(pack, offset);

	table_each(job, &fetcher->jobs, hash, struct fetch_job, by_place) {
		if (pack_equal(pack_of(job->ptr.addr), pack) && job->ptr.offset == offset &&
		    !(job->group && job->group->priority == BUCKET_BACKGROUND))
			return job;
	}
	return NULL;
}

static void job_free(struct fetcher *fetcher, struct fetch_job *job)
{
	ASSERT(list_is_empty(&job->waiters));
	bucket_retry_end(fetcher->bucket, &job->retry);
	table_remove(&fetcher->jobs, &job->by_place);
	if (!job->frame.is_borrowed)
		mem_free(job->frame.data);
	free(job->err);
	free(job);
}

static void job_failed(struct fetch_job *job, const struct err *err)
{
	free(job->err);
	job->err = mem_dup(err, sizeof(*err));
	job->is_missing = false;
	job->settled = ++job->tries == TRIES || err->code == -ENOKEY;
}

static void decode_range(void *arg)
{
	struct range *range = arg;

	for (size_t i = 0; i < range->count; i++) {
		struct fetch_job *job = range->jobs[i];
		uint8_t *bytes = range->reply.body.data + (job->where.offset - range->offset);
		const struct keyring *keyring = range->fetcher->keyring;
		struct err err;

		if ((range->may_borrow
			     ? frame_borrow(bytes, job->where.len, keyring, &job->frame, &err)
			     : frame_decode(bytes, job->where.len, keyring, &job->frame, &err)) < 0) {
			job_failed(job, &err);
			continue;
		}
		range->lends |= job->frame.is_borrowed;
		free(job->err);
		job->err = NULL;
		job->settled = true;
	}
}

/* Fails only if the store gave no answer. */
static int fetch_range(struct range *range, uint64_t len, enum bucket_priority priority)
{
	struct pack_id tried = pack_of(range->jobs[0]->where.addr);
	struct object_key key = pack_key(PACKS_PREFIX, tried);
	struct store_request request = {
		.verb = STORE_GET, .key = key.text, .offset = range->offset, .len = len
	};
	struct err err;
	int rc = bucket_call(range->fetcher->bucket, &request, priority, &range->reply, &err);
	bool is_absent = rc == -ENOENT;

	if (rc == 0 && range->reply.body.len == len) {
		/*
		 * Prefetched frames are urgent too, because a guest or a peer will soon be waiting for them.
		 */
		fiber_offload(priority >= BUCKET_BULK ? WORK_BACKGROUND : WORK_URGENT, decode_range, range);
		return 0;
	}
	if (is_absent)
		rc = forward_cache_learn(&range->fetcher->forwards, range->fetcher->bucket,
					 pack_of(range->jobs[0]->ptr.addr));
	if (is_unanswered(rc))
		return rc;
	err_format(&err, -EBADMSG, is_absent ? "the object is missing" : "the object is cut short");
	for (size_t i = 0; i < range->count; i++) {
		struct fetch_job *job = range->jobs[i];

		job_failed(job, &err);
		job->where = forward_cache_locate(&range->fetcher->forwards, &job->ptr);
		job->is_missing = is_absent && rc == 0 && pack_equal(pack_of(job->where.addr), tried);
	}
	return 0;
}

/*
 * Requests the frame of the job at index, together with those that directly follow it. A job that has failed
 * twice goes alone, in case a neighbour is to blame.
 */
static int try_from(struct group *group, size_t index)
{
	struct range range = { .fetcher = group->fetcher,
			       .jobs = group->jobs + index,
			       .may_borrow = read_cache_takes_unaligned(group->fetcher->read_cache) };
	struct fetch_job *first = range.jobs[0];
	uint64_t end;
	int rc;

	first->where = forward_cache_locate(&group->fetcher->forwards, &first->ptr);
	end = range.offset = first->where.offset;
	for (; index + range.count < group->count && (range.count == 0 || first->tries < 2); range.count++) {
		struct fetch_job *job = range.jobs[range.count];

		job->where = forward_cache_locate(&group->fetcher->forwards, &job->ptr);
		if (job->settled || !pack_equal(pack_of(job->where.addr), pack_of(first->where.addr)) ||
		    job->where.offset < range.offset || job->where.offset > end)
			break;
		end = MAX(end, (uint64_t)job->where.offset + job->where.len);
	}
	rc = fetch_range(&range, end - range.offset, group->priority);
	if (range.lends) {
		vec_push(&group->replies, range.reply.body.data);
		range.reply.body = (struct buf){ 0 };
	}
	store_reply_free(&range.reply);
	return rc;
}

/* A frame's blocks have consecutive addresses, from a multiple of FRAME_BLOCKS_MAX. */
static void ask_peers(struct group *group)
{
	AUTO_FREE struct peer_request *requests = mem_zalloc(group->count, sizeof(*requests));

	for (size_t i = 0; i < group->count; i++) {
		const struct block_ptr *ptr = &group->jobs[i]->ptr;

		requests[i].want = (struct peer_want){ *ptr, addr_bit(ptr->addr) };
		if (ptr->others)
			requests[i].want.blocks |= (uint16_t)((2U << ptr->others) - 1);
	}
	peers_get(group->fetcher->peers, requests, group->count, true);
	for (size_t i = 0; i < group->count; i++) {
		struct fetch_job *job = group->jobs[i];

		job->frame = requests[i].frame;
		job->settled = job->from_peer = job->frame.data != NULL;
		job->route = FETCH_FROM_STORE;
	}
}

/* A peer may send only some of a frame's blocks. Returns whether they are all that the waiter needs. */
static bool serves(const struct frame *frame, const struct fetch_waiter *waiter)
{
	uint16_t lacking = waiter->needs;

	for (size_t i = 0; i < frame->count; i++)
		lacking &= (uint16_t)~addr_bit(frame->items[i].addr);
	return !lacking && frame_find(frame, waiter->ptr.addr) >= 0;
}

static void answer(struct fetch_job *job, struct fetch_waiter *waiter)
{
	int item = job->err ? -1 : frame_find(&job->frame, waiter->ptr.addr);
	struct err err;

	link_remove(&waiter->link);
	if (job->from_peer && (waiter->route == FETCH_FROM_STORE || !serves(&job->frame, waiter))) {
		waiter->route = MAX(waiter->route, FETCH_FROM_STORE);
		list_push(&job->unserved, &waiter->link);
		return;
	}
	waiter->job = NULL;
	if (item >= 0 && (job->frame.key_id || !waiter->ptr.sealed)) {
		waiter->done(waiter, &job->frame, item, NULL);
		return;
	}
	err_format(&err, job->err ? job->err->code : -EBADMSG, "cannot read %s at byte %u: %s",
		   pack_key(PACKS_PREFIX, pack_of(job->where.addr)).text, job->where.offset,
		   job->err ? job->err->text : "another frame is in its place");
	waiter->is_missing = job->err && job->is_missing;
	waiter->done(waiter, NULL, err.code, &err);
}

/*
 * Answers the waiters with BUCKET_DEMAND, and returns whether any waiter wants the frame in the read cache. A
 * callback may cancel any other waiter.
 */
static bool answer_demands(struct fetch_job *job)
{
	struct list later = { 0 };
	struct fetch_waiter *waiter;
	bool wanted = false;

	while ((waiter = list_pop(&job->waiters, struct fetch_waiter, link))) {
		wanted |= !waiter->bypass;
		if (waiter->priority == BUCKET_DEMAND)
			answer(job, waiter);
		else
			list_push(&later, &waiter->link);
	}
	list_splice(&job->waiters, &later);
	return wanted;
}

/* Answers the remaining waiters. Those for whom a peer's frame was not enough start again, with the store. */
static void job_end(struct fetcher *fetcher, struct fetch_job *job)
{
	struct list unserved = { 0 };
	struct fetch_waiter *waiter;

	while (!list_is_empty(&job->waiters))
		answer(job, list_first(&job->waiters, struct fetch_waiter, link));
	list_splice(&unserved, &job->unserved);
	job_free(fetcher, job);
	while ((waiter = list_pop(&unserved, struct fetch_waiter, link)))
		fetch_submit(fetcher, waiter);
}

static void enqueue(struct fetcher *fetcher, struct fetch_waiter *waiter)
{
	static const enum fetch_class classes[BUCKET_PRIORITIES] = {
		[BUCKET_DEMAND] = CLASS_DEMAND,
		[BUCKET_PREFETCH] = CLASS_PREFETCH,
		[BUCKET_BULK] = CLASS_BULK,
		[BUCKET_BACKGROUND] = CLASS_BACKGROUND,
	};

	fair_enqueue(&fetcher->slots, &waiter->ticket,
		     waiter->route == FETCH_FOR_PEER ? CLASS_PEER : classes[waiter->priority], waiter->owner);
	loop_defer(fetcher->loop, &fetcher->dispatcher);
}

static void job_enqueue(struct bucket_retry *retry)
{
	struct fetch_job *job = container_of(retry, struct fetch_job, retry);

	list_each(waiter, &job->waiters, struct fetch_waiter, link)
		enqueue(job->fetcher, waiter);
}

/* Fails the waiters that are only hints. They are set apart first, as a callback may cancel any waiter. */
static void drop_hints(struct fetch_job *job)
{
	static const struct err failure = { -EAGAIN, "the store has failed" };
	struct list hints = { 0 };
	struct fetch_waiter *hint;

	list_each(waiter, &job->waiters, struct fetch_waiter, link) {
		if (!waiter->is_hint)
			continue;
		link_remove(&waiter->link);
		list_push(&hints, &waiter->link);
	}
	while ((hint = list_pop(&hints, struct fetch_waiter, link))) {
		hint->job = NULL;
		hint->done(hint, NULL, failure.code, &failure);
	}
}

/* Takes a job that the store did not answer out of its group. */
static void job_postpone(struct fetcher *fetcher, struct fetch_job *job, bool has_failed)
{
	if (has_failed)
		drop_hints(job);
	job->group = NULL;
	if (list_is_empty(&job->waiters)) {
		COVER("a fetch that nobody waited for was given up");
		job_free(fetcher, job);
	} else if (has_failed) {
		job->retry.owner = list_first(&job->waiters, struct fetch_waiter, link)->owner;
		bucket_retry_later(fetcher->bucket, &job->retry, job->priority);
	} else {
		job_enqueue(&job->retry);
	}
}

/* Cancels the group's request if none of its jobs has a waiter left. */
static void review_interest(struct group *group)
{
	group->deadline.cancelled = true;
	for (size_t i = 0; i < group->count && group->deadline.cancelled; i++) {
		const struct fetch_job *job = group->jobs[i];

		/* The jobs that have left the group are NULL. */
		group->deadline.cancelled = !job || list_is_empty(&job->waiters);
	}
}

/* Fetches the group's frames and answers the demands for them. Jobs that the store fails are postponed. */
static void fetch_group(struct group *group, bool wanted[GROUP_JOBS_MAX])
{
	int rc = 0;

	if (group->fetcher->peers && group->jobs[0]->route == FETCH_ANYWHERE)
		ask_peers(group);
	fiber_set_deadline(PLANTED("unfair queue") ? NULL : &group->deadline);
	for (size_t i = 0; i < group->count; i++) {
		struct fetch_job *job = group->jobs[i];

		while (rc == 0 && !job->settled)
			rc = try_from(group, i);
		if (job->settled) {
			wanted[i] = answer_demands(job);
		} else {
			group->jobs[i] = NULL;
			job_postpone(group->fetcher, job, rc == -EAGAIN);
		}
	}
	fiber_set_deadline(NULL);
}

static void write_frames(struct read_cache *read_cache, const struct frame *const *frames, size_t count)
{
	struct read_cache_block blocks[FRAMES_PER_WRITE * FRAME_BLOCKS_MAX];
	struct iovec buffers[FRAMES_PER_WRITE];
	size_t block_count = 0;

	for (size_t i = 0; i < count; i++) {
		buffers[i] = (struct iovec){ frames[i]->data, frames[i]->len };
		memcpy(blocks + block_count, frames[i]->items, frames[i]->count * sizeof(*blocks));
		block_count += frames[i]->count;
	}
	read_cache_insert_from(read_cache, blocks, block_count, buffers);
}

static void cache_frames(const struct group *group, const bool wanted[GROUP_JOBS_MAX])
{
	struct fetcher *fetcher = group->fetcher;
	const struct frame *frames[GROUP_JOBS_MAX];
	size_t count = 0;

	for (size_t i = 0; i < group->count; i++) {
		const struct fetch_job *job = group->jobs[i];

		if (job && wanted[i] && !job->err && !job->frame.is_blob &&
		    (job->frame.key_id || !job->ptr.sealed))
			frames[count++] = &job->frame;
	}
	if (count > SMALL_GROUP_JOBS) {
		for (uint64_t number = fetcher->cachings_asked++;
		     number >= fetcher->cachings_ended + CACHING_MAX;)
			fiber_wait(&fetcher->caching_ended);
	}
	for (size_t i = 0; i < count; i += FRAMES_PER_WRITE)
		write_frames(fetcher->read_cache, frames + i, MIN(count - i, FRAMES_PER_WRITE));
	if (count > SMALL_GROUP_JOBS) {
		fetcher->cachings_ended++;
		waitq_wake(&fetcher->caching_ended);
	}
}

static void worker(void *arg)
{
	struct group *group = arg;
	struct fetcher *fetcher = group->fetcher;
	bool wanted[GROUP_JOBS_MAX] = { false };

	fiber_set_owner(group->owner);
	fiber_set_background(group->priority == BUCKET_BACKGROUND);
	fetch_group(group, wanted);
	cache_frames(group, wanted);
	for (size_t i = 0; i < group->count; i++) {
		struct fetch_job *job = group->jobs[i];

		group->jobs[i] = NULL;
		if (job)
			job_end(fetcher, job);
	}
	while (group->replies.len)
		mem_free(group->replies.items[--group->replies.len]);
	free(group->replies.items);
	fetcher->memory_bytes -= group->memory_bytes;
	fair_release(&group->slots);
	free(group);
	loop_defer(fetcher->loop, &fetcher->dispatcher);
}

/*
 * The memory for the frame as it is stored, and for its decoded copy. A plain frame from the store needs no
 * copy if the read cache can take its blocks from the reply. A frame with one item may be a blob.
 */
static uint64_t job_memory_bytes(const struct fetch_job *job)
{
	const struct fetcher *fetcher = job->fetcher;
	uint64_t stored = job->ptr.len, blocks = (job->ptr.others + 1U) * (uint64_t)BLOCK_BYTES;

	if (!job->ptr.others)
		return stored + MAX(blocks, MIN(stored * BLOB_EXPANSION, BLOB_BYTES_MAX));
	if (stored >= blocks && !job->ptr.sealed && read_cache_takes_unaligned(fetcher->read_cache) &&
	    !(fetcher->peers && job->route == FETCH_ANYWHERE))
		return stored;
	return stored + blocks;
}

/* Fills the group from its first job on. Returns false if it had to stop for want of memory. */
static bool gather(struct group *group, struct fetch_job *job, uint64_t memory_max_bytes)
{
	uint64_t stored_bytes = 0;

	do {
		if (group->count && group->memory_bytes + job_memory_bytes(job) > memory_max_bytes)
			return false;
		group->jobs[group->count++] = job;
		group->memory_bytes += job_memory_bytes(job);
		stored_bytes += job->ptr.len;
		job = job_find(group->fetcher, pack_of(job->ptr.addr),
			       (uint64_t)job->ptr.offset + job->ptr.len);
	} while (job && job != group->jobs[group->count - 1] && !job->group &&
		 job->priority == group->priority && job->route == group->jobs[0]->route &&
		 group->count < GROUP_JOBS_MAX && stored_bytes < GROUP_BYTES_MAX);
	return group->memory_bytes <= memory_max_bytes;
}

/*
 * Returns false if the owner's share is too small for the whole group and it has fetches under way. Waiting
 * for those to end is better than splitting the group into smaller requests.
 */
static bool start_group(struct fetcher *fetcher, struct fair_ticket *ticket)
{
	const struct fetch_waiter *first = container_of(ticket, struct fetch_waiter, ticket);
	struct group plan = { .fetcher = fetcher,
			      .owner = first->owner,
			      .deadline.tries_once = true,
			      .priority = first->job->priority };
	struct group *group;

	if (!gather(&plan, first->job, fair_room(ticket) * fetcher->slot_bytes) && fair_owner_is_busy(ticket))
		return false;
	group = mem_dup(&plan, sizeof(plan));
	group->slots = fair_take(ticket, (unsigned)div_round_up(group->memory_bytes, fetcher->slot_bytes));
	fetcher->memory_bytes += group->memory_bytes;
	for (size_t i = 0; i < group->count; i++) {
		group->jobs[i]->group = group;
		bucket_retry_cancel(&group->jobs[i]->retry);
		list_each(waiter, &group->jobs[i]->waiters, struct fetch_waiter, link)
			fair_withdraw(&waiter->ticket);
	}
	fiber_start(fetcher->loop, worker, group);
	return true;
}

static void dispatch(struct task *task)
{
	struct fetcher *fetcher = container_of(task, struct fetcher, dispatcher);

	for (size_t i = 0; i < CLASSES; i++) {
		struct fair_ticket *ticket;

		while ((ticket = fair_next_of(&fetcher->slots, i)) && start_group(fetcher, ticket))
			continue;
	}
}

/* A new waiter gets a try of its own, even if the job is backing off for others. */
void fetch_submit(struct fetcher *fetcher, struct fetch_waiter *waiter)
{
	struct pack_id pack = pack_of(waiter->ptr.addr);
	struct fetch_job *job = job_find(fetcher, pack, waiter->ptr.offset);

	ASSERT_ON_LOOP(fetcher->loop);
	/* A pointer that came from a peer may be wrong, and must not spoil the job for a correct one. */
	if (!job || job->ptr.len != waiter->ptr.len) {
		job = NEW(struct fetch_job);
		job->fetcher = fetcher;
		job->ptr = waiter->ptr;
		job->priority = waiter->priority;
		job->retry.ready = job_enqueue;
		table_add(&fetcher->jobs, &job->by_place, job_hash(pack, waiter->ptr.offset));
	}
	if (!waiter->owner)
		waiter->owner = fiber_owner();
	waiter->job = job;
	list_push(&job->waiters, &waiter->link);
	job->priority = MIN(waiter->priority, job->priority);
	job->route = MAX(waiter->route, job->route);
	if (job->group)
		job->group->deadline.cancelled = false;
	else
		enqueue(fetcher, waiter);
}

void fetch_cancel(struct fetch_waiter *waiter)
{
	struct fetch_job *job = waiter->job;

	if (!job)
		return;
	ASSERT_ON_LOOP(job->fetcher->loop);
	waiter->job = NULL;
	link_remove(&waiter->link);
	/* Smaller groups may have been waiting behind this one. */
	if (fair_is_waiting(&waiter->ticket))
		loop_defer(job->fetcher->loop, &job->fetcher->dispatcher);
	fair_withdraw(&waiter->ticket);
	if (job->group && !job->settled)
		review_interest(job->group);
	else if (!job->group && list_is_empty(&job->waiters))
		job_free(job->fetcher, job);
}

uint64_t fetcher_memory_bytes(const struct fetcher *fetcher)
{
	return fetcher->memory_bytes;
}

unsigned fetcher_window(const struct fetcher *fetcher)
{
	return bucket_window(fetcher->bucket, STORE_GET) + FETCH_WINDOW_EXTRA;
}

void fetcher_set_peers(struct fetcher *fetcher, struct peers *peers)
{
	fetcher->peers = peers;
}

struct fetcher *fetcher_new(struct loop *loop, struct bucket *bucket, const struct keyring *keyring,
			    struct read_cache *read_cache, struct fetch_limits limits)
{
	struct fetcher *fetcher = NEW(struct fetcher);
	uint64_t memory_bytes = limits.memory_bytes ? limits.memory_bytes : DEFAULT_MEMORY_BYTES;
	uint64_t slots = MIN(limits.slots ? limits.slots : DEFAULT_SLOTS, memory_bytes / SLOT_BYTES_MIN);

	slots = MAX(slots, CLASSES);
	fair_init(&fetcher->slots, (unsigned)slots, shares, CLASSES);
	fetcher->slot_bytes = MAX(memory_bytes / slots, 1);
	fetcher->loop = loop;
	fetcher->bucket = bucket;
	fetcher->keyring = keyring;
	fetcher->read_cache = read_cache;
	fetcher->dispatcher.run = dispatch;
	return fetcher;
}
