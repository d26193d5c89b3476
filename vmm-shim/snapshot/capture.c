/*
 * Each command runs in a fiber on the loop, and offloads the blocking copies to a worker. write_all has the
 * steps of a snapshot in order.
 */
#include "vmm-shim/snapshot/capture.h"

#include <unistd.h>

#include "base/check.h"
#include "base/mem.h"
#include "base/units.h"
#include "vmm-shim/channel/frame.h"
#include "vmm-shim/devices/vdisk.h"

/* Bounds how long a snapshot stalls the guest's I/O while the daemon or the store is down. */
#define DRAIN_TIMEOUT_NS (30 * NS_PER_S)

enum {
	/* More passes would shorten the pause of a busy guest, but write its busiest pages more often. */
	PASSES_MAX = 8,
	/* With only this many dirty pages, 512 KiB, another pass would hardly shorten the pause. */
	FEW_PAGES = 128,
};

struct job {
	struct capture *capture;
	int (*step)(struct capture *capture, struct err *err);
	struct err *err;
	int result;
};

static void run_job(void *arg)
{
	struct job *job = arg;

	job->result = job->step(job->capture, job->err);
}

static int offload(struct capture *capture, int (*step)(struct capture *, struct err *), struct err *err)
{
	struct job job = { capture, step, err, 0 };

	fiber_offload(WORK_BLOCKING, run_job, &job);
	return job.result;
}

static int step_open(struct capture *capture, struct err *err)
{
	return image_open(&capture->image, err);
}

/* Also syncs, so that less is left to sync while the disks are held. */
static int step_copy_early(struct capture *capture, struct err *err)
{
	int rc = image_copy(&capture->image, err);

	return rc < 0 ? rc : image_flush(&capture->image, err);
}

static int step_copy_last(struct capture *capture, struct err *err)
{
	return image_copy(&capture->image, err);
}

static int step_write_state(struct capture *capture, struct err *err)
{
	return image_write_state(&capture->image, capture->saved, err);
}

static struct virtio *disk_of(const struct capture *capture, unsigned index)
{
	return machine_device(capture->machine, VIRTIO_ID_BLOCK, index);
}

static void release_disks(struct capture *capture)
{
	for (unsigned i = 0; i < capture->spec->disk_count; i++)
		vdisk_hold(disk_of(capture, i), false);
	capture->report.held_ns = clock_now_ns() - capture->held_since_ns;
	capture->held_since_ns = 0;
}

/* The guest keeps running while its disks drain, which may take long if a read is waiting for the store. */
static int hold_disks(struct capture *capture, struct err *err)
{
	capture->held_since_ns = clock_now_ns();
	for (unsigned i = 0; i < capture->spec->disk_count; i++)
		vdisk_hold(disk_of(capture, i), true);
	for (unsigned i = 0; i < capture->spec->disk_count; i++) {
		if (!vdisk_await_drained(disk_of(capture, i), DRAIN_TIMEOUT_NS))
			return err_set(err, -ETIMEDOUT,
				       "disk %s has not finished its requests within %s; its daemon or the "
				       "store may be down",
				       capture->spec->disks[i].id, duration_text(DRAIN_TIMEOUT_NS).text);
	}
	return 0;
}

int capture_log_writes(struct capture *capture, struct err *err)
{
	const struct machine_parts *parts = machine_parts(capture->machine);
	int rc = kvm_log_writes(&parts->kvm, &parts->ram, err);

	for (unsigned i = 0; rc == 0 && i < capture->spec->disk_count; i++)
		rc = vdisk_log_writes(disk_of(capture, i), err);
	capture->logs_writes = rc == 0;
	return rc;
}

/* Restarts the disks' rings by holding and releasing them, so that the back ends begin to log. */
static int begin_logging(struct capture *capture, struct err *err)
{
	int rc = capture_log_writes(capture, err);

	if (rc < 0)
		return rc;
	rc = hold_disks(capture, err);
	release_disks(capture);
	capture->logs_writes = rc == 0;
	return rc;
}

/*
 * A device records a page after it has written it, so a write that this misses is found the next time. The
 * last time, all devices are held.
 */
static int gather_dirty(struct capture *capture, struct err *err)
{
	const struct machine_parts *parts = machine_parts(capture->machine);

	ram_take_written(&parts->ram, &capture->image.dirty);
	return kvm_take_written(&parts->kvm, &parts->ram, &capture->image.dirty, err);
}

/*
 * Copies dirty pages while the guest runs, for as long as each pass shrinks the set by at least a quarter.
 */
static int copy_early(struct capture *capture, struct err *err)
{
	uint64_t before = UINT64_MAX;

	for (unsigned pass = 0; pass < PASSES_MAX; pass++) {
		int rc = gather_dirty(capture, err);
		uint64_t count = pageset_count(&capture->image.dirty);

		if (rc == 0)
			rc = offload(capture, step_copy_early, err);
		if (rc < 0 || count <= FEW_PAGES || count > before - before / 4)
			return rc;
		before = count;
	}
	return 0;
}

static void hold_own_devices(struct capture *capture, bool held)
{
	const struct machine_parts *parts = machine_parts(capture->machine);

	for (unsigned slot = capture->spec->disk_count; slot < parts->device_count; slot++)
		virtio_hold(parts->devices[slot], held);
}

