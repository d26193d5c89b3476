/* `blkvm restore`: forks a snapshot's parts, and runs the saved machine on the forks. */
#include <string.h>
#include <sys/random.h>

#include "base/diag.h"
#include "base/mem.h"
#include "vmm-shim/cli/commands.h"
#include "vmm-shim/cli/launch.h"
#include "vmm-shim/x86/compat.h"
#include "vmm-shim/x86/model.h"

enum {
	MAC_MULTICAST = 1,
	MAC_LOCAL = 2,
};

static int draw_addresses(struct vm_spec *spec, struct err *err)
{
	struct {
		uint32_t cid;
		uint8_t macs[VM_NICS_MAX][ETH_ALEN];
	} random;

	if (getrandom(&random, sizeof(random), 0) != sizeof(random))
		return err_sys(err, "cannot generate the guest's addresses");
	spec->guest_cid = VM_CID_MIN + random.cid % (INT32_MAX - VM_CID_MIN);
	for (unsigned i = 0; i < spec->nic_count; i++) {
		memcpy(spec->nics[i].mac, random.macs[i], ETH_ALEN);
		spec->nics[i].mac[0] = (uint8_t)((spec->nics[i].mac[0] & ~MAC_MULTICAST) | MAC_LOCAL);
	}
	return 0;
}

static int refuse_boot_options(const struct launch *launch, struct err *err)
{
	const struct vm_spec *spec = &launch->monitor.spec, usual = VM_SPEC_DEFAULT;
	const struct vm_spec *saved = &launch->resume.saved->spec;
	AUTO_FREE struct cpu_features *guest = NEW(struct cpu_features);

	cpu_features_of(&launch->resume.saved->cpus[0], guest);
	if (!compat_is_within(guest, saved->memory_bytes, spec->cpu_model))
		return err_set(err, -EINVAL,
			       "it holds a running guest that was not booted with --cpu %s, and whose CPU "
			       "cannot be changed",
			       model_name(spec->cpu_model));
	if (launch->kernel || launch->initrd || strcmp(spec->cmdline, usual.cmdline) != 0 ||
	    (spec->cpu_count != usual.cpu_count && spec->cpu_count != saved->cpu_count) ||
	    (spec->memory_bytes != usual.memory_bytes && spec->memory_bytes != saved->memory_bytes))
		return err_set(err, -EINVAL,
			       "it holds a running guest, whose kernel, vCPUs and memory cannot be changed");
	return 0;
}

/* Copies the saved hardware into the spec, which keeps the taps and paths that the options gave. */
static int take_saved_spec(struct launch *launch, struct err *err)
{
	const struct saved_machine *saved = launch->resume.saved;
	struct vm_spec *spec = &launch->monitor.spec;
	int rc = refuse_boot_options(launch, err);

	if (rc < 0)
		return rc;
	if (saved->spec.disk_count != launch->monitor.snapshots.forks.disk_count)
		return err_set(err, -EBADMSG, "its machine has %u disks, but it holds %u",
			       saved->spec.disk_count, launch->monitor.snapshots.forks.disk_count);
	if (spec->nic_count > saved->spec.nic_count)
		return err_set(err, -EINVAL,
			       "its machine has %u network interfaces, so there is none for --tap %s",
			       saved->spec.nic_count, spec->nics[saved->spec.nic_count].tap);
	spec->is_restored = true;
	spec->cpu_count = saved->spec.cpu_count;
	spec->memory_bytes = saved->spec.memory_bytes;
	spec->disk_count = saved->spec.disk_count;
	spec->nic_count = saved->spec.nic_count;
	spec->has_vsock = saved->spec.has_vsock;
	spec->has_balloon = saved->spec.has_balloon;
	spec->balloon = saved->spec.balloon;
	for (unsigned i = 0; i < spec->disk_count; i++) {
		spec->disks[i] = saved->spec.disks[i];
		spec->disks[i].read_only = saved->devices[i].features & FEATURE(VIRTIO_BLK_F_RO);
	}
	for (unsigned i = 0; i < spec->nic_count; i++)
		STR_SET(spec->nics[i].id, saved->spec.nics[i].id);
	return draw_addresses(spec, err);
}

static int read_memory_part(struct launch *launch, struct err *err)
{
	struct monitor *monitor = &launch->monitor;
	struct snapshot_service *snapshots = &monitor->snapshots;
	int rc = volume_attach(&monitor->volumes, snapshots->forks.memory, false, snapshots->memory_socket,
			       err);

	if (rc == 0)
		rc = image_read_state(snapshots->memory_socket, &launch->resume.saved, err);
	if (rc == 0)
		rc = take_saved_spec(launch, err);
	if (rc < 0)
		return rc;
	forks_load_hot_set(&snapshots->forks, &monitor->volumes, &launch->resume);
	monitor->resume = &launch->resume;
	return 0;
}

