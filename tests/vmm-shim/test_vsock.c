/* The vsock device between real unix sockets and a scripted guest. */
#include <linux/virtio_vsock.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/mem.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"
#include "tests/vmm-shim/fake_guest.h"
#include "vmm-shim/devices/vsock.h"
#include "vmm-shim/unix.h"

enum {
	RECEIVE,
	TRANSMIT,
	EVENT,
	GUEST_CID = 7,
	GUEST_PORT = 52,
	SERVED_PORT = 80,
	CHUNK = 32 * 1024,
};

static struct fake_guest guest;
static const char *path;
static int listen_fd, dialled_fd;
/* The guest's view of the connection under test. */
static struct virtio_vsock_hdr own;

static int dial(void *owner, uint32_t port)
{
	int pair[2];

	(void)owner;
	if (port != SERVED_PORT || socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair) < 0)
		return -ECONNREFUSED;
	dialled_fd = pair[0];
	return pair[1];
}

static int set_up(void **state)
{
	(void)state;
	path = temp_path("v.sock");
	listen_fd = unix_listen(path, NULL);
	own = (struct virtio_vsock_hdr){ GUEST_CID, VSOCK_HOST_CID, GUEST_PORT,
					 .type = VIRTIO_VSOCK_TYPE_STREAM, .buf_alloc = VSOCK_WINDOW_BYTES };
	fake_guest_init(&guest);
	assert_return_code(vsock_new(guest.loop, &guest.ram,
				     &(struct vsock_config){ GUEST_CID, listen_fd, NULL, dial },
				     &guest.device, NULL),
			   0);
	fake_guest_prepare(&guest, 0, 256);
	fake_guest_start(&guest);
	return 0;
}

static int tear_down(void **state)
{
	(void)state;
	fake_guest_destroy(&guest);
	return close(listen_fd);
}

static void say(uint16_t op, uint32_t flags, const void *data, uint32_t len)
{
	struct virtio_vsock_hdr header = own;

	header.op = op;
	header.flags = flags;
	header.len = len;
	FAKE_GUEST_OFFER(&guest, TRANSMIT, { &header, sizeof(header) }, { data ? data : "", len });
	fake_guest_kick(&guest, TRANSMIT);
}

/* Returns the device's next packet, or NULL if it has none. Keeps one receive buffer on offer. */
static const struct virtio_vsock_hdr *hear(void)
{
	const struct fake_guest_queue *queue = &guest.queues[RECEIVE];
	struct fake_guest_used used;

	if (queue->ring.avail->idx == queue->next_used)
		FAKE_GUEST_OFFER(&guest, RECEIVE, { NULL, sizeof(own) }, { NULL, 4096 });
	fake_guest_kick(&guest, RECEIVE);
	return fake_guest_take(&guest, RECEIVE, &used) ? (void *)used.data : NULL;
}

static const struct virtio_vsock_hdr *expect(uint16_t op)
{
	const struct virtio_vsock_hdr *header = hear();

	assert_non_null(header);
	assert_int_equal(header->op, op);
	assert_int_equal(header->dst_cid, GUEST_CID);
	return header;
}

static void expect_data(const char *text)
{
	const struct virtio_vsock_hdr *header = expect(VIRTIO_VSOCK_OP_RW);

	assert_int_equal(header->len, strlen(text));
	assert_memory_equal(header + 1, text, strlen(text));
}

static int call(const char *words)
{
	int fd = unix_dial(path);

	assert_int_equal(write(fd, words, strlen(words)), strlen(words));
	fake_guest_turn(&guest);
	return fd;
}

/* "" once the other end has stopped sending, and "(nothing)" while it merely has not sent. */
static const char *host_reads(int fd)
{
	char text[64];
	ssize_t len = read(fd, text, sizeof(text));

	return len < 0 && errno == EAGAIN ? "(nothing)" : rig_format("%.*s", (int)MAX(len, 0), text);
}

static int open_connection(const char *words)
{
	int fd = call(words);
	const struct virtio_vsock_hdr *request = expect(VIRTIO_VSOCK_OP_REQUEST);

	assert_int_equal(request->dst_port, GUEST_PORT);
	own.dst_port = request->src_port;
	say(VIRTIO_VSOCK_OP_RESPONSE, 0, NULL, 0);
	assert_string_equal(host_reads(fd), rig_format("OK %u\n", own.dst_port));
	return fd;
}

static void each_direction_ends_by_itself(void **state)
{
	AUTO_CLOSE int fd = open_connection("connect 52\r\nearly");

	(void)state;
	expect_data("early");
	shutdown(fd, SHUT_WR);
	assert_int_equal(expect(VIRTIO_VSOCK_OP_SHUTDOWN)->flags, VIRTIO_VSOCK_SHUTDOWN_SEND);
	say(VIRTIO_VSOCK_OP_RW, 0, "late", 4);
	assert_string_equal(host_reads(fd), "late");
	say(VIRTIO_VSOCK_OP_SHUTDOWN, VIRTIO_VSOCK_SHUTDOWN_SEND, NULL, 0);
	assert_string_equal(host_reads(fd), "");
	expect(VIRTIO_VSOCK_OP_RST);
}

