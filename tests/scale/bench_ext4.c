/*
 * ext4 in one Linux guest with two disks, blkd's and qemu-storage-daemon's, by turns. The guest's processor
 * is emulated and takes much of each run, which draws every ratio of times towards 1.
 */
#include "tests/bench/disk_sides.h"
#include "tests/guest/guest.h"
#include "tests/lineage/gauge.h"
#include "tests/scale/usage.h"

#define DISK_BYTES (256 * MIB)
enum {
	SERVERS = SIDE_QSD + 1,
	RUNS = 3
};

/* Each returns its time in ms. */
static double unpack(struct guest *guest, int side)
{
	uint64_t start_ns = rig_now_ns();

	guest_check(guest, "tar -xf /tmp/source.tar -C /mnt/%d/work && sync", side);
	return gauge_ms_since(start_ns);
}

/* This is timed by fio's own clock, which leaves out fio's slow start. */
static double append_and_sync(struct guest *guest, int side)
{
	return strtod(
		guest_check(
			guest,
			"fio --name=journal --directory=/mnt/%d/work --rw=write --bs=4k --size=1000k "
			"--fsync=1 --fallocate=none --create_on_open=1 --thread --minimal | cut -d';' -f50",
			side),
		NULL);
}

static void put_image(const char *socket, const uint8_t *image)
{
	struct vhost_driver *driver;
	struct err err;

	if (vhost_driver_open(socket, NULL, &driver, &err) < 0 ||
	    vhost_driver_write(driver, 0, image, DISK_BYTES, &err) < 0 ||
	    vhost_driver_flush(driver, &err) < 0)
		rig_fail("%s", err.text);
	vhost_driver_close(driver);
}

static void format_disks(const struct side *sides)
{
	const char *tree = temp_dir(), *path = temp_path("ext4.raw");
	const uint8_t *image;

	RUN_OK("tar", "-cf", rig_format("%s/source.tar", tree), "base", "blkd", "cache", "client", "docs",
	       "objstore", "tests", "tools", "vhost", "vmm-shim");
	RUN_OK("mke2fs", "-q", "-t", "ext4", "-b", "4096", "-E", "lazy_itable_init=0,lazy_journal_init=0",
	       "-d", tree, path, rig_format("%zuK", (size_t)(DISK_BYTES / KIB)));
	image = (uint8_t *)temp_read(path, NULL);
	for (int side = 0; side < SERVERS; side++)
		put_image(sides[side].sockets[0], image);
}

static void compare(const struct side *sides, struct guest *guest, const char *name,
		    double (*workload)(struct guest *guest, int side))
{
	struct samples ms[SERVERS] = { 0 }, cpu_ms[SERVERS] = { 0 };
	double median_ms[SERVERS];

	for (int run = 0; run < RUNS * SERVERS; run++) {
		int side = run % SERVERS;
		double cpu_before_ms = usage_of(sides[side].server).cpu_ms;

		vec_push(&ms[side].values, workload(guest, side));
		vec_push(&cpu_ms[side].values, usage_of(sides[side].server).cpu_ms - cpu_before_ms);
		guest_check(guest, "rm -r /mnt/%d/work/* && sync", side);
		CTL_OK(sides[SIDE_BLKD].node, "checkpoint", SIDE_VOLUME);
	}
	for (int side = 0; side < SERVERS; side++)
		median_ms[side] = samples_take_median(&ms[side]);
	printf("%-48s %7.0f %7.0f %7.2f %10.0f %9.0f\n", name, median_ms[SIDE_BLKD], median_ms[SIDE_QSD],
	       median_ms[SIDE_QSD] / median_ms[SIDE_BLKD], samples_take_median(&cpu_ms[SIDE_BLKD]),
	       samples_take_median(&cpu_ms[SIDE_QSD]));
	fflush(stdout);
}

int main(void)
{
	struct side sides[SERVERS] = { { SIDE_BLKD, "blkd", .size_bytes = DISK_BYTES },
				       { SIDE_QSD, "qsd", .size_bytes = DISK_BYTES } };
	struct guest *guest;

	for (int side = 0; side < SERVERS; side++)
		side_start(&sides[side]);
	format_disks(sides);
	guest = GUEST(.disks = LIST(sides[SIDE_BLKD].sockets[0], sides[SIDE_QSD].sockets[0]),
		      .with_fio = true);
	for (int side = 0; side < SERVERS; side++) {
		/* Behind QEMU, QSD starts as "write through", to which a guest sends no FLUSH. */
		guest_check(guest,
			    "cd /sys/block/vd%c && { grep back cache_type || echo write back >cache_type; }",
			    'a' + side);
		guest_check(guest, "mkdir /mnt/%d && mount -t ext4 /dev/vd%c /mnt/%d && mkdir /mnt/%d/work",
			    side, 'a' + side, side, side);
	}
	guest_check(guest, "cp /mnt/0/source.tar /tmp");
	printf("%-48s %7s %7s %7s %10s %9s\n", "In ms; this has no target", "blkd", "QSD", "speed",
	       "blkd's CPU", "QSD's CPU");
	compare(sides, guest, "unpack this project's source, and sync", unpack);
	compare(sides, guest, "250 appends of 4 KiB, each with an fsync", append_and_sync);
	guest_check_no_disk_errors(guest);
	guest_kill(guest);
	for (int side = 0; side < SERVERS; side++)
		side_stop(&sides[side]);
	return 0;
}
