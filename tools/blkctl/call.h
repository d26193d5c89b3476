/* Calls to the daemon on a command's behalf. Each takes over the body, and leaves a failure in cli->err. */
#pragma once

#include "tools/blkctl/cli.h"

/* With --json it prints the reply too. reply may be NULL. */
int call_daemon(struct cli *cli, const char *method, json_t *body, json_t **reply, const char *path_format,
		...) PRINTF_LIKE(5, 6);
/* Likewise for a POST that runs as a job, whose progress it shows and which Ctrl-C cancels. */
int call_as_job(struct cli *cli, json_t *body, json_t **result, const char *path_format, ...)
	PRINTF_LIKE(4, 5);
/* Appends an option to the query of path, if it was given. */
void call_add_option(const struct cli *cli, struct buf *path, const char *field);
