/*
 * The node's commands: all that the API, and the simulator, can ask of it. Each runs on a fiber of the
 * node's loop and may wait; the fiber's patience bounds how long, and after a timeout a change that was
 * already made locally is still published. Names have been checked with client/names.h.
 *
 * Results, each with a sentence in err:
 *   -EINVAL     a bad argument              -ENOENT     no such volume, snapshot or node
 *   -EEXIST     the name is taken           -EBUSY      attached, connected, or owned elsewhere
 *   -ENOTEMPTY  snapshots remain            -ESTALE     fenced, or --if-epoch does not hold
 *   -ETIMEDOUT  out of patience             -ECANCELED  cancelled
 *   -ENOKEY     wrong or missing key        -EBADMSG    damaged data
 *   -EPROTO     a newer format              -ENOSPC     no room
 *   -EISDIR     a sandbox snapshot, where a disk is needed
 *   others      the store's or the device's own failure
 */
#pragma once

#include <sys/types.h>

#include "base/fiber.h"
#include "blkd/gc/warnings.h"
#include "blkd/node_config.h"
#include "blkd/types.h"

/* Recovers from the log and resumes attachments. Only a data directory's first use needs the store. */
int node_open(const struct node_config *config, struct node **out, struct err *err);
/* Stops serving and syncs, without waiting for the store. The process then exits; nothing is freed. */
void node_stop(struct node *node);

struct rejoin_report {
	bool rejoined; /* false if the node was a member already */
	uint64_t node_id, former_id, set_aside_volumes;
};

/* A node that is retired, or that the store has no record of, joins the store under a new id. */
int ops_rejoin(struct node *node, struct rejoin_report *out, struct err *err);
/* Never waits. */
void ops_status(struct node *node, struct node_status *out);
/* Sets the parts that the node holds: maps, the index, uploads, fetches and reads. */
void ops_memory(const struct node *node, uint64_t used_bytes[MEMORY_PARTS]);

/* Repeating it with the same size and durability succeeds, with *created false. */
int ops_create(struct node *node, const char *name, uint64_t size_bytes, const struct settings *settings,
	       bool *created, struct err *err);
/* Likewise, but as an ephemeral fork of nothing: the store is not asked. */
int ops_create_ephemeral(struct node *node, const char *name, uint64_t size_bytes,
			 const struct settings *settings, bool *created, struct err *err);
/* fields is a set of enum settings_field. */
int ops_configure(struct node *node, const char *name, const struct settings *settings, unsigned fields,
		  struct err *err);
int ops_resize(struct node *node, const char *name, uint64_t size_bytes, struct err *err);
int ops_checkpoint(struct node *node, const char *name, struct err *err);

struct attach_options {
	const char *path; /* absolute, or NULL */
	mode_t mode;	  /* 0 for 0600 */
	gid_t group;	  /* (gid_t)-1 for none */
	bool read_only, force;
	bool has_if_epoch;
	uint64_t if_epoch;
};

struct attach_result {
	char path[SOCKET_PATH_SIZE];
	bool read_only;
	uint64_t epoch;
	char fenced_node[NAME_SIZE]; /* whom --force fenced, or empty */
	uint64_t recovered_unix_ns;  /* the time of the checkpoint that it starts from */
};

/* Repeating it with the same options succeeds. */
int ops_attach(struct node *node, const struct ref_name *ref, const struct attach_options *options,
	       struct attach_result *out, struct err *err);
/* Succeeds on something that exists and is not attached here. */
int ops_detach(struct node *node, const struct ref_name *ref, struct err *err);

struct drain_report {
	VEC(struct ref_name) disconnected; /* the disks that had a front end; the caller frees the items */
};

/* Detaches, publishes and releases everything on this node. out starts zeroed. */
int ops_drain(struct node *node, struct drain_report *out, struct progress *progress, struct err *err);

/* All are cut at one instant. A name that exists is -EEXIST, and then none is made. */
int ops_snapshot(struct node *node, const struct ref_name *refs, size_t count, const char *labels, bool wait,
		 struct err *err);
int ops_rollback(struct node *node, const struct ref_name *ref, struct err *err);

