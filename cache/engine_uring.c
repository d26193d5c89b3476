/*
 * The io_uring engine. seccomp cannot see what a ring does, so the ring is restricted to reading and writing
 * the one file.
 */
#include <liburing.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/check.h"
#include "base/mem.h"
#include "cache/engine.h"

struct uring {
	struct engine engine;
	struct io_uring ring;
};

static struct io_uring *ring_of(struct engine *engine)
{
	return &container_of(engine, struct uring, engine)->ring;
}

static void uring_queue(struct engine *engine, struct disk_op *op)
{
	struct io_uring_sqe *sqe = io_uring_get_sqe(ring_of(engine));

	ASSERT(sqe);
	if (op->iov)
		io_uring_prep_writev(sqe, 0, op->iov, op->iov_count, op->offset);
	else
		io_uring_prep_rw(op->verb == DISK_READ ? IORING_OP_READ : IORING_OP_WRITE, sqe, 0, op->data,
				 (unsigned)op->len, op->offset);
	io_uring_sqe_set_flags(sqe, IOSQE_FIXED_FILE);
	io_uring_sqe_set_data(sqe, op);
}

static bool uring_start(struct engine *engine)
{
	io_uring_submit(ring_of(engine));
	return io_uring_sq_ready(ring_of(engine)) == 0;
}

static struct disk_op *uring_reap(struct engine *engine)
{
	struct io_uring_cqe *cqe;
	struct disk_op *op;

	if (io_uring_peek_cqe(ring_of(engine), &cqe) != 0)
		return NULL;
	op = io_uring_cqe_get_data(cqe);
	op->result = cqe->res;
	io_uring_cqe_seen(ring_of(engine), cqe);
	return op;
}

static void uring_close(struct engine *engine)
{
	io_uring_queue_exit(ring_of(engine));
	free(engine);
}

/* Uses raw system calls, since liburing 2.3 declares functions for these two but does not export them. */
static int restrict_and_enable(struct io_uring *ring)
{
	struct io_uring_restriction allowed[] = {
		{ .opcode = IORING_RESTRICTION_SQE_OP, .sqe_op = IORING_OP_READ },
		{ .opcode = IORING_RESTRICTION_SQE_OP, .sqe_op = IORING_OP_WRITE },
		{ .opcode = IORING_RESTRICTION_SQE_OP, .sqe_op = IORING_OP_WRITEV },
		{ .opcode = IORING_RESTRICTION_SQE_FLAGS_REQUIRED, .sqe_flags = IOSQE_FIXED_FILE },
	};

	if (syscall(SYS_io_uring_register, ring->ring_fd, IORING_REGISTER_RESTRICTIONS, allowed,
		    ARRAY_LEN(allowed)) < 0 ||
	    syscall(SYS_io_uring_register, ring->ring_fd, IORING_REGISTER_ENABLE_RINGS, NULL, 0) < 0)
		return -errno;
	return 0;
}

/*
 * Since Linux 5.19, a completion need not interrupt the thread. liburing before 2.2 would miss such
 * completions.
 */
#ifdef IORING_SETUP_TASKRUN_FLAG
#define SETUP_NO_INTERRUPTS (IORING_SETUP_COOP_TASKRUN | IORING_SETUP_TASKRUN_FLAG)
#else
#define SETUP_NO_INTERRUPTS 0
#endif

static int set_up(struct io_uring *ring)
{
	int rc = io_uring_queue_init(ENGINE_DEPTH, ring, IORING_SETUP_R_DISABLED | SETUP_NO_INTERRUPTS);

	return rc == -EINVAL ? io_uring_queue_init(ENGINE_DEPTH, ring, IORING_SETUP_R_DISABLED) : rc;
}

int engine_open_uring(int fd, struct engine **out, struct err *err)
{
	struct uring *uring = NEW(struct uring);
	int rc = set_up(&uring->ring);

	if (rc == 0) {
		rc = io_uring_register_files(&uring->ring, &fd, 1);
		if (rc == 0)
			rc = restrict_and_enable(&uring->ring);
		if (rc < 0)
			io_uring_queue_exit(&uring->ring);
	}
	if (rc < 0) {
		free(uring);
		return err_set(err, rc, "cannot set up io_uring: %s", strerror(-rc));
	}
	uring->engine = (struct engine){
		.kind = DISK_ENGINE_URING,
		.name = "uring",
		.ready_fd = uring->ring.ring_fd,
		.async_if_cached = true,
		.queue = uring_queue,
		.start = uring_start,
		.reap = uring_reap,
		.close = uring_close,
	};
	*out = &uring->engine;
	return 0;
}
