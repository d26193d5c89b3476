/* Runs real blkvm processes for tests and benchmarks, and finds a KVM for them. They need NEEDS_vmm-shim. */
#pragma once

#include <stdio.h>

#include "tests/rig/process.h"

/* Emulated CPUs need no mitigations, and QEMU's nested SVM does not pass XSAVE's size on. */
#define SANDBOX_CMDLINE "quiet mitigations=off cryptomgr.notests noxsave"
#define HOST_ADDRESS "192.0.2.1"
#define GUEST_ADDRESS "192.0.2.2"

/* Makes this process root in a new network namespace. Returns whether it could. */
bool sandbox_enter_namespaces(void);
/*
 * Call it first in main. It returns as root in a new network namespace, with working KVM. If the host cannot
 * provide that, it runs the program again in a guest that can, and exits with that run's status.
 */
void kvm_enter(char **argv);
/* Like kvm_enter, but always uses a guest. It is for a test that changes the whole system. */
void kvm_enter_nested(char **argv);
/* The line with which a guest that has KVM runs a program of this machine, in this folder. */
const char *nested_line(const char *const *argv);

/* A file that `blkvm setup` made for the cloud or generic flavour: vmlinuz or initrd.cpio. */
const char *sandbox_file(const char *flavour, const char *name);
/* The cloud kernel as an ELF file. */
const char *sandbox_extract_vmlinux(void);
/* A raw ext4 image with busybox, and with this script as /sbin/init unless it is NULL. */
const char *sandbox_root_image(const char *init_script);
/* Starts qemu-storage-daemon with two queues, and returns its socket. */
const char *sandbox_serve_image(const char *image);

/* Makes tap0, with HOST_ADDRESS. */
void sandbox_make_tap(void);

struct sandbox {
	const char *api;
	struct process *process;
};

/* Starts `blkvm run` with the cloud kernel, 256M, SANDBOX_CMDLINE and the options. It sets spec's argv. */
struct sandbox sandbox_run(struct process_spec spec, const char *const *options);
/* QEMU's microvm with the same guest, on that disk's socket, and with its console on stdio. */
const char *const *sandbox_qemu_command(const char *disk);
/* Starts `blkvm --api-sock`, and returns once that listens. */
struct sandbox sandbox_await_requests(void);

/* The command that runs `blkvm VERB --api-sock ... ARGS`. */
struct process_spec sandbox_command(const struct sandbox *box, const char *verb, const char *const *args);

#define BLKVM(box, verb, ...) command_run(sandbox_command(box, verb, LIST(__VA_ARGS__)))
#define BLKVM_OK(box, verb, ...) command_check(sandbox_command(box, verb, LIST(__VA_ARGS__)))

/* Waits for the agent. On a loaded host, a nested boot takes longer than a single command would wait. */
void sandbox_await_boot(const struct sandbox *box);
/* Runs a shell script by exec; it must succeed. Returns its output without the last newline. */
const char *sandbox_check(const struct sandbox *box, const char *script);
/* Sends an API request by curl. Returns the body followed by the status. In `body`, ' stands for ". */
const char *sandbox_request(const struct sandbox *box, const char *method, const char *path,
			    const char *body);
/* Like sandbox_request, but the status must be 204. */
void sandbox_tell(const struct sandbox *box, const char *method, const char *path, const char *body);
/* Shuts the guest down, and checks that blkvm exits 0. */
void sandbox_stop(const struct sandbox *box);

bool terminal_is_raw(int terminal_fd);
/* Returns the named number from /proc/PID/status. */
uint64_t process_figure(pid_t pid, const char *name);
