/*
 * Runs one request to the store on the caller's fiber. A call is a series of tries, until the store answers
 * or the deadline passes. A try is one attempt, or two if a slow read is hedged. "Not found", "condition
 * failed" and "out of range" count as answers, and anything else but success is a failure.
 *
 * A try always waits for its attempts to finish, aborting them if need be, so no operation outlives the
 * call that made it.
 */
#include "objstore/bucket.h"

#include "base/check.h"
#include "base/diag.h"
#include "base/table.h"
#include "objstore/health.h"

enum {
	/* Even a failure that seems to need an operator may be brief, so a command tries this often. */
	OPERATOR_TRIES = 3,
	/* A request counts as stuck from this many failures on, which is more than a command's tries. */
	STUCK_FAILURES = 4,
	/* The size of failed_keys. A collision only makes a retry use a kept connection. */
	FAILED_KEYS = 256,
	/* Each answered read earns one credit and a hedge costs this many, so hedges add at most 5%. */
	HEDGE_COST = 20,
	HEDGE_CREDIT_MAX = 16 * HEDGE_COST, /* allows a burst of 16 hedges */
};
/*
 * Bounds on the delay before a hedge. The lower keeps a fast store's jitter from causing hedges, and the
 * upper keeps a spell of slow reads from turning them off.
 */
#define HEDGE_MIN_NS (200 * NS_PER_MS)
#define HEDGE_MAX_NS (2 * NS_PER_S)
/* A large read gets more time, at 20 MB/s: a quarter of what one connection to S3 carries. */
#define HEDGE_NS_PER_BYTE 50
/*
 * An attempt that takes this long, while no other is answered, suggests an outage. The time is longer than
 * HEDGE_MAX_NS, and allows for a transfer as slow as 250 KB/s.
 */
#define SILENCE_NS (3 * NS_PER_S)
#define SILENCE_NS_PER_BYTE 4000
/* Cancelling a deadline wakes nobody, so a waiting call looks at it this often. */
#define DEADLINE_CHECK_NS (100 * NS_PER_MS)
/* An extra pause after a throttled write, since Cloudflare R2 takes one write a second for each key. */
#define THROTTLED_WRITE_PAUSE_NS (500 * NS_PER_MS)
/* The check for an outage reads this key, which never exists, and gives the store this long to say so. */
#define CHECK_KEY STORE_PROBE_PREFIX "absent"
#define CHECK_SILENCE_NS (2 * NS_PER_S)
/* Keeps a refused object, which is retried for ever, from flooding the log. */
#define STUCK_WARNING_GAP_NS (60 * NS_PER_S)

struct bucket {
	bool read_only;
	struct loop *loop;
	struct store *store;
	struct limiter limiter;
	struct health health;
	struct bucket_stats stats;
	struct window windows[DIRECTIONS];
	uint64_t read_mean_ns, read_spread_ns;
	unsigned hedge_credit;
	uint64_t next_stuck_warning_ns;
	/*
	 * Hashes of the keys whose last try failed, so that the next try opens a new connection. They are
	 * kept here and not in the call, because some callers do their own retries.
	 */
	uint64_t failed_keys[FAILED_KEYS];
};

struct attempt {
	struct store_op op;
	struct call *call;
	struct fair_grant slot;
	struct window_mark start;
	bool pending, aborted;
	int result;
};

struct call {
	struct bucket *bucket;
	const struct store_request *request;
	enum bucket_priority priority;
	enum direction direction;
	bool may_give_up; /* a failure that needs an operator is returned, not retried for ever */
	struct attempt first, hedge, check;
	struct attempt *answered; /* the first attempt that got an answer, or NULL */
	struct waitq progress;
	struct bucket_retry retry;
	struct latch may_retry;
	bool was_throttled;
	bool may_have_effect; /* an attempt that failed may have been applied, or may yet be */
	uint64_t key_hash;
	unsigned failures, operator_failures;
	uint64_t answers_at_first_failure;
	struct err failure;
};

