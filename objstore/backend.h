/*
 * The interface that each kind of store (directory, S3) implements. store.c checks each request before it
 * calls submit, and calls abort only while op->attempt is set.
 */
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
