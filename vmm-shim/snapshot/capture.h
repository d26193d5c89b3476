/*
 * The monitor's part in a snapshot, on the loop's thread, at the word of the keeper (keeper.h). It copies
 * memory while the guest runs, brings the disks to rest, and pauses only to take the state and the last dirty
 * pages. The guest then runs on, but its disks stay held until the keeper has had them cut.
 */
#pragma once

#include "base/fiber.h"
#include "vmm-shim/snapshot/pager.h"
#include "vmm-shim/vm/machine.h"

/* The keeper sends one of these bytes, and is answered with a DONE or FAILED frame. */
enum capture_command {
	CAPTURE_ALL = 'n',	/* into a new memory volume */
	CAPTURE_CHANGES = 'c',	/* into the one that was used last */
	CAPTURE_RELEASE = 'r',	/* after either has succeeded; yields a capture_report */
	CAPTURE_IS_PAUSED = 'p' /* yields a byte */
};

struct capture_report {
	uint64_t written_bytes;
	uint64_t paused_ns, held_ns; /* the vCPUs; the disks */
};

struct capture {
	struct loop *loop;
	struct machine *machine;
	const struct vm_spec *spec;
	struct image image;
	struct cpu_msrs *msrs;
	struct watch link;
	bool logs_writes;
	struct pager *pager; /* while it has the image */
	struct waitq loaded;

	struct saved_machine *saved;
	struct capture_report report;
	uint64_t held_since_ns; /* 0 while the disks run */
};

/* Before the process is confined. The caller has set the first three fields. */
int capture_init(struct capture *capture, struct image_source source, int link_fd, struct err *err);
/* Turns on every log of dirty pages. It covers disks from when their rings next start. */
int capture_log_writes(struct capture *capture, struct err *err);
