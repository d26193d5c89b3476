/* Two stores, and copies from the one to the other. Nothing is freed before exit. */
#pragma once

#include "tests/promises/cluster.h"

struct pair {
	struct cluster *from, *to;
	const char *url;	/* of `to`, as a node on `from` names it */
	const char *const *env; /* for the nodes on `from` */
};

struct pair pair_on_dirs(void);
/* Two buckets, each behind a proxy of its own. The second is named by an AWS profile. */
struct pair pair_on_s3(void);
/* A started node on `from`, which checkpoints only when it has to. */
struct node *pair_node(const struct pair *pair, const char *const *options);
/* Writes an AWS config file with the profile "other", and returns the variable that names the file. */
const char *profile_of(const char *endpoint, const char *more_lines);

/* Runs a copy that must succeed, and returns the bytes of data that it sent. */
int64_t pair_copy(const struct pair *pair, struct node *node, const char *const *args);
#define COPY(pair, node, ...) pair_copy(pair, node, LIST(__VA_ARGS__))

/* Returns the path of a new key file, whose key consists of this digit. */
const char *key_file_of(char digit);
/* Imports a volume of random data, and returns the path of its image. */
const char *import_random(struct node *node, const char *name, uint64_t size_bytes);
/* Fails the test unless the node exports the REF as this image. */
void check_image(struct node *node, const char *ref, const char *image);
