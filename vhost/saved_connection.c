/*
 * Implements saved_connection.h and fd_store.h, on the loop's thread. Inherited connections wait in a table
 * until their disk's server claims them. Any that cannot be parsed is closed, with a warning.
 */
#include "vhost/saved_connection.h"

#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/diag.h"
#include "base/list.h"
#include "base/mem.h"
#include "base/table.h"
#include "vhost/fd_store.h"

#define MAGIC "BKE1"
enum {
	MAGIC_BYTES = 4,
	ADDRESS_SIZE = 512,
};

struct saved_connection {
	int fd;	       /* the receiving end, which the descriptor store has too */
	int sender_fd; /* is saved with the state, since the next daemon needs it too */
	char name[20];
};

/* A saved connection from the previous daemon that no server has claimed yet. */
struct inherited_connection {
	struct link link;
	struct table_link by_address;
	char address[ADDRESS_SIZE];
	struct saved_connection *saved;
	struct saved_state state;
};

union fd_space {
	struct cmsghdr aligned;
	char bytes[CMSG_SPACE((1 + SAVED_STATE_FDS_MAX) * sizeof(int))];
};

static const struct vhost_fd_store *fd_store;
static struct list unclaimed;
static struct table unclaimed_by_address;

void vhost_fd_store_set(const struct vhost_fd_store *chosen)
{
	fd_store = chosen;
}

bool saved_connections_are_enabled(void)
{
	return fd_store != NULL;
}

/*
 * Names the saved connection by its inode, which is unique among live sockets and the same after a restart.
 */
static struct saved_connection *saved_connection_of(int fd, int sender_fd)
{
	struct saved_connection *saved = NEW(struct saved_connection);
	struct stat file = { 0 };

	fstat(fd, &file);
	*saved = (struct saved_connection){ fd, sender_fd };
	snprintf(saved->name, sizeof(saved->name), "%" PRIx64, (uint64_t)file.st_ino);
	return saved;
}

int saved_connection_new(struct saved_connection **out, struct err *err)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0, ends) < 0)
		return err_sys(err, "cannot make a socket");
	*out = saved_connection_of(ends[0], ends[1]);
	fd_store->add((*out)->name, ends[0]);
	return 0;
}

int saved_connection_write(struct saved_connection *saved, const struct saved_state *state, struct err *err)
{
	size_t fd_bytes = (1 + state->fd_count) * sizeof(int);
	union fd_space space = { .bytes = { 0 } };
	struct iovec iov = { state->text.data, state->text.len };
	struct msghdr message = { .msg_iov = &iov,
				  .msg_iovlen = 1,
				  .msg_control = &space,
				  .msg_controllen = CMSG_SPACE(fd_bytes) };

	if (state->fd_count > SAVED_STATE_FDS_MAX)
		return err_set(err, -EMFILE, "it has more than %d descriptors", SAVED_STATE_FDS_MAX);
	space.aligned = (struct cmsghdr){ .cmsg_len = CMSG_LEN(fd_bytes),
					  .cmsg_level = SOL_SOCKET,
					  .cmsg_type = SCM_RIGHTS };
	memcpy(space.bytes + CMSG_LEN(0), &saved->sender_fd, sizeof(int));
	memcpy(space.bytes + CMSG_LEN(sizeof(int)), state->fds, state->fd_count * sizeof(int));
	if (sendmsg(saved->sender_fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL) < 0)
		return err_sys(err, "cannot save its descriptors");
	return 0;
}

/* Receiving into an empty buffer drops the message, and the kernel closes its descriptors. */
void saved_connection_clear(struct saved_connection *saved)
{
	if (saved)
		recv(saved->fd, NULL, 0, MSG_DONTWAIT);
}

void saved_connection_discard(struct saved_connection *saved)
{
	if (!saved)
		return;
	saved_connection_clear(saved);
	fd_store->remove(saved->name);
	cleanup_close(&saved->fd);
	cleanup_close(&saved->sender_fd);
	free(saved);
}

static void format_address(char address[ADDRESS_SIZE], const char *name, const char *path)
{
	snprintf(address, ADDRESS_SIZE, "%s at %s", name, path);
}

void saved_state_begin(struct saved_state *state, const char *name, const char *path)
{
	char address[ADDRESS_SIZE];

	format_address(address, name, path);
	buf_put(&state->text, MAGIC, MAGIC_BYTES);
	buf_put_str(&state->text, address);
}

void saved_state_put_fd(struct saved_state *state, int fd)
{
	if (fd >= 0 && state->fd_count++ < SAVED_STATE_FDS_MAX)
		state->fds[state->fd_count - 1] = fd;
	buf_put_varint(&state->text, fd < 0 ? 0 : state->fd_count);
}