struct bucket *bucket_new(struct loop *loop, struct store *store, unsigned slots)
{
	struct bucket *bucket = NEW(struct bucket);

	bucket->loop = loop;
	bucket->store = store;
	bucket->health = (struct health){ .loop = loop, .stats = &bucket->stats };
	bucket->hedge_credit = HEDGE_CREDIT_MAX;
	limiter_init(&bucket->limiter, loop, slots);
	return bucket;
}

void bucket_forbid_writes(struct bucket *bucket)
{
	bucket->read_only = true;
}

void bucket_free(struct bucket *bucket)
{
	if (!bucket)
		return;
	limiter_stop(&bucket->limiter);
	free(bucket);
}

const struct bucket_stats *bucket_stats(const struct bucket *bucket)
{
	ASSERT_ON_LOOP(bucket->loop);
	return &bucket->stats;
}

unsigned bucket_window(const struct bucket *bucket, enum store_verb verb)
{
	return window_size(&bucket->windows[verb == STORE_PUT ? DIRECTION_WRITE : DIRECTION_READ]);
}

static bool is_answer(int result)
{
	return result == 0 || result == -ENOENT || result == -ESTALE || result == -ERANGE;
}

/* The estimator that TCP uses for its retransmission timer (RFC 6298). */
static void record_read_time(struct bucket *bucket, uint64_t took_ns)
{
	uint64_t mean_ns = bucket->read_mean_ns ? bucket->read_mean_ns : took_ns;
	uint64_t off_ns = MAX(took_ns, mean_ns) - MIN(took_ns, mean_ns);

	bucket->read_spread_ns = (3 * bucket->read_spread_ns + off_ns) / 4;
	bucket->read_mean_ns = (7 * mean_ns + took_ns) / 8;
	bucket->hedge_credit = MIN(bucket->hedge_credit + 1, HEDGE_CREDIT_MAX);
}

/* Twice the mean plus four deviations, so that only outliers are hedged. Before any read it is a second. */
static uint64_t hedge_delay_ns(const struct call *call)
{
	const struct bucket *bucket = call->bucket;
	uint64_t usual_ns = 2 * bucket->read_mean_ns + 4 * bucket->read_spread_ns;

	if (!bucket->read_mean_ns)
		usual_ns = HEDGE_MAX_NS / 2;
	return MIN(MAX(usual_ns, HEDGE_MIN_NS), HEDGE_MAX_NS) + call->request->len * HEDGE_NS_PER_BYTE;
}

static uint64_t *failed_key_of(const struct call *call)
{
	return &call->bucket->failed_keys[call->key_hash % FAILED_KEYS];
}

static void record_answer(struct attempt *attempt)
{
	struct call *call = attempt->call;
	struct bucket *bucket = call->bucket;
	uint64_t now_ns = loop_now_ns(bucket->loop), bytes_down = attempt->op.reply.body.len;
	uint64_t bytes_up = call->request->verb == STORE_PUT && attempt->result == 0 ? call->request->len : 0;

	if (!call->answered)
		call->answered = attempt;
	if (*failed_key_of(call) == call->key_hash)
		*failed_key_of(call) = 0;
	bucket->stats.bytes_down += bytes_down;
	bucket->stats.bytes_up += bytes_up;
	window_record(&bucket->windows[call->direction], attempt->start, bytes_down + bytes_up, now_ns);
	if (call->request->verb == STORE_GET)
		record_read_time(bucket, MIN(now_ns - attempt->start.at_ns, HEDGE_MAX_NS));
	health_record_answer(&bucket->health, call->direction);
	limiter_record_answer(&bucket->limiter, call->direction);
}

/* Whether the caller will report the last failure itself. */
static bool is_quiet(const struct call *call)
{
	return call->may_give_up && call->failure.code != -EAGAIN;
}

