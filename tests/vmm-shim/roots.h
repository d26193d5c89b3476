/*
 * Makes root disks of many layouts, and boots blkvm's kernel and agent on them. QEMU's emulation stands in
 * for blkvm, as it is several times faster than nested KVM. It has no vsock, so a script on the disk does the
 * checks.
 */
#pragma once

#include "client/image_config.h"
#include "tests/rig/process.h"

/* A shell script that fails unless a command finds all that a container has. */
#define CHECK_CONTAINER                                                                                      \
	"for name in fd/0 stdin stdout stderr shm pts/ptmx mqueue ../proc/1 ../sys/block ../tmp; do "        \
	"ls -d /dev/$name >/dev/null; done; [ $(stat -c %a /tmp) = 1777 ]; [ $(stat -c %a /dev/shm) = 1777 " \
	"];"                                                                                                 \
	"grep -q '^mqueue /dev/mqueue' /proc/mounts; : </dev/ptmx; grep -qx 0x9 /sys/class/net/lo/flags;"    \
	"grep -q '^127.0.0.1.*localhost' /etc/hosts; grep -qw $(hostname) /etc/hosts;"

/* A folder with busybox as /sbin/init, which runs the script and powers off. */
const char *root_tree(const char *script);
/* Makes an ext4, xfs or btrfs image of the folder, with the label "my root" and the UUID below. */
const char *root_filesystem(const char *type, const char *tree, unsigned size_mib);

/* Puts a container image's config in the first KiB, which ext4 leaves unused. */
void root_put_config(const char *image, const struct image_config *config);

#define ROOT_UUID "0f1e2d3c-4b5a-4978-8796-a5b4c3d2e1f0"

/* Makes a disk from a script for sfdisk. */
const char *disk_partitioned(const char *script, unsigned size_mib);
/* Copies an image into the disk. */
void disk_put(const char *disk, unsigned at_mib, const char *image);
void disk_resize(const char *disk, unsigned size_mib);

/* With this word in `cmdline`, the guest has the interface of a user network, but it leads nowhere. */
#define ROOT_ON_USER_NET "test.user_net=1"

struct process *root_start(const char *const *disks, const char *cmdline);
/* Like root_start, but returns the console's text once the guest has ended. */
const char *root_boot(const char *const *disks, const char *cmdline);
/* Like root_boot, but the script must succeed with no warning from the agent. Returns the script's output. */
const char *root_check(const char *const *disks, const char *cmdline);
