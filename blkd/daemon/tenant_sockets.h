/* Puts the file of --tenants in force, at the start and on each SIGHUP, and serves the tenants' sockets. */
#pragma once

#include "blkd/api/api.h"
#include "blkd/daemon/secrets.h"

/*
 * Reads the file, and makes the tenants' folders and sockets, so that clients queue while the node recovers.
 * Every thread must have SIGHUP blocked. The arguments must last until exit.
 */
int tenant_sockets_open(const struct config *config, struct secrets *secrets, struct tenants **out,
			struct err *err);
/* Serves the sockets, which share the control socket's connections, and starts the thread for SIGHUP. */
int tenant_sockets_serve(const struct api_listener *control, struct err *err);
/* Removes the sockets, but not their folders, which pods may have mounted. Call it just before exit. */
void tenant_sockets_unlink(void);
