/*
 * What the snapshot service does for a sandbox with a lasting name: it saves the sandbox when that is asked
 * to end, moves it to another node, and ends it once a later copy has started. These run on the service's
 * thread, but for lasting_finish.
 */
#pragma once

#include "vmm-shim/snapshot/service.h"

static inline bool is_lasting(const struct snapshot_service *service)
{
	return service->writer.name[0];
}

/* Call it about ten times a second. It does not return if it ends the machine. */
void lasting_attend(struct snapshot_service *service);
/* Waits until the store has a snapshot that this copy has just taken, and fails if it never will. */
int lasting_confirm(struct snapshot_service *service, const json_t *taken, struct err *err);
/* Ends the machine with this exit status, and saves nothing more. */
_Noreturn void lasting_end(struct snapshot_service *service, int exit_status);
/*
 * Call it when the machine has ended, before its volumes are removed. Saves the disks of a guest that has
 * powered off, and tells a replacement that it need not wait.
 */
void lasting_finish(struct snapshot_service *service, bool has_powered_off);

/*
 * Carries out a request of `blkvm migrate` (move.c). The client cancels it by shutting its socket down. After
 * a success, or -EIDRM, the guest is paused for good, and the caller ends the machine.
 */
int lasting_move(struct snapshot_service *service, json_t *request, int client_fd, json_t **result,
		 struct err *err);
