/*
 * Signals an eventfd without the risk of blocking. A write to a full eventfd sleeps, and O_NONBLOCK is no
 * defence, since the front end shares that flag and can clear it. But the kernel never sleeps when it signals
 * an eventfd itself. So we submit an AIO poll that is ready at once, and name the eventfd for its completion
 * notice. Where AIO is unavailable we poll before we write, which leaves a small race.
 */
#include "vhost/interrupt.h"

#include <libaio.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/mem.h"

enum {
	/* Completions are reaped only when the context is full, so this many signals share one reaping. */
	CONTEXT_EVENTS = 128
};

/*
 * Each thread has a context, as threads would contend for one. It is never destroyed, which takes
 * milliseconds.
 */
static __thread io_context_t context;
static __thread bool has_tried;

void interrupt_prepare(void)
{
	if (!has_tried && io_setup(CONTEXT_EVENTS, &context) < 0)
		context = NULL;
	has_tried = true;
}

static mode_t type_of(int fd)
{
	struct stat file;

	return fstat(fd, &file) < 0 ? S_IFMT : file.st_mode & S_IFMT;
}

/* Anonymous inodes are the files that have no type. */
bool fd_may_be_eventfd(int fd)
{
	return type_of(fd) == 0;
}

int interrupt_replace(struct interrupt *interrupt, int fd, struct err *err)
{
	if (interrupt->kind != INTERRUPT_NONE)
		cleanup_close(&interrupt->fd);
	*interrupt = (struct interrupt){ INTERRUPT_NONE, fd };
	if (fd < 0)
		return 0;
	if (fd_may_be_eventfd(fd)) {
		interrupt->kind = INTERRUPT_EVENTFD;
	} else if (type_of(fd) == S_IFSOCK) {
		interrupt->kind = INTERRUPT_SOCKET;
	} else {
		cleanup_close(&fd);
		return err_set(err, -EINVAL, "a call descriptor must be an eventfd or a socket");
	}
	return 0;
}

static int signal_through_aio(int fd)
{
	struct iocb request, *list = &request;
	int rc;

	io_prep_poll(&request, fd, POLLIN | POLLOUT); /* an eventfd is always readable or writable */
	io_set_eventfd(&request, fd);
	rc = io_submit(context, 1, &list);
	if (rc == -EAGAIN) {
		struct io_event events[CONTEXT_EVENTS];

		io_getevents(context, 0, CONTEXT_EVENTS, events, &(struct timespec){ 0 });
		rc = io_submit(context, 1, &list);
	}
	return rc;
}

void interrupt_signal(const struct interrupt *interrupt)
{
	struct pollfd room = { .fd = interrupt->fd, .events = POLLOUT };
	uint64_t one = 1;

	/* A full descriptor already has a signal pending, so it is safe to skip this one. */
	switch (interrupt->kind) {
	case INTERRUPT_NONE:
		break;
	case INTERRUPT_EVENTFD:
		if ((!context || signal_through_aio(interrupt->fd) < 0) && poll(&room, 1, 0) == 1 &&
		    room.revents == POLLOUT)
			eventfd_write(interrupt->fd, one);
		break;
	case INTERRUPT_SOCKET:
		send(interrupt->fd, &one, sizeof(one), MSG_DONTWAIT | MSG_NOSIGNAL);
		break;
	}
}
