/*
 * Shared by the fleet's tests and benchmarks: disks whose every block can be checked, guests that use them,
 * and groups of daemons. A visit is one guest's use of a disk, from attach to detach.
 */
#pragma once

#include "tests/rig/node.h"
#include "tests/rig/rig.h"
#include "vhost/driver.h"

#define SCENE_BLOCK 4096
#define BLOCKS_IN(bytes) ((bytes) / SCENE_BLOCK)

/* Imports an incompressible disk. Its blocks depend only on their numbers. */
void scene_import(struct node *node, const char *name, uint64_t bytes);
/* Picks `count` different blocks at random from the first among_blocks. */
const uint64_t *scene_scatter(size_t count, uint64_t among_blocks, uint64_t seed);

/* Attaches and connects. */
struct vhost_driver *visit_begin(struct node *node, const char *ref);
/* Hangs up and detaches. */
void visit_end(struct node *node, const char *ref, struct vhost_driver *guest);
/* Reads one block at a time. Each must be as it was imported, or as visit_write leaves it. */
void visit_read(struct vhost_driver *guest, const uint64_t *blocks, size_t count);
void visit_scan(struct vhost_driver *guest, uint64_t offset_bytes, uint64_t len_bytes);
void visit_write(struct vhost_driver *guest, const uint64_t *blocks, size_t count);
/* A whole visit that only reads. */
void scene_boot(struct node *node, const char *ref, const uint64_t *blocks, size_t count);
void scene_scan(struct node *node, const char *ref, uint64_t bytes);
/* How many of the blocks read so far had been written by visit_write. */
uint64_t scene_written_blocks_seen(void);

/* A number in the JSON of `status` or `residency`, such as "store.gets". */
uint64_t status_of(struct node *node, const char *path);
uint64_t residency_of(struct node *node, const char *ref, const char *name);
void wait_until_hot(struct node *node, const char *ref);

/* Returns the path of a file that holds the token. */
const char *token_file(const char *token);
#define FLEET_TOKEN "full-token-0123456789abcdef"
#define FLEET_READ_TOKEN "read-token-0123456789abcdef"

struct member {
	struct node *node;
	const char *url;
};

/* Prepares a daemon with a port of its own and both tokens, but does not start it. */
struct member member_new(struct node_spec spec);
/* Starts `count` daemons on one store. With `mesh`, each has all of them as peers. */
struct member *members_start(size_t count, struct node_spec spec, bool mesh);
void member_add_peer(struct member *member, const char *url);

/* Starts `blkctl extender` with the read-only token, and returns its port. options may be NULL. */
uint16_t extender_start(const char *const *options);
/* Posts the body to the extender. The reply is valid until the next call. */
json_t *extender_call(uint16_t port, const char *verb, const char *body);
/*
 * Filters a pod with these members in its annotations, over nodes that have their daemons' names. Returns the
 * names of those that pass, with a space after each; or the error, if none does.
 */
const char *extender_filter(uint16_t port, const char *annotations, const struct member *nodes, size_t count);
