/*
 * Implements systemd's notification protocol without libsystemd, whose calls block while systemd is busy and
 * would stall every disk. Notices wait in a queue, in order, and are sent again a little later if systemd's
 * socket is full. Queue threads send notices too, about their disks' connections.
 */
#include "blkd/daemon/supervisor.h"

#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/diag.h"
#include "base/mem.h"
#include "base/poll.h"
#include "base/units.h"
#include "vhost/fd_store.h"

#define FD_STORE_NOTICE "FDSTORE=1\nFDNAME=%s"
/* Short, because a connection would not survive a crash until its notice has been sent. */
#define RETRY_NS (2 * NS_PER_MS)
/* The longest that a stuck supervisor can delay our exit. */
#define FLUSH_TIMEOUT_NS (2 * NS_PER_S)
enum {
	FIRST_INHERITED_FD = 3, /* SD_LISTEN_FDS_START */
	NOTICES_MAX = 24576,	/* two for each of the 12288 descriptors that the unit may store */
};

struct notice {
	struct link link;
	char *text;
	int fd;
};

static struct {
	struct loop *loop; /* NULL without a supervisor */
	int fd;
	struct sockaddr_un address;
	socklen_t address_len;
	unsigned inherited_front_ends;
	struct timer retry;
	struct task retry_starter;

	pthread_mutex_t lock; /* guards the rest */
	struct list notices;
	unsigned notice_count;
	bool has_warned, will_retry;
} self = { .lock = PTHREAD_MUTEX_INITIALIZER };

static void warn_once(const char *why)
{
	if (!self.has_warned)
		diag_warn("cannot notify the supervisor at $NOTIFY_SOCKET: %s", why);
	self.has_warned = true;
}

static int transmit(const struct notice *notice)
{
	union {
		struct cmsghdr aligned;
		char bytes[CMSG_SPACE(sizeof(int))];
	} space = { .bytes = { 0 } };
	struct iovec iov = { notice->text, strlen(notice->text) };
	struct msghdr message = {
		.msg_name = &self.address, .msg_namelen = self.address_len, .msg_iov = &iov, .msg_iovlen = 1
	};

	if (notice->fd >= 0) {
		space.aligned = (struct cmsghdr){ .cmsg_len = CMSG_LEN(sizeof(int)),
						  .cmsg_level = SOL_SOCKET,
						  .cmsg_type = SCM_RIGHTS };
		memcpy(space.bytes + CMSG_LEN(0), &notice->fd, sizeof(int));
		message.msg_control = &space;
		message.msg_controllen = sizeof(space);
	}
	return sendmsg(self.fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 ? -errno : 0;
}

static void notice_free(struct notice *notice)
{
	link_remove(&notice->link);
	self.notice_count--;
	cleanup_close(&notice->fd);
	free(notice->text);
	free(notice);
}

static void send_notices(void)
{
	list_each(notice, &self.notices, struct notice, link) {
		int rc = transmit(notice);

		if (rc == -EAGAIN) {
			if (!self.will_retry)
				loop_post(self.loop, &self.retry_starter);
			self.will_retry = true;
			return;
		}
		if (rc < 0)
			warn_once(strerror(-rc));
		notice_free(notice);
	}
}

static void start_retry(struct task *task)
{
	(void)task;
	timer_start(self.loop, &self.retry, RETRY_NS);
}

static void retry_fire(struct timer *timer)
{
	(void)timer;
	pthread_mutex_lock(&self.lock);
	self.will_retry = false;
	send_notices();
	pthread_mutex_unlock(&self.lock);
}

/* Queues a notice, and takes ownership of text and fd. */
static void post(char *text, int fd)
{
	struct notice *notice = NEW(struct notice);

	*notice = (struct notice){ .text = text, .fd = fd };
	pthread_mutex_lock(&self.lock);
	list_push(&self.notices, &notice->link);
	if (++self.notice_count > NOTICES_MAX) {
		warn_once("it does not read its socket");
		notice_free(notice);
	} else if (!self.will_retry) {
		send_notices();
	}
	pthread_mutex_unlock(&self.lock);
}

static void fd_store_add(const char *name, int fd)
{
	post(str_format(FD_STORE_NOTICE, name), fcntl(fd, F_DUPFD_CLOEXEC, 0));
}

/*
 * If the notice that adds the descriptor is still queued, this cancels it. Otherwise a front end that
 * connects and leaves faster than the supervisor reads would fill the queue.
 */
static void fd_store_remove(const char *name)
{
	AUTO_FREE char *unsent = str_format(FD_STORE_NOTICE, name);
	bool is_cancelled = false;

	pthread_mutex_lock(&self.lock);
	list_each(notice, &self.notices, struct notice, link) {
		is_cancelled = strcmp(notice->text, unsent) == 0;
		if (is_cancelled) {
			notice_free(notice);
			break;
		}
	}
	pthread_mutex_unlock(&self.lock);
	if (!is_cancelled)
		post(str_format("FDSTOREREMOVE=1\nFDNAME=%s", name), -1);
}

static uint64_t number_in(const char *variable)
{
	const char *text = getenv(variable);
	uint64_t number;

	return text && count_parse(text, 0, INT_MAX - FIRST_INHERITED_FD, &number, NULL) == 0 ? number : 0;
}

static void inherit(void)
{
	int count = number_in("LISTEN_PID") == (uint64_t)getpid() ? (int)number_in("LISTEN_FDS") : 0;

	for (int fd = FIRST_INHERITED_FD; fd < FIRST_INHERITED_FD + count; fd++) {
		if (fcntl(fd, F_SETFD, FD_CLOEXEC) < 0)
			return;
		self.inherited_front_ends += vhost_fd_store_inherit(fd);
	}
}

/* A leading @ stands for the abstract namespace. */
static bool find_supervisor(void)
{
	const char *name = getenv("NOTIFY_SOCKET");

	if (!name || !*name)
		return false;
	if ((*name != '/' && *name != '@') || !STR_SET(self.address.sun_path, name)) {
		warn_once("it is not the path of a socket");
		return false;
	}
	self.address.sun_family = AF_UNIX;
	self.address_len = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + strlen(name));
	if (*name == '@')
		self.address.sun_path[0] = '\0';
	return true;
}

