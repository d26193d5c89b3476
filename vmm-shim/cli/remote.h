/*
 * The client's side of commands such as `exec`: reaches a running blkvm and its guest's agent. Calls block.
 */
#pragma once

#include "client/client.h"
#include "vmm-shim/cli/args.h"
#include "vmm-shim/guest.h"

struct remote {
	const char *api_path;
	uint64_t wait_ns;    /* how long to wait for the agent while the guest boots */
	uint64_t timeout_ns; /* for API requests; 0 for the default */
};

#define REMOTE_DEFAULT ((struct remote){ .wait_ns = GUEST_WAIT_NS })

/* clang-format off */
#define REMOTE_ARGS(remote) \
	{ "api-sock", "PATH", "the machine's API socket", .text = &(remote).api_path }, \
	{ "wait", "TIME", "how long to wait for the guest's agent to start", \
	  .duration_ns = &(remote).wait_ns }
/* clang-format on */

/* Like args_parse, but requires --api-sock. */
char **remote_parse(struct remote *remote, const struct usage *usage, int argc, char **argv);
int remote_call(const struct remote *remote, const char *method, const char *path, const char *body,
		json_t **reply, struct err *err);
/* Connects to the agent. Returns a blocking socket that is ready for one request, or a negative errno. */
int remote_dial_agent(const struct remote *remote, struct err *err);
