/* The transfer of a back end's own state that a VMM asks for when it saves or restores a guest. */
#pragma once

#include "base/poll.h"

/* Connections that are saved across a restart of the daemon hold these numbers. */
enum transfer_stage {
	TRANSFER_NONE,
	TRANSFER_SAVED,
	TRANSFER_LOADING, /* waits for the end of the channel */
	TRANSFER_LOADED,
	TRANSFER_REFUSED,
};

struct device_state {
	enum transfer_stage stage; /* of the latest transfer */
	struct watch channel;	   /* fd is -1 unless it is loading */
	struct timer stranded;	   /* runs while a front end may fail to restart its rings after a save */
	bool seemed_stranded;	   /* at the timer's last look, and no message has come since */
};

struct connection;

void device_state_init(struct connection *connection);
void device_state_release(struct connection *connection);
/* These two return whether they succeed, and log why not. Neither ends the connection. fd is taken over. */
bool device_state_begin(struct connection *connection, uint32_t direction, uint32_t phase, int fd);
bool device_state_check(struct connection *connection);
/* Call it when a ring starts. */
void device_state_ring_started(struct connection *connection);
/* Carries on where the daemon before us was. fd is taken over. */
void device_state_resume(struct connection *connection, enum transfer_stage stage, int fd);
