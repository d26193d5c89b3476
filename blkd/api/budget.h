/*
 * The one bound on all that API clients can make the daemon hold. For any thread.
 *
 * Each listener sets a part aside for its connections. A connection's price includes an allowance for one
 * small request, so health probes and most commands never lack memory. What a request needs beyond that comes
 * from a pool that all requests and jobs share, and it is refused at once if the pool is short.
 */
#pragma once

#include "base/err.h"

/* The HTTP library's buffer for a connection, which bounds the request line and the headers. */
#define API_CONNECTION_BUFFER_BYTES (128 * KIB)

/* What one request or job holds. It belongs to the request's thread. Zero is empty. */
struct api_account {
	uint64_t json_bytes, other_bytes;
	uint64_t drawn_bytes;	     /* from the pool */
	uint64_t overdrawn_at_bytes; /* what it had drawn when JSON overdrew the pool; or 0 */
	bool is_job;		     /* so it has no connection, and no allowance */
	bool json_may_fail;	     /* once it is short; else it goes on overdrawing */
};

/* Before any thread starts. From then on, JSON is charged to the account that its thread has entered. */
void api_budget_count_json(void);
/* Before the listener serves. limit_bytes is the whole API's. Returns how many connections it may have. */
unsigned api_budget_add_listener(uint64_t limit_bytes);
/* change is 1 or -1. */
void api_budget_count_connection(int change);
uint64_t api_budget_used_bytes(void);
uint64_t api_budget_pool_bytes(void);
/* Whether the pool would stay at least half empty if so much more were drawn. */
bool api_budget_is_ample(uint64_t bytes);

/* account may be NULL. Returns the one that the thread had entered before. */
struct api_account *api_account_enter(struct api_account *account);
/* Adds to other_bytes, or fails with -EUSERS, or with -EMSGSIZE if even an empty pool would not do. */
int api_account_claim(struct api_account *account, uint64_t bytes, struct err *err);
/* Sets other_bytes, for memory that is held already. */
void api_account_set(struct api_account *account, uint64_t other_bytes);
/* Fails as a claim does, if the account is short. */
int api_account_check(const struct api_account *account, struct err *err);
void api_account_close(struct api_account *account);
