/*
 * Compares blkvm with QEMU's microvm: the time from starting the process to the root disk's init, and the
 * VMM's own memory. Both get the same kernel, initramfs, disk and balloon. They take turns, and the result is
 * the median of the repeats' ratios, so that a varying load affects both alike.
 *
 * Given the path of another build of blkvm, it compares with that instead, each with its own agent, and with
 * a vsock and a tap.
 *
 * Usage: bench_boot [REPEATS [OTHER_BLKVM]]
 */
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/mem.h"
#include "base/wire.h"
#include "tests/rig/host.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"
#include "tests/vmm-shim/builds.h"

#define MARK "init-is-running"

enum {
	REPEATS_MAX = 99,
	OWN_MIB_MAX = 10
};

/*
 * RSS counts a page in each process that maps it, such as those of the C library. PSS divides each page among
 * its processes, the benchmark's own included.
 */
struct memory {
	double rss_mib, pss_mib;
	unsigned processes;
};

struct sample {
	double seconds;
	struct memory own, passt;
};

static const char *disk;

static const char *const *blkvm_command(struct build build, const char *const *options)
{
	return list_join(LIST(build.blkvm, "run", "--memory", "256M", "--kernel",
			      sandbox_file("cloud", "vmlinuz"), "--initrd",
			      rig_format("%s/initrd.cpio", build.guest_dir), "--disk", disk, "--cmdline",
			      SANDBOX_CMDLINE),
			 options);
}

static const char *const *with_vsock(struct build build, const char *const *options)
{
	return blkvm_command(build, list_join(LIST("--api-sock", temp_path("api.sock")), options));
}

static char *children_of(pid_t pid)
{
	return temp_read(rig_format("/proc/%d/task/%d/children", pid, pid), NULL);
}

/* Adds the resident memory of the process and its descendants, without guest memory. */
static void add_memory(struct memory *memory, pid_t pid)
{
	char *children = children_of(pid), *maps = temp_read(rig_format("/proc/%d/smaps", pid), NULL);
	bool is_guest = false;

	memory->processes++;
	for (const char *line; (line = strsep(&maps, "\n"));) {
		is_guest |= strstr(line, "/memfd:guest-ram") || strstr(line, "/memfd:memory-backend");
		if (!is_guest && str_starts(line, "Rss:"))
			memory->rss_mib += strtod(line + strlen("Rss:"), NULL) / 1024;
		if (!is_guest && str_starts(line, "Pss:"))
			memory->pss_mib += strtod(line + strlen("Pss:"), NULL) / 1024;
		is_guest &= !str_starts(line, "VmFlags:");
	}
	for (pid_t child; (child = (pid_t)strtol(children, &children, 10));)
		add_memory(memory, child);
}

/* passt puts itself in the background, and so becomes a child of ours. */
static void add_passt(struct memory *memory)
{
	char *children = children_of(getpid());

	for (pid_t child; (child = (pid_t)strtol(children, &children, 10));) {
		if (str_starts(temp_read(rig_format("/proc/%d/comm", child), NULL), "passt"))
			add_memory(memory, child);
	}
}

static void await_init(int console_fd, struct process *vmm)
{
	AUTO_BUF struct buf console = { 0 };

	while (!console.len || !memmem(console.data, console.len, MARK, strlen(MARK))) {
		ssize_t got = 0;

		if (poll(&(struct pollfd){ .fd = console_fd, .events = POLLIN }, 1,
			 3 * RIG_TIMEOUT_S * 1000) > 0)
			got = read(console_fd, buf_reserve(&console, 4096), 4096);
		if (got <= 0)
			rig_fail("%s did not reach init:\n%.*s%s", vmm->name, (int)console.len,
				 (char *)buf_reserve(&console, 1) - console.len, process_log(vmm));
		console.len += got;
	}
}

static struct sample boot(const char *const *argv)
{
	struct sample sample = { 0 };
	struct process *vmm;
	uint64_t start_ns;
	int console[2];

