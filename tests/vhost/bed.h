/*
 * The test bed of vhost/: RAM disks that share one loop thread, as the daemon's disks do, and helpers that
 * act as a guest. Every call fails the test on an error.
 */
#pragma once

#include <string.h>

#include "tests/rig/prng.h"
#include "tests/rig/process.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"
#include "tests/vhost/ramdisk.h"
#include "vhost/driver.h"

/* Pass &why as a call's err, and MUST prints it if the call fails. */
extern struct err why;
#define MUST(call) ((call) < 0 ? rig_fail("%s:%d: %s: %s", __FILE__, __LINE__, #call, why.text) : (void)0)

/*
 * Declares a test. Afterwards its drivers and disks are closed, and any leaked descriptor or mapping fails
 * it.
 */
#define bed_test(function)                                            \
	{                                                             \
#function, bed_test_run, NULL, rig_test_end, function \
	}
void bed_test_run(void **state);

/* Runs a function on the loop's thread, and waits for it. */
void bed_call(void (*function)(void *argument), void *argument);
int bed_try_disk(struct ramdisk_spec spec, struct ramdisk **out);
struct ramdisk *bed_disk(struct ramdisk_spec spec);
#define DISK(...) bed_disk((struct ramdisk_spec){ __VA_ARGS__ })
struct vhost_server_status bed_status(struct ramdisk *disk);
void bed_resize(struct ramdisk *disk, uint64_t size_bytes);
void bed_begin_stop(struct ramdisk *disk);
/* Returns once the loop has had enough turns to have done whatever it could. */
void bed_let_loop_run(void);
/* Writes bytes that depend on the seed to the disk's first len bytes. */
void bed_fill(struct ramdisk *disk, size_t len, uint64_t seed);
/* Whether the disk holds these bytes. */
bool bed_disk_has(struct ramdisk *disk, uint64_t offset_bytes, const void *data, size_t len);
/* Counts the front ends' shared files that this process has mapped. */
unsigned bed_count_mappings(void);

/* Makes a driver, with 4 MiB of buffer by default. It is closed by bed_close, or when the test ends. */
struct vhost_driver *bed_driver(const char *path, struct vhost_driver_options options, bool connect);
#define DRIVER(disk, ...) bed_driver((disk)->config.path, (struct vhost_driver_options){ __VA_ARGS__ }, true)
/* Makes a driver that is connected but has sent no message. */
struct vhost_driver *bed_mute_driver(struct ramdisk *disk, struct vhost_driver_options options);
#define MUTE_DRIVER(disk, ...) bed_mute_driver(disk, (struct vhost_driver_options){ __VA_ARGS__ })
void bed_close(struct vhost_driver *driver);

/*
 * Submits and kicks a request between a 4 KiB block of the disk and the same block of the driver's buffer.
 * The request is never freed.
 */
struct vhost_request *bed_submit(struct vhost_driver *driver, unsigned queue, uint32_t type, uint64_t block);
/* Sleeps until an interrupt brings a request. */
struct vhost_request *bed_reap(struct vhost_driver *driver, unsigned queue);
/* Writes a block through the queue and reads it back. */
void bed_check_io(struct vhost_driver *driver, unsigned queue);

uint64_t bed_guest_address(const struct vhost_driver *driver, const void *data);
/* Puts descriptors at the start of queue 0's table, as they are, and offers this head. */
void bed_offer(struct vhost_driver *driver, const struct vring_desc *table, size_t count, uint16_t head);
/* Waits until every offered request is in the used ring. Returns the last one's used length. */
uint32_t bed_await_used(struct vhost_driver *driver);

/* Sends SET_DEVICE_STATE_FD, closes fd, and returns the reply. */
uint64_t bed_begin_transfer(struct vhost_driver *driver, uint32_t direction, uint32_t phase, int fd);
/* Whether the back end answers CHECK_DEVICE_STATE with success. */
bool bed_check_transfer(struct vhost_driver *driver);

#define BED_LOG_BYTES (256 * KIB)
/* Gives the back end an empty dirty log, and returns a mapping of it, which the caller unmaps. */
uint8_t *bed_send_new_log(struct vhost_driver *driver);
bool bed_is_dirty(const struct vhost_driver *driver, const uint8_t *log, const void *data);

bool fd_is_readable(int fd);
/* Waits until the back end hangs up, and checks the reason that it gives. */
void bed_expect_fault(struct ramdisk *disk, struct vhost_driver *driver, const char *reason);
