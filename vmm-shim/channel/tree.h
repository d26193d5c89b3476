/*
 * Copies a file, symbolic link or folder as frames, with modes and modification times. Calls block.
 *
 *   tree = ENTRY of a link | ENTRY of a file, DATA..., END | ENTRY of a folder, tree..., END
 *
 * The sender cannot make the receiver write outside its target: each name must be a single path component,
 * and no link below the target is followed. Set-id bits are dropped unless the sender is trusted.
 */
#pragma once

#include <limits.h>
#include <time.h>

#include "vmm-shim/channel/frame.h"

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

/* The rest is for a tree that comes from, or goes to, something other than a filesystem. */

#define TREE_SIZE_UNKNOWN UINT64_MAX

/* tree_send gives a folder's entries in the order of strcmp. An agent of version 0 gives no order or size. */
struct tree_entry {
	uint32_t mode;
	struct timespec changed;
	char name[NAME_MAX + 1]; /* empty at the top of the tree */
	char link[PATH_MAX];
	uint64_t size_bytes; /* before the file was read, so its DATA may add up to something else */
};

/* These three return -EPIPE if the other end has hung up. */
int tree_put_entry(int fd, const struct tree_entry *entry, struct err *err);
int tree_put_data(int fd, const void *data, size_t len, struct err *err);
int tree_put_end(int fd, struct err *err);
/* These two return 1 for an entry or for a DATA frame, 0 for END, or a negative errno. */
int tree_next_entry(int fd, struct frame *frame, struct tree_entry *entry, struct err *err);
int tree_next_data(int fd, struct frame *frame, struct err *err);
/* Receives the entry at the top of a tree. */
int tree_first_entry(int fd, struct frame *frame, struct tree_entry *entry, struct err *err);

/* Returns the name that a copy of `source` gets inside a folder. The caller frees it. */
char *tree_name_of(const char *source);
