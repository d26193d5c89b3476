/*
 * Bounds the memory that API clients can make the daemon use. Any thread may call these functions.
 *
 * Each listener sets part of the budget aside for its connections. That includes an allowance for one small
 * request on each, so health probes and most commands never lack memory. A request that needs more draws it
 * from a pool that all requests and jobs share, and is refused at once if the pool has too little left.
 */
#pragma once

#include "base/err.h"

/* The HTTP library's buffer for a connection, which bounds the request line and the headers. */
#define API_CONNECTION_BUFFER_BYTES (128 * KIB)

/* The memory that one request or job uses. It belongs to the request's thread, and starts zeroed. */
struct api_account {
	uint64_t json_bytes, other_bytes;
	uint64_t drawn_bytes;		/* taken from the shared pool */
	uint64_t overdrawn_at_bytes;	/* drawn_bytes when its JSON overdrew the pool; 0 if it never did */
	_Atomic uint64_t *sender_bytes; /* what all accounts of its sender have drawn; NULL for no bound */
	bool is_job;			/* a job has no connection, and so no allowance */
	bool json_may_fail;		/* after an overdraft, JSON allocations fail and draw no more */
};

/*
 * Charges each later JSON allocation to the account that its thread has entered. Call it before any thread
 * starts.
 */
void api_budget_count_json(void);
/*
 * Sets memory aside for a new listener's connections, and returns how many it may have. limit_bytes is the
 * budget of the whole API.
 */
unsigned api_budget_add_listener(uint64_t limit_bytes);
/* change is 1 when a connection opens, and -1 when it closes. */
void api_budget_count_connection(int change);
uint64_t api_budget_used_bytes(void);
uint64_t api_budget_pool_bytes(void);
/* Whether at least half of the pool would still be free after drawing that many bytes. */
bool api_budget_is_ample(uint64_t bytes);

/* Charges this thread's JSON to the account, or to nobody if it is NULL. Returns the previous account. */
struct api_account *api_account_enter(struct api_account *account);
/* From now on, the account and the others with this counter may draw only half of what the rest leave. */
void api_account_join(struct api_account *account, _Atomic uint64_t *sender_bytes);
/*
 * Charges memory that is about to be allocated, by adding to other_bytes. Fails with -EUSERS if the pool has
 * too little left, or with -EMSGSIZE if the whole pool is too small.
 */
int api_account_claim(struct api_account *account, uint64_t bytes, struct err *err);
/* Sets other_bytes, for memory that is already allocated. This may overdraw the pool. */
void api_account_set(struct api_account *account, uint64_t other_bytes);
/* Fails like api_account_claim if the account's JSON has overdrawn the pool. */
int api_account_check(const struct api_account *account, struct err *err);
void api_account_close(struct api_account *account);
