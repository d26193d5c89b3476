/*
 * A job is one frame. A bounded set of fibers takes jobs by priority, each with the queued jobs that
 * follow it in its pack. A pack that is gone has been compacted, and its forwarding object says where to.
 */
#include "blkd/pack/fetch.h"

#include "base/check.h"
#include "base/table.h"
#include "blkd/pack/forward.h"

enum {
	WORKERS_MAX = 96,
	LESSER_WORKERS_MAX = 48,
	GROUP_JOBS_MAX = 64,
	TRIES = 6,
	FORWARDS_KEPT = 1024
};
#define GROUP_BYTES_MAX (4 * MIB)

struct job {
	struct table_link by_place;
	struct link queued;
	struct block_ref ref, where;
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

struct known_forward {
	struct pack_id pack;
	struct forward forward;
};

struct fetcher {
	struct loop *loop;
	struct bucket *bucket;
	const struct keyring *keyring;
	struct clean *clean;
	struct table jobs;
	struct peers *peers;
	struct list queues[BUCKET_PRIORITIES], for_peers;
	struct task dispatcher;
	unsigned workers;
	struct known_forward forwards[FORWARDS_KEPT];
};

struct group {
	struct fetcher *fetcher;
	enum bucket_priority priority;
	struct job *jobs[GROUP_JOBS_MAX];
	size_t count;
	VEC(uint8_t *) replies; /* that frames borrow from */
};

/* Jobs that one ranged request serves. */
struct range {
	struct fetcher *fetcher;
	struct job **jobs;
	size_t count;
	uint32_t offset;
	struct store_reply reply;
	bool may_borrow, lends;
};

static uint64_t job_hash(struct pack_id pack, uint64_t offset)
{
	return hash_u64(pack_hash(pack) + offset);
}

static struct job *job_find(const struct fetcher *fetcher, struct pack_id pack, uint64_t offset)
{
	uint64_t hash = job_hash(pack, offset);

