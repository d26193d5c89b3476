/*
 * The node's commands: all that the API, and the simulator, can ask of it. Each runs on a fiber of the
 * I/O thread, and may wait until that fiber's deadline. After a timeout, a change that was already made
 * locally still goes to the store. The caller has checked all names with client/names.h.
 *
 * A command that fails puts a sentence in err, and returns one of these:
 *   -EINVAL     a bad argument              -ENOENT     no such volume, snapshot or node
 *   -EEXIST     the name is taken           -EBUSY      attached, connected, or owned elsewhere
 *   -ENOTEMPTY  snapshots remain            -ESTALE     fenced, or --if-epoch does not hold
 *   -ETIMEDOUT  the deadline passed         -ECANCELED  cancelled
 *   -ENOKEY     wrong or missing key        -EBADMSG    damaged data
 *   -EPROTO     a newer format              -ENOSPC     no room
 *   -EDQUOT     a tenant's quota is used up
 *   -EISDIR     a sandbox snapshot, where a disk is needed
 *   -EHOSTDOWN  the node is cordoned
 *   others      the store's or the device's own failure
 */
#pragma once

#include <sys/types.h>

#include "base/fiber.h"
#include "blkd/gc/warnings.h"
#include "blkd/node_config.h"
#include "blkd/tenant/tenants.h"
#include "blkd/types.h"

/*
 * Recovers the node from its log and resumes its attachments. Only a data directory's first start needs the
 * store.
 */
int node_open(const struct node_config *config, struct node **out, struct err *err);
/*
 * Stops serving guests and syncs the log, without waiting for the store. It frees nothing: the process exits
 * next.
 */
void node_stop(struct node *node);

struct rejoin_report {
	bool rejoined; /* false if the node was a member already */
	uint64_t node_id, former_id, set_aside_volumes;
};

/* Makes a node that is retired, or that the store has no record of, join the store under a new id. */
int ops_rejoin(struct node *node, struct rejoin_report *out, struct err *err);
/* Any thread may call it. */
uint64_t ops_node_id(const struct node *node);
/* Never waits. */
void ops_status(struct node *node, struct node_status *out);
/* Fills in the parts of memory that the node accounts for: maps, the index, uploads, fetches and reads. */
void ops_memory(const struct node *node, uint64_t used_bytes[MEMORY_PARTS]);

/* If the volume exists with the same size and durability, this succeeds and sets *created to false. */
int ops_create(struct node *node, const char *name, uint64_t size_bytes, const struct settings *settings,
	       bool *created, struct err *err);
/* Like ops_create, but the volume is ephemeral, and the store is not asked for the name. */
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
	bool incoming;	/* stand by, until the volume is handed to this node */
	bool exclusive; /* fail if it is attached already; a default path is then one that is never used again
			 */
	bool no_hot_set; /* neither prefetch the hot set nor learn from the reads */
	bool has_if_epoch;
	uint64_t if_epoch;
	uint64_t if_owner_id; /* take the volume only from this node; 0 for any */
};

struct attach_result {
	char path[SOCKET_PATH_SIZE];
	bool read_only;
	uint64_t epoch;
	char fenced_node[NAME_SIZE]; /* the node that --force fenced, or empty */
	uint64_t recovered_unix_ns;  /* when the checkpoint that the disk starts from was made */
};

/* Attaching again with the same options succeeds. */
int ops_attach(struct node *node, const struct ref_name *ref, const struct attach_options *options,
	       struct attach_result *out, struct err *err);
/*
 * Detaching a disk that is not attached succeeds, unless it does not exist or another node has it attached.
 */
int ops_detach(struct node *node, const struct ref_name *ref, struct err *err);
/*
 * The same if path is NULL. Otherwise it does nothing, and succeeds, unless the disk is attached at that
 * path.
 */
int ops_detach_at(struct node *node, const struct ref_name *ref, const char *path, struct err *err);

struct handover_result {
	char successor[NAME_SIZE];
	bool is_claimed; /* if not, it is on offer, and goes to the node on which its guest runs next */
};

/*
 * Copies the volume ahead until no ring of its disk runs, and then offers it to the node with this name or
 * id. If the guest goes on here instead, it fails with -EBUSY. Repeating it after it has succeeded succeeds
 * too.
 */
int ops_handover(struct node *node, const char *name, const char *to, struct handover_result *out,
		 struct progress *progress, struct err *err);

struct drain_report {
	VEC(struct ref_name) disconnected; /* the disks that had a front end; the caller frees the items */
};

/*
 * Detaches, checkpoints and releases every volume on this node. If it `waits`, the node is cordoned until the
 * command ends, and nothing is detached until no disk has a guest. The caller zeroes *out first.
 */
int ops_drain(struct node *node, bool waits, struct drain_report *out, struct progress *progress,
	      struct err *err);

/*
 * Takes all the snapshots at one instant. If any of the names exists, it fails with -EEXIST and takes none.
 */
int ops_snapshot(struct node *node, const struct ref_name *refs, size_t count, const char *labels, bool wait,
		 struct err *err);
int ops_rollback(struct node *node, const struct ref_name *ref, struct err *err);

struct fork_options {
	size_t count;		  /* 1 to FORKS_MAX */
	char (*names)[NAME_SIZE]; /* count of them; all given, or all empty to have them generated */
	const char *request_id;	  /* a repeat with this id yields the same forks; or NULL */
	const char *labels;	  /* or NULL */
	uint64_t expires_unix_ns;
	bool ephemeral, wait;
	bool inherits; /* the source's limits and schedule, and its labels unless some are given */
	const struct id *source_id;  /* fail with -ENOENT unless the source has this id; or NULL */
	const struct tenant *tenant; /* generated names begin with its prefix; or NULL */
};

