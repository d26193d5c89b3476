/*
 * The agent's entry point. If the root disk has an init, the agent runs that as process 1 and serves requests
 * from a child. Otherwise the agent itself stays as process 1.
 */
#include <err.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "vmm-shim/agent/agent.h"

static const char *choose_init(void)
{
	const char *chosen = agent_option("init");

	if (chosen)
		return strcmp(chosen, "none") == 0 ? NULL : chosen;
	return access("/sbin/init", X_OK) == 0 ? "/sbin/init" : NULL;
}

int main(int argc, char **argv)
{
	const char *init = NULL;
	struct device root;
	struct err problem;
	int on_disk, listen_fd, watch_fd = -1;

	program_invocation_short_name = "blkvm-agent";
	if (getpid() != 1 || argc < 1)
		errx(EXIT_FAILURE, "this program runs only as the init of a blkvm guest");
	setenv("PATH", AGENT_PATH, 1);
	agent_boot();
	/* When process 1 exits the kernel panics, and blkvm then exits with a failure. */
	if (agent_check_drivers(&problem) < 0)
		errx(EXIT_FAILURE, "%s", problem.text);
	if (agent_set_up_network(agent_option("ip"), &problem) < 0)
		warnx("%s", problem.text);
	on_disk = agent_find_root(&root, &problem);
	if (on_disk < 0 || (on_disk && agent_enter_root(&problem) < 0))
		errx(EXIT_FAILURE, "%s", problem.text);
	if (on_disk) {
		agent_load_config(root.path);
		watch_fd = agent_watch_root(&root);
		agent_grow_root();
		init = choose_init();
	}
	agent_set_up_system(init);
	listen_fd = agent_listen();
	if (!init || (listen_fd >= 0 && fork() == 0))
		agent_serve(listen_fd, watch_fd);
	argv[0] = (char *)init;
	execv(init, argv);
	err(EXIT_FAILURE, "cannot run %s", init);
}
