/*
 * A new disk's load is unknown, so new disks go to the threads in turn. From then on, one disk at a time
 * moves from the busiest thread to the least busy, if that evens them out enough to be worth the disk's
 * pause.
 */
#include "blkd/io/balance.h"

#include "blkd/io/thread.h"

/* Long enough to average over a guest's bursts, and short enough to follow a change within seconds. */
#define PERIOD_NS (250 * NS_PER_MS)
/* A disk whose requests are slow pauses in vain for each move. So a disk rests this long after one. */
#define REST_NS (4 * NS_PER_S)
enum {
	/* A thread with less load in a period, about a fiftieth of its time, delays nobody. */
	LOAD_MIN = 5000,
	/* A move must take at least this fraction off the busiest thread, so that noise moves nothing. */
	GAIN_FRACTION = 8
};

static void move(struct attachment *attachment, struct io_thread *to)
{
	if (attachment->server)
		vhost_server_move(attachment->server, to->loop, to);
}

void balance_place(struct attachment *attachment)
{
	struct io *io = attachment->io;

	if (io->thread_count > 1)
		move(attachment, &io->threads[1 + io->placed_count++ % (io->thread_count - 1)]);
}

/* The owner thread has a disk only if the disk's first move was given up. It then counts as the busiest. */
static void sample_threads(struct io *io, struct io_thread **busiest, struct io_thread **idlest)
{
	*busiest = *idlest = &io->threads[1];
	for (struct io_thread *thread = io->threads; thread < io->threads + io->thread_count; thread++) {
		uint64_t load = SHARED_LOAD(thread->load);

		thread->recent_load = load - thread->sampled_load;
		thread->sampled_load = load;
	}
	for (struct io_thread *thread = io->threads + 1; thread < io->threads + io->thread_count; thread++) {
		if (thread->recent_load > (*busiest)->recent_load)
			*busiest = thread;
		if (thread->recent_load < (*idlest)->recent_load)
			*idlest = thread;
	}
	if (io->threads->recent_load >= LOAD_MIN)
		*busiest = io->threads;
}

/* By how much the higher of the two threads' loads falls if a disk with this load moves. */
static uint64_t gain_of(uint64_t load, const struct io_thread *from, const struct io_thread *to)
{
	uint64_t gap = from->recent_load - to->recent_load;

	return io_thread_is_owner(from) ? load : MIN(load, gap - MIN(load, gap));
}

/* Samples the load of every disk, and returns the one whose move gains most; or NULL. */
static struct attachment *sample_disks(struct io *io, const struct io_thread *from,
				       const struct io_thread *to)
{
	uint64_t best_gain = from->recent_load / GAIN_FRACTION;
	struct attachment *best = NULL;

	list_each(attachment, &io->attachments, struct attachment, link) {
		uint64_t load = SHARED_LOAD(attachment->load),
			 gain = gain_of(load - attachment->sampled_load, from, to);

		attachment->sampled_load = load;
		if (gain > best_gain && SHARED_LOAD(attachment->thread) == from &&
		    loop_now_ns(io->loop) >= attachment->rests_until_ns) {
			best_gain = gain;
			best = attachment;
		}
	}
	return best;
}

static void balancer_fire(struct timer *timer)
{
	struct io *io = container_of(timer, struct io, balancer);
	struct io_thread *busiest, *idlest;
	struct attachment *chosen;
	bool is_busy;

	sample_threads(io, &busiest, &idlest);
	/* A quiet node does not go through its disks, so their first samples afterwards span too long. */
	is_busy = busiest->recent_load >= LOAD_MIN;
	chosen = is_busy ? sample_disks(io, busiest, idlest) : NULL;
	if (chosen && io->has_disk_samples) {
		chosen->rests_until_ns = loop_now_ns(io->loop) + REST_NS;
		move(chosen, idlest);
	}
	io->has_disk_samples = is_busy;
	if (ONE_TIME_IN(2) && !list_is_empty(&io->attachments))
		balance_place(list_first(&io->attachments, struct attachment, link));
	timer_start(io->loop, timer, PERIOD_NS);
}

void balance_start(struct io *io)
{
	io->balancer.fire = balancer_fire;
	if (io->thread_count > 1)
		timer_start(io->loop, &io->balancer, PERIOD_NS);
}
