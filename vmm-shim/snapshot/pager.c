/* Keeps up to SLOTS reads in flight over vhost-user, and installs their pages with UFFDIO_COPY. */
#include "vmm-shim/snapshot/pager.h"

#include <linux/userfaultfd.h>
#include <poll.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/check.h"
#include "base/diag.h"
#include "base/mem.h"

/*
 * Just after a restore, the guest needs the CPU more than pages that it has not asked for, so the rest of
 * memory is loaded only after LOAD_REST_AFTER_NS. But SLOW_READS_MAX slow reads in a row suggest that each
 * fault goes to the store, and then it is better to fetch the rest at once, in parallel.
 */
#define LOAD_REST_AFTER_NS (2 * NS_PER_S)
#define SLOW_READ_NS (20 * NS_PER_MS)
#define SLOW_READS_MAX 4
/* How often the owner's tick is called. It is for work that nobody waits for. */
#define TICK_NS NS_PER_S
/* The longest wait for events, and so about the most that finding a restarted daemon adds to a fault. */
#define REDIAL_MS 100
#define SLOT_BYTES (SLOT_PAGES * GUEST_PAGE_BYTES)

enum {
	/* A slot holds one read of up to 256 KiB, so all the slots together take 8 MiB. */
	SLOT_PAGES = 64,
	/* Faults have slots of their own, so that they never wait for a slot behind prefetching. */
	FAULT_SLOTS = 16,
	AHEAD_SLOTS = 16,
	SLOTS = FAULT_SLOTS + AHEAD_SLOTS,
};

struct slot {
	struct vhost_request request;
	struct page_run pages; /* empty while the slot is free */
	uint64_t started_ns;
	bool is_alone; /* no other read was in flight, so its duration measures the store */
};

struct pager {
	struct pager_config config;
	const struct ram *ram;
	struct vhost_driver *driver; /* NULL once it has finished */
	int fault_fd, wake_fd;
	pthread_t thread;
	bool has_thread, is_disconnected;
	atomic_bool stopping, hurried;

	struct pageset asked;
	struct slot slots[SLOTS]; /* the first FAULT_SLOTS are for faults */
	unsigned busy_count, slow_reads;
	size_t hot_index;
	uint64_t hot_page, rest_page;
	uint64_t rest_due_ns, tick_due_ns;
};

static struct uffdio_range range_of(const struct pager *pager, struct page_run pages)
{
	return (struct uffdio_range){ (uintptr_t)pager->ram->base + pages.first * GUEST_PAGE_BYTES,
				      pages.count * GUEST_PAGE_BYTES };
}

static struct slot *find_free_slot(struct pager *pager, unsigned first, unsigned end)
{
	for (struct slot *slot = pager->slots + first; slot < pager->slots + end; slot++) {
		if (!slot->pages.count)
			return slot;
	}
	return NULL;
}

static void ask(struct pager *pager, struct slot *slot, struct page_run pages)
{
	ASSERT(!slot->pages.count && pages.count <= SLOT_PAGES);
	*slot = (struct slot){
		.request = { .type = VIRTIO_BLK_T_IN,
			     .offset_bytes =
				     pager->config.image->pages_offset + pages.first * GUEST_PAGE_BYTES,
			     .len_bytes = pages.count * GUEST_PAGE_BYTES,
			     .data = pager->driver->buffer + (size_t)(slot - pager->slots) * SLOT_BYTES },
		.pages = pages,
		.started_ns = clock_now_ns(),
		.is_alone = !pager->busy_count,
	};
	pageset_add(&pager->asked, pages);
	pager->busy_count++;
	vhost_driver_submit(pager->driver, 0, &slot->request);
}

static bool is_wanted(const struct pager *pager, uint64_t page)
{
	return pageset_has(&pager->ram->absent, page) && !pageset_has(&pager->asked, page);
}

/*
 * Returns the next run to read: from the first wanted page to the last wanted one that fits in a slot. Holes
 * between them are read too, as they cost next to nothing.
 */
static struct page_run find_wanted(const struct pager *pager, uint64_t from, uint64_t end)
{
	uint64_t first = from;

	while ((first = pageset_find(&pager->ram->absent, first, end)) < end && !is_wanted(pager, first))
		first++;
	end = pageset_find(&pager->asked, first, MIN(first + SLOT_PAGES, end));
	while (end > first && !is_wanted(pager, end - 1))
		end--;
	return (struct page_run){ first, end - first };
}

