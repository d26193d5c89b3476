/* The routes that reach into the guest, each of which runs as an exchange. docs/blkvm-openapi.yaml describes
 * them.
 */
#pragma once

#include "vmm-shim/api/exchange.h"

/* exec.c */
exchange_fn api_exec, api_exec_stream;
/* files.c */
exchange_fn api_get_file, api_put_file, api_get_archive, api_put_archive, api_freeze, api_thaw;
/* lifetime.c. Their exchange's owner is the monitor. */
exchange_fn api_stop, api_snapshot;
