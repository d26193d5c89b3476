/* The back end and a front end on one thread, for the fuzzers of messages and rings. */
#pragma once

#include "vhost/protocol.h"

enum {
	TARGET_MEMORY_BYTES =
		/*
		 * Memory starts at guest and front-end address 0, so that small numbers are valid addresses.
		 */
		32768,
	TARGET_RING_SIZE = 8,
};

struct vhost_target {
	int socket_fd, memory_fd, inflight_fd, event_fd;
	int ended_pipe_fd, full_socket_fd, open_pipe_fds[2]; /* channels for the device's state */
	uint8_t *memory, *inflight;
};

/* A new connection, with zeroed memory. If slow, requests for the first 4 KiB wait for the hang-up. */
const struct vhost_target *vhost_target_connect(bool slow);
/* Sends a message, lets the back end run, and drops its reply. fd may be -1. */
void vhost_target_send(uint32_t id, uint32_t flags, const void *payload, uint32_t len, int fd);
/* Sends the messages that start a ring at the beginning of memory. */
void vhost_target_start_ring(uint64_t features, bool with_inflight);
void vhost_target_run(void);
/* Checks that the back end lets go of everything. */
void vhost_target_hang_up(void);
