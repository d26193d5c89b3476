/* All API clients share one limit on the daemon's memory, and no client can lock the others out. */
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/file.h"
#include "base/mem.h"
#include "blkd/api/connections.h"
#include "tests/api/http.h"
#include "tests/promises/cluster.h"

#define SMALL_BUDGET LIST("--memory", "128M")
enum {
	CLIENTS_MAX = 64 /* more than that budget has room for */
};

struct clients {
	int fds[CLIENTS_MAX];
	size_t count;
};

static void hang_up(struct clients *clients)
{
	while (clients->count)
		close(clients->fds[--clients->count]);
}

static int64_t api_bytes(struct node *node, const char *which)
{
	return node_count(node, rig_format("memory.parts.api.%s", which));
}

static void the_parts_are_shown_and_add_up(void)
{
	struct node *node = NODE(.options = SMALL_BUDGET);
	json_t *memory = json_at(CTL_JSON(node, "status"), "memory"), *part;
	const char *metrics = HTTP(node, "GET", "/metrics").text, *name;
	int64_t sum = 0;

	json_object_foreach(json_at(memory, "parts"), name, part) {
		long long limit_bytes = json_integer_at(part, "limit_bytes");

		assert_contains(metrics, rig_format("\nblkd_memory_part_limit_bytes{part=\"%s\"} %lld\n",
						    name, limit_bytes));
		assert_contains(metrics, rig_format("\nblkd_memory_part_used_bytes{part=\"%s\"} ", name));
		sum += limit_bytes;
	}
	assert_int_equal(sum, 128 * MIB);
	assert_int_equal(json_integer_at(memory, "limit_bytes"), 128 * MIB);
	assert_true(json_integer_at(memory, "used_bytes") > (int64_t)MIB);
	assert_contains(metrics, "\nblkd_memory_limit_bytes 134217728\n");
}

static void a_body_of_many_values_is_refused(void)
{
	struct node *node = NODE();
	AUTO_BUF struct buf body = { 0 };

	buf_printf(&body, "[{}");
	while (body.len < MIB)
		buf_printf(&body, ",{}");
	buf_printf(&body, "]");
	EXPECT_ERROR(node, "too_large", "too many values", "GET", "/v1/status", (char *)body.data);
}

static void unfinished_bodies_share_the_bound(void)
{
	struct node *node = NODE(.options = SMALL_BUDGET);
	const char *body = rig_format("%*s", 3 * (int)MIB, "{}");
	struct clients clients = { 0 };
	size_t served = 0;

	/* Each client withholds the last byte of its body. */
	for (; clients.count < 12; clients.count++) {
		clients.fds[clients.count] = http_open_raw(
			node,
			rig_format("GET /v1/health HTTP/1.1\r\nHost: blkd\r\nContent-Length: %zu\r\n\r\n",
				   strlen(body) + 1));
		assert_int_equal(fd_write_all(clients.fds[clients.count], body, strlen(body)), 0);
		assert_in_range(api_bytes(node, "used_bytes"), 0, api_bytes(node, "limit_bytes"));
	}
	EXPECT(node, 201, "PUT", "/v1/volumes/a", "{'size_bytes': 4096}");
	for (size_t i = 0; i < clients.count; i++) {
		const char *answer;

		send(clients.fds[i], " ", 1, MSG_NOSIGNAL);
		answer = http_read_raw(clients.fds[i], "}\n");
		served += strstr(answer, " 200 ") != NULL;
		assert_contains(answer, strstr(answer, " 200 ") ? "\"health\"" : "too_many");
	}
	assert_in_range(served, 1, 8);
	hang_up(&clients);
	WAIT_UNTIL(api_bytes(node, "used_bytes") < (int64_t)MIB);
	EXPECT(node, 200, "GET", "/v1/health", body);
}