	table_each(job, &fetcher->jobs, hash, struct job, by_place) {
		if (pack_equal(pack_of(job->ref.addr), pack) && job->ref.offset == offset)
			return job;
	}
	return NULL;
}

static void job_free(struct fetcher *fetcher, struct job *job)
{
	table_remove(&fetcher->jobs, &job->by_place);
	if (!job->frame.is_borrowed)
		free(job->frame.data);
	free(job->err);
	free(job);
}

static void job_failed(struct job *job, const struct err *err)
{
	free(job->err);
	job->err = mem_dup(err, sizeof(*err));
	job->is_missing = false;
	job->settled = ++job->tries == TRIES || err->code == -ENOKEY;
}

static struct known_forward *known_forward(struct fetcher *fetcher, struct pack_id pack)
{
	return &fetcher->forwards[pack_hash(pack) % FORWARDS_KEPT];
}

static void locate(struct fetcher *fetcher, struct job *job)
{
	const struct known_forward *known = known_forward(fetcher, pack_of(job->ref.addr));
	const struct forward_entry *entry = pack_equal(known->pack, pack_of(job->ref.addr))
						    ? forward_find(&known->forward, job->ref.offset)
						    : NULL;

	job->where = entry ? entry->to : job->ref;
}

/* Returns false if the forwarding object exists but cannot be understood. */
static bool learn_forward(struct fetcher *fetcher, struct pack_id pack)
{
	struct known_forward *known = known_forward(fetcher, pack);
	struct forward forward = { 0 };
	int rc = forward_get(fetcher->bucket, pack, &forward, NULL);

	if (rc < 0)
		forward.entries.len = 0;
	else
		COVER("a reader followed a compacted pack");
	free(known->forward.entries.items);
	*known = (struct known_forward){ pack, forward };
	return rc == 0 || rc == -ENOENT;
}

static void decode_range(void *arg)
{
	struct range *range = arg;

	for (size_t i = 0; i < range->count; i++) {
		struct job *job = range->jobs[i];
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

static void fetch_range(struct range *range, uint64_t len, enum bucket_priority priority)
{
	struct object_key key = pack_key(PACKS_PREFIX, pack_of(range->jobs[0]->where.addr));
	struct store_request request = {
		.verb = STORE_GET, .key = key.text, .offset = range->offset, .len = len
	};
	struct err err;
	int rc = bucket_call(range->fetcher->bucket, &request, priority, &range->reply, &err);

	if (rc == 0 && range->reply.body.len == len) {
		/* A guest or a peer is about to wait for what is fetched ahead, also on a busy machine. */
		fiber_offload(priority == BUCKET_BULK ? WORK_BACKGROUND : WORK_URGENT, decode_range, range);
	} else {
		struct pack_id tried = pack_of(range->jobs[0]->where.addr);
		bool is_certain =
			rc == -ENOENT && learn_forward(range->fetcher, pack_of(range->jobs[0]->ref.addr));

		err_format(&err, -EBADMSG,
			   rc == -ENOENT ? "the object is missing" : "the object is cut short");
		for (size_t i = 0; i < range->count; i++) {
			struct job *job = range->jobs[i];

			job_failed(job, &err);
			locate(range->fetcher, job);
			job->is_missing = is_certain && pack_equal(pack_of(job->where.addr), tried);
		}
	}
}

/* Tries the unsettled job at index, with those that lie right behind it unless it has failed before. */
static void try_from(struct group *group, size_t index)
{
	struct range range = { .fetcher = group->fetcher,
			       .jobs = group->jobs + index,
			       .may_borrow = clean_takes_unaligned(group->fetcher->clean) };
	struct job *first = range.jobs[0];
	uint64_t end;

	locate(group->fetcher, first);
	end = range.offset = first->where.offset;
	for (; index + range.count < group->count && (range.count == 0 || first->tries < 2); range.count++) {
		struct job *job = range.jobs[range.count];

		locate(group->fetcher, job);
		if (job->settled || !pack_equal(pack_of(job->where.addr), pack_of(first->where.addr)) ||
		    job->where.offset < range.offset || job->where.offset > end)
			break;
		end = MAX(end, (uint64_t)job->where.offset + job->where.len);
	}
	fetch_range(&range, end - range.offset, group->priority);
	if (range.lends) {
		vec_push(&group->replies, range.reply.body.data);
		range.reply.body = (struct buf){ 0 };
	}
	store_reply_free(&range.reply);
}

/* A frame's blocks have consecutive addresses, from a multiple of FRAME_BLOCKS_MAX. */
static void ask_peers(struct group *group)
{
	AUTO_FREE struct peer_wish *wishes = mem_zalloc(group->count, sizeof(*wishes));

	for (size_t i = 0; i < group->count; i++) {
		const struct block_ref *ref = &group->jobs[i]->ref;

		wishes[i].want = (struct peer_want){ *ref, addr_bit(ref->addr) };
		if (ref->others)
			wishes[i].want.blocks |= (uint16_t)((2U << ref->others) - 1);
	}
	peers_get(group->fetcher->peers, wishes, group->count, true);
	for (size_t i = 0; i < group->count; i++) {
		struct job *job = group->jobs[i];

		job->frame = wishes[i].frame;
		job->settled = job->from_peer = job->frame.data != NULL;
	}
}

static bool serves(const struct frame *frame, const struct fetch_waiter *waiter)
{
	uint16_t lacking = waiter->needs;

	for (size_t i = 0; i < frame->count; i++)
		lacking &= (uint16_t)~addr_bit(frame->items[i].addr);
	return !lacking && frame_find(frame, waiter->ref.addr) >= 0;
}

static void answer(struct job *job, struct fetch_waiter *waiter)
{
	int item = job->err ? -1 : frame_find(&job->frame, waiter->ref.addr);
	struct err err;

	link_remove(&waiter->link);
	if (job->from_peer && !serves(&job->frame, waiter)) {
		waiter->route = MAX(waiter->route, FETCH_FROM_STORE);
		list_push(&job->unserved, &waiter->link);
		return;
	}
	if (item >= 0 && (job->frame.key_id || !waiter->ref.sealed)) {
		waiter->done(waiter, &job->frame, item, NULL);
		return;
	}
	err_format(&err, job->err ? job->err->code : -EBADMSG, "cannot read %s at byte %u: %s",
		   pack_key(PACKS_PREFIX, pack_of(job->where.addr)).text, job->where.offset,
		   job->err ? job->err->text : "another frame is in its place");
	waiter->is_missing = job->err && job->is_missing;
	waiter->done(waiter, NULL, err.code, &err);
}

/* Returns whether any waiter wants the frame cached. A callback may cancel any other waiter. */
static bool answer_demands(struct job *job)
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

static void job_end(struct fetcher *fetcher, struct job *job)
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

static void worker(void *arg)
{
	struct group *group = arg;
	struct fetcher *fetcher = group->fetcher;
	bool wanted[GROUP_JOBS_MAX] = { false };

	if (fetcher->peers && group->jobs[0]->route == FETCH_ANYWHERE)
		ask_peers(group);
	for (size_t i = 0; i < group->count; i++) {
		while (!group->jobs[i]->settled)
			try_from(group, i);
		wanted[i] = answer_demands(group->jobs[i]);
	}
	for (size_t i = 0; i < group->count; i++) {
		struct job *job = group->jobs[i];

		if (wanted[i] && !job->err && !job->frame.is_blob && (job->frame.key_id || !job->ref.sealed))
			clean_insert(fetcher->clean, job->frame.items, job->frame.count, job->frame.data);
		job_end(fetcher, job);
	}
	while (group->replies.len)
		free(group->replies.items[--group->replies.len]);
	free(group->replies.items);
	free(group);
	fetcher->workers--;
	loop_defer(fetcher->loop, &fetcher->dispatcher);
}

static void start_group(struct fetcher *fetcher, struct job *job)
{
	struct group *group = NEW(struct group);
	uint64_t bytes = 0;

	*group = (struct group){ .fetcher = fetcher, .priority = job->priority };
	do {
		link_remove(&job->queued);
		group->jobs[group->count++] = job;
		bytes += job->ref.len;
		job = job_find(fetcher, pack_of(job->ref.addr), (uint64_t)job->ref.offset + job->ref.len);
	} while (job && link_is_listed(&job->queued) && job->priority == group->priority &&
		 job->route == group->jobs[0]->route && group->count < GROUP_JOBS_MAX &&
		 bytes < GROUP_BYTES_MAX);
	fetcher->workers++;
	fiber_start(fetcher->loop, worker, group);
}

static void dispatch(struct task *task)
{
	struct fetcher *fetcher = container_of(task, struct fetcher, dispatcher);

	while (!list_is_empty(&fetcher->for_peers))
		start_group(fetcher, list_first(&fetcher->for_peers, struct job, queued));
	for (size_t priority = 0; priority < BUCKET_PRIORITIES; priority++) {
		unsigned limit = priority == BUCKET_DEMAND ? WORKERS_MAX : LESSER_WORKERS_MAX;
		struct job *job;

		while (fetcher->workers < limit &&
		       (job = list_pop(&fetcher->queues[priority], struct job, queued))) {
			if (list_is_empty(&job->waiters))
				job_free(fetcher, job);
			else
				start_group(fetcher, job);
		}
	}
}

void fetch_submit(struct fetcher *fetcher, struct fetch_waiter *waiter)
{
	struct pack_id pack = pack_of(waiter->ref.addr);
	struct job *job = job_find(fetcher, pack, waiter->ref.offset);
	/* A peer's ref may be false, and must not spoil the job of a true one. */
	bool is_new = !job || job->ref.len != waiter->ref.len;

	if (is_new) {
		job = NEW(struct job);
		job->ref = waiter->ref;
		table_add(&fetcher->jobs, &job->by_place, job_hash(pack, waiter->ref.offset));
	}
	if (is_new || (link_is_listed(&job->queued) &&
		       (waiter->priority < job->priority || waiter->route > job->route))) {
		job->priority = is_new ? waiter->priority : MIN(waiter->priority, job->priority);
		job->route = MAX(waiter->route, job->route);
		link_remove(&job->queued);
		list_push(job->route == FETCH_FOR_PEER ? &fetcher->for_peers
						       : &fetcher->queues[job->priority],
			  &job->queued);
		loop_defer(fetcher->loop, &fetcher->dispatcher);
	}
	list_push(&job->waiters, &waiter->link);
}

void fetcher_set_peers(struct fetcher *fetcher, struct peers *peers)
{
	fetcher->peers = peers;
}

struct fetcher *fetcher_new(struct loop *loop, struct bucket *bucket, const struct keyring *keyring,
			    struct clean *clean)
{
	struct fetcher *fetcher = NEW(struct fetcher);

	fetcher->loop = loop;
	fetcher->bucket = bucket;
	fetcher->keyring = keyring;
	fetcher->clean = clean;
	fetcher->dispatcher.run = dispatch;
	return fetcher;
}
