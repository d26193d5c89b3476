/*
 * Real Linux guests: Debian's kernel and busybox under QEMU's emulation, on vhost-user disks. Use them in
 * a rig_test, which ends them and shows their console if it fails. They need the files of NEEDS_guest.
 */
#pragma once

#include "tests/rig/process.h"

/*
 * The memory of an emulated guest that is migrated. If the size is a multiple of 64 pages, QEMU 7.2 clears
 * its dirty bits by a shortcut after which it misses some of the vCPUs' writes, and the guest arrives
 * corrupt.
 */
#define GUEST_MIGRATING_MEMORY "524296K"

struct guest_spec {
	const char *const *disks; /* sockets, which become /dev/vda, /dev/vdb and so on */
	unsigned cpus;		  /* 1 by default; each disk has as many queues */
	bool reconnect;		  /* reconnect to a back end that restarts */
	bool root_on_disk;	  /* the first disk holds guest_root_image() */
	bool with_fio;
	bool migrates; /* it has a monitor, and can be moved to another QEMU */
	bool with_kvm; /* emulated SVM gives it a working /dev/kvm; the host's files are in /mnt, read-only */
	bool user_mode;	       /* user-mode Linux in place of QEMU; of the other fields, only disks counts */
	const char *initramfs; /* in place of the one that the fields above choose */
	const char *memory;    /* such as "4G" */
	const char *const *qemu_options; /* for more devices */
};

struct guest;

/* Returns at once, so that several can boot side by side; the first command waits for the boot. */
struct guest *guest_start(struct guest_spec spec);

#define GUEST(...) guest_start((struct guest_spec){ __VA_ARGS__ })

/* Runs one line of shell in the guest. The result's `out` has both stdout and stderr. */
struct output guest_run(struct guest *guest, const char *line);
/* Like guest_run, but the command must succeed. Returns its output without the last newline. */
const char *guest_check(struct guest *guest, const char *format, ...) PRINTF_LIKE(2, 3);

/* Like guest_run, but prints the output as it comes and has no timeout. Returns the exit status. */
int guest_relay(struct guest *guest, const char *line);

/* The two halves of guest_run, for a test that acts while the command runs. */
void guest_begin(struct guest *guest, const char *line);
struct output guest_finish(struct guest *guest);

/* Gives a command to QEMU's monitor, and returns the answer. The guest must be one that migrates. */
const char *guest_monitor(struct guest *guest, const char *command);
/* Starts another QEMU with these disks, and begins a live migration to it. */
void guest_migrate_begin(struct guest *guest, const char *const *disks);
/* Waits until `info migrate` shows this status. */
void guest_migrate_await(struct guest *guest, const char *status);
/* Ends the QEMU that is left over: the first if the guest has moved, and else the second. */
void guest_migrate_end(struct guest *guest, bool has_moved);

/* Pulls the plug: the guest neither syncs nor unmounts. */
void guest_kill(struct guest *guest);
/* Has the guest's kernel shut down without a sync, and waits for that. */
void guest_power_off(struct guest *guest);
/* Fails the test if the guest's kernel has logged an error of a disk or a filesystem. */
void guest_check_no_disk_errors(struct guest *guest);

/* Returns the path of a new raw ext4 image that can be a guest's root. */
const char *guest_root_image(void);