void supervisor_join(struct loop *loop)
{
	static const struct vhost_fd_store fd_store = { fd_store_add, fd_store_remove };

	if (!find_supervisor())
		return;
	self.loop = loop;
	self.fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	self.retry.fire = retry_fire;
	self.retry_starter.run = start_retry;
	vhost_fd_store_set(&fd_store);
	inherit();
	/* A child process, such as a credential_process, must not inherit these. */
	unsetenv("NOTIFY_SOCKET");
	unsetenv("LISTEN_PID");
	unsetenv("LISTEN_FDS");
	unsetenv("LISTEN_FDNAMES");
}

void supervisor_tell(const char *state)
{
	if (self.loop)
		post(str_dup(state), -1);
}

/*
 * Whether a start that failed with this code would fail however often it was tried. That excludes an outage,
 * a full disk and a store that is not mounted, which may all pass.
 */
static bool is_wrong_setting(int code)
{
	static const int codes[] = { EINVAL,	   ENOENT, ENOTDIR, EISDIR, EEXIST,
				     ENAMETOOLONG, EACCES, EPERM,   EROFS,  ENOTSUP };

	for (size_t i = 0; i < ARRAY_LEN(codes); i++)
		if (code == -codes[i])
			return true;
	return false;
}

int supervisor_failure_status(const struct err *err, int unsupervised)
{
	struct loop *loop;

	if (unsupervised != STATUS_WRONG_SETTING && !is_wrong_setting(err->code))
		return unsupervised;
	if (!self.loop && find_supervisor() && loop_new(&loop, NULL) == 0)
		supervisor_join(loop);
	if (!self.loop)
		return unsupervised;
	if (!self.inherited_front_ends)
		return STATUS_WRONG_SETTING;
	diag_warn("front ends are waiting for their disks (%u), so the supervisor will try again; correct "
		  "the setting",
		  self.inherited_front_ends);
	return STATUS_CANNOT_START;
}

void supervisor_flush(void)
{
	pthread_mutex_lock(&self.lock);
	for (uint64_t waited_ns = 0; self.notice_count && waited_ns < FLUSH_TIMEOUT_NS;
	     waited_ns += RETRY_NS) {
		usleep(RETRY_NS / NS_PER_US);
		send_notices();
	}
	pthread_mutex_unlock(&self.lock);
}
