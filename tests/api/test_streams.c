/* Import and export as plain HTTP clients see them, and the bounds on bodies and connections. */
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/mem.h"
#include "client/sparse.h"
#include "tests/api/http.h"
#include "tests/rig/prng.h"
#include "tests/rig/temp.h"

#define CURL(node, ...) \
	RUN_OK("curl", "-sS", "--fail-with-body", "--unix-socket", (node)->socket, __VA_ARGS__)

static void curl_moves_an_image_larger_than_the_cache(void)
{
	struct node *node = NODE();
	const char *image = temp_path("image"), *copy = temp_path("copy");
	size_t len = 80 * MIB;
	uint8_t *data = rig_keep(mem_zalloc(len, 1));

	prng_fill(&(struct prng){ 1 }, data + MIB + 512, 70 * MIB);
	temp_write(image, data, len);
	assert_contains(CURL(node, "-T", image, "http://blkd/v1/volumes/a/image"), "\"state\":\"durable\"");
	CURL(node, "-o", copy, "http://blkd/v1/volumes/a/image");
	RUN_OK("cmp", image, copy);
}

static void sparse_frames_may_lie_anywhere(void)
{
	struct node *node = NODE();
	struct prng prng = { 2 };
	size_t len = 6 * MIB + 100;
	uint8_t *expected = rig_keep(mem_zalloc(len + 412, 1));
	AUTO_BUF struct buf stream = { 0 };
	struct http_answer raw;

	sparse_put_magic(&stream);
	for (size_t at = 0; at < 5 * MIB;) {
		size_t gap = prng_below(&prng, prng_one_in(&prng, 4) ? 200 * KIB : 600);
		size_t run = 1 + prng_below(&prng, prng_one_in(&prng, 4) ? 300 * KIB : 5000);

		prng_fill(&prng, expected + at + gap, run);
		sparse_put_frame(&stream, at + gap, run);
		buf_put(&stream, expected + at + gap, run);
		at += gap + run;
	}
	sparse_put_frame(&stream, len, 0);
	EXPECT(node, 201, "PUT", "/v1/volumes/a/image?format=sparse", (char *)stream.data, stream.len);
	raw = HTTP(node, "GET", "/v1/volumes/a/image");
	assert_int_equal(raw.len, len + 412);
	assert_true(memcmp(raw.text, expected, raw.len) == 0);
}

static void a_bad_image_leaves_no_volume(void)
{
	const char *path = "/v1/volumes/a/image?format=sparse";
	struct node *node = NODE();
	AUTO_BUF struct buf stream = { 0 };

	sparse_put_magic(&stream);
	sparse_put_frame(&stream, 4096, 1);
	buf_put_u8(&stream, 1);
	EXPECT_ERROR(node, "invalid", "cut short", "PUT", path, (char *)stream.data, stream.len);
	sparse_put_frame(&stream, 65 * TIB, 0);
	EXPECT_ERROR(node, "invalid", "limit of 64 TiB", "PUT", path, (char *)stream.data, stream.len);
	stream.len -= SPARSE_HEADER_BYTES;
	sparse_put_frame(&stream, 0, 0);
	EXPECT_ERROR(node, "invalid", "out of order", "PUT", path, (char *)stream.data, stream.len);
	EXPECT_ERROR(node, "invalid", "not a sparse stream", "PUT", path, "these are just some raw bytes");
	EXPECT_ERROR(node, "invalid", "empty", "PUT", "/v1/volumes/a/image", "");
	EXPECT_ERROR(node, "invalid", "looks like qcow2", "PUT", "/v1/volumes/a/image", "QFI\xfb and so on");
	EXPECT_ERROR(node, "not_found", "a", "GET", "/v1/volumes/a");
	EXPECT(node, 201, "PUT", "/v1/volumes/a/image?format=raw", "QFI\xfb and so on");
}

