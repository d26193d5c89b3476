/* The pool is one atomic counter. JSON is counted by replacing jansson's allocator. */
#include "blkd/api/budget.h"

#include <jansson.h>
#include <malloc.h>
#include <stdatomic.h>

#include "base/check.h"
#include "base/units.h"

/* A connection's allowance for its request: four times what `status` or /metrics takes. */
#define ALLOWANCE_BYTES (48 * KIB)
/* The memory that a command touches on the stacks of its thread and its fiber. */
#define STACKS_BYTES (48 * KIB)
#define CONNECTION_BYTES (API_CONNECTION_BUFFER_BYTES + STACKS_BYTES + ALLOWANCE_BYTES)
/* The pool is drawn on in steps, so that most allocations touch no shared counter. */
#define STEP_BYTES (4 * KIB)
enum {
	CONNECTIONS_MAX = 576,	  /* 512 running requests, and an eighth as many idle connections */
	MALLOC_OVERHEAD_BYTES = 8 /* glibc's size field before each allocation */
};

static _Atomic uint64_t pool_bytes = UINT64_MAX / 2; /* no bound until there is a listener */
static _Atomic uint64_t drawn_bytes;
static atomic_int connection_count;
static _Thread_local struct api_account *entered;

unsigned api_budget_add_listener(uint64_t limit_bytes)
{
	/* A quarter for each listener, so that with both of them half of the budget is left for the pool. */
	uint64_t connections = MIN(limit_bytes / 4 / CONNECTION_BYTES, CONNECTIONS_MAX);

	pool_bytes = MIN(pool_bytes, limit_bytes) - connections * CONNECTION_BYTES;
	return (unsigned)connections;
}

void api_budget_count_connection(int change)
{
	connection_count += change;
}

uint64_t api_budget_used_bytes(void)
{
	return drawn_bytes + (uint64_t)connection_count * CONNECTION_BYTES;
}

uint64_t api_budget_pool_bytes(void)
{
	return pool_bytes;
}

bool api_budget_is_ample(uint64_t bytes)
{
	return drawn_bytes + bytes <= pool_bytes / 2;
}

/* The total that the account would need from the pool if it used more_bytes more. */
static uint64_t need_bytes(const struct api_account *account, uint64_t more_bytes)
{
	uint64_t held_bytes = account->json_bytes + account->other_bytes + more_bytes;

	held_bytes -= account->is_job ? 0 : MIN(held_bytes, ALLOWANCE_BYTES);
	return div_round_up(held_bytes, STEP_BYTES) * STEP_BYTES;
}

/*
 * Adjusts the account's share of the pool to its present use plus more_bytes. Returns whether the pool covers
 * that. If it does not, the share grows only if `overdraw` is set.
 */
static bool draw(struct api_account *account, uint64_t more_bytes, bool overdraw)
{
	uint64_t needed = need_bytes(account, more_bytes), before = drawn_bytes, after;
	uint64_t change = needed - account->drawn_bytes; /* it wraps around for less */
	bool fits;

	if (needed == account->drawn_bytes)
		return true;
	do {
		after = before + change;
		/* Counting the sender's part twice keeps that to half of what the others leave. */
		fits = after < before ||
		       after + (account->sender_bytes ? *account->sender_bytes + change : 0) <= pool_bytes;
		if (!fits && !overdraw)
			return false;
	} while (!atomic_compare_exchange_weak(&drawn_bytes, &before, after));
	account->drawn_bytes = needed;
	if (account->sender_bytes)
		*account->sender_bytes += change;
	return fits;
}

static int refuse(const struct api_account *account, uint64_t needed_bytes, struct err *err)
{
	uint64_t most_bytes = account->sender_bytes ? pool_bytes / 2 : pool_bytes;

	if (needed_bytes > most_bytes)
		return err_set(err, -EMSGSIZE,
			       "this request needs more than the %s of memory that the daemon has for "
			       "requests; ask for less at a time, or give the daemon more memory",
			       size_text(most_bytes).text);
	return err_set(
		err, -EUSERS,
		"other requests are using the %s of memory that the daemon has for requests; try again later",
		size_text(most_bytes).text);
}

void api_account_join(struct api_account *account, _Atomic uint64_t *sender_bytes)
{
	ASSERT(!account->sender_bytes);
	account->sender_bytes = sender_bytes;
	if (sender_bytes)
		*sender_bytes += account->drawn_bytes;
}

int api_account_claim(struct api_account *account, uint64_t bytes, struct err *err)
{
	if (!draw(account, bytes, false))
		return refuse(account, need_bytes(account, bytes), err);
	account->other_bytes += bytes;
	return 0;
}

void api_account_set(struct api_account *account, uint64_t other_bytes)
{
	account->other_bytes = other_bytes;
	draw(account, 0, true);
}

int api_account_check(const struct api_account *account, struct err *err)
{
	return account->overdrawn_at_bytes ? refuse(account, account->overdrawn_at_bytes, err) : 0;
}

void api_account_close(struct api_account *account)
{
	ASSERT(drawn_bytes >= account->drawn_bytes);
	drawn_bytes -= account->drawn_bytes;
	if (account->sender_bytes)
		*account->sender_bytes -= account->drawn_bytes;
	*account = (struct api_account){ 0 };
}

struct api_account *api_account_enter(struct api_account *account)
{
	struct api_account *before = entered;

	entered = account;
	return before;
}

static uint64_t cost_bytes(void *memory)
{
	return malloc_usable_size(memory) + MALLOC_OVERHEAD_BYTES;
}

static void *counted_malloc(size_t len)
{
	struct api_account *account = entered;
	void *memory;

	if (account && account->json_may_fail && account->overdrawn_at_bytes)
		return NULL;
	memory = malloc(len);
	if (!account || !memory)
		return memory;
	if (!draw(account, cost_bytes(memory), true))
		account->overdrawn_at_bytes = account->drawn_bytes;
	account->json_bytes += cost_bytes(memory);
	return memory;
}

static void counted_free(void *memory)
{
	struct api_account *account = entered;

	if (account && memory) {
		account->json_bytes -= MIN(cost_bytes(memory), account->json_bytes);
		draw(account, 0, true);
	}
	free(memory);
}

void api_budget_count_json(void)
{
	json_set_alloc_funcs(counted_malloc, counted_free);
}
