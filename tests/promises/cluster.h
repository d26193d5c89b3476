/* One store with nodes on it, and helpers to inspect both. Nothing is freed before exit. */
#pragma once

#include "tests/objstore/proxy.h"
#include "tests/promises/sandbox.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"

struct client;

struct cluster {
	const char *url;
	const char *dir;     /* only for a directory store */
	struct proxy *proxy; /* only for a store on MinIO */
	struct s3_site site; /* MinIO itself, without the proxy */
};

struct cluster *cluster_on_dir(void);
struct cluster *cluster_on_s3(void);
/* A started node with an empty cache. Unless options say otherwise, it checkpoints only when it has to. */
struct node *cluster_node(const struct cluster *cluster, const char *const *options);
/* Like cluster_node, but the node reaches the store directly, so the proxy's rules do not affect it. */
struct node *cluster_direct_node(const struct cluster *cluster);
/* Makes a fully written volume through a separate node, so that no node of the test has it cached. */
struct replica *cluster_seed(const struct cluster *cluster, const char *name, uint64_t size_bytes);
/* Fails the test unless a new node reads exactly the replica from the store. */
void cluster_check_cold(const struct cluster *cluster, const char *ref, const struct replica *replica);

struct stored {
	const char **paths;
	size_t count;
	uint64_t bytes, largest_bytes;
};

/* Lists the objects in one folder of a directory store, or all of them if folder is "". */
struct stored cluster_stored(const struct cluster *cluster, const char *folder);
/* A client that reaches the store without the proxy. The caller closes it. */
struct client *cluster_client(const struct cluster *cluster);
/* Counts the keys with this prefix, in a store of either kind. */
size_t cluster_count(const struct cluster *cluster, const char *prefix);
void flip_byte(const char *path, int64_t offset);

/* Calls the API directly, which is much faster than blkctl. The call must succeed. body is JSON, or NULL. */
json_t *node_ask(struct node *node, const char *method, const char *path, const char *body);
/* A number in `status`, such as "store.gets". */
int64_t node_count(struct node *node, const char *path);
bool node_is_healthy(struct node *node);
bool node_shows_state(struct node *node, const char *ref, const char *state);
size_t node_snapshot_count(struct node *node, const char *volume);
/* Runs blkctl in the background. */
struct process *node_begin(struct node *node, const char *const *args);
void node_crash_and_restart(struct node *node);
/* Fails the test unless blkctl exits with 1 and its message contains `reason`. */
void node_refuses(struct node *node, const char *reason, const char *const *args);

#define CTL_REFUSED(node, reason, ...) node_refuses(node, reason, LIST(__VA_ARGS__))
