/*
 * Compares blkvm with QEMU's microvm: the time from starting the process to the root disk's init, and the
 * VMM's own memory. Both get the same kernel, initramfs, disk and balloon. They take turns, and the result is
 * the median of the repeats' ratios, so that a varying load affects both alike.
 *
 * Usage: bench_boot [REPEATS]
 */
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/mem.h"
#include "base/wire.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"
#include "tests/vmm-shim/sandbox.h"

#define MARK "init-is-running"

enum {
	REPEATS_MAX = 99,
	OWN_MIB_MAX = 10
};

struct sample {
	double seconds, own_mib;
};

static const char *disk;

static const char *const *blkvm_command(void)
{
	return list_join(LIST("blkvm", "run", "--memory", "256M", "--kernel",
			      sandbox_file("cloud", "vmlinuz"), "--initrd",
			      sandbox_file("cloud", "initrd.cpio"), "--disk", disk, "--cmdline",
			      SANDBOX_CMDLINE),
			 NULL);
}

/*
 * The resident memory of the process and its children, without guest memory. Shared libraries count in each.
 */
static double own_mib(pid_t pid)
{
	char *children = temp_read(rig_format("/proc/%d/task/%d/children", pid, pid), NULL);
	char *maps = temp_read(rig_format("/proc/%d/smaps", pid), NULL);
	bool is_guest = false;
	double mib = 0;

	for (const char *line; (line = strsep(&maps, "\n"));) {
		is_guest |= strstr(line, "/memfd:guest-ram") || strstr(line, "/memfd:memory-backend");
		if (str_starts(line, "Rss:")) {
			mib += is_guest ? 0 : strtod(line + strlen("Rss:"), NULL) / 1024;
			is_guest = false;
		}
	}
	for (pid_t child; (child = (pid_t)strtol(children, &children, 10));)
		mib += own_mib(child);
	return mib;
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
	struct sample sample;
	struct process *vmm;
	uint64_t start_ns;
	int console[2];

	assert_return_code(pipe2(console, O_CLOEXEC), 0);
	start_ns = rig_now_ns();
	vmm = process_start((struct process_spec){ .argv = argv, .stdout_fd = console[1] });
	close(console[1]);
	await_init(console[0], vmm);
	sample.seconds = (double)(rig_now_ns() - start_ns) / NS_PER_S;
	sample.own_mib = own_mib(vmm->pid);
	process_stop(vmm, SIGTERM);
	close(console[0]);
	return sample;
}

static int compare(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int argc, char **argv)
{
	size_t repeats = argc > 1 ? MIN(MAX(strtoul(argv[1], NULL, 10), 1), REPEATS_MAX) : 5;
	double ratios[REPEATS_MAX], median;
	struct sample ours, theirs, whole;

	kvm_enter(argv);
	disk = sandbox_serve_image(
		sandbox_root_image("#!/bin/sh\nmount -o remount,ro /\necho " MARK "\nexec sleep 1000\n"));
	/* These two boots warm the caches. blkvm's memory is measured with its API and vsock on. */
	whole = boot(list_join(blkvm_command(), LIST("--api-sock", temp_path("api.sock"))));
	theirs = boot(sandbox_qemu_command(disk));
	printf("own memory: blkvm %.1f MiB, QEMU %.1f MiB\n", whole.own_mib, theirs.own_mib);
	for (size_t repeat = 0; repeat < repeats; repeat++) {
		if (repeat % 2)
			theirs = boot(sandbox_qemu_command(disk));
		ours = boot(blkvm_command());
		if (repeat % 2 == 0)
			theirs = boot(sandbox_qemu_command(disk));
		ratios[repeat] = ours.seconds / theirs.seconds;
		printf("time to init: blkvm %.3f s, QEMU %.3f s, ratio %.2f\n", ours.seconds, theirs.seconds,
		       ratios[repeat]);
		fflush(stdout);
	}
	qsort(ratios, repeats, sizeof(*ratios), compare);
	median = (ratios[repeats / 2] + ratios[(repeats - 1) / 2]) / 2;
	printf("median ratio %.2f (goal: at most 1); own memory %.1f MiB (goal: under %d)\n", median,
	       whole.own_mib, OWN_MIB_MAX);
	return median <= 1 && whole.own_mib < OWN_MIB_MAX ? EXIT_SUCCESS : EXIT_FAILURE;
}
