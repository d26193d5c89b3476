/* Range requests and instants on the image route, through HTTP, client/disk.h and QEMU's curl driver. */
#include <inttypes.h>
#include <string.h>

#include "base/mem.h"
#include "client/disk.h"
#include "tests/api/http.h"
#include "tests/rig/front_end.h"
#include "tests/rig/host.h"
#include "tests/rig/prng.h"
#include "tests/rig/temp.h"

/* More than the daemon's buffer for a range, and not a whole number of blocks. */
#define DISK_BYTES (12 * MIB + 512)
#define IMAGE "/v1/volumes/a/image"

static uint8_t image[DISK_BYTES];

/* Imports `image`, which is random but for a hole in its second MiB, as the volume a. */
static struct node *with_disk(struct node *node)
{
	struct prng prng = { 1 };

	prng_fill(&prng, image, sizeof(image));
	memset(image + MIB, 0, MIB);
	EXPECT(node, 201, "PUT", IMAGE "?format=raw", (char *)image, sizeof(image));
	return node;
}

static const char *header_of(struct http_answer answer, const char *name)
{
	const char *line = strstr(answer.headers, rig_format("\n%s: ", name));

	assert_non_null(line);
	line += strlen(name) + 3;
	return rig_format("%.*s", (int)strcspn(line, "\r"), line);
}

static struct http_answer get(struct node *node, const char *header, const char *other_header)
{
	return HTTP(node, "GET", IMAGE, .headers = LIST(header, other_header));
}

static void overwrite(const char *socket, uint64_t offset_bytes)
{
	struct vhost_driver *driver = front_end_connect(socket);
	uint8_t block[4096] = { 1, 2, 3 };

	assert_int_equal(vhost_driver_write(driver, offset_bytes, block, sizeof(block), NULL), 0);
	vhost_driver_close(driver);
}

static void expect_part(struct node *node, const char *range, uint64_t first, uint64_t last)
{
	struct http_answer answer = get(node, rig_format("Range: %s", range), NULL);

	assert_int_equal(answer.status, 206);
	assert_string_equal(header_of(answer, "Content-Range"),
			    rig_format("bytes %" PRIu64 "-%" PRIu64 "/%" PRIu64, first, last, DISK_BYTES));
	assert_int_equal(answer.len, last - first + 1);
	assert_int_equal(memcmp(answer.text, image + first, answer.len), 0);
}

static void ranges_follow_the_rfc(void)
{
	const char *const *refused = LIST("12583424-", "-0", "99999999999999999999999-", "5-4", "", "-",
					  "a-b", "1-2x", "+1-2", "1 -2", "--1");
	struct node *node = with_disk(NODE());
	struct http_answer answer = HTTP(node, "HEAD", IMAGE, .headers = LIST("Range: bytes=0-0"));

	assert_int_equal(answer.status, 200);
	assert_string_equal(header_of(answer, "Content-Length"), "12583424");
	assert_string_equal(header_of(answer, "Accept-Ranges"), "bytes");
	expect_part(node, "bytes=0-0", 0, 0);
	expect_part(node, "BYTES=511-512", 511, 512);
	expect_part(node, "bytes=, 1048570-2097160 ,", MIB - 6, 2 * MIB + 8);
	expect_part(node, "bytes=3-", 3, DISK_BYTES - 1);
	expect_part(node, "bytes=-7", DISK_BYTES - 7, DISK_BYTES - 1);
	expect_part(node, "bytes=-99999999999999999999999", 0, DISK_BYTES - 1);
	expect_part(node, "bytes=12583423-99999999999999999999999", DISK_BYTES - 1, DISK_BYTES - 1);
	for (; *refused; refused++) {
		answer = get(node, rig_format("Range: bytes=%s", *refused), NULL);
		assert_int_equal(answer.status, 416);
		assert_string_equal(header_of(answer, "Content-Range"), "bytes */12583424");
	}
	assert_int_equal(get(node, "Range: bytes=0-1,5-6", NULL).len, DISK_BYTES);
	assert_int_equal(get(node, "Range: sectors=0-1", NULL).len, DISK_BYTES);
	answer = HTTP(node, "GET", IMAGE "?format=sparse", .headers = LIST("Range: bytes=0-0"));
	assert_int_equal(answer.status, 200);
	assert_string_equal(header_of(answer, "Accept-Ranges"), "none");
}