static void record_fault(struct fault_log *log, uint64_t cluster)
{
	uint32_t count = log->count;

	if (count < PAGER_FAULTS_MAX) {
		log->clusters[count] = (uint32_t)cluster;
		log->count = count + 1;
	}
}

/* Pages are filled only through our own mapping. A device process that is woken finds them in the file. */
static void wake_devices(const struct pager *pager, struct uffdio_range range)
{
	for (unsigned i = 0; i < pager->config.device_count; i++)
		ioctl(pager->config.device_fds[i], UFFDIO_WAKE, &range);
}

/* The kernel stops at the first page that is present, and leaves that page unchanged. */
static void fill_with_zeroes(struct pager *pager, struct page_run pages)
{
	struct uffdio_zeropage zeroes = { .range = range_of(pager, pages) };

	if (ioctl(pager->fault_fd, UFFDIO_ZEROPAGE, &zeroes) < 0)
		ioctl(pager->fault_fd, UFFDIO_WAKE, &zeroes.range);
	wake_devices(pager, zeroes.range);
}

static void serve_fault(struct pager *pager, struct slot *slot, uint64_t page)
{
	uint64_t first = page - page % PAGER_CLUSTER_PAGES, end = first + PAGER_CLUSTER_PAGES;
	struct page_run pages;

	if (!pageset_has(&pager->ram->absent, page)) {
		fill_with_zeroes(pager, (struct page_run){
						page, pageset_find(&pager->ram->absent, page, end) - page });
		return;
	}
	record_fault(pager->config.faults, page / PAGER_CLUSTER_PAGES);
	if (pageset_has(&pager->asked, page))
		return;
	do
		pages = find_wanted(pager, first, end);
	while (pages.count && (first = pages.first + pages.count) <= page);
	/* The balloon may have released the page just now, and then it is no longer wanted. */
	if (pages.count && pages.first <= page)
		ask(pager, slot, pages);
	else
		fill_with_zeroes(pager, (struct page_run){ page, 1 });
}

/* Faults for which there is no free slot stay queued in the kernel. */
static void serve_faults(struct pager *pager, int fault_fd)
{
	struct uffd_msg message;
	struct slot *slot;

	for (unsigned turn = 0; turn < FAULT_SLOTS && (slot = find_free_slot(pager, 0, FAULT_SLOTS)) &&
				read(fault_fd, &message, sizeof(message)) == sizeof(message);
	     turn++) {
		uint64_t offset = message.arg.pagefault.address - (uintptr_t)pager->ram->base;

		/* A device process may have moved its mapping. */
		if (offset < pager->ram->size_bytes)
			serve_fault(pager, slot, offset / GUEST_PAGE_BYTES);
	}
}

static bool may_load_rest(const struct pager *pager)
{
	return pager->hurried || pager->slow_reads >= SLOW_READS_MAX || clock_now_ns() >= pager->rest_due_ns;
}

static struct page_run choose_ahead(struct pager *pager)
{
	struct page_run pages = { 0 };

	for (; pager->hot_index < pager->config.hot_count; pager->hot_index++, pager->hot_page = 0) {
		struct page_run hot = pager->config.hot[pager->hot_index];

		pages = find_wanted(pager, MAX(hot.first, pager->hot_page), hot.first + hot.count);
		pager->hot_page = pages.first + pages.count;
		if (pages.count)
			return pages;
	}
	if (may_load_rest(pager)) {
		pages = find_wanted(pager, pager->rest_page, pager->asked.page_count);
		pager->rest_page = pages.first + pages.count;
	}
	return pages;
}

static void read_ahead(struct pager *pager)
{
	struct page_run pages;
	struct slot *slot;

	while ((slot = find_free_slot(pager, FAULT_SLOTS, SLOTS)) && (pages = choose_ahead(pager)).count)
		ask(pager, slot, pages);
}

/* Copies pages into guest memory. Returns how many were copied, which may be none, or a negative errno. */
static int64_t put_pages(const struct pager *pager, struct page_run pages, const uint8_t *data)
{
	struct uffdio_range range = range_of(pager, pages);
	struct uffdio_copy copy = { range.start, (uintptr_t)data, range.len, UFFDIO_COPY_MODE_DONTWAKE };

	if (pager->fault_fd < 0)
		copy.copy = pwrite(pager->ram->fd, data, range.len, (off_t)(pages.first * GUEST_PAGE_BYTES));
	else
		ioctl(pager->fault_fd, UFFDIO_COPY, &copy);
	if (copy.copy > 0)
		return copy.copy / (int64_t)GUEST_PAGE_BYTES;
	return errno == EAGAIN ? 0 : -errno;
}