static int save_state(struct capture *capture, struct err *err)
{
	struct machine_parts *parts = machine_parts(capture->machine);
	struct saved_machine *saved = capture->saved;
	int rc = 0;

	saved->spec = *capture->spec;
	saved->device_count = parts->device_count;
	for (unsigned slot = 0; slot < parts->device_count; slot++)
		virtio_save(parts->devices[slot], &saved->devices[slot]);
	uart_save(&parts->uart, &saved->uart);
	for (unsigned i = 0; rc == 0 && i < capture->spec->cpu_count; i++)
		rc = cpu_save(vcpus_fd(parts->vcpus, i), capture->msrs, &saved->cpus[i], err);
	return rc < 0 ? rc : board_save(&parts->kvm, &saved->board, err);
}

static void run_on(struct capture *capture)
{
	capture->stays_paused = false;
	hold_own_devices(capture, false);
	machine_resume(capture->machine, PAUSE_FOR_SNAPSHOT);
}

/* Reading a vCPU's state makes KVM write to guest memory, so the dirty pages are gathered after that. */
static int take_instant(struct capture *capture, struct err *err)
{
	uint64_t start_ns;
	int rc;

	/* This comes before the pause, as a device process may be slow to answer. */
	hold_own_devices(capture, true);
	start_ns = clock_now_ns();
	rc = machine_pause(capture->machine, PAUSE_FOR_SNAPSHOT, err);
	ASSERT(capture->held_since_ns); /* the disks must not change memory or get ahead of it */
	if (rc == 0)
		rc = save_state(capture, err);
	if (rc == 0)
		rc = gather_dirty(capture, err);
	if (rc == 0)
		rc = offload(capture, step_copy_last, err);
	if (rc < 0 || !capture->stays_paused)
		run_on(capture);
	capture->report.paused_ns = clock_now_ns() - start_ns;
	return rc;
}

static int write_all(struct capture *capture, struct err *err)
{
	int rc = offload(capture, step_open, err);

	if (rc == 0)
		rc = copy_early(capture, err);
	if (rc == 0)
		rc = hold_disks(capture, err);
	if (rc == 0)
		rc = take_instant(capture, err);
	return rc < 0 ? rc : offload(capture, step_write_state, err);
}

static void release(struct capture *capture)
{
	if (capture->held_since_ns)
		release_disks(capture);
	capture->report.written_bytes = capture->image.written_bytes;
	image_close(&capture->image);
	saved_free(capture->saved);
	capture->saved = NULL;
}

static int take(struct capture *capture, bool from_scratch, struct err *err)
{
	int rc;

	while (capture->pager) {
		pager_hurry(capture->pager);
		fiber_wait(&capture->loaded);
	}
	if (from_scratch)
		image_start_over(&capture->image);
	rc = capture->logs_writes ? 0 : begin_logging(capture, err);
	if (rc < 0)
		return rc;
	ASSERT(!machine_parts(capture->machine)->ram.is_loading); /* absent pages would be saved as zeroes */
	capture->saved = NEW(struct saved_machine);
	capture->saved->cpus = mem_zalloc(capture->spec->cpu_count, sizeof(*capture->saved->cpus));
	rc = write_all(capture, err);
	if (rc < 0)
		release(capture);
	return rc;
}

/*
 * If the service dies while the disks are held, the daemon may still be about to snapshot them. Releasing
 * them could then put them ahead of the saved memory, so the machine ends instead.
 */
static void serve_command(void *arg)
{
	struct capture *capture = arg;
	int fd = capture->link.fd;
	char command = 0;
	struct err err;

	if (read(fd, &command, 1) != 1) {
		if (capture->held_since_ns)
			machine_end(capture->machine, EXIT_FAILURE,
				    "blkvm-warden died during a snapshot; ending the machine to keep that "
				    "snapshot consistent");
		else if (capture->needs_service)
			machine_end(
				capture->machine, EXIT_FAILURE,
				"blkvm-warden has died, so the sandbox can no longer be saved; ending it");
		return;
	}
	if (command == CAPTURE_IS_PAUSED) {
		frame_send(fd, FRAME_DONE, &(uint8_t){ machine_is_paused(capture->machine) }, 1);
	} else if (command == CAPTURE_END) {
		machine_end(capture->machine, EXIT_FAILURE, NULL);
	} else if (command == CAPTURE_STAY_PAUSED) {
		capture->stays_paused = true;
		frame_send(fd, FRAME_DONE, NULL, 0);
	} else if (command == CAPTURE_RUN_ON) {
		run_on(capture);
		frame_send(fd, FRAME_DONE, NULL, 0);
	} else if (command == CAPTURE_RELEASE) {
		release(capture);
		frame_send(fd, FRAME_DONE, &capture->report, sizeof(capture->report));
	} else if (take(capture, command == CAPTURE_ALL, &err) < 0) {
		frame_send_text(fd, FRAME_FAILED, err.text);
	} else if (frame_send(fd, FRAME_DONE, NULL, 0) < 0) {
		release(capture); /* the service died before it could ask the daemon for the snapshot */
	}
	watch_start(capture->loop, &capture->link, fd, EPOLLIN);
}

static void link_ready(struct watch *watch, uint32_t events)
{
	struct capture *capture = container_of(watch, struct capture, link);

	(void)events;
	watch_stop(capture->loop, watch);
	fiber_start(capture->loop, serve_command, capture);
}

int capture_init(struct capture *capture, struct image_source source, int link_fd, struct err *err)
{
	const struct machine_parts *parts = machine_parts(capture->machine);

	image_init(&capture->image, &parts->ram, source, loop_random_u64(capture->loop));
	capture->msrs = NEW(struct cpu_msrs);
	capture->link.ready = link_ready;
	if (watch_start(capture->loop, &capture->link, link_fd, EPOLLIN) < 0)
		return err_sys(err, "cannot watch the snapshot service's socket");
	return msrs_list(&parts->kvm, vcpus_fd(parts->vcpus, 0), capture->msrs, err);
}
