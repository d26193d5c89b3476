/*
 * Receives through a buffer that holds one frame. It transmits to a tap straight from guest memory, and to
 * passt from a copy, which is what the filter judges. passt needs no help with offloads: it checks no
 * checksum of TCP or UDP, and takes a segment of any size.
 */
#include "vmm-shim/devices/nic.h"

#include <fcntl.h>
#include <linux/if_tun.h>
#include <linux/virtio_net.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/diag.h"
#include "base/mem.h"
#include "vmm-shim/net/answer.h"
#include "vmm-shim/net/stream.h"

enum {
	QUEUE_RECEIVE,
	QUEUE_TRANSMIT,
	QUEUES
};

enum {
	HEADER_BYTES = sizeof(struct virtio_net_hdr_v1),
	FRAME_BYTES_MAX = HEADER_BYTES + ETH_HLEN + 4 + 65536, /* an unsegmented frame with a VLAN tag */
	REFUSALS_LOGGED_MAX = 10, /* so that a guest cannot fill the host's log */
};

/* What only an interface on passt has. */
struct user_link {
	struct net_policy policy;
	struct stream_buffer in, out;
	struct handshakes handshakes;
	struct ip_address logged[REFUSALS_LOGGED_MAX];
	unsigned logged_count;
};

struct nic {
	struct virtio device;
	int fd;
	struct user_link *user; /* NULL on a tap */
	struct watch watch;
	struct task receive_more;
	size_t frame_bytes; /* length of the frame that waits for the guest's buffers, or 0 */
	uint8_t frame[FRAME_BYTES_MAX];
};

static struct nic *nic_of(struct virtio *device)
{
	return container_of(device, struct nic, device);
}

/*
 * Copies a frame and its header to the guest, or drops it if it can never fit. Returns false if it must wait
 * for buffers.
 */
static bool deliver(struct virtio *device, const uint8_t *frame, size_t len)
{
	struct devq *queue = &device->queues[QUEUE_RECEIVE];
	uint32_t chains_max = virtio_has(device, VIRTIO_NET_F_MRG_RXBUF) ? queue->state.size : 1;
	struct devq_chain first, later;
	uint16_t count = 0;

	for (size_t done = 0, step; done < len; done += step, count++) {
		struct devq_chain *chain = count ? &later : &first;
		bool never_fits = count > 0 && count == chains_max;

		if (never_fits || !virtio_pop(device, QUEUE_RECEIVE, chain)) {
			devq_rewind(queue, count);
			return never_fits;
		}
		if (chain->writable_bytes < HEADER_BYTES) {
			virtio_fail(device, "a receive buffer has no room for a header");
			return false;
		}
		step = MIN(len - done, chain->writable_bytes);
		iov_scatter(&chain->writable, 0, frame + done, step);
		devq_push(queue, chain, step);
	}
	iov_scatter(&first.writable, offsetof(struct virtio_net_hdr_v1, num_buffers), &count, sizeof(count));
	/* A snapshot may have copied the header since it was pushed. */
	devq_record_written(queue, &first, HEADER_BYTES);
	return true;
}

/* Returns the length of the frame with its header, or a negative errno. On passt, the header stays zero. */
static ssize_t read_frame(struct nic *nic)
{
	ssize_t got;

	if (!nic->user) {
		got = read(nic->fd, nic->frame, sizeof(nic->frame));
		return got < 0 ? -errno : got;
	}
	got = stream_read_frame(&nic->user->in, nic->fd);
	if (got < 0)
		return got;
	memcpy(nic->frame + HEADER_BYTES, stream_frame(&nic->user->in), (size_t)got);
	return HEADER_BYTES + got;
}

static bool fetch_frame(struct nic *nic)
{
	ssize_t got = read_frame(nic);

	if (got < 0 && got != -EAGAIN && nic->watch.active) {
		diag_warn("the guest's network is down: %s",
			  nic->user ? "passt has ended" : "its tap device is gone");
		watch_stop(nic->device.loop, &nic->watch);
	}
	nic->frame_bytes = got > HEADER_BYTES ? (size_t)got : 0;
	return got > 0;
}

