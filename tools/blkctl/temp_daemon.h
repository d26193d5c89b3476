/* A read-only daemon of blkctl's own, for --store. It lives in the scratch folder, and ends with blkctl. */
#pragma once

#include "tools/blkctl/cli.h"

/* Returns once it serves, with cli->client connected to it. */
int temp_daemon_start(struct cli *cli);
