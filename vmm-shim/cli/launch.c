/* Fills in the machine's spec from the options, attaches its volumes and boots it. */
#include "vmm-shim/cli/launch.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/mem.h"
#include "base/units.h"
#include "client/names.h"
#include "vmm-shim/cli/commands.h"
#include "vmm-shim/x86/model.h"

static struct vm_spec *spec_of(void *launch)
{
	return &((struct launch *)launch)->monitor.spec;
}

int launch_take_cpus(void *launch, const char *value, struct err *err)
{
	uint64_t count = 0;
	int rc = count_parse(value, 1, VM_CPUS_MAX, &count, err);

	spec_of(launch)->cpu_count = (unsigned)count;
	((struct launch *)launch)->has_cpus = true;
	return rc;
}

int launch_take_cpu_model(void *launch, const char *value, struct err *err)
{
	return model_parse(value, &spec_of(launch)->cpu_model, err);
}

int launch_take_memory(void *launch, const char *value, struct err *err)
{
	uint64_t *bytes = &spec_of(launch)->memory_bytes;
	int rc = size_parse(value, bytes, err);

	if (rc == 0 && *bytes < MIB)
		return err_set(err, -ERANGE, "%s is too little memory; give a unit, as in 512M",
			       size_text(*bytes).text);
	if (rc == 0 && *bytes > VM_MEMORY_MAX)
		return err_set(err, -ERANGE, "a machine has at most %s", size_text(VM_MEMORY_MAX).text);
	*bytes -= *bytes % MIB;
	((struct launch *)launch)->has_memory = true;
	return rc;
}

int launch_take_cmdline(void *launch, const char *value, struct err *err)
{
	if (!STR_SET(spec_of(launch)->cmdline, value))
		return err_set(err, -E2BIG, "it is longer than %d bytes", VM_CMDLINE_BYTES - 1);
	return 0;
}

int launch_add_disk(struct vm_spec *spec, struct err *err)
{
	if (spec->disk_count == VM_DISKS_MAX)
		return err_set(err, -ENOSPC, "a machine has at most %d disks", VM_DISKS_MAX);
	snprintf(spec->disks[spec->disk_count].id, VM_ID_BYTES, "vd%c", 'a' + spec->disk_count);
	return (int)spec->disk_count++;
}

int launch_take_disk(void *launch, const char *value, struct err *err)
{
	int index = launch_add_disk(spec_of(launch), err);

	return index < 0 ? index : unix_set_path(spec_of(launch)->disks[index].socket, value, err);
}

int launch_take_volume(void *launch, const char *value, struct err *err)
{
	int index = launch_add_disk(spec_of(launch), err);

	if (index < 0)
		return index;
	((struct launch *)launch)->volumes[index] = value;
	return ref_parse(value, &(struct ref_name){ 0 }, err);
}

int launch_take_vsock(void *launch, const char *value, struct err *err)
{
	return unix_set_path(spec_of(launch)->vsock_path, value, err);
}

int launch_take_id(void *launch, const char *value, struct err *err)
{
	((struct launch *)launch)->monitor.id = value;
	return name_check(value, "machine", err);
}

int launch_take_cpu_limit(void *launch, const char *value, struct err *err)
{
	char *end;
	double cpus = strtod(value, &end);

	if (strcmp(value, "0") != 0 && (*end || !(cpus >= 0.01 && cpus <= CGROUP_CPUS_MAX)))
		return err_set(err, -EINVAL, "\"%s\" is not a number of CPUs, such as 0.5 or 2", value);
	((struct launch *)launch)->monitor.limits.cpu_percent = (uint64_t)(cpus * 100 + 0.001);
	((struct launch *)launch)->has_cpu_limit = true;
	return 0;
}

int launch_take_memory_limit(void *launch, const char *value, struct err *err)
{
	((struct launch *)launch)->has_memory_limit = true;
	return size_parse(value, &((struct launch *)launch)->monitor.limits.memory_bytes, err);
}

int launch_choose_kernel(struct launch *launch, struct err *err)
{
	struct vm_spec *spec = &launch->monitor.spec;
	AUTO_FREE char *dir = default_guest_dir();
	AUTO_FREE char *kernel = launch->kernel ? str_dup(launch->kernel) : str_format("%s/vmlinuz", dir);
	AUTO_FREE char *initrd = launch->initrd	  ? str_dup(launch->initrd)
				 : launch->kernel ? str_dup("")
						  : str_format("%s/initrd.cpio", dir);

	if (!STR_SET(spec->kernel, kernel) || !STR_SET(spec->initrd, initrd))
		return err_set(err, -ENAMETOOLONG, "the path of the kernel or initramfs is too long");
	if (!launch->kernel && access(kernel, F_OK) < 0)
		return err_set(err, -ENOENT, "there is no kernel in %s; run `blkvm setup`, or give --kernel",
			       dir);
	/* With no initramfs there is no agent to mount the root, so the kernel needs a root= option. */
	spec->disks[0].is_root = !initrd[0];
	return 0;
}

int launch_open_host(struct launch *launch, struct err *err)
{
	int rc = launch_check_network(launch, err);

	if (rc == 0 && vm_has_user_net(&launch->monitor.spec))
		rc = passt_check(&launch->monitor.spec.user_net, err);
	if (rc == 0)
		rc = identity_find(launch->run_as, &launch->monitor.identity, err);
	if (rc == 0 && launch->api_path)
		rc = vm_service_new(&launch->monitor, launch->api_path, &launch->service, err);
	return rc;
}

int launch_boot(struct launch *launch, struct err *err)
{
	struct monitor *monitor = &launch->monitor;
	int rc = launch_choose_kernel(launch, err);

	monitor->root_volume = launch->volumes[0];
	monitor->spec.has_balloon = !launch->no_balloon;
	monitor->spec.balloon = (struct balloon_spec){ .deflate_on_oom = true, .free_page_reporting = true };
	for (unsigned i = 0; rc == 0 && i < monitor->spec.disk_count; i++) {
		if (launch->volumes[i])
			rc = volume_set_attach(&monitor->volumes, launch->volumes[i], &monitor->spec.disks[i],
					       err);
	}
	return rc < 0 ? rc : monitor_boot(monitor, err);
}

void launch_finish(struct launch *launch, int rc, struct err *err)
{
	if (rc == 0 && launch->service)
		rc = vm_service_start_thread(launch->service, err);
	if (rc < 0)
		monitor_exit(&launch->monitor, args_fail(err, EXIT_FAILURE));
	monitor_run(&launch->monitor);
}
