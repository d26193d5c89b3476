/*
 * What the commands that start a machine share: their options, and the steps from those to a running guest.
 */
#pragma once

#include "vmm-shim/api/service.h"
#include "vmm-shim/cli/args.h"

struct launch {
	struct monitor monitor;
	struct vm_service *service;
	const char *api_path, *run_as;
	const char *kernel, *initrd;
	const char *volumes[VM_DISKS_MAX]; /* for each disk, the REF that --volume gave, or NULL */
	bool no_balloon;
	bool has_cpu_limit, has_memory_limit; /* the option was given, even as 0 */
	bool has_cpus, has_memory, has_every; /* likewise */
	struct resume resume;
};

/* Handlers for the option tables, whose context is a struct launch. */
typedef int launch_take_fn(void *launch, const char *value, struct err *err);

launch_take_fn launch_take_cpus, launch_take_cpu_model, launch_take_memory, launch_take_cmdline,
	launch_take_disk, launch_take_volume, launch_take_tap, launch_take_vsock, launch_take_id,
	launch_take_cpu_limit, launch_take_memory_limit;
/* In restore.c. */
launch_take_fn launch_take_ip;
/* In network.c, with launch_take_tap. */
launch_take_fn launch_take_net, launch_take_publish, launch_take_allow, launch_take_deny;

/* clang-format off */
#define CPU_MODEL_ARG \
	{ "cpu", "MODEL", "the guest's CPU features: x86-64-v2, x86-64-v3, x86-64-v4 or host (host)", \
	  .take = launch_take_cpu_model }
#define BOOT_ARGS(launch) \
	{ "kernel", "FILE", "a bzImage or vmlinux (the one from `blkvm setup`)", .text = &(launch).kernel }, \
	{ "initrd", "FILE", "an initramfs (without --kernel, the one from `blkvm setup`)", \
	  .text = &(launch).initrd }, \
	{ "cmdline", "TEXT", "the kernel's command line (quiet)", .take = launch_take_cmdline }, \
	{ "cpus", "N", "the number of vCPUs (1)", .take = launch_take_cpus }, \
	CPU_MODEL_ARG, \
	{ "memory", "SIZE", "guest memory (512M)", .take = launch_take_memory }
#define DAEMON_ARG(launch) \
	{ "socket", "PATH", "the socket of blkd's API ($BLKD_SOCKET)", \
	  .text = &(launch).monitor.volumes.daemon_socket }
#define NET_ARGS \
	{ "net", "user", "add a network interface that needs no root and no tap", .take = launch_take_net }, \
	{ "publish", "[ADDRESS:]PORT:GUEST_PORT", \
	  "offer a TCP port of the guest on the host (127.0.0.1); PORT 0 is any free one", \
	  .take = launch_take_publish, .repeats = true }, \
	{ "allow", "CIDR", "let the guest reach these addresses, even private ones or the host's", \
	  .take = launch_take_allow, .repeats = true }, \
	{ "deny", "CIDR", "keep the guest from these addresses; the narrowest range decides", \
	  .take = launch_take_deny, .repeats = true }
#define LINK_ARGS \
	NET_ARGS, \
	{ "tap", "NAME", "add a tap device as the next network interface", \
	  .take = launch_take_tap, .repeats = true }, \
	{ "vsock", "PATH", "the host's end of vsock (the API's path with .vsock)", .take = launch_take_vsock }
#define API_ARGS(launch) \
	{ "api-sock", "PATH", "serve the API on this socket; exec, cp, snapshot and stop need it", \
	  .text = &(launch).api_path }, \
	{ "id", "NAME", "the machine's name in the API", .take = launch_take_id }
#define JAIL_ARGS(launch) \
	{ "run-as", "USER", "the user to become if started as root: a name or UID[:GID] (nobody)", \
	  .text = &(launch).run_as }, \
	{ "cpu-limit", "CPUS", "limit CPU time to this many CPUs, such as 0.5", \
	  .take = launch_take_cpu_limit }, \
	{ "memory-limit", "SIZE", "limit memory, including the guest's", \
	  .take = launch_take_memory_limit }, \
	{ "cgroup", "DIR", "where to make the cgroup for limits (/sys/fs/cgroup)", \
	  .text = &(launch).monitor.limits.parent }
#define RESTORE_ARGS(launch, as_json) \
	DAEMON_ARG(launch), \
	LINK_ARGS, \
	{ "ip", "ADDRESS", "a new ADDRESS::GATEWAY:NETMASK for the preceding --tap", .take = launch_take_ip, \
	  .repeats = true }, \
	{ "eager", NULL, "load all memory before the guest runs", .flag = &(launch).resume.eager }, \
	{ "json", NULL, "print the new volumes as JSON, and put the console on stderr", .flag = &(as_json) }, \
	API_ARGS(launch), \
	JAIL_ARGS(launch), \
	BOOT_ARGS(launch)
/* clang-format on */

/* Adds a disk to the spec. Returns its index, or a negative errno. */
int launch_add_disk(struct vm_spec *spec, struct err *err);
/* In network.c. Refuses options that have no meaning without --net user. */
int launch_check_network(const struct launch *launch, struct err *err);
/* The same, but it also refuses a fixed port of the host. */
int launch_check_pool_network(const struct launch *launch, struct err *err);
/* In network.c. Checks that the saved machine has an interface for each --tap and --net. */
int launch_match_interfaces(const struct vm_spec *spec, const struct saved_machine *saved, struct err *err);
/* Looks up the --run-as user and makes the API's socket. Call it before launch_boot or launch_restore. */
int launch_open_host(struct launch *launch, struct err *err);
int launch_choose_kernel(struct launch *launch, struct err *err);
int launch_boot(struct launch *launch, struct err *err);
/* In trial.c. Fails if launch_restore could not succeed here, as far as can be told. It changes nothing. */
int launch_try_restore(const struct launch *launch, const char *ref, struct err *err);
/* In trial.c. Waits a while for taps that are in use. The boot reports any that still is. */
void launch_await_taps(const struct launch *launch);
/* In restore.c. Reads resume.saved from the fork of the memory, and fits the spec to it. */
int launch_read_saved_machine(struct launch *launch, struct err *err);
/* In restore.c. The caller has set the options in `resume`, and whether the forks are temporary. */
int launch_restore(struct launch *launch, const char *ref, struct err *err);
/* The same, after which it reports the volumes and runs the machine. */
_Noreturn void launch_restore_and_run(struct launch *launch, const char *ref, bool as_json);
/* Runs the machine until it ends. If rc is negative, prints the error and exits instead. */
_Noreturn void launch_finish(struct launch *launch, int rc, struct err *err);
