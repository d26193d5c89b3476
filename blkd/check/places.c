/* The steps for what the daemon claims and reads as it starts: data directory, sockets, and secrets. */
#include <libgen.h>
#include <pwd.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/listen.h"
#include "base/proc.h"
#include "blkd/check/folder.h"
#include "blkd/check/steps.h"
#include "blkd/daemon/secrets.h"
#include "blkd/daemon/sockets.h"
#include "blkd/daemon/tenants_file.h"
#include "blkd/types.h"
#include "client/control.h"

/* The short form of a socket's name, which `attach` uses if the volume's own name does not fit. */
#define DISK_SOCKET_NAME "/0123456789ab.sock"

static int try_data_dir(struct check_state *state, struct err *err)
{
	const struct data_dir *dir = &state->dir;
	int rc = folder_try(dir->path, &state->folder, err);

	if (rc == 0)
		rc = folder_try_entry(dir->lock_path, err);
	if (rc == 0)
		rc = folder_try_entry(dir->cache_path, err);
	return rc < 0 ? rc : folder_try_entries(dir->meta_path, false, err);
}

/* Root passes every test of rights, which says nothing about the user who will run the daemon. */
static bool warn_of_other_owner(const char *path)
{
	const struct passwd *user;
	struct stat found;

	if (geteuid() != 0 || stat(path, &found) < 0 || found.st_uid == 0)
		return false;
	user = getpwuid(found.st_uid);
	report(FINDING_WARNING, "data_dir.rights",
	       "%s belongs to %s (uid %u), but rights and limits were tested as root; to test that user's, "
	       "run --check as that user",
	       path, user ? user->pw_name : "another user", found.st_uid);
	return true;
}

void check_data_dir(struct check_state *state)
{
	const char *path = state->dir.path;
	struct err err;

	if (try_data_dir(state, &err) < 0)
		report_err(FINDING_FAILURE, "data_dir.rights", &err,
			   "make it a folder that this user can write in, or choose another --data-dir");
	else if (!warn_of_other_owner(path))
		report(FINDING_OK, "data_dir.rights", "this user can %s %s",
		       strcmp(state->folder, path) == 0 ? "write in" : "make", path);
	state->has_daemon = proc_shows_flock(state->dir.lock_path);
	if (state->has_daemon)
		report(FINDING_WARNING, "data_dir.in_use",
		       "a daemon is running on %s; stop it before you start another there", path);
}

/* If a daemon is running on this data directory, an address in use is presumably its own, and no failure. */
static void report_listener(const struct check_state *state, const char *name, const char *address, int rc,
			    const struct err *err, const char *remedy)
{
	if (rc == -EADDRINUSE && state->has_daemon)
		report(FINDING_WARNING, name,
		       "%s is in use, presumably by the daemon that is running; if not, %s", address, remedy);
	else if (rc < 0)
		report_err(FINDING_FAILURE, name, err, remedy);
	else
		report(FINDING_OK, name, "the daemon can listen on %s", address);
}

static int try_control_socket(const char *path, struct err *err)
{
	AUTO_FREE char *copy = str_dup(path), *nearest = NULL;
	int rc = control_check_socket_path(path, err);

	if (rc == 0)
		rc = folder_try(dirname(copy), &nearest, err);
	return rc < 0 ? rc : listen_try_path(path, "--socket", err);
}

static void check_socket_dir(const char *path)
{
	size_t len_max = SOCKET_PATH_SIZE - sizeof(DISK_SOCKET_NAME);
	AUTO_FREE char *nearest = NULL;
	struct err err;

	if (folder_try(path, &nearest, &err) < 0)
		report_err(FINDING_FAILURE, "socket.disks", &err, "choose another --socket-dir");
	else if (strlen(path) > len_max)
		report(FINDING_WARNING, "socket.disks",
		       "%s leaves too little room for sockets' names, so attach needs --path; choose a "
		       "--socket-dir of at most %zu bytes",
		       path, len_max);
	else
		report(FINDING_OK, "socket.disks", "disks' sockets can go in %s", path);
}

void check_sockets(struct check_state *state)
{
	const struct config *config = state->config;
	struct err err;

	report_listener(state, "socket.control", config->socket, try_control_socket(config->socket, &err),
			&err, "choose another --socket");
	check_socket_dir(config->socket_dir);
	if (config->listen)
		report_listener(state, "socket.tcp", config->listen,
				listen_try_tcp(config->listen, config->tls_cert != NULL, &err), &err,
				"choose another --listen");
}

/* A socket that is in use is presumably the running daemon's, which is about to be sent a SIGHUP. */
static int try_tenant(const struct check_state *state, const struct tenant *tenant, struct err *err)
{
	AUTO_FREE char *nearest = NULL;
	int rc = folder_try(tenant->folder, &nearest, err);

	if (rc == 0 && *tenant->socket)
		rc = listen_try_path(tenant->socket, "socket", err);
	if (rc < 0 && !(rc == -EADDRINUSE && state->has_daemon))
		return rc;
	if (tenant->group != UINT32_MAX && geteuid() != 0 && getegid() != tenant->group &&
	    !group_member(tenant->group))
		return err_set(err, -EPERM,
			       "this user is not in the group %u; add it, or choose another group",
			       tenant->group);
	return 0;
}

static void check_tenants(const struct check_state *state, const struct secrets *secrets)
{
	AUTO_TENANTS_FILE struct tenants_file file = { 0 };
	const struct tenant *exposed = NULL;
	struct err err;
	int rc = tenants_file_read(state->config, secrets, &file, &err);

	for (size_t i = 0; rc == 0 && i < file.tenants.list.len; i++) {
		const struct tenant *tenant = &file.tenants.list.items[i];

		if (try_tenant(state, tenant, &err) < 0)
			rc = err_prefix(&err, "[%s]", tenant->name);
		exposed = tenant->shares_folder ? tenant : exposed;
	}
	if (rc < 0)
		report_err(FINDING_FAILURE, "tenants", &err, "correct the file of --tenants");
	else if (exposed)
		report(FINDING_WARNING, "tenants",
		       "whoever mounts %s, the folder of [%s], also gets others' sockets; give each tenant's "
		       "socket a folder of its own",
		       exposed->folder, exposed->name);
	else
		report(FINDING_OK, "tenants", "%s has %zu tenant(s)", state->config->tenants_file,
		       file.tenants.list.len);
}

void check_secrets(struct check_state *state)
{
	const struct config *config = state->config;
	static struct secrets secrets;
	struct err err;
	int rc = secrets_read(config, &secrets, &err);

	if (rc < 0)
		report_err(FINDING_FAILURE, "secrets", &err, "name a valid file that this user can read");
	else if ((config->key_files.list.len || config->token_file || config->peer_token_file ||
		  config->tls_ca) &&
		 !report_logged("secrets", "renew the certificate, or correct --tls-ca"))
		report(FINDING_OK, "secrets",
		       "the key, token and certificate files that are named can be used");
	if (config->tenants_file && rc < 0)
		report_untested("tenants", "secrets");
	else if (config->tenants_file)
		check_tenants(state, &secrets);
}
