/* One store with nodes on it, and the questions that tests ask of both. All is kept until exit. */
#pragma once

#include "tests/objstore/proxy.h"
#include "tests/promises/sandbox.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"

struct cluster {
	const char *url;
	const char *dir;     /* of a directory store */
	struct proxy *proxy; /* of one on MinIO */
	struct s3_site site; /* past the proxy */
};

struct cluster *cluster_on_dir(void);
struct cluster *cluster_on_s3(void);
/* A started node with an empty cache. Unless options say otherwise, it checkpoints only when it has to. */
struct node *cluster_node(const struct cluster *cluster, const char *const *options);
/* Likewise, out of the proxy's reach. */
struct node *cluster_direct_node(const struct cluster *cluster);
/* Makes a full volume on another node, so that it is cold on all. */
struct replica *cluster_seed(const struct cluster *cluster, const char *name, uint64_t size_bytes);
/* A new node must find exactly this in the store. */
void cluster_check_cold(const struct cluster *cluster, const char *ref, const struct replica *replica);

struct stored {
	const char **paths;
	size_t count;
	uint64_t bytes, largest_bytes;
};

/* The objects in one folder of a directory store, or with "" all. */
struct stored cluster_stored(const struct cluster *cluster, const char *folder);
void flip_byte(const char *path, int64_t offset);

/* Calls the API, much faster than blkctl starts. It must succeed. body is JSON text, or NULL. */
json_t *node_ask(struct node *node, const char *method, const char *path, const char *body);
/* A number in `status`, such as "store.gets". */
int64_t node_count(struct node *node, const char *path);
bool node_is_healthy(struct node *node);
bool node_shows_state(struct node *node, const char *ref, const char *state);
size_t node_snapshot_count(struct node *node, const char *volume);
/* Runs blkctl in the background. */
struct process *node_begin(struct node *node, const char *const *args);
void node_crash_and_restart(struct node *node);
/* blkctl must exit with 1, and give this as part of its reason. */
void node_refuses(struct node *node, const char *reason, const char *const *args);

#define CTL_REFUSED(node, reason, ...) node_refuses(node, reason, LIST(__VA_ARGS__))
