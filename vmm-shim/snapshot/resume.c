/*
 * The pager runs twice: while the state is restored, which touches guest memory, and again beside the guest.
 */
#include "vmm-shim/snapshot/resume.h"

#include <sys/socket.h>
#include <unistd.h>

#include "vmm-shim/channel/frame.h"
#include "vmm-shim/devices/vdisk.h"
#include "vmm-shim/devices/vsock_proxy.h"
#include "vmm-shim/snapshot/wake.h"

/* The pause doubles: an agent that is about to start is found soon, and a guest without one costs little. */
#define WAKE_RETRY_MIN_NS (10 * NS_PER_MS)
#define WAKE_RETRY_MAX_NS NS_PER_S

static void tell_pool_if_ready(const struct resume *resume)
{
	if (resume->pool_fd >= 0 && resume->has_tried_to_wake && !resume->capture->pager)
		send(resume->pool_fd, "", 1, MSG_NOSIGNAL);
}

static void pool_ready(struct watch *watch, uint32_t events)
{
	struct resume *resume = container_of(watch, struct resume, pool_watch);
	char byte;

	(void)events;
	if (read(watch->fd, &byte, 1) != 1)
		machine_end(resume->capture->machine, EXIT_SUCCESS, NULL);
	watch_stop(resume->capture->loop, watch);
}

/* A claim that was sent before this can still be read, and a later one cannot be sent. */
void resume_leave_pool(const struct resume *resume)
{
	if (resume->pool_fd >= 0)
		shutdown(resume->pool_fd, SHUT_RD);
}

static void on_loaded(struct task *task)
{
	struct resume *resume = container_of(task, struct resume, loaded);
	struct capture *capture = resume->capture;

	pager_stop(resume->pager);
	pager_free(resume->pager);
	capture->pager = resume->pager = NULL;
	machine_parts(capture->machine)->ram.is_loading = false;
	for (unsigned i = 0; i < capture->spec->disk_count; i++)
		vdisk_memory_loaded(machine_device(capture->machine, VIRTIO_ID_BLOCK, i));
	waitq_wake(&capture->loaded);
	tell_pool_if_ready(resume);
}

static void pager_finished(void *owner)
{
	struct resume *resume = owner;

	loop_post(resume->capture->loop, &resume->loaded);
}

static void pager_failed(void *owner, const struct err *err)
{
	struct resume *resume = owner;

	resume->failed(resume->owner, err);
}

static void pager_ticked(void *owner)
{
	struct resume *resume = owner;

	resume->tick(resume->owner);
}

/* The guest may have been saved before its agent started, so this retries for as long as no agent listens. */
static void wake(void *arg)
{
	struct resume *resume = arg;
	const struct capture *capture = resume->capture;
	uint64_t pause_ns = WAKE_RETRY_MIN_NS;
	struct err err;
	int rc = capture->spec->has_vsock ? wake_guest(capture->machine, capture->spec, &err) : 0;

	if (rc == 0 || rc == -ECONNREFUSED) {
		resume->has_tried_to_wake = true;
		tell_pool_if_ready(resume);
	}
	while (rc == -ECONNREFUSED) {
		fiber_sleep(pause_ns);
		pause_ns = MIN(2 * pause_ns, WAKE_RETRY_MAX_NS);
		rc = wake_guest(capture->machine, capture->spec, &err);
	}
	/* A guest that had no agent to answer does not need the vsock to go on. */
	if (rc < 0 && !(rc == -ENODEV && resume->has_tried_to_wake)) {
		err_prefix(&err, "the guest cannot take on its new identity");
		machine_end(capture->machine, EXIT_FAILURE, err.text);
	}
}

/* The devices come last, as their interrupts need the interrupt controllers. */
static int restore_state(const struct resume *resume, struct err *err)
{
	struct machine_parts *parts = machine_parts(resume->capture->machine);
	const struct saved_machine *saved = resume->saved;
	int vcpu_fds[VM_CPUS_MAX] = { 0 };
	int rc;

	for (unsigned i = 0; i < saved->spec.cpu_count; i++)
		vcpu_fds[i] = vcpus_fd(parts->vcpus, i);
	rc = cpus_restore(vcpu_fds, saved->cpus, saved->spec.cpu_count, err);
	if (rc == 0)
		rc = board_restore(&parts->kvm, &saved->board, err);
	for (unsigned slot = 0; rc == 0 && slot < parts->device_count; slot++)
		rc = virtio_restore(parts->devices[slot], &saved->devices[slot], err);
	if (rc == 0)
		uart_restore(&parts->uart, &saved->uart);
	return rc;
}

static void set_absent(struct resume *resume)
{
	struct ram *ram = &machine_parts(resume->capture->machine)->ram;
	const struct pageset *stored = &resume->saved->stored;
	uint64_t end = stored->page_count;

	for (struct page_run run = { 0 };
	     (run = pageset_run(stored, run.first + run.count, end, end)).count;) {
		pageset_add(&ram->absent, run);
		pageset_add(&resume->capture->image.stored, run);
	}
	ram->is_loading = true;
}

static void take_fault_fds(const struct machine_parts *parts, struct pager_config *config)
{
	for (unsigned slot = 0; slot < parts->device_count; slot++) {
		if (virtio_is_proxy(parts->devices[slot]))
			config->device_fds[config->device_count++] =
				proxy_take_fault_fd(parts->devices[slot]);
	}
}

int resume_load(struct resume *resume, struct capture *capture, struct err *err)
{
	struct pager_config config = { .image = &capture->image,
				       .eager = resume->eager,
				       .hot = resume->hot.items,
				       .hot_count = resume->hot.len,
				       .faults = resume->faults,
				       .owner = resume,
				       .finished = pager_finished,
				       .failed = pager_failed,
				       .tick = pager_ticked };
	int rc = capture_log_writes(capture, err);

	resume->capture = capture;
	resume->loaded.run = on_loaded;
	set_absent(resume);
	take_fault_fds(machine_parts(capture->machine), &config);
	if (rc == 0)
		rc = pager_new(&config, &resume->pager, err);
	if (rc == 0)
		rc = pager_start(resume->pager, err);
	if (rc < 0)
		return rc;
	capture->pager = resume->pager;
	rc = restore_state(resume, err);
	pager_stop(resume->pager);
	saved_free(resume->saved);
	resume->saved = NULL;
	return rc;
}

int resume_start(struct resume *resume, struct err *err)
{
	const struct capture *capture = resume->capture;

	if (capture->spec->has_vsock)
		vsock_proxy_defer_port(machine_device(capture->machine, VIRTIO_ID_VSOCK, 0), AGENT_PORT);
	fiber_start(capture->loop, wake, resume);
	if (resume->pool_fd >= 0) {
		resume->pool_watch.ready = pool_ready;
		if (watch_start(capture->loop, &resume->pool_watch, resume->pool_fd, EPOLLIN) < 0)
			return err_sys(err, "cannot watch the pool's socket");
		pager_hurry(resume->pager);
	}
	return pager_start(resume->pager, err);
}