static void a_bad_greeting_or_a_closed_port_hangs_up(void **state)
{
	static const char *const bad[] = { "CONNECT\n", "CONNECT 4294967296\n", "CONNECT -1\n",
					   "GET / HTTP/1.0\n",
					   "CONNECT 0000000000000000000000000000000052\n" };
	AUTO_CLOSE int fd = call("CONNECT 52\n");

	(void)state;
	own.dst_port = expect(VIRTIO_VSOCK_OP_REQUEST)->src_port;
	say(VIRTIO_VSOCK_OP_RST, 0, NULL, 0);
	assert_string_equal(host_reads(fd), "");
	for (size_t i = 0; i < ARRAY_LEN(bad); i++) {
		AUTO_CLOSE int other = call(bad[i]);

		assert_null(hear());
		assert_string_equal(host_reads(other), "");
	}
}

static void the_guest_s_credit_is_kept_to_even_after_the_host_left(void **state)
{
	(void)state;
	own.buf_alloc = 4;
	close(open_connection("CONNECT 52\nabcdef"));
	expect_data("abcd");
	assert_int_equal(expect(VIRTIO_VSOCK_OP_SHUTDOWN)->flags, VIRTIO_VSOCK_SHUTDOWN_RCV);
	assert_null(hear());
	own.fwd_cnt = 4;
	say(VIRTIO_VSOCK_OP_CREDIT_UPDATE, 0, NULL, 0);
	expect_data("ef");
	expect(VIRTIO_VSOCK_OP_RST);
}

static void a_guest_past_its_credit_is_reset_and_what_was_taken_arrives(void **state)
{
	AUTO_CLOSE int fd = open_connection("CONNECT 52\n");
	const struct virtio_vsock_hdr *header;
	uint8_t chunk[CHUNK];
	size_t sent = 0, received = 0;

	(void)state;
	do {
		assert_in_range(sent, 0, 100 * VSOCK_WINDOW_BYTES);
		memset(chunk, (uint8_t)(sent / CHUNK), CHUNK);
		say(VIRTIO_VSOCK_OP_RW, 0, chunk, CHUNK);
		sent += CHUNK;
	} while (!(header = hear()) || header->op != VIRTIO_VSOCK_OP_RST);
	assert_true(sent > VSOCK_WINDOW_BYTES);
	for (ssize_t len; (len = read(fd, chunk, CHUNK)) != 0; fake_guest_turn(&guest)) {
		for (ssize_t i = 0; i < len; i++)
			assert_int_equal(chunk[i], (uint8_t)(received++ / CHUNK));
	}
	assert_int_equal(received, sent - CHUNK);
}

static void the_guest_reaches_only_ports_that_are_served(void **state)
{
	(void)state;
	own.dst_port = SERVED_PORT + 1;
	say(VIRTIO_VSOCK_OP_REQUEST, 0, NULL, 0);
	assert_int_equal(expect(VIRTIO_VSOCK_OP_RST)->src_port, SERVED_PORT + 1);

	own.dst_port = SERVED_PORT;
	own.src_cid++;
	say(VIRTIO_VSOCK_OP_REQUEST, 0, NULL, 0);
	assert_null(hear());
	own.src_cid--;
	say(VIRTIO_VSOCK_OP_REQUEST, 0, NULL, 0);
	expect(VIRTIO_VSOCK_OP_RESPONSE);
	say(VIRTIO_VSOCK_OP_RW, 0, "hello", 5);
	assert_string_equal(host_reads(dialled_fd), "hello");

	fake_guest_write(&guest, VIRTIO_MMIO_STATUS, 0);
	assert_string_equal(host_reads(dialled_fd), "");
	close(dialled_fd);
}

static void connections_are_limited(void **state)
{
	int fds[VSOCK_STREAMS_MAX];

	(void)state;
	own.dst_port = SERVED_PORT;
	for (size_t i = 0; i < ARRAY_LEN(fds); i++, own.src_port++) {
		say(VIRTIO_VSOCK_OP_REQUEST, 0, NULL, 0);
		expect(VIRTIO_VSOCK_OP_RESPONSE);
		fds[i] = dialled_fd;
	}
	say(VIRTIO_VSOCK_OP_REQUEST, 0, NULL, 0);
	expect(VIRTIO_VSOCK_OP_RST);
	close(dialled_fd);
	for (size_t i = 0; i < ARRAY_LEN(fds); i++)
		close(fds[i]);
}

