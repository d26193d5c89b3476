/*
 * A load first does all that can fail: it reads the file and makes the new sockets. Only then does it change
 * the tenants, so a bad file leaves the old ones in force. Loads after the first run on a thread of their
 * own, since they block.
 */
#include "blkd/daemon/tenant_sockets.h"

#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "base/diag.h"
#include "base/listen.h"
#include "blkd/daemon/sockets.h"
#include "blkd/daemon/tenants_file.h"

struct tenant_socket {
	struct link link;
	struct api_listener listener; /* its tenant is NULL until that is in force */
	struct tenant terms;	      /* whose mode and group the socket has */
};

static struct {
	const struct config *config;
	struct secrets *secrets;
	struct tenants *tenants;
	const struct api_listener *control; /* NULL until the API serves */
	sigset_t hangup;
	pthread_mutex_t lock; /* for the list, against the exit */
	struct list sockets;
} self = { .lock = PTHREAD_MUTEX_INITIALIZER };

static struct tenant_socket *socket_find(const char *path)
{
	list_each(socket, &self.sockets, struct tenant_socket, link)
		if (strcmp(socket->terms.socket, path) == 0)
			return socket;
	return NULL;
}

static int socket_set_access(struct tenant_socket *socket, const struct tenant *wanted, struct err *err)
{
	gid_t group =
		wanted->group == UINT32_MAX && socket->terms.group != UINT32_MAX ? getegid() : wanted->group;
	int rc = listen_set_access(wanted->socket, wanted->mode, group, err);

	if (rc == 0)
		socket->terms = *wanted;
	return rc;
}

/*
 * A tenant that can write in its folder can put something in its socket's place. That must keep the daemon
 * neither from starting nor from reading the file again.
 */
static bool may_go_without_socket(const struct tenant *wanted, int rc)
{
	const struct tenant *before = tenants_find_owner(self.tenants, wanted->prefix.text);

	return (rc == -EEXIST || rc == -EADDRINUSE) && !wanted->shares_folder &&
	       (!self.control || (before && strcmp(before->socket, wanted->socket) == 0));
}

static int prepare_tenant(const struct tenant *wanted, struct err *err)
{
	struct tenant_socket *socket;
	int rc = socket_folder_make(wanted->folder, err), fd;

	if (rc < 0 || !*wanted->socket)
		return rc;
	socket = socket_find(wanted->socket);
	/* It still leads to the tenant that loses the path, and so must not be opened to the one that gets
	 * it. */
	if (socket && !tenant_is_same(&socket->terms, wanted))
		return 0;
	if (socket)
		return socket->terms.mode == wanted->mode && socket->terms.group == wanted->group
			       ? 0
			       : socket_set_access(socket, wanted, err);
	fd = listen_on_path(wanted->socket, "socket", err);
	if (fd < 0 && may_go_without_socket(wanted, fd)) {
		diag_error("the tenant %s has no socket until this is mended and a SIGHUP is sent: %s",
			   wanted->name, err->text);
		return 0;
	}
	if (fd < 0)
		return fd;
	socket = NEW(struct tenant_socket);
	socket->listener.fd = fd;
	socket->terms = *wanted;
	list_push(&self.sockets, &socket->link);
	return socket_set_access(socket, wanted, err);
}

static void *stop_and_free(void *arg)
{
	struct tenant_socket *socket = arg;

	api_stop(&socket->listener);
	free(socket);
	return NULL;
}

/* A stop waits for the socket's requests to end, which must not hold up the next SIGHUP. */
static void socket_close(struct tenant_socket *socket)
{
	pthread_t thread;

	link_remove(&socket->link);
	unlink(socket->terms.socket);
	if (socket->listener.server && pthread_create(&thread, NULL, stop_and_free, socket) == 0)
		pthread_detach(thread);
	else
		stop_and_free(socket);
}

/*
 * Closes the sockets that have no tenant in force, or whose path has gone to another. Returns whether there
 * were any.
 */
static bool close_unused(void)
{
	bool has_closed = false;

	list_each(socket, &self.sockets, struct tenant_socket, link) {
		if (socket->listener.tenant && tenant_renew(socket->listener.tenant, false))
			continue;
		socket_close(socket);
		has_closed = true;
	}
	return has_closed;
}

