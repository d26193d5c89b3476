/*
 * Imports a Debian root, records what it reads while it boots under QEMU, and replays that, one read after
 * another, from a store 40 ms away: through blkd, and through QEMU's curl driver with copy-on-read. Every
 * side starts empty, and what it returns is compared with the image. The root is imported once from a tar
 * archive, as a container image's would be, and once as a disk image that mke2fs has laid out.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <microhttpd.h>
#include <netinet/in.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/mem.h"
#include "tests/fleet/scene.h"
#include "tests/lineage/gauge.h"
#include "tests/objstore/proxy.h"
#include "tests/rig/host.h"
#include "tests/rig/temp.h"

#define IMAGE "build/fleet/debian.img"
#define ARCHIVE IMAGE ".tar"
enum {
	LATENCY_MS = 40,
	REPEATS = 5, /* of the boots that take under a second */
	SECTOR = 512
};

struct range {
	uint64_t offset, len;
};

static VEC(struct range) boot;
static uint64_t boot_bytes, image_bytes;
static uint8_t *image;
static atomic_uint_fast64_t web_requests, web_bytes;

static void record_boot(const char *path)
{
	const char *log = temp_path("trace");
	const char *cmdline = "console=ttyS0 quiet panic=-1 no_timer_check mitigations=off cryptomgr.notests "
			      "root=/dev/vda systemd.unit=booted.service";
	struct process *qemu = process_start((struct process_spec){
		.argv = LIST("qemu-system-x86_64", "-accel", "tcg", "-cpu", "max", "-m", "512M",
			     "-nodefaults", "-no-reboot", "-display", "none", "-serial", "file:/dev/stdout",
			     "-kernel", "build/kernel/cloud/vmlinuz", "-initrd", "build/guest/plain.cpio",
			     "-append", cmdline, "-drive",
			     rig_format("file=%s,format=raw,if=virtio,snapshot=on", path), "-trace",
			     "virtio_blk_handle_read", "-D", log) });

	while (process_is_running(qemu))
		rig_sleep_ms(100);
	assert_contains(process_log(qemu), "Power down");
	boot.len = boot_bytes = 0;
	for (char *at = temp_read(log, NULL); (at = strstr(at, " sector "));) {
		struct range range = { strtoull(at + strlen(" sector "), &at, 10) * SECTOR };

		range.len = strtoull(at + strlen(" nsectors "), &at, 10) * SECTOR;
		boot_bytes += range.len;
		vec_push(&boot, range);
	}
}

static void replay(const char *socket)
{
	struct vhost_driver *guest;
	struct err err;

	if (vhost_driver_open(socket, NULL, &guest, &err) < 0)
		rig_fail("%s", err.text);
	for (const struct range *range = boot.items; range < boot.items + boot.len; range++) {
		AUTO_FREE uint8_t *data = mem_alloc(range->len);

		if (vhost_driver_read(guest, range->offset, data, range->len, &err) < 0)
			rig_fail("%s", err.text);
		if (memcmp(data, image + range->offset, range->len) != 0)
			rig_fail("the read at %" PRIu64 " is wrong", range->offset);
	}
	vhost_driver_close(guest);
}

static double seconds_since(uint64_t since_ns)
{
	return (double)(rig_now_ns() - since_ns) / NS_PER_S;
}

static void report(const char *label, double seconds, uint64_t requests, uint64_t bytes)
{
	printf("%-36s %8.2f %9" PRIu64 " %12.1f\n", label, seconds, requests, (double)bytes / MIB);
}

/* Boots a new fork of the parent on an empty node. With no parent, it boots and snapshots `name` itself. */
static double through_blkd(struct proxy *proxy, const char *label, const char *parent, const char *name)
{
	struct node *node =
		NODE(.store = proxy_site(proxy).url, .env = proxy_site(proxy).env, .cache_size = "1G");
	struct proxy_count count;
	uint64_t since_ns;
	double seconds;

	WAIT_UNTIL(CTL(node, "list").status == 0);
	proxy_reset_counts(proxy);
	since_ns = rig_now_ns();
	if (parent)
		CTL_OK(node, "fork", parent, name);
	replay(node_attach(node, name, NULL));
	seconds = seconds_since(since_ns);
	count = proxy_count(proxy, PROXY_GET, NULL);
	report(label, seconds, count.requests, count.bytes_down);
	CTL_OK(node, "detach", name);
	if (!parent)
		CTL_OK(node, "snapshot", rig_format("%s@booted", name), "--wait");
	node_wipe(node);
	return seconds;
}

static enum MHD_Result serve_range(void *arg, struct MHD_Connection *connection, const char *path,
				   const char *method, const char *version, const char *data, size_t *len,
				   void **state)
{
	const char *range = MHD_lookup_connection_value(connection, MHD_HEADER_KIND, "Range");
	char *rest, header[80];
	uint64_t first = range ? strtoull(range + strlen("bytes="), &rest, 10) : 0;
	uint64_t last = range ? MIN(strtoull(rest + 1, NULL, 10), image_bytes - 1) : image_bytes - 1;
	struct MHD_Response *response;
	enum MHD_Result result;

	(void)arg, (void)path, (void)method, (void)version, (void)data, (void)len;
	/* Answering in libmicrohttpd's first call for a request would close the connection. */
	if (!*state) {
		*state = image;
		return MHD_YES;
	}
	usleep(LATENCY_MS * 1000);
	web_requests++;
	web_bytes += range ? last + 1 - first : 0;
	response = MHD_create_response_from_buffer(last + 1 - first, image + first, MHD_RESPMEM_PERSISTENT);
	snprintf(header, sizeof(header), "bytes %" PRIu64 "-%" PRIu64 "/%" PRIu64, first, last, image_bytes);
	MHD_add_response_header(response, range ? "Content-Range" : "Accept-Ranges",
				range ? header : "bytes");
	result = MHD_queue_response(connection, range ? MHD_HTTP_PARTIAL_CONTENT : MHD_HTTP_OK, response);
	MHD_destroy_response(response);
	return result;
}

