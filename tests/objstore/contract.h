/* The contract of store.h as one check, for real stores and fakes alike. It uses no test framework. */
#pragma once

#include "objstore/store.h"

/* Makes one attempt, and waits for it. reply may be NULL; otherwise its old content is released. */
int store_try(struct store *store, struct store_request request, struct store_reply *reply);

/*
 * Runs on a fiber, against an empty store that injects no faults. Returns 0, or -EPROTO with the first
 * breach in err. It lists `many` keys: give more than one page holds.
 */
int store_contract_check(struct store *store, size_t many, struct err *err);