int saved_state_take_fd(struct saved_state *state, struct reader *in)
{
	uint64_t number = read_varint(in);
	int fd = -1;

	if (number > state->fd_count) {
		in->bad = true;
	} else if (number) {
		fd = state->fds[number - 1];
		state->fds[number - 1] = -1;
	}
	return fd;
}

void saved_state_release(struct saved_state *state)
{
	for (size_t i = 0; i < state->fd_count; i++)
		cleanup_close(&state->fds[i]);
	buf_free(&state->text);
}

/* Copies the state without consuming it, so that it survives if this daemon dies too. */
static int peek_state(struct saved_connection *saved, struct saved_state *state, struct err *err)
{
	ssize_t len = recv(saved->fd, NULL, 0, MSG_PEEK | MSG_TRUNC | MSG_DONTWAIT);
	union fd_space space;
	struct iovec iov;
	struct msghdr message = {
		.msg_iov = &iov, .msg_iovlen = 1, .msg_control = &space, .msg_controllen = sizeof(space)
	};

	if (len <= 0)
		return err_set(err, -ENOENT,
			       "the last daemon died amid one of its messages, or could not save it");
	iov = (struct iovec){ buf_reserve(&state->text, (size_t)len), (size_t)len };
	if (recvmsg(saved->fd, &message, MSG_PEEK | MSG_DONTWAIT | MSG_CMSG_CLOEXEC) != len ||
	    message.msg_controllen < CMSG_LEN(sizeof(int)) || space.aligned.cmsg_type != SCM_RIGHTS)
		return err_set(err, -EBADMSG, "its descriptors are missing");
	state->text.len = (size_t)len;
	state->fd_count = (space.aligned.cmsg_len - CMSG_LEN(0)) / sizeof(int) - 1;
	if (state->fd_count > SAVED_STATE_FDS_MAX)
		state->fd_count = SAVED_STATE_FDS_MAX;
	memcpy(&saved->sender_fd, space.bytes + CMSG_LEN(0), sizeof(int));
	memcpy(state->fds, space.bytes + CMSG_LEN(sizeof(int)), state->fd_count * sizeof(int));
	return message.msg_flags & MSG_CTRUNC ? err_set(err, -EMFILE, "too many files are open") : 0;
}

static int take_address(struct inherited_connection *inherited, struct err *err)
{
	struct buf *text = &inherited->state.text;
	struct reader in = reader_of(text->data, text->len);
	char magic[MAGIC_BYTES];

	read_bytes(&in, magic, sizeof(magic));
	read_str(&in, inherited->address, sizeof(inherited->address));
	if (in.bad || memcmp(magic, MAGIC, sizeof(magic)) != 0)
		return err_set(err, -EPROTO, "its state has the format \"%.4s\"; this build knows " MAGIC,
			       magic);
	memmove(text->data, in.at, in.left);
	text->len = in.left;
	return 0;
}

static void inherited_drop(struct inherited_connection *inherited)
{
	saved_state_release(&inherited->state);
	saved_connection_discard(inherited->saved);
	free(inherited);
}

bool vhost_fd_store_inherit(int fd)
{
	struct inherited_connection *inherited = NEW(struct inherited_connection);
	struct err err;

	inherited->saved = saved_connection_of(fd, -1);
	if (peek_state(inherited->saved, &inherited->state, &err) < 0 || take_address(inherited, &err) < 0) {
		diag_warn("a front end's connection did not outlive the restart: %s", err.text);
		inherited_drop(inherited);
		return false;
	}
	list_push(&unclaimed, &inherited->link);
	table_add(&unclaimed_by_address, &inherited->by_address, hash_str(inherited->address));
	/* The first descriptor of a saved state is the front end's socket. */
	return inherited->state.fd_count &&
	       poll(&(struct pollfd){ inherited->state.fds[0], POLLRDHUP }, 1, 0) != 1;
}

static void inherited_unlist(struct inherited_connection *inherited)
{
	link_remove(&inherited->link);
	table_remove(&unclaimed_by_address, &inherited->by_address);
}

struct saved_connection *saved_connection_claim(const char *name, const char *path, struct saved_state *state)
{
	char address[ADDRESS_SIZE];

	format_address(address, name, path);
	table_each(inherited, &unclaimed_by_address, hash_str(address), struct inherited_connection,
		   by_address) {
		struct saved_connection *saved = inherited->saved;

		if (strcmp(inherited->address, address) != 0)
			continue;
		*state = inherited->state;
		inherited_unlist(inherited);
		free(inherited);
		return saved;
	}
	return NULL;
}

void vhost_fd_store_drop_unclaimed(void)
{
	list_each(inherited, &unclaimed, struct inherited_connection, link) {
		diag_warn("disconnected the front end of %s, which is no longer served", inherited->address);
		inherited_unlist(inherited);
		inherited_drop(inherited);
	}
	table_free(&unclaimed_by_address);
}