static double through_curl(void)
{
	const char *overlay = temp_path("overlay.qcow2"), *socket = temp_path("disk.sock"),
		   *ready = temp_path("pid");
	uint16_t port = port_free();
	struct sockaddr_in address = { AF_INET, htons(port), { htonl(INADDR_LOOPBACK) } };
	struct MHD_Daemon *web =
		MHD_start_daemon(MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_THREAD_PER_CONNECTION, 0, NULL, NULL,
				 serve_range, NULL, MHD_OPTION_SOCK_ADDR, &address, MHD_OPTION_END);
	struct process *qsd;
	uint64_t since_ns;
	double seconds;

	assert_non_null(web);
	web_requests = web_bytes = 0;
	RUN_OK("qemu-img", "create", "-f", "qcow2", overlay, rig_format("%" PRIu64, image_bytes));
	qsd = process_start((struct process_spec){
		.argv = LIST(
			"qemu-storage-daemon", "--blockdev",
			rig_format("driver=http,node-name=web,read-only=on,url=http://127.0.0.1:%u/image",
				   port),
			"--blockdev",
			rig_format("driver=qcow2,node-name=top,backing=web,file.driver=file,file.filename=%s",
				   overlay),
			"--blockdev", "driver=copy-on-read,node-name=disk,file=top", "--export",
			rig_format(
				"vhost-user-blk,id=e,node-name=disk,writable=on,addr.type=unix,addr.path=%s",
				socket),
			"--pidfile", ready) });
	WAIT_UNTIL((process_check(qsd), path_exists(ready)));
	since_ns = rig_now_ns();
	replay(socket);
	seconds = seconds_since(since_ns);
	report("QEMU, curl, copy-on-read", seconds, web_requests, web_bytes);
	process_stop(qsd, SIGTERM);
	MHD_stop_daemon(web);
	return seconds;
}

/* Makes base@clean as a user would, and the same disk with no hot set as `bare`. */
static void make_parents(struct s3_site site, const char *source, const char *exported)
{
	struct node *maker = NODE(.store = site.url, .env = site.env, .cache_size = "1G");
	const char *zeroes = temp_path("zeroes");
	struct vhost_driver *guest;
	struct err err;
	int fd;

	CTL_OK(maker, "import", "base", source);
	CTL_OK(maker, "snapshot", "base@clean", "--wait");
	CTL_OK(maker, "export", "base@clean", exported);
	fd = open(exported, O_RDONLY | O_CLOEXEC);
	image_bytes = lseek(fd, 0, SEEK_END);
	image = mmap(NULL, image_bytes, PROT_READ, MAP_SHARED, fd, 0);
	assert_ptr_not_equal(image, MAP_FAILED);
	close(fd);

	/*
	 * blkctl recognises no filesystem in an image that lacks its first block, which is then written back.
	 */
	RUN_OK("cp", "--sparse=always", exported, zeroes);
	RUN_OK("fallocate", "--punch-hole", "--length", "4096", zeroes);
	CTL_OK(maker, "import", "bare", zeroes, "--format", "raw");
	guest = visit_begin(maker, "bare");
	if (vhost_driver_write(guest, 0, image, 4096, &err) < 0)
		rig_fail("%s", err.text);
	visit_end(maker, "bare", guest);
	node_wipe(maker);
}

static void measure(const char *title, const char *source)
{
	const char *exported = temp_path("exported.img");
	struct s3_site site = minio_site("");
	struct proxy *proxy = proxy_start(site);
	struct samples next = { 0 }, own = { 0 };
	double qemu, first;

	make_parents(site, source, exported);
	record_boot(exported);
	proxy_set_latency(proxy, LATENCY_MS);
	printf("\n%s: the boot made %zu reads, of %.1f MiB.\n", title, boot.len, (double)boot_bytes / MIB);
	printf("%-36s %8s %9s %12s\n", "", "seconds", "requests", "MiB fetched");
	qemu = through_curl();
	first = through_blkd(proxy, "blkd, the very first fork", "base@clean", "first");
	through_blkd(proxy, "blkd, no hot set", NULL, "bare");
	for (int i = 0; i < REPEATS; i++) {
		vec_push(&next.values,
			 through_blkd(proxy, "blkd, the next fork", "base@clean", rig_format("next%d", i)));
		vec_push(&own.values, through_blkd(proxy, "blkd, a fork of a booted snapshot", "bare@booted",
						   rig_format("own%d", i)));
	}
	printf("The first fork took %.2f of QEMU's time. In the median, the next took %.2f s, and a fork of "
	       "a "
	       "booted snapshot %.2f s.\n",
	       first / qemu, samples_take_median(&next), samples_take_median(&own));
	proxy_stop(proxy);
	munmap(image, image_bytes);
}

int main(void)
{
	if (!path_exists(ARCHIVE))
		rig_fail("run `make setup-boot` first");
	measure("From a tar archive", ARCHIVE);
	measure("From a disk image", IMAGE);
	return 0;
}
