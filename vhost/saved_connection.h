/*
 * Keeps a front end's connection alive while the daemon restarts. Call these functions on the loop's thread.
 *
 * A saved connection is a datagram socket with at most one unread message in it. That message is the saved
 * state: the connection's settings and its descriptors. The kernel keeps those descriptors open for as long
 * as any process has the socket, and the descriptor store (fd_store.h) is such a process. So the descriptor
 * store is told once for each connection, however often the state changes, and it never sees a memory file
 * that two connections share. docs/formats.md gives the format.
 */
#pragma once

#include "base/err.h"
#include "base/wire.h"

enum {
	/* Linux passes 253 descriptors in a message, and one of them is the socket's own sending end. */
	SAVED_STATE_FDS_MAX = 252
};

/* The bytes and descriptors of one saved connection. A zeroed struct is empty. */
struct saved_state {
	struct buf text;
	int fds[SAVED_STATE_FDS_MAX];
	size_t fd_count; /* exceeds SAVED_STATE_FDS_MAX if some did not fit */
};

struct saved_connection;

/* Whether the process has a descriptor store. */
bool saved_connections_are_enabled(void);
/* Makes an empty saved connection, and adds it to the descriptor store. */
int saved_connection_new(struct saved_connection **out, struct err *err);
/* Puts the state into a saved connection, which must be empty. The descriptors stay the caller's. */
int saved_connection_write(struct saved_connection *saved, const struct saved_state *state, struct err *err);
/* Removes the state, so that a restart would close the front end's socket. saved may be NULL. */
void saved_connection_clear(struct saved_connection *saved);
/* Clears the saved connection, removes it from the descriptor store and frees it. saved may be NULL. */
void saved_connection_discard(struct saved_connection *saved);

/* Starts a state with its address: the disk's name and socket path, by which the next daemon claims it. */
void saved_state_begin(struct saved_state *state, const char *name, const char *path);
/*
 * Returns the next inherited connection to this disk, or NULL. The state stays in it. The caller gets a copy
 * of the state without the address, and must release that.
 */
struct saved_connection *saved_connection_claim(const char *name, const char *path,
						struct saved_state *state);
/* Frees the bytes, and closes the descriptors that nobody took. */
void saved_state_release(struct saved_state *state);

/* Appends a descriptor, or -1, to the state. */
void saved_state_put_fd(struct saved_state *state, int fd);
/* Reads back what saved_state_put_fd appended. The descriptor becomes the caller's. */
int saved_state_take_fd(struct saved_state *state, struct reader *in);
