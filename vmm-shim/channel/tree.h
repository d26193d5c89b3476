/*
 * Copies a file, symbolic link or folder as frames, with modes and modification times. Calls block.
 *
 *   tree = ENTRY of a link | ENTRY of a file, DATA..., END | ENTRY of a folder, tree..., END
 *
 * The sender cannot make the receiver write outside its target: each name must be a single path component,
 * and no link below the target is followed. Set-id bits are dropped unless the sender is trusted.
 */
#pragma once

#include "base/err.h"

enum {
	/* Bounds the recursion, and the descriptors that are open at once. */
	TREE_DEPTH_MAX = 256
};

/* Follows `path` itself if it is a link. Devices, sockets and FIFOs below it are left out. */
int tree_send(int fd, const char *path, struct err *err);

struct tree_target {
	const char *path;
	const char *name; /* the copy's name if `path` is a folder; "." merges a folder's contents into it */
	bool trusted;
};

int tree_receive(int fd, const struct tree_target *target, struct err *err);

/* These copy one file from or to an open descriptor, such as a pipe. `what` names it in messages. */
int tree_send_stream(int fd, int stream_fd, const char *what, struct err *err);
int tree_receive_stream(int fd, int stream_fd, const char *what, struct err *err);

/* Returns the name that a copy of `source` gets inside a folder. The caller frees it. */
char *tree_name_of(const char *source);
