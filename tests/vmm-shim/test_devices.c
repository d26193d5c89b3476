/* Tests the virtio transport, balloon, network device and serial port, with correct and hostile drivers. */
#include <linux/serial_reg.h>
#include <linux/virtio_balloon.h>
#include <linux/virtio_net.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/rig/rig.h"
#include "tests/vmm-shim/fake_guest.h"
#include "vmm-shim/devices/balloon.h"
#include "vmm-shim/devices/nic.h"
#include "vmm-shim/devices/uart.h"

enum {
	PAGE = 4096,
	INFLATE = 0,
	REPORT = 2,
	RECEIVE = 0,
	TRANSMIT = 1,
	NET_HEADER = sizeof(struct virtio_net_hdr_v1),
};

static struct fake_guest guest;
static int wire_fd; /* the far end of what stands in for a tap */
static const uint32_t SPARE_PAGE = FAKE_GUEST_BUFFERS_END / PAGE;

static int with_balloon(void **state)
{
	(void)state;
	fake_guest_init(&guest);
	return balloon_new(guest.loop, &guest.ram, &(struct balloon_spec){ .free_page_reporting = true },
			   &guest.device, NULL);
}

static int with_nic(void **state)
{
	int pair[2];

	(void)state;
	fake_guest_init(&guest);
	assert_return_code(socketpair(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0, pair), 0);
	wire_fd = pair[0];
	return nic_new(guest.loop, &guest.ram, pair[1], NULL, (uint8_t[]){ 6, 0, 1, 2, 3, 4 }, &guest.device,
		       NULL);
}

static int tear_down(void **state)
{
	(void)state;
	fake_guest_destroy(&guest);
	return 0;
}

static void start(uint64_t features, uint16_t queue_size)
{
	fake_guest_prepare(&guest, features, queue_size);
	fake_guest_start(&guest);
	assert_false(fake_guest_is_broken(&guest));
}

static uint64_t resident_bytes(void)
{
	struct stat status;

	assert_return_code(fstat(guest.ram.fd, &status), 0);
	return status.st_blocks * 512;
}

static void features_that_were_not_offered_are_refused(void **state)
{
	(void)state;
	fake_guest_prepare(&guest, FEATURE(VIRTIO_RING_F_INDIRECT_DESC), 8);
	assert_false(fake_guest_read(&guest, VIRTIO_MMIO_STATUS) & VIRTIO_CONFIG_S_FEATURES_OK);
	fake_guest_start(&guest);
	assert_true(fake_guest_is_broken(&guest));
}

static void a_bad_queue_stops_the_device_at_its_start(void **state)
{
	static const uint32_t writes[][2] = {
		{ VIRTIO_MMIO_QUEUE_NUM, 0 },
		{ VIRTIO_MMIO_QUEUE_NUM, 6 },
		{ VIRTIO_MMIO_QUEUE_NUM, 65536 + 8 },
		{ VIRTIO_MMIO_QUEUE_DESC_LOW, 8 },
		{ VIRTIO_MMIO_QUEUE_DESC_HIGH, UINT32_MAX },
		{ VIRTIO_MMIO_QUEUE_AVAIL_LOW, FAKE_GUEST_RAM_BYTES - 4 },
		{ VIRTIO_MMIO_QUEUE_USED_LOW, FAKE_GUEST_RAM_BYTES - 64 },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(writes); i++) {
		fake_guest_prepare(&guest, 0, 8);
		assert_false(fake_guest_is_broken(&guest));
		fake_guest_write(&guest, writes[i][0], writes[i][1]);
		fake_guest_start(&guest);
		assert_true(fake_guest_is_broken(&guest));
	}
}

/* Corrupts the chain in the way numbered `how`. Returns false if there is no such way. */
static bool spoil(unsigned how, struct vring_desc *first)
{
	const struct vring_desc bad[] = {
		{ FAKE_GUEST_RAM_BYTES - 2, 4, 0, 0 },
		{ UINT64_MAX - 1, 4, 0, 0 },
		{ first->addr, 4, VRING_DESC_F_NEXT, 8 },
		{ first->addr, 4, VRING_DESC_F_NEXT, 0 },
		{ first->addr, 16, VRING_DESC_F_INDIRECT, 0 },
		{ first->addr, 4, VRING_DESC_F_NEXT | VRING_DESC_F_WRITE, 1 },
		{ first->addr, MIB, 0, 0 },
	};
	struct vring_avail *avail = guest.queues[INFLATE].ring.avail;

	if (how < ARRAY_LEN(bad))
		*first = bad[how];
	else if (how == ARRAY_LEN(bad))
		avail->ring[0] = 8;
	else if (how == ARRAY_LEN(bad) + 1)
		avail->idx = 9;
	else
		return false;
	return true;
}