static void record_failure(struct attempt *attempt)
{
	struct call *call = attempt->call;
	struct bucket *bucket = call->bucket;
	uint64_t answers = bucket->health.of[call->direction].answers;

	err_format(&call->failure, attempt->result, "%s", attempt->op.reply.err.text);
	bucket->stats.errors++;
	bucket->stats.last_error = call->failure;
	call->operator_failures += attempt->result != -EAGAIN;
	if (call->failures++ == 0)
		call->answers_at_first_failure = answers;
	*failed_key_of(call) = call->key_hash;
	call->may_have_effect |= !attempt->op.reply.had_no_effect;
	call->was_throttled = attempt->op.reply.is_throttled;
	/* If others got through meanwhile, the trouble is with this key and not with the store. */
	if (call->was_throttled ? !health_tolerates_throttling(&bucket->health, call->direction)
				: answers == call->answers_at_first_failure)
		health_record_failure(&bucket->health, call->direction, call->request->key, is_quiet(call));
}

static void attempt_done(struct store_op *op, int res)
{
	struct attempt *attempt = container_of(op, struct attempt, op);
	struct call *call = attempt->call;

	ASSERT(attempt->pending);
	attempt->pending = false;
	attempt->result = res;
	if (op->reply.clock.is_known)
		call->bucket->stats.clock = op->reply.clock;
	if (is_answer(res))
		record_answer(attempt);
	else if (!attempt->aborted)
		record_failure(attempt);
	limiter_release(&call->bucket->limiter, &attempt->slot);
	waitq_wake(&call->progress);
}

static void attempt_start(struct call *call, struct attempt *attempt, struct fair_grant slot)
{
	struct bucket *bucket = call->bucket;

	ASSERT(!attempt->pending);
	store_reply_free(&attempt->op.reply);
	*attempt = (struct attempt){ .op = { .request = *call->request, .done = attempt_done },
				     .call = call,
				     .slot = slot,
				     .start = window_mark(&bucket->windows[call->direction],
							  loop_now_ns(bucket->loop)),
				     .pending = true };
	attempt->op.request.new_connection =
		attempt == &call->hedge || *failed_key_of(call) == call->key_hash;
	bucket->stats.requests[call->request->verb]++;
	store_submit(bucket->store, &attempt->op);
}

static void attempt_abort(struct attempt *attempt)
{
	if (!attempt->pending)
		return;
	attempt->aborted = true;
	store_abort(attempt->call->bucket->store, &attempt->op);
}

static void try_hedge(struct call *call)
{
	struct bucket *bucket = call->bucket;
	struct fair_grant slot;

	if (call->request->verb != STORE_GET || call->priority >= BUCKET_BULK ||
	    bucket->health.of[DIRECTION_READ].failing || bucket->hedge_credit < HEDGE_COST ||
	    !limiter_try_acquire(&bucket->limiter, call->priority, &slot))
		return;
	bucket->hedge_credit -= HEDGE_COST;
	bucket->stats.hedges++;
	attempt_start(call, &call->hedge, slot);
}

static bool try_is_open(const struct call *call)
{
	return !call->answered && (call->first.pending || call->hedge.pending);
}

/* Waits until the try ends or due_ns comes. Returns true if it is still open, and the deadline not past. */
static bool try_outlasts(struct call *call, uint64_t due_ns)
{
	struct loop *loop = call->bucket->loop;

	while (try_is_open(call) && fiber_check_deadline("the store", NULL) == 0) {
		if (loop_now_ns(loop) >= due_ns)
			return true;
		fiber_wait_for(&call->progress, MIN(due_ns - loop_now_ns(loop),
						    fiber_deadline() ? DEADLINE_CHECK_NS : SILENCE_NS));
	}
	return false;
}

static void check_done(struct store_op *op, int res)
{
	struct attempt *check = container_of(op, struct attempt, op);

	check->pending = false;
	check->result = res;
	store_reply_free(&op->reply);
	waitq_wake(&check->call->progress);
}

/*
 * Reads a key that belongs to no volume, and returns whether the result shows an outage. May wait for the
 * store. It takes no slot, since requests that hang may have them all.
 */
