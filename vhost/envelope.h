/*
 * An envelope is a datagram socket with at most one unread message, its letter: some bytes and descriptors.
 * Whoever holds the socket holds all of those. So the keeper is told once for each connection, however often
 * the letter changes, and never sees a memory file that two connections share.
 */
#pragma once

#include "base/err.h"
#include "base/wire.h"

enum {
	LETTER_FDS_MAX = 252 /* Linux passes 253 in a message, and the envelope needs one */
};

/* Zero is empty. */
struct letter {
	struct buf text;
	int fds[LETTER_FDS_MAX];
	size_t fd_count; /* above the limit if some did not fit */
};

struct envelope;

bool envelopes_are_kept(void);
/* An empty one, which the keeper holds from now on. */
int envelope_new(struct envelope **out, struct err *err);
/* It must be empty. The descriptors stay the caller's. */
int envelope_seal(struct envelope *envelope, const struct letter *letter, struct err *err);
/* These two take NULL. */
void envelope_empty(struct envelope *envelope);
void envelope_discard(struct envelope *envelope);

/* A letter begins with the address by which our successor asks for it. */
void letter_address(struct letter *letter, const char *name, const char *path);
/*
 * The next inherited envelope with this address, or NULL. It stays sealed. The caller gets a copy of the
 * letter, without its address, and releases that.
 */
struct envelope *envelope_claim(const char *name, const char *path, struct letter *letter);
/* Closes the descriptors that are not -1. */
void letter_release(struct letter *letter);

/* Puts a descriptor, or -1, into the text; and takes it out, which makes it the caller's. */
void letter_put_fd(struct letter *letter, int fd);
int letter_take_fd(struct letter *letter, struct reader *in);
