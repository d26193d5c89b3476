/*
 * An envelope is a datagram socket with at most one unread message, its letter: some bytes and descriptors.
 * Whoever holds the socket holds all of those. So the keeper is told once for each connection, however often
 * the letter changes, and never sees a memory file that two connections share.
 */
#pragma once

#include "base/err.h"
#include "base/wire.h"

enum {
	SAVED_STATE_FDS_MAX = 252 /* Linux passes 253 in a message, and the envelope needs one */
};

/* Zero is empty. */
struct saved_state {
	struct buf text;
	int fds[SAVED_STATE_FDS_MAX];
	size_t fd_count; /* above the limit if some did not fit */
};

struct saved_connection;

bool saved_connections_are_enabled(void);
/* An empty one, which the keeper holds from now on. */
int saved_connection_new(struct saved_connection **out, struct err *err);
/* It must be empty. The descriptors stay the caller's. */
int saved_connection_write(struct saved_connection *saved, const struct saved_state *state, struct err *err);
/* These two take NULL. */
void saved_connection_clear(struct saved_connection *saved);
void saved_connection_discard(struct saved_connection *saved);

/* A letter begins with the address by which our successor asks for it. */
void saved_state_begin(struct saved_state *state, const char *name, const char *path);
/*
 * The next inherited envelope with this address, or NULL. It stays sealed. The caller gets a copy of the
 * letter, without its address, and releases that.
 */
struct saved_connection *saved_connection_claim(const char *name, const char *path,
						struct saved_state *state);
/* Closes the descriptors that are not -1. */
void saved_state_release(struct saved_state *state);

/* Puts a descriptor, or -1, into the text; and takes it out, which makes it the caller's. */
void saved_state_put_fd(struct saved_state *state, int fd);
int saved_state_take_fd(struct saved_state *state, struct reader *in);