/* Begins exports and leaves them unread, until one is refused. */
static void use_up_the_memory(struct node *node, struct clients *clients)
{
	const char *answer;

	do {
		int fd = http_open_raw(node, "GET /v1/volumes/striped/image HTTP/1.1\r\nHost: blkd\r\n\r\n");

		assert_true(clients->count < CLIENTS_MAX);
		clients->fds[clients->count++] = fd;
		answer = http_read_raw(fd, "\r\n");
	} while (strstr(answer, " 200 "));
	assert_contains(answer, " 429 ");
}

static void a_reply_that_does_not_fit_is_refused_and_never_cut_short(void)
{
	const size_t extents = 4000, len = extents * 4 * KIB;
	const char *path = rig_format("/v1/volumes/striped/extents?limit=%zu", extents);
	struct node *node = NODE(.options = SMALL_BUDGET);
	AUTO_FREE char *image = mem_zalloc(len, 1);
	struct clients clients = { 0 };

	for (size_t at = 0; at < len; at += 8 * KIB)
		image[at] = 1;
	EXPECT(node, 201, "PUT", "/v1/volumes/striped/image", image, len);
	use_up_the_memory(node, &clients);
	EXPECT_ERROR(node, "too_many", "other requests are using", "GET", path);
	EXPECT_ERROR(node, "too_many", "other requests are using", "GET", "/v1/volumes/striped/image");
	EXPECT_ERROR(node, "too_many", "other requests are using", "GET", "/v1/tree");
	EXPECT_ERROR(node, "too_many", "other requests are using", "GET", "/v1/volumes");
	EXPECT(node, 200, "GET", "/v1/volumes/striped");
	assert_int_equal(HTTP(node, "GET", "/metrics").status, 200);
	hang_up(&clients);
	WAIT_UNTIL(api_bytes(node, "used_bytes") < (int64_t)MIB);
	assert_true(json_array_size(json_at(EXPECT(node, 200, "GET", path), "extents")) >= extents / 2);
	assert_memory_equal(HTTP(node, "GET", "/v1/volumes/striped/image").text, image, len);
}

static void idle_connections_make_room_for_new_ones(void)
{
	struct node *node = NODE(.options = SMALL_BUDGET);
	struct clients clients = { 0 };

	while (clients.count < CLIENTS_MAX) {
		int fd = http_open_raw(node, "GET /v1/health HTTP/1.1\r\nHost: blkd\r\n\r\n");

		clients.fds[clients.count++] = fd;
		assert_contains(http_read_raw(fd, "}\n"), " 200 ");
		/* Wait until the connection that made room for it has gone. */
		WAIT_UNTIL(api_bytes(node, "used_bytes") < api_bytes(node, "limit_bytes") / 9 * 2);
	}
	assert_string_equal(http_read_raw(clients.fds[0], "never"), "");
	hang_up(&clients);
}

static void a_probe_is_served_when_commands_are_at_their_limit(void)
{
	static struct connections *all; /* it is never freed */
	struct connection *each[12];
	struct err err;
	size_t count = 0;
	int rc;

	all = connections_new(16);
	do {
		each[count] = connection_new(all, -1, NULL);
		rc = connection_begin_work(each[count++], false, &err);
	} while (rc == 0 && count < ARRAY_LEN(each));
	assert_int_equal(rc, -EUSERS);
	assert_contains(err.text, "8 requests are running");
	assert_int_equal(connection_begin_work(each[count - 1], true, &err), 0);
	connection_end_work(each[count - 1]);
	connection_end_work(each[0]);
	assert_int_equal(connection_begin_work(each[count - 1], false, &err), 0);
	while (count)
		connection_free(each[--count]);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(the_parts_are_shown_and_add_up),
		rig_test(a_body_of_many_values_is_refused),
		rig_test(unfinished_bodies_share_the_bound),
		rig_test(a_reply_that_does_not_fit_is_refused_and_never_cut_short),
		rig_test(idle_connections_make_room_for_new_ones),
		rig_test(a_probe_is_served_when_commands_are_at_their_limit),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