/* Gives the sockets of the tenants in force the mode and group that a failed load has changed. */
static void restore_access(void)
{
	struct err err;

	list_each(socket, &self.sockets, struct tenant_socket, link)
		if (socket_set_access(socket, tenant_renew(socket->listener.tenant, false), &err) < 0)
			diag_warn("%s", err.text);
}

static int serve_new(struct err *err)
{
	int rc = 0;

	list_each(socket, &self.sockets, struct tenant_socket, link) {
		if (rc < 0 || socket->listener.server || !self.control)
			continue;
		socket->listener.api = self.control->api;
		socket->listener.connections = self.control->connections;
		rc = api_serve(&socket->listener, err);
	}
	return rc;
}

static int prepare_all(const struct tenant_list *wanted, struct err *err)
{
	for (size_t i = 0; i < wanted->list.len; i++)
		if (prepare_tenant(&wanted->list.items[i], err) < 0)
			return err_prefix(err, "%s: [%s]", self.config->tenants_file,
					  wanted->list.items[i].name);
	return 0;
}

static void give_sockets_their_tenants(void)
{
	list_each(socket, &self.sockets, struct tenant_socket, link)
		if (!socket->listener.tenant)
			socket->listener.tenant = tenants_find_owner(self.tenants, socket->terms.prefix.text);
}

static void put_in_force(const struct tenants_file *file)
{
	struct err err;

	for (size_t i = 0; i < file->keys.keys.len; i++)
		keyring_add_later(&self.secrets->keyring, &file->keys.keys.items[i]);
	if (file->keys.keys.len)
		self.secrets->keyring.peer_key_id = file->keys.keys.items[0].id;
	tenants_replace(self.tenants, &file->tenants);
	give_sockets_their_tenants();
	/*
	 * A path that has gone to another tenant is made anew, so that no old connection leads to that one.
	 */
	if (close_unused() && prepare_all(&file->tenants, &err) < 0)
		diag_error("%s", err.text);
	give_sockets_their_tenants();
	if (serve_new(&err) < 0)
		diag_error("%s", err.text);
}

static int load(struct err *err)
{
	AUTO_TENANTS_FILE struct tenants_file file = { 0 };
	int rc = tenants_file_read(self.config, self.secrets, &file, err);

	if (rc < 0)
		return rc;
	pthread_mutex_lock(&self.lock);
	rc = prepare_all(&file.tenants, err);
	if (rc == 0) {
		put_in_force(&file);
		diag_info("%zu tenant(s) of %s are in force", file.tenants.list.len,
			  self.config->tenants_file);
	} else {
		close_unused();
		restore_access();
	}
	pthread_mutex_unlock(&self.lock);
	return rc;
}

static void *reload_on_hangup(void *arg)
{
	struct err err;
	int number;

	while (sigwait(&self.hangup, &number) == 0)
		if (load(&err) < 0)
			diag_error("the tenants stay as they were: %s", err.text);
	return arg;
}

int tenant_sockets_open(const struct config *config, struct secrets *secrets, struct tenants **out,
			struct err *err)
{
	self.config = config;
	self.secrets = secrets;
	*out = self.tenants = tenants_new();
	return load(err);
}

int tenant_sockets_serve(const struct api_listener *control, struct err *err)
{
	pthread_t thread;
	int rc;

	self.control = control;
	rc = serve_new(err);
	if (rc < 0)
		return rc;
	sigemptyset(&self.hangup);
	sigaddset(&self.hangup, SIGHUP);
	rc = -pthread_create(&thread, NULL, reload_on_hangup, NULL);
	if (rc < 0)
		return err_set(err, rc, "cannot start the thread that reloads the tenants: %s",
			       strerror(-rc));
	pthread_detach(thread);
	return 0;
}

void tenant_sockets_unlink(void)
{
	/* The lock is kept, so that no load makes a socket again. */
	pthread_mutex_lock(&self.lock);
	list_each(socket, &self.sockets, struct tenant_socket, link)
		unlink(socket->terms.socket);
}
