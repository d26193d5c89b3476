/* `blkvm restore`: forks a snapshot's parts, and runs the saved machine on the forks. */
#include <fcntl.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/diag.h"
#include "base/file.h"
#include "base/mem.h"
#include "base/units.h"
#include "vmm-shim/channel/user_net.h"
#include "vmm-shim/cli/commands.h"
#include "vmm-shim/cli/launch.h"
#include "vmm-shim/snapshot/lasting.h"
#include "vmm-shim/x86/compat.h"
#include "vmm-shim/x86/model.h"

/* A crash loses at most about this much of the work of a sandbox with a lasting name. */
#define EVERY_DEFAULT_NS (60 * NS_PER_S)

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
		if (spec->nics[i].is_user)
			continue;
		memcpy(spec->nics[i].mac, random.macs[i], ETH_ALEN);
		spec->nics[i].mac[0] = (uint8_t)((spec->nics[i].mac[0] & ~MAC_MULTICAST) | MAC_LOCAL);
	}
	return 0;
}

/* Whether the snapshot is the sandbox's own, and not the first of its series, which is of what it was forked
 * from. */
static bool is_same_sandbox(const struct snapshot_service *snapshots)
{
	return is_lasting(snapshots) && snapshots->forks.number > 1;
}

static void keep_addresses(struct vm_spec *spec, const struct saved_machine *saved)
{
	for (unsigned i = 0; i < spec->nic_count; i++) {
		const void *mac = saved->devices[spec->disk_count + i].config;

		if (!spec->nics[i].is_user && memcmp(mac, USER_NET_GUEST_MAC, ETH_ALEN) != 0)
			memcpy(spec->nics[i].mac, mac, ETH_ALEN);
	}
}

/* A sandbox with a lasting name is started by the same command each time, whether or not it boots. */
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
	if (is_lasting(&launch->monitor.snapshots))
		return 0;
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
	rc = launch_match_interfaces(spec, saved, err);
	if (rc < 0)
		return rc;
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
	rc = draw_addresses(spec, err);
	if (is_same_sandbox(&launch->monitor.snapshots))
		keep_addresses(spec, saved);
	return rc;
}

/* A machine that boots afresh may be of another size, so it gets these only if it is the same sandbox. */
static void inherit_limits(struct launch *launch)
{
	const struct inherited *saved = &launch->monitor.snapshots.forks.inherited;
	struct cgroup_limits *limits = &launch->monitor.limits;

	if (!launch->has_cpu_limit && saved->cpu_percent) {
		limits->cpu_percent = saved->cpu_percent;
		diag_info("it keeps its --cpu-limit of %g; 0 would lift it",
			  (double)saved->cpu_percent / 100);
	}
	if (!launch->has_memory_limit && saved->memory_limit_bytes) {
		limits->memory_bytes = saved->memory_limit_bytes;
		diag_info("it keeps its --memory-limit of %s; 0 would lift it",
			  size_text(limits->memory_bytes).text);
	}
}

/* A temporary machine, or one from a numbered snapshot, is a side branch and leaves the series alone. */
static void inherit_schedule(struct snapshot_service *snapshots, const char *ref)
{
	const struct forks *forks = &snapshots->forks;

	if (forks->are_temporary || strchr(ref, '@') || !forks->keep)
		return;
	snapshots->periodic =
		(struct snapshot_params){ "", !forks->memory[0], forks->keep, forks->inherited.every_ns };
	STR_SET(snapshots->periodic.name, ref);
	STR_SET(snapshots->expected_id, forks->inherited.every_ns ? forks->id : "");
}

/* The options of `blkvm resume` come first, then what the sandbox had before, and then the defaults. */
static int go_on_as_before(struct launch *launch, struct err *err)
{
	struct monitor *monitor = &launch->monitor;
	const struct forks *forks = &monitor->snapshots.forks;
	struct snapshot_params *periodic = &monitor->snapshots.periodic;
	bool is_same = is_same_sandbox(&monitor->snapshots);
	/* Only `blkvm resume` records the vCPUs. In any other snapshot, an interval of 0 was not a choice. */
	bool had_chosen = is_same && forks->inherited.cpu_count;

	periodic->keep = periodic->keep ?: forks->keep;
	if (!launch->has_every)
		periodic->every_ns = forks->inherited.every_ns ?: had_chosen ? 0 : EVERY_DEFAULT_NS;
	if (is_same && !forks->memory[0]) {
		inherit_limits(launch);
		if (!launch->has_cpus && forks->inherited.cpu_count)
			monitor->spec.cpu_count = (unsigned)forks->inherited.cpu_count;
		if (!launch->has_memory && forks->inherited.memory_bytes)
			monitor->spec.memory_bytes = forks->inherited.memory_bytes;
	}
	return forks_keep_local(forks, &monitor->volumes, err);
}

int launch_read_saved_machine(struct launch *launch, struct err *err)
{
	struct monitor *monitor = &launch->monitor;
	struct snapshot_service *snapshots = &monitor->snapshots;
	int rc = volume_attach(&monitor->volumes, snapshots->forks.memory, false, snapshots->memory_socket,
			       err);

	if (rc == 0)
		rc = image_read_state(snapshots->memory_socket, &launch->resume.saved, err);
	return rc < 0 ? rc : take_saved_spec(launch, err);
}