static void a_bad_chain_stops_the_device_until_a_reset(void **state)
{
	struct fake_guest_used used;
	unsigned how = 0;

	(void)state;
	for (bool spoilt = true; spoilt;) {
		start(0, 8);
		spoilt = spoil(how++,
			       FAKE_GUEST_OFFER(&guest, INFLATE, { &SPARE_PAGE, 4 }, { &SPARE_PAGE, 4 }));
		fake_guest_kick(&guest, INFLATE);
		assert_int_equal(fake_guest_is_broken(&guest), spoilt);
		assert_true(fake_guest_was_interrupted(&guest));
	}
	assert_true(fake_guest_take(&guest, INFLATE, &used));
}

static void a_running_queue_cannot_be_changed(void **state)
{
	struct fake_guest_used used;

	(void)state;
	start(0, 8);
	fake_guest_write(&guest, VIRTIO_MMIO_QUEUE_SEL, INFLATE);
	fake_guest_write(&guest, VIRTIO_MMIO_QUEUE_NUM, 0);
	FAKE_GUEST_OFFER(&guest, INFLATE, { &SPARE_PAGE, 4 });
	fake_guest_kick(&guest, INFLATE);
	assert_true(fake_guest_take(&guest, INFLATE, &used));
}

static void ballooned_and_reported_pages_go_back_to_the_host(void **state)
{
	uint8_t *spare = guest.ram.base + FAKE_GUEST_BUFFERS_END;
	uint32_t pages[] = { SPARE_PAGE + 3, SPARE_PAGE, SPARE_PAGE + 1 };
	struct vring_desc *range;
	uint64_t before;

	(void)state;
	start(FEATURE(VIRTIO_BALLOON_F_REPORTING), 8);
	memset(spare, 1, 4 * MIB);
	FAKE_GUEST_OFFER(&guest, INFLATE, { pages, sizeof(pages) });
	before = resident_bytes();
	fake_guest_kick(&guest, INFLATE);
	assert_int_equal(resident_bytes(), before - 3 * PAGE);
	assert_int_equal(spare[2 * PAGE], 1);

	/* Pages that are reported only in part are kept. */
	range = FAKE_GUEST_OFFER(&guest, REPORT, { NULL, 0 });
	range->addr = FAKE_GUEST_BUFFERS_END + MIB - 1;
	range->len = 2 * MIB + 2;
	fake_guest_kick(&guest, REPORT);
	assert_int_equal(resident_bytes(), before - 3 * PAGE - 2 * MIB);
	assert_memory_equal(spare + MIB - 1, "\1", 2);
	assert_memory_equal(spare + 3 * MIB - 1, "\0\1", 2);

	FAKE_GUEST_OFFER(&guest, INFLATE, { &(uint32_t){ FAKE_GUEST_RAM_BYTES / PAGE }, 4 });
	fake_guest_kick(&guest, INFLATE);
	assert_true(fake_guest_is_broken(&guest));
}

static void a_new_target_is_announced_until_it_is_acknowledged(void **state)
{
	(void)state;
	start(0, 8);
	assert_int_equal(fake_guest_read(&guest, VIRTIO_MMIO_INTERRUPT_STATUS), 1);
	balloon_set_target(guest.device, 2 * MIB);
	assert_true(fake_guest_was_interrupted(&guest));
	assert_int_equal(fake_guest_read(&guest, VIRTIO_MMIO_INTERRUPT_STATUS), 3);
	fake_guest_write(&guest, VIRTIO_MMIO_INTERRUPT_ACK, 3);
	assert_int_equal(fake_guest_read(&guest, VIRTIO_MMIO_INTERRUPT_STATUS), 1);

	fake_guest_write(&guest, VIRTIO_MMIO_CONFIG, 7);
	fake_guest_write(&guest, VIRTIO_MMIO_CONFIG + 4, 256);
	assert_int_equal(fake_guest_read(&guest, VIRTIO_MMIO_CONFIG), 512);
	assert_int_equal(balloon_actual_bytes(guest.device), MIB);
}

static uint8_t *send_frame(size_t len)
{
	static uint8_t frame[8000];

	for (size_t i = 0; i < len; i++)
		frame[i] = i * 7 + len;
	assert_int_equal(write(wire_fd, frame, len), len);
	return frame;
}

