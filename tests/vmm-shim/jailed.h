/* Helpers for tests of device processes: starting them for a fake guest, and inspecting them through /proc.
 */
#pragma once

#include <sys/types.h>

#include "tests/vmm-shim/fake_guest.h"
#include "vmm-shim/devices/proxy.h"

/* A jail with the real seccomp filters and no cgroup. */
struct device_jail jail_for_tests(void);
/* Starts a NIC's process. *wire_fd is the far end of a datagram socket that stands in for its tap. */
struct virtio *jailed_nic_new(struct fake_guest *guest, const char *name, struct device_jail jail,
			      int *wire_fd);
/* Calls virtio_hold on a fiber, and turns the loop until that returns. */
void fake_guest_hold(struct fake_guest *guest, bool held);

/* Returns the pid of the child that `ps` shows by this name, and fails the test if there is none. */
pid_t child_named(pid_t parent, const char *name);
/* Returns the pid of the passt that publishes this port. It searches every process, so call kvm_enter_nested.
 */
pid_t passt_of(int64_t port);
/* Whether the process has ended. It need not have been reaped. */
bool process_has_ended(pid_t pid);
/*
 * Describes the process's descriptors by their kinds, in alphabetical order, such as "eventfd*4 null*3
 * socket*2".
 */
const char *descriptor_kinds(pid_t pid);
/*
 * Checks that a device process has no privileges and no environment, and that it shares no memory but the
 * guest's and the dirty log.
 */
void expect_jailed(pid_t pid);
/* Checks that two processes have no socket or eventfd in common. */
void expect_apart(pid_t one, pid_t other);
