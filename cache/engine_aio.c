/* The libaio engine, for hosts that forbid io_uring. */
#include <libaio.h>
#include <string.h>
#include <sys/eventfd.h>

#include "base/mem.h"
#include "cache/engine.h"

struct aio {
	struct engine engine;
	io_context_t context;
	int fd;
	struct iocb queued[ENGINE_DEPTH];
	size_t queued_count;
	struct io_event events[ENGINE_DEPTH];
	size_t event_count, event_next;
	struct list refused; /* ops that io_submit rejected, which reap returns first */
};

static void aio_queue(struct engine *engine, struct disk_op *op)
{
	struct aio *aio = container_of(engine, struct aio, engine);
	struct iocb *iocb = &aio->queued[aio->queued_count++];

	if (op->verb == DISK_READ)
		io_prep_pread(iocb, aio->fd, op->data, op->len, (long long)op->offset);
	else if (op->iov)
		io_prep_pwritev(iocb, aio->fd, op->iov, (int)op->iov_count, (long long)op->offset);
	else
		io_prep_pwrite(iocb, aio->fd, op->data, op->len, (long long)op->offset);
	io_set_eventfd(iocb, engine->ready_fd);
	iocb->data = op;
}

static bool aio_start(struct engine *engine)
{
	struct aio *aio = container_of(engine, struct aio, engine);
	struct iocb *pointers[ENGINE_DEPTH];

	for (size_t i = 0; i < aio->queued_count; i++)
		pointers[i] = &aio->queued[i];
	for (size_t started = 0; started < aio->queued_count;) {
		int rc = io_submit(aio->context, (long)(aio->queued_count - started), pointers + started);

		if (rc > 0) {
			started += (size_t)rc;
		} else {
			struct disk_op *op = aio->queued[started++].data;

			op->result = rc < 0 ? rc : -EIO;
			link_remove(&op->work.task.link);
			list_push(&aio->refused, &op->work.task.link);
			eventfd_write(engine->ready_fd, 1);
		}
	}
	aio->queued_count = 0;
	return true;
}

static struct disk_op *aio_reap(struct engine *engine)
{
	struct aio *aio = container_of(engine, struct aio, engine);
	struct disk_op *op = list_pop(&aio->refused, struct disk_op, work.task.link);
	eventfd_t count;

	if (op)
		return op;
	if (aio->event_next == aio->event_count) {
		int rc;

		if (eventfd_read(engine->ready_fd, &count) < 0)
			return NULL;
		do
			rc = io_getevents(aio->context, 0, ENGINE_DEPTH, aio->events,
					  &(struct timespec){ 0 });
		while (rc == -EINTR);
		if (rc <= 0)
			return NULL;
		aio->event_count = (size_t)rc;
		aio->event_next = 0;
	}
	op = aio->events[aio->event_next].data;
	op->result = (int)aio->events[aio->event_next++].res;
	return op;
}

static void aio_close(struct engine *engine)
{
	struct aio *aio = container_of(engine, struct aio, engine);

	if (aio->context)
		io_destroy(aio->context);
	cleanup_close(&engine->ready_fd);
	free(aio);
}

int engine_open_aio(int fd, struct engine **out, struct err *err)
{
	struct aio *aio = NEW(struct aio);
	int rc;

	aio->fd = fd;
	aio->engine = (struct engine){
		.kind = DISK_ENGINE_AIO,
		.name = "aio",
		.ready_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
		.queue = aio_queue,
		.start = aio_start,
		.reap = aio_reap,
		.close = aio_close,
	};
	rc = aio->engine.ready_fd < 0 ? -errno : io_setup(ENGINE_DEPTH, &aio->context);
	if (rc < 0) {
		aio_close(&aio->engine);
		return err_set(err, rc, "cannot set up libaio: %s", strerror(-rc));
	}
	*out = &aio->engine;
	return 0;
}