static int begin_upload(struct node *node, const char *query)
{
	static char data[2 * MIB];
	int fd = http_open_raw(node, rig_format("PUT /v1/volumes/a/image%s HTTP/1.1\r\nHost: blkd\r\n"
						"Content-Length: 1000000000000\r\n\r\n",
						query));

	memset(data, 'x', sizeof(data));
	assert_int_equal(send(fd, data, sizeof(data), MSG_NOSIGNAL), sizeof(data));
	return fd;
}

static void an_abandoned_import_is_aborted(void)
{
	struct node *node = NODE();
	int fd = begin_upload(node, "");

	EXPECT_ERROR(node, "not_found", "a", "GET", "/v1/volumes/a");
	close(fd);
	WAIT_UNTIL(HTTP(node, "PUT", "/v1/volumes/a/image", "the second try").status == 201);
	assert_string_equal(HTTP(node, "GET", "/v1/volumes/a/image").text, "the second try");
	assert_int_equal(json_integer_at(EXPECT(node, 200, "GET", "/v1/status"), "unsent_bytes"), 0);
}

static void a_refusal_does_not_wait_for_the_end_of_the_body(void)
{
	struct node *node = NODE();
	int fd = begin_upload(node, "?size_bytes=1M");

	assert_contains(http_read_raw(fd, "}"), "larger than the size given");
	close(fd);
	fd = http_open_raw(node, "POST /v1/gc HTTP/1.1\r\nHost: blkd\r\nContent-Length: 4194305\r\n\r\n");
	assert_contains(http_read_raw(fd, "}"), "too_large");
	close(fd);
	fd = http_open_raw(
		node, rig_format("POST /v1/gc HTTP/1.1\r\nHost: blkd\r\nTransfer-Encoding: chunked\r\n\r\n"
				 "ffffff\r\n%04194305d",
				 0));
	assert_contains(http_read_raw(fd, "}"), "too_large");
	close(fd);
}

static void a_stalled_export_holds_nobody_up(void)
{
	struct node *node = NODE();
	int fd;

	EXPECT(node, 201, "PUT", "/v1/volumes/a/image?size_bytes=64T", "data");
	fd = http_open_raw(node, "GET /v1/volumes/a/image HTTP/1.1\r\nHost: blkd\r\n\r\n");
	assert_contains(http_read_raw(fd, "\r\n\r\n"), "Content-Length: 70368744177664");
	assert_in_range(HTTP(node, "GET", "/v1/volumes/a/image?format=sparse").len, 4, 64 * KIB);
	close(fd);
	WAIT_UNTIL(HTTP(node, "DELETE", "/v1/volumes/a").status == 200);
}

static void connections_are_bounded_and_nonsense_is_survived(void)
{
	const char *request = "GET /v1/health HTTP/1.1\r\nHost: blkd\r\n\r\n";
	struct node *node = NODE();
	int fds[600], served = 0;

	close(http_open_raw(node, "\x16\x03\x01 not HTTP\r\n\r\n"));
	close(http_open_raw(node, rig_format("GET /%0200000d", 0)));
	for (size_t i = 0; i < ARRAY_LEN(fds); i++) {
		fds[i] = http_open_raw(node, request);
		served += strstr(http_read_raw(fds[i], "}"), "200 OK") != NULL;
	}
	/* The oldest were closed to make room. */
	assert_in_range(served, 500, ARRAY_LEN(fds));
	assert_string_equal(http_read_raw(fds[0], "never"), "");
	for (size_t i = 0; i < ARRAY_LEN(fds); i++)
		close(fds[i]);
	WAIT_UNTIL(HTTP(node, "GET", "/v1/health").status == 200);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(curl_moves_an_image_larger_than_the_cache),
		rig_test(sparse_frames_may_lie_anywhere),
		rig_test(a_bad_image_leaves_no_volume),
		rig_test(an_abandoned_import_is_aborted),
		rig_test(a_refusal_does_not_wait_for_the_end_of_the_body),
		rig_test(a_stalled_export_holds_nobody_up),
		rig_test(connections_are_bounded_and_nonsense_is_survived),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
