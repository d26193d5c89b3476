/* Creates a machine's vCPUs, and gives them the CPU features that the guest is to see. */
#pragma once

#include "vmm-shim/vm/spec.h"
#include "vmm-shim/vm/vcpus.h"
#include "vmm-shim/x86/state.h"

/*
 * The features are those of `saved` or, if that is NULL, of the spec's model. The error names any that this
 * host lacks. The caller frees *out even after a failure.
 */
int processors_new(const struct kvm *kvm, const struct vm_spec *spec, const struct cpu_state *saved,
		   const struct vcpu_bus *bus, struct vcpus **out, struct err *err);
/* Fails as processors_new would, but in a VM of its own, which it then destroys. */
int processors_try(const struct vm_spec *spec, const struct cpu_state *saved, struct err *err);
