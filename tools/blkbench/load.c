/*
 * One thread keeps every queue of every disk full. It collects finished requests, submits new ones, kicks the
 * back end, and sleeps if nothing has finished.
 */
#include "tools/blkbench/load.h"

#include <inttypes.h>
#include <string.h>

#include "base/poll.h"
#include "tools/blkbench/target.h"

/* Even --poll sleeps after this long without a completion, because only the sleep notices a lost back end. */
#define SPIN_MAX_NS (10 * NS_PER_MS)

struct load {
	const struct plan *plan;
	const volatile sig_atomic_t *stop;
	struct tally *tally;
	struct target *targets;
	struct vhost_driver **drivers;
	bool reading_back; /* in the final pass of --verify, which is not measured */
	uint64_t start_ns, now_ns;
	uint64_t inflight_count;
	struct err *err;
};

static int submit(struct load *load, struct target *target, unsigned queue, struct slot *slot)
{
	if (vhost_driver_submit(target->driver, queue, &slot->request) < 0)
		return err_set(load->err, -ENOSPC,
			       "%s has no indirect descriptors, so its ring is too small; lower --depth",
			       target->driver->path);
	load->inflight_count++;
	return 0;
}

static bool choose(struct load *load, struct target *target, struct slot *slot)
{
	if (load->reading_back)
		return target_choose_written(target, slot);
	if (*load->stop || (load->plan->time_ns && load->now_ns - load->start_ns >= load->plan->time_ns))
		return false;
	return target_choose(target, slot);
}

static int refill(struct load *load, struct target *target, unsigned queue)
{
	struct slot *slot;
	int rc = 0;

	while (rc == 0 && (slot = target->idle[queue]) && choose(load, target, slot)) {
		target->idle[queue] = slot->next_idle;
		slot->started_ns = load->now_ns;
		rc = submit(load, target, queue, slot);
	}
	vhost_driver_kick(target->driver, queue);
	return rc;
}

static int report_failure(struct load *load, const struct target *target, const struct vhost_request *request)
{
	const char *path = target->driver->path, *reason = strerror(-request->res);

	if (request->type == VIRTIO_BLK_T_FLUSH)
		return err_set(load->err, request->res, "%s: a flush failed: %s", path, reason);
	return err_set(load->err, request->res, "%s: the %s at byte %" PRIu64 " failed: %s", path,
		       request->type == VIRTIO_BLK_T_IN ? "read" : "write", request->offset_bytes, reason);
}

static int finish(struct load *load, struct target *target, unsigned queue, struct slot *slot)
{
	struct tally *tally = load->tally;
	uint32_t type = slot->request.type;

	load->inflight_count--;
	if (slot->request.res < 0)
		return report_failure(load, target, &slot->request);
	if (load->plan->verify && type != VIRTIO_BLK_T_FLUSH) {
		int rc = target_verify(target, slot, load->err);

		if (rc < 0)
			return rc;
		tally->verified += (uint64_t)rc;
	}
	if (type == VIRTIO_BLK_T_OUT && ++target->unflushed_count == load->plan->flush_every) {
		target->unflushed_count = 0;
		slot->request = (struct vhost_request){ .type = VIRTIO_BLK_T_FLUSH };
		return submit(load, target, queue, slot);
	}
	if (!load->reading_back) {
		tally->reads += type == VIRTIO_BLK_T_IN;
		tally->writes += type != VIRTIO_BLK_T_IN;
		tally->flushes += type == VIRTIO_BLK_T_FLUSH;
		target->finished_count++;
		tally_add(tally, load->now_ns - load->start_ns, load->now_ns - slot->started_ns);
	}
	slot->next_idle = target->idle[queue];
	target->idle[queue] = slot;
	return 0;
}

/* Returns how many requests had finished, or an error. */
static int service_queue(struct load *load, struct target *target, unsigned queue)
{
	struct vhost_request *request;
	int count = 0, rc;

	while ((rc = vhost_driver_reap(target->driver, queue, &request)) > 0) {
		if (count++ == 0)
			load->now_ns = clock_now_ns();
		rc = finish(load, target, queue, container_of(request, struct slot, request));
		if (rc < 0)
			return rc;
	}
	if (rc < 0)
		return err_set(load->err, rc, "%s finished a request that was not in flight",
			       target->driver->path);
	rc = refill(load, target, queue);
	return rc < 0 ? rc : count;
}

static int service_all(struct load *load)
{
	int total = 0;

	for (size_t i = 0; i < load->plan->socket_count; i++) {
		for (unsigned queue = 0; queue < load->plan->queue_count; queue++) {
			int count = service_queue(load, &load->targets[i], queue);

			if (count < 0)
				return count;
			total |= count;
		}
	}
	return total;
}

static int run_until_idle(struct load *load)
{
	for (;;) {
		int rc = service_all(load);

		if (rc < 0 || (rc == 0 && !load->inflight_count))
			return rc;
		if (rc > 0 || (load->plan->poll && clock_now_ns() - load->now_ns < SPIN_MAX_NS))
			continue;
		rc = vhost_driver_wait_any(load->drivers, load->plan->socket_count, load->plan->timeout_ns,
					   load->err);
		if (rc < 0)
			return rc;
	}
}

static int measure(struct load *load)
{
	const struct plan *plan = load->plan;
	int rc;

	load->start_ns = load->now_ns = clock_now_ns();
	rc = run_until_idle(load);
	for (size_t i = 0; i < plan->socket_count && plan->end_flush && rc == 0; i++) {
		rc = vhost_driver_flush(load->drivers[i], load->err);
		load->tally->flushes++;
	}
	load->tally->elapsed_ns = clock_now_ns() - load->start_ns;
	return rc;
}

static int read_back(struct load *load)
{
	load->reading_back = true;
	for (size_t i = 0; i < load->plan->socket_count; i++)
		load->targets[i].next_block = 0;
	return run_until_idle(load);
}

int load_run(const struct plan *plan, const volatile sig_atomic_t *stop, struct tally *tally, struct err *err)
{
	AUTO_FREE struct target *targets = mem_zalloc(plan->socket_count, sizeof(*targets));
	AUTO_FREE struct vhost_driver **drivers = mem_zalloc(plan->socket_count, sizeof(*drivers));
	struct load load = { plan, stop, tally, targets, drivers, .err = err };
	int rc = 0;

	for (size_t i = 0; i < plan->socket_count && rc == 0; i++) {
		rc = target_open(&targets[i], plan, i, err);
		drivers[i] = targets[i].driver;
	}
	if (rc == 0)
		rc = measure(&load);
	if (rc == 0 && plan->verify)
		rc = read_back(&load);
	for (size_t i = 0; i < plan->socket_count; i++) {
		vec_push(&tally->by_socket, targets[i].finished_count);
		tally->reconnects += drivers[i] ? drivers[i]->reconnects : 0;
		target_release(&targets[i]);
	}
	return rc;
}
