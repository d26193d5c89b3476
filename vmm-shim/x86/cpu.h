/* What a vCPU is, and the state in which it enters Linux. Called before the vCPU's thread exists. */
#pragma once

#include "vmm-shim/kvm/kvm.h"

/* The host's features, as one core in a package of cpu_count. */
int cpu_identify(const struct kvm *kvm, int vcpu_fd, unsigned index, unsigned cpu_count, struct err *err);
/* Puts the first vCPU in long mode at entry. The others wait for it to start them. */
int cpu_enter_linux(int vcpu_fd, const struct ram *ram, uint64_t entry, struct err *err);
