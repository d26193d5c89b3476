/* blkd's volumes, through the daemon's API. Calls block. */
#pragma once

#include "client/names.h"
#include "vmm-shim/http.h"
#include "vmm-shim/vm/spec.h"

/* The volumes that we attached. Those that were attached already are not ours to detach. */
struct volume_set {
	const char *daemon_socket; /* NULL finds it as blkctl does */
	bool is_in_use;		   /* a disk has come from that daemon */
	struct ref_text refs[VM_DISKS_MAX];
	unsigned count;
};

/* For /v1/KIND/REF, and what is below that. */
struct daemon_request {
	const char *method, *kind, *ref, *below;
	json_t *body;	 /* may be NULL; the call releases it */
	bool is_endless; /* else it takes about a minute at most */
};

int daemon_call(const struct volume_set *set, const struct daemon_request *request, json_t **reply,
		struct err *err);
/* Yields the path of the volume's vhost-user socket. It does not join the set. */
int volume_attach(const struct volume_set *set, const char *ref, bool read_only, char path[UNIX_PATH_BYTES],
		  struct err *err);
/* Also while it is attached. Logs a failure. */
void volume_remove(const struct volume_set *set, const char *name);

/* These two set the disk's socket. The first uses an attachment that is there already. */
int volume_set_attach(struct volume_set *set, const char *ref, struct vm_disk_spec *disk, struct err *err);
int volume_set_attach_new(struct volume_set *set, const char *ref, struct vm_disk_spec *disk,
			  struct err *err);
/* Logs what it cannot detach. */
void volume_set_detach(struct volume_set *set);