/* Makes all the forks or none. Generated names are returned in options->names. */
int ops_fork(struct node *node, const struct ref_name *source, const struct fork_options *options,
	     struct err *err);
/* Checks all the REFs before it removes any. */
int ops_remove(struct node *node, const struct ref_name *refs, size_t count, bool force, bool recursive,
	       struct err *err);

/* A volume that is on this node is described without asking the store. */
int ops_info(struct node *node, const struct ref_name *ref, struct item *out, struct err *err);

struct list_options {
	const char *volume; /* list this volume's snapshots, not the volumes; or NULL */
	const char *prefix; /* of names; or NULL */
	const char *label;  /* KEY or KEY=VALUE; or NULL */
	const char *owner;  /* a node's name or id; or NULL */
	const char *after;  /* list only the names that sort after this one; or NULL */
	size_t limit;
	bool local_only;
	const struct tenant *tenant; /* list only the volumes that it may read; or NULL */
};

/*
 * Lists in order of name. In an outage it lists only this node's volumes. The caller frees out->list.items.
 */
int ops_list(struct node *node, const struct list_options *options, struct items *out, struct err *err);

struct tree_item {
	struct ref_name name;
	struct id id;
	enum item_state state;
	ssize_t parent; /* the index of an earlier item in the list, or -1 */
	uint64_t created_unix_ns;
	uint64_t own_bytes, shared_bytes; /* data that differs from the parent's; all other data */
};

struct tree {
	VEC(struct tree_item) list; /* depth first; the caller frees list.items */
};

/*
 * Describes the whole lineage that ref belongs to, or every lineage if ref is NULL. For a tenant, it is as if
 * only the names that it may read existed.
 */
int ops_tree(struct node *node, const struct tenant *tenant, const struct ref_name *ref, struct tree *out,
	     struct err *err);

/* Returns at most `limit` extents between offset_bytes and end_bytes. The caller frees out->list.items. */
int ops_extents(struct node *node, const struct ref_name *ref, uint64_t offset_bytes, uint64_t end_bytes,
		size_t limit, struct extents *out, struct err *err);
int ops_diff(struct node *node, const struct ref_name *from, const struct ref_name *to, uint64_t offset_bytes,
	     size_t limit, struct extents *out, struct err *err);

/* An import is invisible until it is finished. Its calls may come from any fiber, but only one at a time. */
struct import;
int ops_import_begin(struct node *node, const char *name, const struct settings *settings,
		     struct import **out, struct err *err);
/*
 * Puts the import in the lineage of `base`, whose blocks it then shares. Call it before the first write. It
 * reads all of the base.
 */
int ops_import_set_base(struct import *import, const struct ref_name *base, struct err *err);
/* Fails early, with -EDQUOT, if a volume of this size would not fit its tenant's quota. */
int ops_import_expect(struct import *import, uint64_t size_bytes, struct err *err);
/* Writes whole sectors, in any order. Blocks of zeroes are not stored. Waits while the log is full. */
int ops_import_write(struct import *import, uint64_t offset_bytes, const void *data, size_t len,
		     struct err *err);
/* Waits until the volume is durable. Both this and ops_import_abort free the import, whatever the result. */
int ops_import_finish(struct import *import, uint64_t size_bytes, struct err *err);
void ops_import_abort(struct import *import);

/*
 * An export sees a REF as it was at one instant. Several fibers may read at once; all must end before the
 * close.
 */
struct export;
int ops_export_open(struct node *node, const struct ref_name *ref, struct export **out, uint64_t *size_bytes,
		    struct err *err);
/* Returns the export, which now needs one more close. */
struct export *ops_export_share(struct export *export);
uint64_t ops_export_size(const struct export *export);
/*
 * Exports of one REF that have the same version have the same bytes. The converse holds for a snapshot. A
 * volume's version may also change when the volume moves, or with run_id, which must differ in each run of
 * the daemon.
 */
uint64_t ops_export_version(const struct export *export, uint64_t run_id);
/* Moves *offset_bytes to the next data, and sets *len_bytes to its length, up to max_bytes; 0 at the end. */
int ops_export_seek(struct export *export, uint64_t *offset_bytes, uint64_t max_bytes, uint64_t *len_bytes,
		    struct err *err);
/* Reads whole sectors. */
int ops_export_read(struct export *export, uint64_t offset_bytes, void *out, size_t len, struct err *err);
/* As ops_extents and ops_diff, for exports. */
int ops_export_extents(const struct export *export, uint64_t offset_bytes, uint64_t end_bytes, size_t limit,
		       struct extents *out, struct err *err);
int ops_export_diff(const struct export *from, const struct export *to, uint64_t offset_bytes, size_t limit,
		    struct extents *out, struct err *err);
/* Never waits. */
void ops_export_close(struct export *export);

struct verify_report {
	uint64_t checked_bytes, unsent_bytes, damaged_bytes;
	struct extents damaged; /* the first 1,000; the caller frees damaged.list.items */
};

/* Returns 0 if it could check everything, even if it found damage. */
int ops_verify(struct node *node, const struct ref_name *ref, struct verify_report *out,
	       struct progress *progress, struct err *err);

struct gc_report {
	uint64_t packs, stored_bytes, live_bytes; /* before the collection */
	uint64_t deleted_packs, compacted_packs, freed_bytes, expired_volumes;
	struct warnings warnings;
};

int ops_gc(struct node *node, uint64_t grace_ns, bool dry_run, struct gc_report *out,
	   struct progress *progress, struct err *err);
