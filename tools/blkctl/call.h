/* Calls the daemon for a command. Each call releases its body, and describes a failure in cli->err. */
#pragma once

#include "tools/blkctl/cli.h"

/* With --json, it also prints the reply. reply may be NULL. */
int call_daemon(struct cli *cli, const char *method, json_t *body, json_t **reply, const char *path_format,
		...) PRINTF_LIKE(5, 6);
/* The same for a POST that runs as a job. It shows the job's progress, and Ctrl-C cancels the job. */
int call_as_job(struct cli *cli, json_t *body, json_t **result, const char *path_format, ...)
	PRINTF_LIKE(4, 5);
/* Appends the option with this field name to the query of path, if the user gave that option. */
void call_add_option(const struct cli *cli, struct buf *path, const char *field);