static int prepare_to_boot(struct launch *launch, struct err *err)
{
	struct vm_spec *spec = &launch->monitor.spec;

	if (launch->resume.pool_fd >= 0)
		return err_set(err, -EINVAL, "it has only disks, and a pool needs a snapshot of --scope all");
	for (unsigned i = 0; i < spec->nic_count; i++) {
		if (spec->nics[i].ip[0])
			return err_set(err, -EINVAL,
				       "it has only disks, so the guest boots; give ip= in --cmdline");
	}
	while (spec->disk_count < launch->monitor.snapshots.forks.disk_count)
		launch_add_disk(spec, err);
	return 0;
}

int launch_restore(struct launch *launch, const char *ref, struct err *err)
{
	struct monitor *monitor = &launch->monitor;
	struct forks *forks = &monitor->snapshots.forks;
	int rc;

	/* Block signals first: exiting at once would leak forks that nobody else knows about. */
	monitor_exit_if_signalled(monitor);
	rc = forks_make(forks, &monitor->volumes, ref, err);
	monitor_exit_if_signalled(monitor);
	if (rc == 0)
		rc = forks->memory[0] ? read_memory_part(launch, err) : prepare_to_boot(launch, err);
	for (unsigned i = 0; rc == 0 && i < forks->disk_count; i++)
		rc = volume_set_attach_new(&monitor->volumes, forks->disks[i], &monitor->spec.disks[i], err);
	if (rc == 0)
		rc = monitor->resume ? monitor_boot(monitor, err) : launch_boot(launch, err);
	return rc < 0 ? err_prefix(err, "cannot restore %s", forks->ref[0] ? forks->ref : ref) : 0;
}

static int take_ip(void *launch, const char *value, struct err *err)
{
	struct vm_spec *spec = &((struct launch *)launch)->monitor.spec;

	if (!spec->nic_count)
		return err_set(err, -EINVAL, "it must follow the --tap that it is for");
	if (!STR_SET(spec->nics[spec->nic_count - 1].ip, value))
		return err_set(err, -E2BIG, "it is longer than %d bytes", WAKE_IP_BYTES - 1);
	return 0;
}

static void report_volumes(const struct monitor *monitor)
{
	const struct forks *forks = &monitor->snapshots.forks;

	if (forks->memory[0])
		diag_info("restored %s; its memory is the volume %s until it exits", forks->ref,
			  forks->memory);
	for (unsigned i = 0; i < forks->disk_count; i++)
		diag_info("disk %s is the volume %s%s", monitor->spec.disks[i].id, forks->disks[i],
			  forks->are_temporary ? " until it exits" : "");
}

int command_restore(int argc, char **argv)
{
	struct launch launch = { .resume.pool_fd = -1 };
	const struct arg args[] = {
		{ "rm", NULL, "remove the new volumes at exit",
		  .flag = &launch.monitor.snapshots.forks.are_temporary },
		DAEMON_ARG(launch),
		LINK_ARGS,
		{ "ip", "ADDRESS", "a new ADDRESS::GATEWAY:NETMASK for the preceding --tap", .take = take_ip,
		  .repeats = true },
		{ "eager", NULL, "load all memory before the guest runs", .flag = &launch.resume.eager },
		API_ARGS(launch),
		JAIL_ARGS(launch),
		BOOT_ARGS(launch),
		{ 0 },
	};
	struct usage usage = {
		"restore NAME[@NUMBER] [OPTION]...",
		"Starts a new machine from a snapshot, with its console on this terminal. A snapshot of\n"
		"disks alone is booted afresh; the last six options apply only to that case.",
		args,
		&launch,
		1,
		EXIT_USAGE
	};
	const char *ref;
	struct err err;
	int rc;

	monitor_init(&launch.monitor);
	ref = args_parse(&usage, argc, argv)[0];
	if (ref_parse(ref, &(struct ref_name){ 0 }, &err) < 0)
		args_refuse(&usage, "%s", err.text);
	rc = launch_open_host(&launch, &err);
	if (rc == 0)
		rc = launch_restore(&launch, ref, &err);
	if (rc == 0)
		report_volumes(&launch.monitor);
	launch_finish(&launch, rc, &err);
}
