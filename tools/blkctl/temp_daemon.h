/*
 * The temporary, read-only daemon for --store. Its files are in the scratch folder, and it ends with blkctl.
 */
#pragma once

#include "tools/blkctl/cli.h"

/* Returns once the daemon answers, with cli->client connected to it. */
int temp_daemon_start(struct cli *cli);