	assert_return_code(pipe2(console, O_CLOEXEC), 0);
	start_ns = rig_now_ns();
	vmm = process_start((struct process_spec){ .argv = argv, .stdout_fd = console[1] });
	close(console[1]);
	await_init(console[0], vmm);
	sample.seconds = (double)(rig_now_ns() - start_ns) / NS_PER_S;
	add_memory(&sample.own, vmm->pid);
	add_passt(&sample.passt);
	process_stop(vmm, SIGTERM);
	close(console[0]);
	return sample;
}

static void print_memory(const char *what, struct memory memory)
{
	printf("own memory of %-36s RSS %5.1f MiB, PSS %5.1f MiB, processes: %u\n", what, memory.rss_mib,
	       memory.pss_mib, memory.processes);
}

/* Returns whether it is within the goal. These boots also warm the caches. */
static bool measure_memory(struct build build)
{
	struct memory on_tap = boot(with_vsock(build, LIST("--tap", "tap0"))).own;
	struct sample user = { 0 };

	print_memory("blkvm with a vsock:", boot(with_vsock(build, NULL)).own);
	print_memory("blkvm with a vsock and a tap:", on_tap);
	print_memory("blkvm with a vsock and four taps:",
		     boot(with_vsock(build, LIST("--tap", "tap0", "--tap", "tap1", "--tap", "tap2", "--tap",
						 "tap3")))
			     .own);
	if (program_find("passt")) {
		user = boot(with_vsock(build, LIST("--net", "user")));
		print_memory("blkvm with a vsock and --net user:", user.own);
		print_memory("passt, beside that:", user.passt);
	}
	printf("own memory with one interface: RSS %.1f MiB (goal: under %d)\n",
	       MAX(on_tap.rss_mib, user.own.rss_mib), OWN_MIB_MAX);
	return MAX(on_tap.rss_mib, user.own.rss_mib) < OWN_MIB_MAX;
}

int main(int argc, char **argv)
{
	size_t repeats = argc > 1 ? MIN(MAX(strtoul(argv[1], NULL, 10), 1), REPEATS_MAX) : 5;
	double ours[REPEATS_MAX], theirs[REPEATS_MAX], ratios[REPEATS_MAX], median;
	const char *const *our_command, *const *their_command;
	const char *rival = argc > 2 ? "the other build" : "QEMU";
	bool is_small;

	kvm_enter(argv);
	prctl(PR_SET_CHILD_SUBREAPER, 1);
	sandbox_make_tap();
	RUN_OK("sh", "-ec", "for n in 1 2 3; do ip tuntap add tap$n mode tap; done");
	disk = sandbox_serve_image(
		sandbox_root_image("#!/bin/sh\nmount -o remount,ro /\necho " MARK "\nexec sleep 1000\n"));
	our_command = argc > 2 ? with_vsock(build_of_this_tree(), LIST("--tap", "tap0"))
			       : blkvm_command(build_of_this_tree(), NULL);
	their_command =
		argc > 2 ? with_vsock(build_at(argv[2]), LIST("--tap", "tap0")) : sandbox_qemu_command(disk);
	is_small = measure_memory(build_of_this_tree());
	print_memory(rig_format("%s:", rival), boot(their_command).own);
	for (size_t repeat = 0; repeat < repeats; repeat++) {
		if (repeat % 2)
			theirs[repeat] = boot(their_command).seconds;
		ours[repeat] = boot(our_command).seconds;
		if (repeat % 2 == 0)
			theirs[repeat] = boot(their_command).seconds;
		ratios[repeat] = ours[repeat] / theirs[repeat];
		printf("time to init: blkvm %.3f s, %s %.3f s, ratio %.2f\n", ours[repeat], rival,
		       theirs[repeat], ratios[repeat]);
		fflush(stdout);
	}
	if (argc > 2)
		return build_keeps_up("time to init", ours, theirs, repeats) && is_small ? EXIT_SUCCESS
											 : EXIT_FAILURE;
	median = median_of(ratios, repeats);
	printf("median ratio %.2f (goal: at most 1)\n", median);
	return median <= 1 && is_small ? EXIT_SUCCESS : EXIT_FAILURE;
}
