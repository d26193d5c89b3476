/* Attaches, detaches and removes blkd's volumes, through the daemon's API. Calls block. */
#pragma once

#include "client/client.h"
#include "client/names.h"
#include "vmm-shim/vm/spec.h"

/* The volumes that we attached, and so must detach. It leaves out those that were attached already. */
struct volume_set {
	const char *daemon_socket; /* NULL for the same default as blkctl */
	bool is_in_use;		   /* a disk has come from this daemon */
	struct ref_text refs[VM_DISKS_MAX];
	unsigned count;
};

/* A request for the path /v1/KIND/REF, followed by `below`. */
struct daemon_request {
	const char *method, *kind, *ref, *below;
	json_t *body;	     /* may be NULL; the call releases it */
	bool is_endless;     /* no timeout; otherwise the call takes about a minute at most */
	uint64_t timeout_ns; /* a shorter limit than that, or 0 */
};

int daemon_call(const struct volume_set *set, const struct daemon_request *request, json_t **reply,
		struct err *err);
/* Attaches a volume without adding it to the set. `path` gets its vhost-user socket. */
int volume_attach(const struct volume_set *set, const char *ref, bool read_only, char path[UNIX_PATH_BYTES],
		  struct err *err);
/*
 * Writes the start of a name that blkd lets us use: the stem, after our prefix if the socket is a tenant's.
 */
int volume_name_own(const struct volume_set *set, const char *stem, char name[NAME_SIZE], struct err *err);
/* Removes a volume, even an attached one. A failure is logged. */
void volume_remove(const struct volume_set *set, const char *name);

/*
 * These two attach a volume, add it to the set, and set the disk's socket. If the volume is attached already,
 * the first only sets the socket.
 */
int volume_set_attach(struct volume_set *set, const char *ref, struct vm_disk_spec *disk, struct err *err);
int volume_set_attach_new(struct volume_set *set, const char *ref, struct vm_disk_spec *disk,
			  struct err *err);
/* Detaches every volume in the set. Failures are logged. */
void volume_set_detach(struct volume_set *set);