static int install(struct pager *pager, struct slot *slot, struct err *err)
{
	const struct pageset *absent = &pager->ram->absent;
	struct uffdio_range range = range_of(pager, slot->pages);
	uint64_t first = slot->pages.first, end = first + slot->pages.count;
	const uint8_t *data = slot->request.data;

	if (slot->request.res < 0)
		return err_set(err, -EIO, "the daemon cannot read a part of it; its log says why");
	for (struct page_run run = { first, 0 };
	     (run = pageset_run(absent, run.first + run.count, end, SLOT_PAGES)).count;) {
		int64_t done = put_pages(pager, run, data + (run.first - first) * GUEST_PAGE_BYTES);

		/*
		 * Only this thread fills pages through our mapping, so another mapping must have filled this
		 * one.
		 */
		if (done == -EEXIST)
			return err_set(err, -EEXIST,
				       "a page was filled before it was loaded, perhaps because the host "
				       "uses huge pages for shared memory; restore with --eager");
		if (done < 0)
			return err_set(err, (int)done, "%s", strerrordesc_np((int)-done));
		run.count = (uint64_t)done;
		pageset_remove(absent, run);
	}
	if (pager->fault_fd >= 0)
		ioctl(pager->fault_fd, UFFDIO_WAKE, &range);
	wake_devices(pager, range);
	for (uint64_t page = first; page < end; page++) {
		if (pageset_has(&pager->config.image->stored, page))
			image_record_page(pager->config.image, page,
					  data + (page - first) * GUEST_PAGE_BYTES);
	}
	if (slot->is_alone && pager->slow_reads < SLOW_READS_MAX)
		pager->slow_reads =
			clock_now_ns() - slot->started_ns > SLOW_READ_NS ? pager->slow_reads + 1 : 0;
	slot->pages.count = 0;
	pager->busy_count--;
	return 0;
}

static int install_all(struct pager *pager, struct err *err)
{
	struct vhost_request *request;
	int rc;

	while ((rc = vhost_driver_reap(pager->driver, 0, &request)) > 0) {
		rc = install(pager, container_of(request, struct slot, request), err);
		if (rc < 0)
			return rc;
	}
	return rc < 0 ? err_set(err, rc, "the daemon answered a request that was not made") : 0;
}

/* Nothing is submitted again: the restarted daemon finds the unfinished requests in the ring. */
static void redial(struct pager *pager)
{
	if (!pager->is_disconnected)
		diag_warn("the memory volume's daemon has gone; the guest waits for the pages that it lacks");
	pager->is_disconnected =
		vhost_driver_try_reconnect(pager->driver, VHOST_RECONNECT_LIKE_QEMU, NULL) < 0;
	if (!pager->is_disconnected)
		vhost_driver_kick(pager->driver, 0);
}

static void wait_for_events(struct pager *pager)
{
	enum {
		CALL,
		WAKE,
		HANGUP,
		FAULTS
	};
	struct driver_ring *ring = &pager->driver->rings[0];
	struct pollfd fds[FAULTS + 1 + PAGER_DEVICES_MAX] = {
		[CALL] = { .fd = ring->call_fd, .events = POLLIN },
		[WAKE] = { .fd = pager->wake_fd, .events = POLLIN },
		[HANGUP] = { .fd = pager->is_disconnected ? -1 : pager->driver->front.fd,
			     .events = POLLRDHUP },
		[FAULTS] = { .fd = pager->fault_fd, .events = POLLIN },
	};
	size_t fd_count =
		find_free_slot(pager, 0, FAULT_SLOTS) ? FAULTS + 1 + pager->config.device_count : FAULTS;
	eventfd_t count;

	for (unsigned i = 0; i < pager->config.device_count; i++)
		fds[FAULTS + 1 + i] = (struct pollfd){ .fd = pager->config.device_fds[i], .events = POLLIN };
	poll(fds, fd_count, driver_ring_arm(ring) ? 0 : REDIAL_MS);
	for (size_t i = 0; i < fd_count; i++) {
		if (fds[i].revents && i >= FAULTS)
			serve_faults(pager, fds[i].fd);
		else if (fds[i].revents && i != HANGUP)
			eventfd_read(fds[i].fd, &count);
	}
	if (fds[HANGUP].revents || pager->is_disconnected)
		redial(pager);
}