struct fork_options {
	size_t count;		  /* 1 to FORKS_MAX */
	char (*names)[NAME_SIZE]; /* count of them; all given, or all empty to have them generated */
	const char *request_id;	  /* a repeat yields the same forks; or NULL */
	const char *labels;	  /* or NULL */
	uint64_t expires_unix_ns;
	bool ephemeral, wait;
	const struct id *source_id; /* -ENOENT unless the source is this one; or NULL */
};

int ops_fork(struct node *node, const struct ref_name *source, const struct fork_options *options,
	     struct err *err);
/* Checks all of them before it removes any. */
int ops_remove(struct node *node, const struct ref_name *refs, size_t count, bool force, bool recursive,
	       struct err *err);

/* What this node holds is answered without the store. */
int ops_info(struct node *node, const struct ref_name *ref, struct item *out, struct err *err);

struct list_options {
	const char *volume; /* list this volume's snapshots, not the volumes; or NULL */
	const char *prefix; /* of names; or NULL */
	const char *label;  /* KEY or KEY=VALUE; or NULL */
	const char *after;  /* or NULL */
	size_t limit;
	bool local_only;
};

/* By name. In an outage it lists what this node holds. The caller frees out->list.items. */
int ops_list(struct node *node, const struct list_options *options, struct items *out, struct err *err);

struct tree_item {
	struct ref_name name;
	struct id id;
	enum item_state state;
	ssize_t parent; /* an earlier index, or -1 */
	uint64_t created_unix_ns;
	uint64_t own_bytes, shared_bytes; /* its data that differs from its parent's, and the rest */
};

struct tree {
	VEC(struct tree_item) list; /* depth first; the caller frees list.items */
};

/* The whole lineage that ref is in; every lineage if ref is NULL. */
int ops_tree(struct node *node, const struct ref_name *ref, struct tree *out, struct err *err);

/* At most limit extents, from offset_bytes up to end_bytes. The caller frees out->list.items. */
int ops_extents(struct node *node, const struct ref_name *ref, uint64_t offset_bytes, uint64_t end_bytes,
		size_t limit, struct extents *out, struct err *err);
int ops_diff(struct node *node, const struct ref_name *from, const struct ref_name *to, uint64_t offset_bytes,
	     size_t limit, struct extents *out, struct err *err);

/* An import is invisible until it is finished. Its calls come one at a time, from any fiber. */
struct import;
int ops_import_begin(struct node *node, const char *name, const struct settings *settings,
		     struct import **out, struct err *err);
/* Whole sectors, at any offset. Blocks of zeroes are not stored. Waits while the log is full. */
int ops_import_write(struct import *import, uint64_t offset_bytes, const void *data, size_t len,
		     struct err *err);
/* Returns when the volume is durable. It frees the import whatever the result, as does abort. */
int ops_import_finish(struct import *import, uint64_t size_bytes, struct err *err);
void ops_import_abort(struct import *import);

/* One instant of a REF. Reads may run on several fibers at once, and all end before close. */
struct export;
int ops_export_open(struct node *node, const struct ref_name *ref, struct export **out, uint64_t *size_bytes,
		    struct err *err);
/* Moves *offset_bytes to the next data, and gives its length, at most max_bytes; 0 at the end. */
int ops_export_seek(struct export *export, uint64_t *offset_bytes, uint64_t max_bytes, uint64_t *len_bytes,
		    struct err *err);
/* Whole sectors. */
int ops_export_read(struct export *export, uint64_t offset_bytes, void *out, size_t len, struct err *err);
void ops_export_close(struct export *export);

struct verify_report {
	uint64_t checked_bytes, unsent_bytes, damaged_bytes;
	struct extents damaged; /* the first 1,000; the caller frees damaged.list.items */
};

/* Returns 0 when it could look at everything, damaged or not. */
int ops_verify(struct node *node, const struct ref_name *ref, struct verify_report *out,
	       struct progress *progress, struct err *err);

struct gc_report {
	uint64_t packs, stored_bytes, live_bytes; /* before */
	uint64_t deleted_packs, compacted_packs, freed_bytes, expired_volumes;
	struct warnings warnings;
};

int ops_gc(struct node *node, uint64_t grace_ns, bool dry_run, struct gc_report *out,
	   struct progress *progress, struct err *err);
