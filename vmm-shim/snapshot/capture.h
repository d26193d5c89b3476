/*
 * The monitor's part of a snapshot, which it carries out on the loop's thread when the snapshot service
 * (service.h) commands it. It copies memory while the guest runs, drains the disks, and pauses the vCPUs only
 * to read their state and the last dirty pages. The guest then runs again, but its disks stay held until the
 * daemon has snapshotted them.
 */
#pragma once

#include "base/fiber.h"
#include "vmm-shim/snapshot/pager.h"
#include "vmm-shim/vm/machine.h"

/* The service sends one of these bytes, and gets a DONE or FAILED frame back. */
enum capture_command {
	CAPTURE_ALL = 'n',	   /* save all memory, into a new memory volume */
	CAPTURE_CHANGES = 'c',	   /* save what changed, into the volume that was used last */
	CAPTURE_RELEASE = 'r',	   /* release the disks after a successful save; returns a capture_report */
	CAPTURE_IS_PAUSED = 'p',   /* returns a byte: whether the user has paused the machine */
	CAPTURE_STAY_PAUSED = 's', /* leave the guest paused after the next save */
	CAPTURE_RUN_ON = 'g',	   /* undo that */
	CAPTURE_END = 'e'	   /* end the machine; there is no answer */
};

struct capture_report {
	uint64_t written_bytes;
	uint64_t paused_ns, held_ns; /* how long the vCPUs were paused, and the disks held */
};

struct capture {
	struct loop *loop;
	struct machine *machine;
	const struct vm_spec *spec;
	bool needs_service; /* the machine ends if the service dies */
	struct image image;
	struct cpu_msrs *msrs;
	struct watch link;
	bool logs_writes;
	struct pager *pager; /* set while a restore is loading memory, and so owns `image` */
	struct waitq loaded;

	bool stays_paused;
	struct saved_machine *saved;
	struct capture_report report;
	uint64_t held_since_ns; /* 0 while the disks are not held */
};

/* Call it before the process is confined, with the first four fields set. link_fd leads to the service. */
int capture_init(struct capture *capture, struct image_source source, int link_fd, struct err *err);
/* Turns on all the dirty logs. A disk's log takes effect when its rings next start. */
int capture_log_writes(struct capture *capture, struct err *err);