/* Closing a userfaultfd wakes any thread that is still faulting, which then finds an ordinary hole. */
static void close_fault_fds(struct pager *pager)
{
	cleanup_close(&pager->fault_fd);
	pager->fault_fd = -1;
	while (pager->config.device_count)
		cleanup_close(&pager->config.device_fds[--pager->config.device_count]);
}

static void finish(struct pager *pager)
{
	vhost_driver_close(pager->driver);
	pager->driver = NULL;
	close_fault_fds(pager);
	pageset_free(&pager->asked);
	pager->config.faults->is_complete = true;
	pager->config.finished(pager->config.owner);
}

static void *pager_main(void *arg)
{
	struct pager *pager = arg;
	struct err err;

	pthread_setname_np(pthread_self(), "pager");
	while (pager->driver && !pager->stopping) {
		if (install_all(pager, &err) < 0) {
			err_prefix(&err, "cannot load the guest's memory");
			pager->config.failed(pager->config.owner, &err);
			break;
		}
		read_ahead(pager);
		if (pager->rest_page == pager->asked.page_count && !pager->busy_count) {
			finish(pager);
			break;
		}
		vhost_driver_kick(pager->driver, 0);
		if (clock_now_ns() >= pager->tick_due_ns) {
			pager->tick_due_ns = clock_now_ns() + TICK_NS;
			pager->config.tick(pager->config.owner);
		}
		wait_for_events(pager);
	}
	return NULL;
}

/* Unless the faults of every mapping can be caught, none are, and the pager is eager. */
static void watch_faults(struct pager *pager)
{
	bool has_all;

	pager->fault_fd = pager->config.eager ? -1 : ram_watch_faults(pager->ram);
	has_all = pager->fault_fd >= 0;
	for (unsigned i = 0; i < pager->config.device_count; i++)
		has_all &= pager->config.device_fds[i] >= 0;
	if (has_all)
		return;
	close_fault_fds(pager);
	if (!pager->config.eager)
		diag_info(
			"loading all memory first, as userfaultfd is not permitted; give this user access to "
			"/dev/userfaultfd to restore faster");
}

int pager_new(const struct pager_config *config, struct pager **out, struct err *err)
{
	const struct image *image = config->image;
	/* A request may take three descriptors. */
	struct vhost_driver_options options = { .queue_size = 4 * SLOTS,
						.buffer_bytes = SLOTS * SLOT_BYTES,
						.dial = image->source.dial,
						.owner = image->source.owner };
	struct pager *pager = NEW(struct pager);
	int rc;

	pager->config = *config;
	pager->ram = image->ram;
	pager->asked = pageset_new(image->stored.page_count);
	watch_faults(pager);
	pager->hurried = pager->fault_fd < 0;
	pager->rest_due_ns = clock_now_ns() + LOAD_REST_AFTER_NS;
	pager->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (pager->wake_fd < 0)
		rc = err_sys(err, "cannot make an eventfd");
	else
		rc = vhost_driver_open("the memory volume", &options, &pager->driver, err);
	if (rc < 0)
		pager_free(pager);
	else
		*out = pager;
	return rc;
}

void pager_free(struct pager *pager)
{
	ASSERT(!pager->has_thread);
	vhost_driver_close(pager->driver);
	close_fault_fds(pager);
	cleanup_close(&pager->wake_fd);
	pageset_free(&pager->asked);
	free(pager);
}

static void join(struct pager *pager)
{
	if (pager->has_thread)
		pthread_join(pager->thread, NULL);
	pager->has_thread = false;
}

int pager_start(struct pager *pager, struct err *err)
{
	bool is_eager = pager->fault_fd < 0;
	int failure;

	pager->stopping = false;
	failure = pthread_create(&pager->thread, NULL, pager_main, pager);
	if (failure)
		return err_set(err, -failure, "cannot start the pager's thread: %s", strerror(failure));
	pager->has_thread = true;
	if (is_eager)
		join(pager);
	return 0;
}

void pager_stop(struct pager *pager)
{
	pager->stopping = true;
	eventfd_write(pager->wake_fd, 1);
	join(pager);
}

void pager_hurry(struct pager *pager)
{
	pager->hurried = true;
	eventfd_write(pager->wake_fd, 1);
}
