/*
 * A guard is an empty object that keeps a name's tombstone from being deleted, because a write of that head
 * may still be on its way. docs/names.md has the protocol. The calls that take a bucket may wait.
 */
#pragma once

#include "blkd/schema/object.h"
#include "client/names.h"

#define GUARDS_PREFIX "guards/"

/* A guard's key has the name and a number. Any number but these is random, and stands for one command. */
enum {
	GUARD_CREATION, /* the write would create the head */
	GUARD_WRITE,	/* it would replace the head, but some stores would create it */
};

int guard_put(struct bucket *bucket, const char *name, uint64_t number, struct err *err);
int guard_delete(struct bucket *bucket, const char *name, uint64_t number, struct err *err);
/* False if the key is no guard's. */
bool guard_key_parse(const char *key, char name[NAME_SIZE], uint64_t *number);
