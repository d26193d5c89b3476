/* Reaches a running blkvm and its guest's agent, for the commands that are their clients. Calls block. */
#pragma once

#include "vmm-shim/cli/args.h"
#include "vmm-shim/http.h"

struct remote {
	const char *api_path;
	uint64_t wait_ns;    /* for the agent, while the guest boots */
	uint64_t timeout_ns; /* for the API; 0 for the usual */
};

#define REMOTE_DEFAULT ((struct remote){ .wait_ns = 60 * NS_PER_S })

/* clang-format off */
#define REMOTE_ARGS(remote) \
	{ "api-sock", "PATH", "the machine's API socket", .text = &(remote).api_path }, \
	{ "wait", "TIME", "how long to wait for the guest's agent to start", .duration_ns = &(remote).wait_ns }
/* clang-format on */

/* args_parse, for a command that needs --api-sock. */
char **remote_parse(struct remote *remote, const struct usage *usage, int argc, char **argv);
int remote_call(const struct remote *remote, const char *method, const char *path, const char *body,
		json_t **reply, struct err *err);
/* Returns a blocking socket that is ready for one request, or a negative errno. */
int remote_dial_agent(const struct remote *remote, struct err *err);
