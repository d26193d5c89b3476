/*
 * The guest's agent: the initramfs's /init. It is static and has one thread; each request gets a process.
 * It needs no file once it runs, so it works on any root, and on a frozen one.
 */
#pragma once

#include "vmm-shim/channel/frame.h"

/* boot.c. Complaints go to the console. */

/* Mounts the kernel's filesystems, and loads the initramfs's modules. */
void agent_boot(void);
/* Names each driver that the kernel lacks for a device. It is an error if the root disk needs that driver. */
int agent_check_drivers(struct err *err);
/* The last NAME=VALUE on the kernel's command line; "" for a bare NAME, or NULL. */
const char *agent_option(const char *name);
/* Moves to the root disk. Returns 1 if it did, 0 if there is none to use, or a negative errno. */
int agent_enter_root(struct err *err);
/* What programs expect of a system that has no init to provide it. */
void agent_set_up_system(void);

/* network.c: brings up loopback, and the interface of an ip= option. */
int agent_set_up_network(const char *option, struct err *err);
/* Gives an interface ADDRESS::GATEWAY:NETMASK, in place of the address that it has. */
int agent_set_address(const char *device, const char *option, struct err *err);

/* wake.c: carries out a WAKE request. */
int agent_wake(int fd, const struct frame *request, struct err *err);

/* mounts.c */

int agent_freeze(struct err *err);
int agent_thaw(struct err *err);
/* Leaves every filesystem clean, and powers off. */
_Noreturn void agent_power_off(void);

/* command.c: runs an EXEC request. Returns the exit status, or a negative errno. */
int agent_exec(int fd, const struct frame *request, struct err *err);

/* user.c: takes on USER[:GROUP] from the guest's /etc files, and sets HOME and USER. */
int agent_switch_user(const char *user, struct err *err);

/* serve.c */

/* Returns a listening socket, or -1 if the machine has no vsock. */
int agent_listen(void);
/* Answers one request. It is meant to be the whole life of a process. */
void agent_answer(int fd);
_Noreturn void agent_serve(int listen_fd);

#define AGENT_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