static bool check_finds_outage(struct call *call)
{
	struct bucket *bucket = call->bucket;
	struct attempt *check = &call->check;
	uint64_t due_ns = loop_now_ns(bucket->loop) + CHECK_SILENCE_NS;
	uint64_t answers = bucket->health.of[call->direction].answers;
	bool is_conclusive;

	if (!health_begin_check(&bucket->health, call->direction))
		return false;
	*check = (struct attempt){ .op = { .request = { STORE_GET, CHECK_KEY }, .done = check_done },
				   .call = call,
				   .pending = true };
	bucket->stats.requests[STORE_GET]++;
	store_submit(bucket->store, &check->op);
	while (check->pending && !call->answered && loop_now_ns(bucket->loop) < due_ns &&
	       fiber_check_deadline("the store", NULL) == 0)
		fiber_wait_for(&call->progress, DEADLINE_CHECK_NS);
	is_conclusive = !check->pending || loop_now_ns(bucket->loop) >= due_ns;
	attempt_abort(check);
	if (!check->pending && is_answer(check->result)) {
		COVER("the store worked, although some requests kept failing");
		health_end_check(&bucket->health, call->direction, true);
		limiter_record_answer(&bucket->limiter, DIRECTION_READ);
		return false;
	}
	health_end_check(&bucket->health, call->direction, false);
	return is_conclusive && bucket->health.of[call->direction].answers == answers;
}

static void await_attempts(struct call *call)
{
	while (call->first.pending || call->hedge.pending || call->check.pending)
		fiber_wait(&call->progress);
}

/* Makes one attempt and waits for it. On the way it may hedge, and check whether the store has an outage. */
static void run_try(struct call *call, struct fair_grant slot)
{
	struct health *health = &call->bucket->health;
	uint64_t start_ns = loop_now_ns(call->bucket->loop);
	uint64_t answers = health->of[call->direction].answers;

	attempt_start(call, &call->first, slot);
	if (try_outlasts(call, start_ns + hedge_delay_ns(call)))
		try_hedge(call);
	if (try_outlasts(call, start_ns + SILENCE_NS + call->request->len * SILENCE_NS_PER_BYTE) &&
	    health->of[call->direction].answers == answers &&
	    (call->direction == DIRECTION_WRITE || check_finds_outage(call)))
		health_record_silence(health, call->direction, start_ns);
	try_outlasts(call, UINT64_MAX);
	attempt_abort(&call->first);
	attempt_abort(&call->hedge);
	await_attempts(call);
	if (!call->answered && call->failures && health_needs_check(health, call->direction) &&
	    check_finds_outage(call) && health_needs_check(health, call->direction))
		health_record_outage(health, call->direction, is_quiet(call));
	await_attempts(call);
}

/* Schedules a retry. Between its tries, a request still counts as under way. */
static void retry_later(struct bucket *bucket, struct bucket_retry *retry, enum direction direction,
			enum bucket_priority priority)
{
	uint64_t now_ns = loop_now_ns(bucket->loop);

	bucket->health.of[direction].calls += ++retry->failures == 1;
	bucket->stats.stuck_requests += retry->failures == STUCK_FAILURES;
	if (retry->failures > STUCK_FAILURES && !bucket->stats.failing_since_ns &&
	    now_ns >= bucket->next_stuck_warning_ns) {
		bucket->next_stuck_warning_ns = now_ns + STUCK_WARNING_GAP_NS;
		diag_warn("the store works, but some requests keep failing and are retried: %s",
			  bucket->stats.last_error.text);
	}
	limiter_pace_retry(&bucket->limiter, direction, priority, retry);
}

static void retry_end(struct bucket *bucket, struct bucket_retry *retry, enum direction direction)
{
	limiter_cancel_retry(retry);
	bucket->health.of[direction].calls -= retry->failures > 0;
	bucket->stats.stuck_requests -= retry->failures >= STUCK_FAILURES;
	retry->failures = 0;
}