/*
 * The watch is edge-triggered, so this must go on until there is nothing to read, or until the guest is out
 * of buffers and will kick us when it adds more.
 */
static void receive(struct nic *nic)
{
	unsigned turns = 0;

	while (virtio_is_running(&nic->device) && (nic->frame_bytes || fetch_frame(nic))) {
		if (nic->frame_bytes && !deliver(&nic->device, nic->frame, nic->frame_bytes))
			break;
		nic->frame_bytes = 0;
		if (++turns == DEVQ_SIZE_MAX) {
			loop_defer(nic->device.loop, &nic->receive_more);
			break;
		}
	}
	virtio_publish(&nic->device);
}

static void log_refusal(struct user_link *user, struct ip_address address)
{
	for (unsigned i = 0; i < user->logged_count; i++) {
		if (ip_equal(user->logged[i], address))
			return;
	}
	/* If the policy allows it, this was a request that the name server does not take. */
	if (user->logged_count == REFUSALS_LOGGED_MAX || policy_allows(&user->policy, address))
		return;
	user->logged[user->logged_count++] = address;
	diag_info("the guest may not reach %s; see --allow%s", ip_text(address).text,
		  user->logged_count == REFUSALS_LOGGED_MAX ? ". No more refusals are logged" : "");
}

/* Returns whether the frame passed the filter. If the guest has no buffer for our answer, it will ask again.
 */
static bool send_to_passt(struct nic *nic, struct devq_chain *chain)
{
	struct user_link *user = nic->user;
	size_t len = chain->readable_bytes - HEADER_BYTES, answer_bytes = 0;
	uint8_t *frame = stream_frame(&user->out), answer[HEADER_BYTES + ANSWER_BYTES_MAX] = { 0 };
	enum filter_verdict verdict;
	struct packet packet;

	if (len > STREAM_FRAME_BYTES_MAX)
		return false;
	iov_gather(&chain->readable, HEADER_BYTES, frame, len);
	verdict = filter_judge(&user->policy, frame, len, &packet);
	if (verdict == FILTER_PASS) {
		stream_queue_frame(&user->out, len);
		answer_bytes = answer_handshake(&user->policy, &user->handshakes, frame, &packet,
						answer + HEADER_BYTES);
	} else if (verdict == FILTER_REFUSE) {
		log_refusal(user, packet.to);
		answer_bytes = answer_refusal(&user->policy, frame, &packet, answer + HEADER_BYTES);
	}
	if (answer_bytes)
		deliver(&nic->device, answer, HEADER_BYTES + answer_bytes);
	return verdict == FILTER_PASS;
}

static bool send_frame(struct nic *nic, struct devq_chain *chain)
{
	if (chain->readable_bytes <= HEADER_BYTES || chain->readable_bytes > FRAME_BYTES_MAX)
		return false;
	return nic->user ? send_to_passt(nic, chain)
			 : writev(nic->fd, chain->readable.iov, (int)chain->readable.count) >= 0;
}

/* While passt's socket is full, the guest's frames wait in its queue, and the watch tells us of room. */
static void transmit(struct nic *nic)
{
	struct virtio *device = &nic->device;
	struct devq_chain chain;

	for (unsigned i = 0; (!nic->user || stream_flush_frame(&nic->user->out, nic->fd)) &&
			     i < DEVQ_SIZE_MAX && virtio_pop(device, QUEUE_TRANSMIT, &chain);
	     i++) {
		if (!send_frame(nic, &chain))
			diag_debug("dropped a frame of %zu bytes from the guest", chain.readable_bytes);
		devq_push(&device->queues[QUEUE_TRANSMIT], &chain, 0);
	}
	virtio_publish(device);
}

static void kicked(struct virtio *device, unsigned queue)
{
	if (queue == QUEUE_RECEIVE)
		receive(nic_of(device));
	else
		transmit(nic_of(device));
}

static void link_ready(struct watch *watch, uint32_t events)
{
	struct nic *nic = container_of(watch, struct nic, watch);

	if (nic->user && (events & (EPOLLOUT | EPOLLHUP)))
		transmit(nic);
	receive(nic);
}

