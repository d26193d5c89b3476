/*
 * Fuzzes blkvm's balloon, network device, vsock and serial port. The input is a script of register writes,
 * descriptor chains, corruptions of the rings, and actions of the host's peers.
 */
#include <linux/virtio_net.h>
#include <linux/virtio_vsock.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/check.h"
#include "base/diag.h"
#include "base/wire.h"
#include "tests/vmm-shim/fake_guest.h"
#include "tests/vmm-shim/frames.h"
#include "vmm-shim/devices/balloon.h"
#include "vmm-shim/devices/nic.h"
#include "vmm-shim/devices/uart.h"
#include "vmm-shim/devices/vsock.h"

enum {
	GUEST_CID = 3,
	PEERS_MAX = 4,
	STEPS_MAX = 200,
};

static struct fake_guest guest;
static struct uart uart;
static int quiet_fd;	     /* a listener that nobody connects to */
static int peers[PEERS_MAX]; /* the host's ends of the tap, or of vsock connections */
static size_t peer_count;
static uint8_t filler[UINT16_MAX];

static int add_peer(int type)
{
	int pair[2];

	if (peer_count == PEERS_MAX || socketpair(AF_UNIX, type | SOCK_NONBLOCK, 0, pair) < 0)
		return -EMFILE;
	peers[peer_count++] = pair[0];
	return pair[1];
}

static int dial(void *owner, uint32_t port)
{
	(void)owner;
	return port % 2 ? add_peer(SOCK_STREAM) : -ECONNREFUSED;
}

static int make_device(uint8_t kind)
{
	if (kind % 4 == 0)
		return balloon_new(guest.loop, &guest.ram, &(struct balloon_spec){ MIB, true, true },
				   &guest.device, NULL);
	if (kind % 4 == 1)
		return nic_new(guest.loop, &guest.ram, add_peer(SOCK_DGRAM), NULL, filler, &guest.device,
			       NULL);
	if (kind % 8 == 7)
		return nic_new(guest.loop, &guest.ram, add_peer(SOCK_STREAM), policy_make(NULL), filler,
			       &guest.device, NULL);
	return vsock_new(guest.loop, &guest.ram, &(struct vsock_config){ GUEST_CID, quiet_fd, NULL, dial },
			 &guest.device, NULL);
}

static void restart(struct reader *in)
{
	uint64_t features = read_u16(in) & guest.device->features;

	fake_guest_prepare(&guest, features, 256 >> read_u8(in) % 8);
	fake_guest_start(&guest);
}

/* Returns the script's next bytes, or filler if too few are left. */
static const void *read_data(struct reader *in, size_t len)
{
	return len <= in->left ? read_span(in, len) : filler;
}

static void offer_chain(struct reader *in, unsigned queue)
{
	struct fake_guest_part parts[4];
	size_t count = 1 + read_u8(in) % ARRAY_LEN(parts);

	for (size_t i = 0; i < count; i++) {
		uint16_t len = read_u16(in);

		parts[i] = (struct fake_guest_part){ len % 2 ? NULL : read_data(in, len / 2), len / 2 };
	}
	fake_guest_offer(&guest, queue, parts, count);
	fake_guest_kick(&guest, queue);
}

/* The packet has valid addresses, so that it reaches a connection. */
static void send_packet(struct reader *in)
{
	struct virtio_vsock_hdr header = { GUEST_CID, VSOCK_HOST_CID, .type = VIRTIO_VSOCK_TYPE_STREAM };
	uint8_t port = read_u8(in), op = read_u8(in);

	header.dst_port = (port & 4 ? 1 << 30 : 0) + port % 2;
	header.op = op % 8;
	header.flags = op / 8;
	header.len = read_u16(in);
	header.buf_alloc = read_u32(in);
	header.fwd_cnt = read_u8(in);
	FAKE_GUEST_OFFER(&guest, 1, { &header, sizeof(header) }, { filler, header.len });
	fake_guest_kick(&guest, 1);
}

/* The frame is valid, so that it passes the filter or is refused. */
static void send_frame(struct reader *in)
{
	uint16_t len = read_u16(in);
	const struct test_frame *frame = PACKET(len % 2 ? "203.0.113.9" : "10.0.0.1", .data_bytes = len);

	FAKE_GUEST_OFFER(&guest, 1, { filler, sizeof(struct virtio_net_hdr_v1) },
			 { frame->bytes, frame->len });
	fake_guest_kick(&guest, 1);
}

static void act_as_host(struct reader *in)
{
	uint8_t what = read_u8(in);
	uint16_t len = read_u16(in);
	int fd = peer_count ? peers[what / 8 % peer_count] : -1;

	if (what % 4 == 0 && guest.device->kind->id == VIRTIO_ID_VSOCK && (fd = add_peer(SOCK_STREAM)) >= 0) {
		vsock_adopt(guest.device, fd);
		send(peers[peer_count - 1], "CONNECT 0\n", len % 2 ? 10 : 8, MSG_NOSIGNAL);
	} else if (what % 4 == 1) {
		send(fd, read_data(in, len), len, MSG_NOSIGNAL);
	} else if (what % 4 == 2) {
		recv(fd, filler, len, 0);
	} else if (guest.device->kind->id == VIRTIO_ID_VSOCK) {
		shutdown(fd, len % 3);
	}
	fake_guest_turn(&guest);
}

static void use_uart(struct reader *in)
{
	uint8_t regs = read_u8(in), value = read_u8(in);

	uart_write(&uart, regs % 8, value);
	uart_read(&uart, regs / 8 % 8);
	uart_feed(&uart, value, false);
}

static void step(struct reader *in)
{
	uint8_t what = read_u8(in);
	unsigned queue = what / 8 % guest.device->queue_count, offset;

	switch (what % 8) {
	case 0:
		offset = read_u8(in) * 4;
		fake_guest_write(&guest, offset, read_u32(in));
		break;
	case 1:
		offset = queue * FAKE_GUEST_RING_BYTES + read_u8(in) % 3 * 4 * KIB;
		offset += read_u8(in);
		read_bytes(in, guest.ram.base + FAKE_GUEST_RINGS_ADDR + offset, 4);
		fake_guest_kick(&guest, queue);
		break;
	case 2:
		offer_chain(in, queue);
		break;
	case 3:
		FAKE_GUEST_OFFER(&guest, 0, { NULL, 1 + 16 * (what / 8) });
		fake_guest_kick(&guest, 0);
		break;
	case 4:
		(guest.device->kind->id == VIRTIO_ID_NET ? send_frame : send_packet)(in);
		break;
	case 5:
		act_as_host(in);
		break;
	case 6:
		use_uart(in);
		break;
	default:
		restart(in);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct reader in = reader_of(data, size);

	diag_configure(DIAG_SILENT, false);
	memset(filler, 0, sizeof(filler));
	quiet_fd = eventfd(0, EFD_NONBLOCK);
	uart_init(&uart, -1);
	fake_guest_init(&guest);
	ASSERT(make_device(read_u8(&in)) == 0);
	restart(&in);
	for (size_t i = 0; i < STEPS_MAX && in.left && !in.bad; i++)
		step(&in);
	fake_guest_destroy(&guest);
	while (peer_count)
		close(peers[--peer_count]);
	close(quiet_fd);
	return 0;
}
