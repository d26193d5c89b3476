/* Tests the network device on a user network. The far end of a socket pair stands in for passt. */
#include <arpa/inet.h>
#include <linux/virtio_net.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/mem.h"
#include "tests/rig/rig.h"
#include "tests/vmm-shim/fake_guest.h"
#include "tests/vmm-shim/frames.h"
#include "vmm-shim/channel/user_net.h"
#include "vmm-shim/devices/nic.h"

#define PUBLIC "203.0.113.9"

enum {
	RECEIVE,
	TRANSMIT,
	NET_HEADER = sizeof(struct virtio_net_hdr_v1),
};

static struct fake_guest guest;
static int far_fd;

static int set_up(void **state)
{
	int pair[2];

	(void)state;
	fake_guest_init(&guest);
	assert_return_code(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair), 0);
	assert_return_code(setsockopt(pair[1], SOL_SOCKET, SO_SNDBUF, &(int){ 50000 }, sizeof(int)), 0);
	far_fd = pair[0];
	assert_return_code(nic_new(guest.loop, &guest.ram, pair[1], policy_make(NULL),
				   (const uint8_t *)USER_NET_GUEST_MAC, &guest.device, NULL),
			   0);
	fake_guest_prepare(&guest, FEATURE(VIRTIO_NET_F_MRG_RXBUF), 64);
	fake_guest_start(&guest);
	return 0;
}

static int tear_down(void **state)
{
	(void)state;
	fake_guest_destroy(&guest);
	cleanup_close(&far_fd);
	return 0;
}

static void transmit(const struct test_frame *frame)
{
	FAKE_GUEST_OFFER(&guest, TRANSMIT, { (uint8_t[NET_HEADER]){ 0 }, NET_HEADER },
			 { frame->bytes, frame->len });
	fake_guest_kick(&guest, TRANSMIT);
}

static void expect_bytes(const void *data, size_t len)
{
	AUTO_FREE uint8_t *got = mem_alloc(len);

	for (size_t done = 0, turns = 0; done < len; turns++) {
		ssize_t step = read(far_fd, got + done, len - done);

		assert_true(turns < 100);
		done += MAX(step, 0);
		fake_guest_turn(&guest);
	}
	assert_memory_equal(got, data, len);
}

static void expect_frame(const struct test_frame *frame)
{
	expect_bytes(&(uint32_t){ htonl(frame->len) }, 4);
	expect_bytes(frame->bytes, frame->len);
}

static void only_what_passes_is_sent_and_a_refusal_comes_back(void **state)
{
	struct fake_guest_used used;

	(void)state;
	FAKE_GUEST_OFFER(&guest, RECEIVE, { NULL, 1000 });
	transmit(PACKET("10.0.0.1"));
	transmit(PACKET(PUBLIC, .data_bytes = UINT16_MAX - 40));
	transmit(PACKET(PUBLIC));
	expect_frame(PACKET(PUBLIC));
	assert_int_equal(read(far_fd, &used, 1), -1);
	assert_true(fake_guest_take(&guest, RECEIVE, &used));
	assert_int_equal(used.data[NET_HEADER + FRAME_IP_AT + 9], IPPROTO_ICMP);
}

static void frames_wait_for_room_and_none_is_lost(void **state)
{
	(void)state;
	for (size_t i = 0; i < 20; i++)
		transmit(PACKET(PUBLIC, .data_bytes = 65000 + i));
	assert_in_range(guest.queues[TRANSMIT].ring.used->idx, 1, 5);
	for (size_t i = 0; i < 20; i++)
		expect_frame(PACKET(PUBLIC, .data_bytes = 65000 + i));
}

static void a_frame_may_come_in_pieces_or_after_a_stray_length(void **state)
{
	const struct test_frame *frame = PACKET(USER_NET_GUEST4, PUBLIC, .data_bytes = 100);
	const uint32_t lengths[] = { htonl(42), htonl(frame->len) };
	struct fake_guest_used used;

	(void)state;
	for (size_t step = 1; step < 30; step += 7) {
		FAKE_GUEST_OFFER(&guest, RECEIVE, { NULL, 1000 });
		assert_int_equal(write(far_fd, lengths, sizeof(lengths)), sizeof(lengths));
		for (size_t done = 0; done < frame->len; done += step) {
			assert_false(fake_guest_take(&guest, RECEIVE, &used));
			assert_true(write(far_fd, frame->bytes + done, MIN(step, frame->len - done)) > 0);
			fake_guest_turn(&guest);
		}
		assert_true(fake_guest_take(&guest, RECEIVE, &used));
		assert_int_equal(used.len, NET_HEADER + frame->len);
		assert_memory_equal(used.data + NET_HEADER, frame->bytes, frame->len);
	}
}

static void the_queue_drains_when_passt_ends(void **state)
{
	(void)state;
	for (size_t i = 0; i < 10; i++)
		transmit(PACKET(PUBLIC, .data_bytes = 65000));
	cleanup_close(&far_fd);
	fake_guest_turn(&guest);
	assert_int_equal(guest.queues[TRANSMIT].ring.used->idx, 10);
	transmit(PACKET(PUBLIC));
	assert_int_equal(guest.queues[TRANSMIT].ring.used->idx, 11);
	assert_false(fake_guest_is_broken(&guest));
}

#define NIC_TEST(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		NIC_TEST(only_what_passes_is_sent_and_a_refusal_comes_back),
		NIC_TEST(frames_wait_for_room_and_none_is_lost),
		NIC_TEST(a_frame_may_come_in_pieces_or_after_a_stray_length),
		NIC_TEST(the_queue_drains_when_passt_ends),
	};

	signal(SIGPIPE, SIG_IGN);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
