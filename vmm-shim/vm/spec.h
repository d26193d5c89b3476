/* The description of a machine, as plain data. Both the command line and the API fill it in. */
#pragma once

#include <limits.h>

#include "vmm-shim/channel/frame.h"
#include "vmm-shim/devices/balloon.h"
#include "vmm-shim/devices/nic.h"
#include "vmm-shim/net/passt.h"
#include "vmm-shim/unix.h"
#include "vmm-shim/x86/features.h"

enum {
	VM_CPUS_MAX = 64,
	/* Each device needs one of 19 interrupt lines, and the vsock and the balloon take two of those. */
	VM_DISKS_MAX = 13,
	VM_NICS_MAX = 4,
	VM_ID_BYTES = 65,
	VM_CMDLINE_BYTES = 2048,
	/* Lower vsock addresses are reserved. */
	VM_CID_MIN = 3,
};

#define VM_MEMORY_MAX TIB

struct vm_disk_spec {
	char id[VM_ID_BYTES];
	char socket[UNIX_PATH_BYTES];
	char partuuid[VM_ID_BYTES];
	bool is_root;	/* only the first disk can be the root; the kernel then gets a root= option */
	bool read_only; /* the back end must be read-only */
};

struct vm_nic_spec {
	char id[VM_ID_BYTES];
	bool is_user;	    /* it is on the user network, and has no tap */
	char tap[IFNAMSIZ]; /* may be empty in a restored machine, whose interface is then unconnected */
	uint8_t mac[ETH_ALEN];
	char ip[WAKE_IP_BYTES]; /* the new address of a restored guest, or empty */
};

struct vm_spec {
	unsigned cpu_count;
	enum cpu_model cpu_model; /* ignored by a restore, which keeps the saved features */
	uint64_t memory_bytes;
	bool is_restored; /* if so, no kernel is loaded */
	char kernel[PATH_MAX], initrd[PATH_MAX];
	char cmdline[VM_CMDLINE_BYTES];
	struct vm_disk_spec disks[VM_DISKS_MAX];
	unsigned disk_count;
	struct vm_nic_spec nics[VM_NICS_MAX];
	unsigned nic_count;
	struct user_net user_net; /* for the one interface that is_user, if any */
	bool has_vsock;
	char vsock_path[UNIX_PATH_BYTES]; /* may be empty although a restored machine has the device */
	uint32_t guest_cid;
	bool has_balloon;
	struct balloon_spec balloon;
};

static inline bool vm_has_user_net(const struct vm_spec *spec)
{
	for (unsigned i = 0; i < spec->nic_count; i++) {
		if (spec->nics[i].is_user)
			return true;
	}
	return false;
}

#define VM_SPEC_DEFAULT                               \
	((struct vm_spec){ .cpu_count = 1,            \
			   .cpu_model = CPU_HOST,     \
			   .memory_bytes = 512 * MIB, \
			   .cmdline = "quiet",        \
			   .guest_cid = VM_CID_MIN })