static void every_stray_packet_gets_its_reset(void **state)
{
	(void)state;
	for (size_t i = 0; i < 100; i++)
		say(VIRTIO_VSOCK_OP_RW, 0, NULL, 0);
	for (size_t i = 0; i < 100; i++)
		expect(VIRTIO_VSOCK_OP_RST);
	assert_null(hear());
}

static void a_packet_shorter_than_it_claims_stops_the_device(void **state)
{
	(void)state;
	own.len = 1;
	FAKE_GUEST_OFFER(&guest, TRANSMIT, { &own, sizeof(own) });
	fake_guest_kick(&guest, TRANSMIT);
	assert_true(fake_guest_is_broken(&guest));
}

/* Replaces the device with one restored from its saved state. The fake guest keeps its rings. */
static void restore(void)
{
	struct virtio_saved saved;

	virtio_save(guest.device, &saved);
	virtio_free(guest.device);
	assert_return_code(vsock_new(guest.loop, &guest.ram,
				     &(struct vsock_config){ GUEST_CID, listen_fd, NULL, dial },
				     &guest.device, NULL),
			   0);
	assert_return_code(virtio_restore(guest.device, &saved, NULL), 0);
}

static void after_a_restore_calls_wait_until_the_guest_has_dropped_the_old_ones(void **state)
{
	AUTO_CLOSE int old_fd = open_connection("CONNECT 52\n");
	struct fake_guest_used event;
	int fd;

	(void)state;
	FAKE_GUEST_OFFER(&guest, EVENT, { NULL, sizeof(struct virtio_vsock_event) });
	restore();
	assert_true(fake_guest_take(&guest, EVENT, &event));
	assert_int_equal(event.len, sizeof(struct virtio_vsock_event));
	fd = call("CONNECT 52\n");
	assert_null(hear());
	FAKE_GUEST_OFFER(&guest, EVENT, { NULL, sizeof(struct virtio_vsock_event) });
	fake_guest_kick(&guest, EVENT);
	expect(VIRTIO_VSOCK_OP_REQUEST);
	close(fd);
}

static void connections_to_a_deferred_port_wait(void **state)
{
	int held_fd, other_fd, pair[2];

	(void)state;
	vsock_defer_port(guest.device, GUEST_PORT);
	held_fd = call("CONNECT 52\n");
	close(call("CONNECT 52\n"));
	assert_null(hear());
	other_fd = call("CONNECT 53\n");
	assert_int_equal(expect(VIRTIO_VSOCK_OP_REQUEST)->dst_port, 53);
	assert_return_code(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), 0);
	dprintf(pair[0], "CONNECT 52\n");
	vsock_adopt_undeferred(guest.device, pair[1]);
	assert_int_equal(expect(VIRTIO_VSOCK_OP_REQUEST)->dst_port, GUEST_PORT);
	assert_null(hear());
	vsock_admit_deferred(guest.device);
	assert_int_equal(expect(VIRTIO_VSOCK_OP_REQUEST)->dst_port, GUEST_PORT);
	assert_null(hear());
	close(pair[0]);
	close(held_fd);
	close(other_fd);
}

static void a_held_device_leaves_memory_alone_and_what_it_writes_is_logged(void **state)
{
	AUTO_CLOSE int fd = open_connection("CONNECT 52\n");
	struct pageset written = pageset_new(FAKE_GUEST_RAM_BYTES / 4096);
	const uint8_t *packet;

	(void)state;
	guest.next_buffer = 2 * MIB - sizeof(own) - 2;
	virtio_hold(guest.device, true);
	dprintf(fd, "hello");
	assert_null(hear());
	ram_take_written(&guest.ram, &written);
	assert_int_equal(pageset_find(&written, 2 * MIB / 4096 - 1, written.page_count), written.page_count);
	virtio_hold(guest.device, false);
	packet = (const uint8_t *)expect(VIRTIO_VSOCK_OP_RW);
	ram_take_written(&guest.ram, &written);
	assert_int_equal(pageset_run(&written, (packet - guest.ram.base) / 4096, written.page_count, 9).count,
			 2);
	pageset_free(&written);
}

#define TEST(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(each_direction_ends_by_itself),
		TEST(a_bad_greeting_or_a_closed_port_hangs_up),
		TEST(the_guest_s_credit_is_kept_to_even_after_the_host_left),
		TEST(a_guest_past_its_credit_is_reset_and_what_was_taken_arrives),
		TEST(the_guest_reaches_only_ports_that_are_served),
		TEST(connections_are_limited),
		TEST(every_stray_packet_gets_its_reset),
		TEST(a_packet_shorter_than_it_claims_stops_the_device),
		TEST(after_a_restore_calls_wait_until_the_guest_has_dropped_the_old_ones),
		TEST(connections_to_a_deferred_port_wait),
		TEST(a_held_device_leaves_memory_alone_and_what_it_writes_is_logged),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
