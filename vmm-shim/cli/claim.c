/* `blkvm claim`: takes a machine from a pool (pool.c), through the pool's API. */
#include <stdio.h>
#include <stdlib.h>

#include "base/units.h"
#include "vmm-shim/cli/commands.h"
#include "vmm-shim/cli/remote.h"

int command_claim(int argc, char **argv)
{
	struct remote remote = { .timeout_ns = 120 * NS_PER_S };
	bool as_json = false;
	const struct arg args[] = {
		{ "api-sock", "PATH", "the pool's API socket", .text = &remote.api_path },
		{ "timeout", "TIME", "how long to wait if no machine is ready (120s)",
		  .duration_ns = &remote.timeout_ns },
		{ "json", NULL, "print the API socket and the published ports as JSON", .flag = &as_json },
		{ 0 },
	};
	struct usage usage = {
		"claim --api-sock PATH [OPTION]...",
		"Takes a machine from a pool, and prints its API socket. `blkvm stop` ends it.",
		args,
		NULL,
		0,
		EXIT_USAGE
	};
	AUTO_JSON json_t *answer = NULL;
	const char *api_path = "";
	struct err err;

	remote_parse(&remote, &usage, argc, argv);
	if (remote_call(&remote, "POST", "/claims", NULL, &answer, &err) < 0) {
		err_prefix(&err, "cannot claim a machine");
		return args_fail(&err, EXIT_FAILURE);
	}
	json_unpack(answer, "{s:s}", "api_socket", &api_path);
	if (as_json)
		json_dumpf(answer, stdout, 0);
	puts(as_json ? "" : api_path);
	return EXIT_SUCCESS;
}