static void a_large_frame_waits_for_buffers_and_spans_them(void **state)
{
	const uint8_t *frame = send_frame(2500);
	struct fake_guest_used used[3];

	(void)state;
	start(FEATURE(VIRTIO_NET_F_MRG_RXBUF), 8);
	for (size_t i = 0; i < 3; i++) {
		assert_false(fake_guest_take(&guest, RECEIVE, used));
		FAKE_GUEST_OFFER(&guest, RECEIVE, { NULL, 1000 });
		fake_guest_kick(&guest, RECEIVE);
	}
	for (size_t i = 0; i < 3; i++)
		assert_true(fake_guest_take(&guest, RECEIVE, &used[i]));
	assert_int_equal(((struct virtio_net_hdr_v1 *)used[0].data)->num_buffers, 3);
	assert_int_equal(used[2].len, 500);
	assert_memory_equal(used[0].data + NET_HEADER, frame + NET_HEADER, 2500 - NET_HEADER);
}

static void a_frame_that_can_never_fit_is_dropped(void **state)
{
	struct fake_guest_used used;

	(void)state;
	start(0, 8);
	FAKE_GUEST_OFFER(&guest, RECEIVE, { NULL, 1000 });
	send_frame(1001);
	send_frame(100);
	assert_true(fake_guest_take(&guest, RECEIVE, &used));
	assert_int_equal(used.len, 100);

	FAKE_GUEST_OFFER(&guest, RECEIVE, { NULL, NET_HEADER - 1 });
	send_frame(100);
	assert_false(fake_guest_take(&guest, RECEIVE, &used));
	assert_true(fake_guest_is_broken(&guest));
}

static void frames_of_a_possible_size_are_sent(void **state)
{
	static const uint8_t zeroes[70000];
	char got[100];

	(void)state;
	start(FEATURE(VIRTIO_NET_F_MAC), 8);
	assert_int_equal(fake_guest_read(&guest, VIRTIO_MMIO_CONFIG), 0x02010006);
	FAKE_GUEST_OFFER(&guest, TRANSMIT, { zeroes, NET_HEADER });
	FAKE_GUEST_OFFER(&guest, TRANSMIT, { zeroes, sizeof(zeroes) });
	FAKE_GUEST_OFFER(&guest, TRANSMIT, { zeroes, NET_HEADER }, { "hello", 6 });
	fake_guest_kick(&guest, TRANSMIT);
	assert_int_equal(guest.queues[TRANSMIT].ring.used->idx, 3);
	assert_int_equal(read(wire_fd, got, sizeof(got)), NET_HEADER + 6);
	assert_string_equal(got + NET_HEADER, "hello");
	assert_int_equal(read(wire_fd, got, sizeof(got)), -1);
}

static void early_keys_outlast_the_serial_driver_s_set_up(void **state)
{
	int irq_fd = eventfd(0, EFD_NONBLOCK);
	struct uart uart;
	eventfd_t count;

	(void)state;
	uart_init(&uart, irq_fd);
	assert_true(uart_feed(&uart, 'k', false));
	assert_false(uart_read(&uart, UART_LSR) & UART_LSR_DR);
	uart_read(&uart, UART_RX);
	uart_write(&uart, UART_LCR, UART_LCR_DLAB);
	assert_false(uart_write(&uart, UART_DLL, 12));
	uart_write(&uart, UART_LCR, UART_LCR_WLEN8);
	assert_true(uart_write(&uart, UART_TX, 'x'));
	assert_int_equal(eventfd_read(irq_fd, &count), -1);

	uart_write(&uart, UART_MCR, UART_MCR_RTS);
	uart_write(&uart, UART_IER, UART_IER_RDI);
	assert_int_equal(eventfd_read(irq_fd, &count), 0);
	assert_int_equal(uart_read(&uart, UART_IIR), UART_IIR_RDI);
	assert_int_equal(uart_read(&uart, UART_RX), 'k');
	assert_int_equal(uart_read(&uart, UART_IIR), UART_IIR_NO_INT);
	close(irq_fd);
}

#define ON(set_up, test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		ON(with_balloon, features_that_were_not_offered_are_refused),
		ON(with_balloon, a_bad_queue_stops_the_device_at_its_start),
		ON(with_balloon, a_bad_chain_stops_the_device_until_a_reset),
		ON(with_balloon, a_running_queue_cannot_be_changed),
		ON(with_balloon, ballooned_and_reported_pages_go_back_to_the_host),
		ON(with_balloon, a_new_target_is_announced_until_it_is_acknowledged),
		ON(with_nic, a_large_frame_waits_for_buffers_and_spans_them),
		ON(with_nic, a_frame_that_can_never_fit_is_dropped),
		ON(with_nic, frames_of_a_possible_size_are_sent),
		cmocka_unit_test(early_keys_outlast_the_serial_driver_s_set_up),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