static void the_etag_changes_with_the_bytes(void)
{
	struct node *node = with_disk(NODE());
	const char *socket = node_attach(node, "a", NULL), *range = "Range: bytes=0-9";
	const char *etag = header_of(HTTP(node, "HEAD", IMAGE), "ETag");

	assert_int_equal(get(node, range, rig_format("If-Range: %s", etag)).status, 206);
	assert_int_equal(get(node, range, rig_format("If-Match: \"x,y\", %s", etag)).status, 206);
	assert_int_equal(get(node, range, "If-Match: *").status, 206);
	assert_int_equal(get(node, range, rig_format("If-Match: W/%s", etag)).status, 412);
	assert_int_equal(get(node, range, rig_format("If-None-Match: W/%s", etag)).status, 304);
	assert_int_equal(get(node, range, "If-Range: Sat, 29 Oct 1994 19:43:31 GMT").status, 200);
	overwrite(socket, 0);
	assert_int_equal(get(node, range, rig_format("If-Range: %s", etag)).status, 200);
	assert_int_equal(get(node, range, rig_format("If-Match: %s", etag)).status, 412);
	assert_int_equal(get(node, range, rig_format("If-None-Match: %s", etag)).status, 206);
	etag = header_of(HTTP(node, "HEAD", IMAGE), "ETag");
	CTL_OK(node, "checkpoint", "a");
	assert_string_equal(header_of(HTTP(node, "HEAD", IMAGE), "ETag"), etag);
	overwrite(socket, 8192);
	CTL_OK(node, "detach", "a");
	assert_string_not_equal(header_of(HTTP(node, "HEAD", IMAGE), "ETag"), etag);
}

static struct disk_reader *reader_of_ref(struct client *client, const char *text)
{
	struct disk_reader *reader;
	struct ref_name ref;
	struct err err;

	if (ref_parse(text, &ref, &err) < 0 || disk_reader_open(client, &ref, &reader, &err) < 0)
		rig_fail("%s", err.text);
	return reader;
}

static void expect_image(struct disk_reader *reader, uint64_t offset_bytes, size_t len)
{
	AUTO_FREE uint8_t *got = mem_alloc(len);
	struct err err;

	if (disk_reader_read(reader, offset_bytes, got, len, &err) < 0)
		rig_fail("%s", err.text);
	assert_int_equal(memcmp(got, image + offset_bytes, len), 0);
}

static void print_change(void *text, uint64_t offset_bytes, uint64_t len_bytes)
{
	buf_printf(text, "%" PRIu64 "+%" PRIu64 " ", offset_bytes, len_bytes);
}

static void a_reader_sees_one_instant(void)
{
	struct node *node = with_disk(NODE());
	struct client *client = client_new(node->socket);
	const char *socket = node_attach(node, "a", NULL);
	struct disk_reader *before = reader_of_ref(client, "a"), *after;
	AUTO_BUF struct buf changes = { 0 };
	struct err err;

	assert_int_equal(disk_reader_size(before), DISK_BYTES);
	assert_int_equal(disk_reader_read(before, DISK_BYTES, image, 1, &err), -EINVAL);
	overwrite(socket, 8192);
	after = reader_of_ref(client, "a");
	overwrite(socket, MIB);
	expect_image(before, 8190, 5);
	CTL_OK(node, "rm", "--force", "a");
	CTL_OK(node, "create", "a", "--size", "1M");
	CTL_OK(node, "gc", "--grace", "0");
	assert_int_equal(disk_reader_diff(before, after, print_change, &changes, &err), 0);
	assert_string_equal(changes.data, "8192+4096 ");
	expect_image(before, 0, DISK_BYTES);
	disk_reader_close(before);
	disk_reader_close(after);
	client_free(client);
}

