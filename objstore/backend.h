/* What each kind of store gives to store.c, which has checked the requests that it passes on. */
#pragma once

#include "objstore/store.h"

struct store {
	struct loop *loop;
	void (*submit)(struct store *store, struct store_op *op);
	void (*abort)(struct store *store, struct store_op *op);
	void (*close)(struct store *store);
};

bool store_key_is_valid(const char *key);

int dir_store_open(struct loop *loop, const char *root, const struct store_config *config, struct store **out,
		   struct err *err);
int s3_store_open(struct loop *loop, const struct store_config *config, struct store **out, struct err *err);