void bucket_retry_later(struct bucket *bucket, struct bucket_retry *retry, enum bucket_priority priority)
{
	ASSERT_ON_LOOP(bucket->loop);
	retry_later(bucket, retry, DIRECTION_READ, priority);
}

void bucket_retry_cancel(struct bucket_retry *retry)
{
	limiter_cancel_retry(retry);
}

void bucket_retry_end(struct bucket *bucket, struct bucket_retry *retry)
{
	retry_end(bucket, retry, DIRECTION_READ);
}

static void call_may_retry(struct bucket_retry *retry)
{
	latch_open(&container_of(retry, struct call, retry)->may_retry, 0);
}

static int wait_to_retry(struct call *call)
{
	if (call->was_throttled && call->direction == DIRECTION_WRITE)
		fiber_sleep(THROTTLED_WRITE_PAUSE_NS);
	call->may_retry.open = false;
	retry_later(call->bucket, &call->retry, call->direction, call->priority);
	return latch_wait_until_deadline(&call->may_retry, "the store", NULL);
}

static bool tries_once(void)
{
	return fiber_deadline() && fiber_deadline()->tries_once;
}

static int give_up(const struct call *call, int rc, struct err *err)
{
	const struct bucket_stats *stats = &call->bucket->stats;
	const char *cause = call->failures	      ? call->failure.text
			    : stats->failing_since_ns ? stats->last_error.text
						      : "it has not answered yet";

	return err_set(err, rc, "%s waiting for the store: %s",
		       rc == -ECANCELED ? "cancelled while" : "timed out", cause);
}

static int run_call(struct call *call, struct err *err)
{
	for (;;) {
		struct fair_grant slot;
		int rc = fiber_check_deadline("the store", NULL);

		if (rc == 0 && call->failures &&
		    (tries_once() || (call->request->at_most_once && call->may_have_effect)))
			return err_set(err, -EAGAIN, "%s", call->failure.text);
		if (rc == 0 && call->failures)
			rc = wait_to_retry(call);
		if (rc == 0)
			rc = limiter_acquire(&call->bucket->limiter, call->priority, &slot);
		if (rc < 0)
			return give_up(call, rc, err);
		run_try(call, slot);
		if (call->answered && call->answered->result == 0)
			return 0;
		if (call->answered)
			return err_set(err, call->answered->result, "%s", call->answered->op.reply.err.text);
		if (call->may_give_up && call->failure.code != -EAGAIN &&
		    call->operator_failures >= OPERATOR_TRIES)
			return err_set(err, call->failure.code, "%s", call->failure.text);
	}
}

int bucket_call(struct bucket *bucket, const struct store_request *request, enum bucket_priority priority,
		struct store_reply *reply, struct err *err)
{
	bool writes = request->verb == STORE_PUT || request->verb == STORE_DELETE;
	struct call call = { .bucket = bucket,
			     .request = request,
			     .priority = fiber_is_background() ? BUCKET_BACKGROUND : priority,
			     .key_hash = hash_str(request->key),
			     .may_give_up = fiber_deadline() && !tries_once(),
			     .retry = { call_may_retry, fiber_owner() },
			     .direction = writes ? DIRECTION_WRITE : DIRECTION_READ };
	int rc;

	ASSERT_ON_LOOP(bucket->loop);
	bucket->health.of[call.direction].calls++;
	rc = writes && bucket->read_only ? err_set(err, -EROFS, "this daemon only reads the store")
					 : run_call(&call, err);
	/* The attempts are on this stack, so the store must be done with them. */
	ASSERT(!call.first.pending && !call.hedge.pending && !call.check.pending);
	retry_end(bucket, &call.retry, call.direction);
	bucket->health.of[call.direction].calls--;
	if (reply)
		*reply = (struct store_reply){ 0 };
	if (reply && call.answered) {
		*reply = call.answered->op.reply;
		call.answered->op.reply = (struct store_reply){ 0 };
	}
	store_reply_free(&call.first.op.reply);
	store_reply_free(&call.hedge.op.reply);
	return rc;
}
