/*
 * The transfer of a back end's own state, which a VMM asks for when it saves or restores a guest. This is
 * part of vhost-user, and is unrelated to the saving of connections across a restart of the daemon. Call
 * these functions on the loop's thread.
 */
#pragma once

#include "base/poll.h"

/* A saved connection stores these numbers, so they must not change. */
enum transfer_stage {
	TRANSFER_NONE,
	TRANSFER_SAVED,
	TRANSFER_LOADING, /* waits for the front end to close the channel */
	TRANSFER_LOADED,
	TRANSFER_REFUSED,
};

struct device_state {
	enum transfer_stage stage; /* of the latest transfer */
	struct watch channel;	   /* fd is -1 except during a load */
	/* After a save, checks whether the guest is stranded: it has requests, but its rings stay stopped. */
	struct timer stranded;
	bool seemed_stranded; /* the last check found so, and no message has come since */
};

struct connection;

void device_state_init(struct connection *connection);
void device_state_release(struct connection *connection);
/*
 * These handle SET_DEVICE_STATE_FD, taking ownership of fd, and CHECK_DEVICE_STATE. On failure they log the
 * reason and return false, and the connection goes on.
 */
bool device_state_begin(struct connection *connection, uint32_t direction, uint32_t phase, int fd);
bool device_state_check(struct connection *connection);
/* Ends the checks for a stranded guest. */
void device_state_ring_started(struct connection *connection);
/* Continues the transfer that the previous daemon had saved. Takes ownership of fd. */
void device_state_resume(struct connection *connection, enum transfer_stage stage, int fd);