static void receive_more(struct task *task)
{
	receive(container_of(task, struct nic, receive_more));
}

static void start(struct virtio *device)
{
	unsigned long offloads = 0;

	if (virtio_has(device, VIRTIO_NET_F_GUEST_CSUM))
		offloads = TUN_F_CSUM | (virtio_has(device, VIRTIO_NET_F_GUEST_TSO4) ? TUN_F_TSO4 : 0) |
			   (virtio_has(device, VIRTIO_NET_F_GUEST_TSO6) ? TUN_F_TSO6 : 0);
	if (!nic_of(device)->user)
		ioctl(nic_of(device)->fd, TUNSETOFFLOAD, offloads);
	nic_of(device)->frame_bytes = 0;
}

static void release(struct virtio *device)
{
	struct nic *nic = nic_of(device);

	task_cancel(&nic->receive_more);
	watch_stop(device->loop, &nic->watch);
	cleanup_close(&nic->fd);
	free(nic->user);
	free(nic);
}

int nic_new(struct loop *loop, const struct ram *ram, int fd, const struct net_policy *policy,
	    const uint8_t mac[ETH_ALEN], struct virtio **out, struct err *err)
{
	static const struct virtio_kind kind = {
		.name = "network", .id = VIRTIO_ID_NET, .start = start, .kicked = kicked, .free = release
	};
	struct nic *nic = NEW(struct nic);
	int rc;

	nic->fd = fd;
	if (policy) {
		nic->user = NEW(struct user_link);
		nic->user->policy = *policy;
	}
	nic->watch.ready = link_ready;
	nic->receive_more.run = receive_more;
	nic->device = (struct virtio){
		.kind = &kind,
		.loop = loop,
		.ram = ram,
		.features = FEATURE(VIRTIO_NET_F_CSUM) | FEATURE(VIRTIO_NET_F_HOST_TSO4) |
			    FEATURE(VIRTIO_NET_F_HOST_TSO6) | FEATURE(VIRTIO_NET_F_GUEST_CSUM) |
			    FEATURE(VIRTIO_NET_F_GUEST_TSO4) | FEATURE(VIRTIO_NET_F_GUEST_TSO6) |
			    FEATURE(VIRTIO_NET_F_MRG_RXBUF) |
			    (mem_is_zero(mac, ETH_ALEN) ? 0 : FEATURE(VIRTIO_NET_F_MAC)),
		.queue_count = QUEUES,
	};
	rc = virtio_init(&nic->device, err);
	if (rc == 0 && fd >= 0 &&
	    watch_start(loop, &nic->watch, fd, EPOLLIN | EPOLLET | (policy ? EPOLLOUT : 0)) < 0)
		rc = err_sys(err, "cannot watch the network's descriptor");
	if (rc < 0) {
		virtio_free(&nic->device);
		return rc;
	}
	virtio_set_config(&nic->device, mac, ETH_ALEN);
	*out = &nic->device;
	return 0;
}

int tap_open(const char *name, struct err *err)
{
	struct ifreq request = { .ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR };
	int header_bytes = HEADER_BYTES, fd, rc;

	/* For a misspelt name, TUNSETIFF would give root a new device that is connected to nothing. */
	if (!STR_SET(request.ifr_name, name) || if_nametoindex(name) == 0)
		return err_set(err, -ENODEV,
			       "there is no tap device %s; make it with `ip tuntap add %s mode tap`", name,
			       name);
	fd = open("/dev/net/tun", O_RDWR | O_NONBLOCK | O_CLOEXEC);
	if (fd < 0)
		return err_sys(err, "cannot open /dev/net/tun for tap device %s", name);
	if (ioctl(fd, TUNSETIFF, &request) == 0 && ioctl(fd, TUNSETVNETHDRSZ, &header_bytes) == 0)
		return fd;
	rc = err_sys(err, "cannot use %s, which must be an idle tap device that this user may open", name);
	close(fd);
	return rc;
}
