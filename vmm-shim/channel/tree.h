/*
 * Copies a file, symbolic link or folder as frames, with modes and times of change. Calls block.
 *
 *   tree = ENTRY of a link | ENTRY of a file, DATA..., END | ENTRY of a folder, tree..., END
 *
 * A receiver writes only at the place that it was given: the sender's names are single components, no
 * link is followed below that place, and set-id bits are dropped unless the sender is trusted.
 */
#pragma once

#include "base/err.h"

enum {
	TREE_DEPTH_MAX = 256
};

/* Follows path itself if it is a link. Below it, leaves out devices, sockets and FIFOs. */
int tree_send(int fd, const char *path, struct err *err);

struct tree_target {
	const char *path;
	const char *name; /* the copy's name if path is a folder; "." merges a folder into it */
	bool trusted;
};

int tree_receive(int fd, const struct tree_target *target, struct err *err);

/* One file's bytes, from or to an open descriptor such as a pipe. `what` names that in messages. */
int tree_send_stream(int fd, int stream_fd, const char *what, struct err *err);
int tree_receive_stream(int fd, int stream_fd, const char *what, struct err *err);

/* What a copy of source is called in a folder. The caller frees it. */
char *tree_name_of(const char *source);
