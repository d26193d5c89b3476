/*
 * The agent, which runs inside the guest as the initramfs's /init. It mounts the root disk and then serves
 * blkvm's requests (channel/frame.h), each in a process of its own. It is a static program with one thread
 * and needs no file once it runs, so it works on any root filesystem, even a frozen one.
 */
#pragma once

#include "client/image_config.h"
#include "vmm-shim/channel/frame.h"

/* boot.c. Warnings go to the console. */

/* Mounts the kernel's filesystems, and loads the initramfs's modules. */
void agent_boot(void);
/* Warns of each device that has no driver in this kernel. Fails if the root disk needs a missing driver. */
int agent_check_drivers(struct err *err);
/* Returns the value of the last NAME=VALUE on the kernel's command line, "" for a bare NAME, or NULL. */
const char *agent_option(const char *name);
/* Switches to the root disk. Returns 1 if it did, 0 if there is no disk to use, or a negative errno. */
int agent_enter_root(struct err *err);
/* For a root with no init of its own: sets up /dev/pts, /dev/shm, /dev/fd, /tmp and the host name. */
void agent_set_up_system(void);

/* config.c */

/* Reads the image's config from the root filesystem's device. */
void agent_load_config(const char *device);
/* It is empty if the root was not made from a container image. */
const struct image_config *agent_config(void);

/* network.c: brings up loopback, and the interface of an ip= option. */
int agent_set_up_network(const char *option, struct err *err);
/* Replaces an interface's address with `option`, which has the form ADDRESS::GATEWAY:NETMASK. */
int agent_set_address(const char *device, const char *option, struct err *err);

/* wake.c: carries out a WAKE request, which blkvm sends after a restore. */
int agent_wake(int fd, const struct frame *request, struct err *err);

/* mounts.c: these act on every filesystem that is on a disk. */

int agent_freeze(struct err *err);
int agent_thaw(struct err *err);
/* Leaves every filesystem clean, and powers off. */
_Noreturn void agent_power_off(void);

/* command.c: runs an EXEC request. Returns the exit status, or a negative errno. */
int agent_exec(int fd, const struct frame *request, struct err *err);

/*
 * user.c: switches to USER[:GROUP], as listed in the guest's /etc, and sets HOME and USER unless they are
 * set. NULL stands for the image's user, or else root.
 */
int agent_switch_user(const char *user, struct err *err);

/* serve.c */

/* Returns a listening socket, or -1 if the machine has no vsock. */
int agent_listen(void);
/* Answers one request. It changes signals and timers, so call it in a process that exits afterwards. */
void agent_answer(int fd);
_Noreturn void agent_serve(int listen_fd);

#define AGENT_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
