/* Asks KVM what the host offers, and then applies x86/model.h for a boot or x86/compat.h for a restore. */
#include "vmm-shim/vm/processors.h"

#include "base/diag.h"
#include "base/mem.h"
#include "vmm-shim/x86/compat.h"
#include "vmm-shim/x86/cpu.h"
#include "vmm-shim/x86/model.h"

/* No guest runs in a trial, so the size does not matter. */
#define TRIAL_MEMORY_BYTES (64 * MIB)

static int identify_by_model(const struct vcpus *vcpus, const struct vm_spec *spec,
			     const struct cpu_features *host, struct err *err)
{
	AUTO_FREE struct cpu_features *guest = NEW(struct cpu_features);
	int rc = model_apply(spec->cpu_model, spec->memory_bytes, host, guest, err);

	for (unsigned i = 0; rc == 0 && i < spec->cpu_count; i++)
		rc = cpu_identify(guest, vcpus_fd(vcpus, i), i, spec->cpu_count, err);
	return rc;
}

/* Every vCPU is checked, as the saved state is not trusted. */
static int identify_as_saved(const struct vcpus *vcpus, const struct vm_spec *spec,
			     const struct cpu_state *saved, const struct cpu_features *host, struct err *err)
{
	AUTO_FREE struct cpu_features *guest = NEW(struct cpu_features);
	AUTO_BUF struct buf warning = { 0 };
	int rc = 0;

	for (unsigned i = 0; rc == 0 && i < spec->cpu_count; i++) {
		warning.len = 0;
		cpu_features_of(&saved[i], guest);
		rc = compat_check(guest, spec->memory_bytes, host, &warning, err);
		if (rc == 0)
			rc = cpu_identify_as_saved(&saved[i], vcpus_fd(vcpus, i), err);
	}
	if (rc == 0 && warning.len)
		diag_warn("%s", (const char *)warning.data);
	return rc;
}

/*
 * Whether a saved guest may be using performance counters. That is so if the first release booted it, or if
 * it ran on a host kernel that could not disable them.
 */
static bool needs_counters(const struct cpu_state *saved)
{
	AUTO_FREE struct cpu_features *guest = NEW(struct cpu_features);

	cpu_features_of(saved, guest);
	return features_are_unfiltered(guest) || msrs_use_counters(&saved->msrs);
}

int processors_new(const struct kvm *kvm, const struct vm_spec *spec, const struct cpu_state *saved,
		   const struct vcpu_bus *bus, struct vcpus **out, struct err *err)
{
	AUTO_FREE struct cpu_features *host = NEW(struct cpu_features);
	int rc;

	if (!saved || !needs_counters(saved))
		cpu_disable_counters(kvm);
	rc = vcpus_new(kvm, spec->cpu_count, bus, out, err);
	if (rc == 0)
		rc = cpu_ask_host(kvm, vcpus_fd(*out, 0), host, err);
	if (rc < 0)
		return rc;
	return saved ? identify_as_saved(*out, spec, saved, host, err)
		     : identify_by_model(*out, spec, host, err);
}

int processors_try(const struct vm_spec *spec, const struct cpu_state *saved, struct err *err)
{
	struct kvm kvm = KVM_CLOSED;
	struct vcpus *vcpus = NULL;
	struct ram ram;
	int rc = ram_init(&ram, TRIAL_MEMORY_BYTES, err);

	if (rc < 0)
		return rc;
	rc = kvm_open(&kvm, &ram, err);
	if (rc == 0)
		rc = processors_new(&kvm, spec, saved, &(struct vcpu_bus){ 0 }, &vcpus, err);
	vcpus_free(vcpus);
	kvm_close(&kvm);
	ram_destroy(&ram);
	return rc;
}
