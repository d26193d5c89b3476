/* Runs `blkctl nbd`, and connects to it with libnbd. */
#pragma once

#include <libnbd.h>

#include "tests/rig/node.h"
#include "tests/rig/rig.h"

struct nbd_server {
	struct process *process;
	const char *path, *uri;
};

/* Starts the command with these arguments besides --path, and waits until it has printed its URI. */
struct nbd_server server_start(struct node *node, const char *path, const char *const *args);
/* Sends SIGTERM. The command must exit with 0, and leave no socket. */
void server_stop(struct nbd_server server);
/* The command must end by itself with status 1, say `part`, and leave no socket. */
void server_expect_failure(struct nbd_server server, const char *part);
/* The handle has block status, and leaves it to the server to refuse what is wrong. */
struct nbd_handle *server_connect(struct nbd_server server);

#define SERVE(node, ...) server_start(node, NULL, LIST(__VA_ARGS__))

#define NBD_OK(call) ((call) < 0 ? rig_fail("%s: %s", #call, nbd_get_error()) : (void)0)

void write_text(struct nbd_handle *nbd, uint64_t offset_bytes, const char *text);
void expect_text(struct nbd_handle *nbd, uint64_t offset_bytes, const char *text);
/* The ranges that block status calls data, as "OFFSET+LENGTH " for each. */
const char *data_ranges(struct nbd_server server);