static void a_forgotten_instant_is_replaced_only_by_an_equal_one(void)
{
	struct node *node = with_disk(NODE());
	struct client *client = client_new(node->socket);
	const char *first = json_text_at(EXPECT(node, 201, "POST", "/v1/volumes/a/instants"), "instant");
	struct disk_reader *volume, *snapshot;
	struct err err;
	uint8_t byte;

	CTL_OK(node, "snapshot", "a@s");
	EXPECT_ERROR(node, "not_found", "no such instant", "GET",
		     rig_format("/v1/volumes/a@s/image?instant=%s", first));
	volume = reader_of_ref(client, "a");
	snapshot = reader_of_ref(client, "a@s");
	overwrite(node_attach(node, "a", NULL), 0);
	for (int i = 0; i < 256; i++)
		assert_int_equal(client_call(client, "POST", NULL, NULL, &err, "/v1/volumes/a/instants"), 0);
	EXPECT_ERROR(node, "not_found", "no such instant", "GET", rig_format(IMAGE "?instant=%s", first));
	assert_int_equal(disk_reader_read(volume, 0, &byte, 1, &err), -ESTALE);
	assert_contains(err.text, "no longer has a as it was");
	expect_image(snapshot, 0, 100);
	node_stop(node);
	node_start(node);
	expect_image(snapshot, 0, 100);
	disk_reader_close(volume);
	disk_reader_close(snapshot);
	client_free(client);
}

static int64_t store_count(struct node *node, const char *name)
{
	return json_integer_at(EXPECT(node, 200, "GET", "/v1/status"), rig_format("store.%s", name));
}

static void a_small_read_fetches_little(void)
{
	struct node *writer = with_disk(NODE(.store = store_dir_url()));
	struct node *cold = NODE(.store = writer->spec.store, .options = LIST("--read-only"));
	struct client *client = client_new(cold->socket);
	struct disk_reader *reader = reader_of_ref(client, "a");
	int64_t fetched_bytes;

	expect_image(reader, 5 * MIB + 1, 6);
	fetched_bytes = store_count(cold, "downloaded_bytes");
	assert_in_range(fetched_bytes, 1, 512 * KIB);
	for (size_t i = 0; i < 100; i++)
		expect_image(reader, 5 * MIB + i, 6);
	assert_int_equal(store_count(cold, "downloaded_bytes"), fetched_bytes);
	disk_reader_close(reader);
	client_free(client);
}

/*
 * QEMU 7.2 can overlook the end of a transfer, and then hangs, if two end together or one ends as it starts.
 * So it reads two large ranges, one after the other.
 */
static void qemu_reads_an_image_over_tcp(void)
{
	const char *address = rig_format("127.0.0.1:%u", port_free()), *copy = temp_path("copy.raw");
	const char *source = rig_format("driver=http,url=http://%s" IMAGE
					",username=qemu,password-secret=token,readahead=5M",
					address);
	size_t len;

	with_disk(NODE(.options = LIST("--listen", address, "--token-file", temp_file("s3cret:full"),
				       "--read-token-file", temp_file("s3cret-read"))));
	RUN_OK("qemu-img", "convert", "-m", "1", "--object", "secret,id=token,data=s3cret:full",
	       "--image-opts", source, copy);
	assert_int_equal(memcmp(temp_read(copy, &len), image, DISK_BYTES), 0);
	assert_int_equal(len, DISK_BYTES);
	assert_contains(
		RUN("qemu-img", "info", "--object", "secret,id=token,data=wrong", "--image-opts", source).err,
		"401");
	assert_contains(RUN("qemu-img", "info", "--object", "secret,id=token,data=s3cret-read",
			    "--image-opts", source)
				.err,
			"403");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(ranges_follow_the_rfc),
		rig_test(the_etag_changes_with_the_bytes),
		rig_test(a_reader_sees_one_instant),
		rig_test(a_forgotten_instant_is_replaced_only_by_an_equal_one),
		rig_test(a_small_read_fetches_little),
		rig_test(qemu_reads_an_image_over_tcp),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