static int read_memory_part(struct launch *launch, struct err *err)
{
	struct monitor *monitor = &launch->monitor;
	int rc = launch_read_saved_machine(launch, err);

	if (rc < 0)
		return rc;
	forks_load_hot_set(&monitor->snapshots.forks, &monitor->volumes, &launch->resume);
	inherit_limits(launch);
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
	inherit_schedule(&monitor->snapshots, ref);
	if (rc == 0 && is_lasting(&monitor->snapshots))
		rc = go_on_as_before(launch, err);
	if (rc == 0)
		rc = forks->memory[0] ? read_memory_part(launch, err) : prepare_to_boot(launch, err);
	for (unsigned i = 0; rc == 0 && i < forks->disk_count; i++)
		rc = volume_set_attach_new(&monitor->volumes, forks->disks[i], &monitor->spec.disks[i], err);
	if (rc == 0)
		rc = monitor->resume ? monitor_boot(monitor, err) : launch_boot(launch, err);
	return rc < 0 ? err_prefix(err, "cannot restore %s", forks->ref[0] ? forks->ref : ref) : 0;
}

int launch_take_ip(void *launch, const char *value, struct err *err)
{
	struct vm_spec *spec = &((struct launch *)launch)->monitor.spec;

	if (!spec->nic_count || spec->nics[spec->nic_count - 1].is_user)
		return err_set(err, -EINVAL, "it must follow the --tap that it is for");
	if (!STR_SET(spec->nics[spec->nic_count - 1].ip, value))
		return err_set(err, -E2BIG, "it is longer than %d bytes", WAKE_IP_BYTES - 1);
	return 0;
}

static void report_volumes(const struct monitor *monitor)
{
	const struct forks *forks = &monitor->snapshots.forks;
	const struct snapshot_params *periodic = &monitor->snapshots.periodic;

	if (forks->memory[0])
		diag_info("restored %s; its memory is the volume %s until it exits", forks->ref,
			  forks->memory);
	for (unsigned i = 0; i < forks->disk_count; i++)
		diag_info("disk %s is the volume %s%s", monitor->spec.disks[i].id, forks->disks[i],
			  forks->are_temporary ? " until it exits" : "");
	if (periodic->every_ns)
		diag_info("it adds to the series %s every %s", periodic->name,
			  duration_text(periodic->every_ns).text);
}

/* Closes fd, so that a reader sees the end while the machine runs on. */
static void print_json(const struct monitor *monitor, int fd)
{
	const struct forks *forks = &monitor->snapshots.forks;
	json_t *disks = json_array();
	AUTO_JSON json_t *result = json_pack(
		"{s:s s:o? s:s? s:o s:f}", "ref", forks->ref, "api_socket", json_string(monitor->api_path),
		"memory_volume", forks->memory[0] ? forks->memory : NULL, "disks", disks,
		"snapshot_every_seconds", (double)monitor->snapshots.periodic.every_ns / NS_PER_S);
	AUTO_FREE char *text = NULL;
	AUTO_FREE char *line = NULL;

	for (unsigned i = 0; i < forks->disk_count; i++)
		json_array_append_new(disks,
				      json_pack("{s:o? s:s}", "id", json_string(monitor->spec.disks[i].id),
						"volume", forks->disks[i]));
	json_object_set_new(result, "published", published_json(&monitor->spec.user_net.published));
	text = json_dumps(result, JSON_REAL_PRECISION(9));
	line = str_format("%s\n", text ?: "null");
	if (fd_write_all(fd, line, strlen(line)) < 0)
		diag_warn("cannot print the JSON");
	close(fd);
}

/* With --json, the console moves to stderr. That is done first, as the confined process could not do it. */
void launch_restore_and_run(struct launch *launch, const char *ref, bool as_json)
{
	int json_fd = as_json ? fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0) : -1;
	struct err err;
	int rc;

	if (as_json)
		dup2(STDERR_FILENO, STDOUT_FILENO);
	rc = launch_restore(launch, ref, &err);
	if (rc == 0)
		report_volumes(&launch->monitor);
	if (rc == 0 && as_json)
		print_json(&launch->monitor, json_fd);
	launch_finish(launch, rc, &err);
}

int command_restore(int argc, char **argv)
{
	struct launch launch = { .resume.pool_fd = -1 };
	bool as_json = false;
	const struct arg args[] = {
		{ "rm", NULL, "remove the new volumes at exit",
		  .flag = &launch.monitor.snapshots.forks.are_temporary },
		RESTORE_ARGS(launch, as_json),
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

	monitor_init(&launch.monitor);
	ref = args_parse(&usage, argc, argv)[0];
	if (ref_parse(ref, &(struct ref_name){ 0 }, &err) < 0)
		args_refuse(&usage, "%s", err.text);
	if (launch_open_host(&launch, &err) < 0)
		launch_finish(&launch, err.code, &err);
	launch_restore_and_run(&launch, ref, as_json);
}
