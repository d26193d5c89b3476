/*
 * The agent, which runs inside the guest as the initramfs's /init. It mounts the root disk and then serves
 * blkvm's requests (channel/frame.h), each in a process of its own. It is a static program with one thread
 * and needs no file once it runs, so it works on any root filesystem, even a frozen one.
 */
#pragma once

#include <sys/types.h>

#include "client/image_config.h"
#include "vmm-shim/channel/frame.h"

/* boot.c. Warnings go to the console. */

/* Mounts the kernel's filesystems, and loads the initramfs's modules. */
void agent_boot(void);
/* Warns of each device that has no driver in this kernel. Fails if the root disk needs a missing driver. */
int agent_check_drivers(struct err *err);
/* Returns the value of the last NAME=VALUE on the kernel's command line, "" for a bare NAME, or NULL. */
const char *agent_option(const char *name);
/* Returns the position of the option's last use, counted from 1, or 0 if it is absent. */
size_t agent_option_position(const char *name);
/* Loads a filesystem's driver, if the initramfs has it among the modules that are loaded on demand. */
void agent_load_filesystem(const char *type);
size_t agent_count_matches(const char *glob_pattern);

struct device {
	char path[64];
};

/*
 * find_root.c: finds the root and mounts it. Returns 1, or 0 if it is to stay in memory, or a negative errno.
 */
int agent_find_root(struct device *out, struct err *err);

/* root.c */

/* Returns 0 if the device has a root's folders. It mounts the device read-only for a moment. */
int agent_try_root(const char *device, struct err *err);
int agent_mount_root(const char *device, struct err *err);
/* Makes what agent_mount_root mounted the root of this process, and empties the initramfs. */
int agent_enter_root(struct err *err);

#define ROOT_REMEDY "; name the root with root= in --cmdline, or give root=none to run from memory"

/* grow.c */

/* Turns growth on, unless the command line forbids it. Returns a socket for the kernel's events, or -1. */
int agent_watch_root(const struct device *device);
/* Reads all events from that socket, and returns whether a disk has changed its size. */
bool agent_take_resize_events(int watch_fd);
/* It waits for as long as the root is frozen. */
void agent_grow_root(void);

/* system.c */

/* Makes the folder, and mounts a filesystem that needs no device on it. */
void agent_mount_new(const char *type, const char *path, const char *data);
/* Makes a missing folder in the working folder, which is the root or is about to be. It keeps `name`. */
void agent_lend_folder(const char *name, mode_t mode);
/* Unmounts those folders, and removes the empty ones. */
void agent_take_back_folders(void);
/* Sets up /dev, /tmp, the host name, /etc/hosts and /etc/resolv.conf. `init` is NULL if the root has none. */
void agent_set_up_system(const char *init);

/* hosts.c. A host name may be NULL, and then only localhost matters. */

/* Appends the lines that the text of a hosts file lacks. */
void hosts_add_missing(struct buf *hosts, const char *host_name);
void agent_complete_hosts(const char *host_name);
/* Undoes agent_complete_hosts at shutdown, but keeps any edits. */
void agent_put_back_hosts(void);

/* config.c */

/* Reads the image's config from the root filesystem's device. */
void agent_load_config(const char *device);
/* It is empty if the root was not made from a container image. */
const struct image_config *agent_config(void);
/* Replaces the environment with the image's, and then these NAME=VALUE strings, which it keeps. */
void agent_set_environment(char **overrides, size_t count);
/* Makes the image's WorkingDir if it is missing, and enters it. As in a container, this is done as root. */
int agent_enter_working_dir(struct err *err);

/* network.c: brings up loopback, the interface of a user network, and that of an ip= option. */
int agent_set_up_network(const char *option, struct err *err);
/* Replaces an interface's address with `option`, which has the form ADDRESS::GATEWAY:NETMASK. */
int agent_set_address(const char *device, const char *option, struct err *err);
/* Writes a setting in /proc/sys/net/FAMILY/conf/DEVICE. Returns whether it could. */
bool agent_tune_interface(const char *family, const char *device, const char *setting, bool is_on);
/* Whether agent_set_up_network found a user network. */
bool agent_booted_on_user_net(void);
/* Whether the interface has the MAC address of a user network (channel/user_net.h). */
bool agent_is_on_user_net(const char *device);
/* Gives the interface the addresses and routes of a user network. */
int agent_join_user_net(const char *device, struct err *err);
/* Takes back what --ip would not replace. */
void agent_leave_user_net(const char *device);

/* resolver.c: mounts a file in memory that names a user network's name server over /etc/resolv.conf. */
void agent_cover_resolver(void);
void agent_uncover_resolver(void);

/* wake.c: carries out a WAKE request, which blkvm sends after a restore. */
int agent_wake(int fd, const struct frame *request, struct err *err);

/* mounts.c: these act on every filesystem that is on a disk. */

int agent_freeze(struct err *err);
int agent_thaw(struct err *err);
/* Leaves every filesystem clean, and powers off. */
_Noreturn void agent_power_off(void);

/* command.c: runs an EXEC request. Returns the exit status, or a negative errno. */
int agent_exec(int fd, const struct frame *request, struct err *err);

/* terminal.c: the pseudo-terminal of a command. */

enum {
	/* How often a terminal whose input has ended is offered another end-of-file character. */
	TERMINAL_END_INTERVAL_MS = 200
};

struct terminal {
	int master_fd; /* -1 for a command that has no terminal */
	int slave_fd;  /* stays open, or the master would fail whenever the command has closed its streams */
	uint64_t end_sent_ms;
};

/* `size` is the text of an EXEC_TERMINAL word. */
int terminal_open(struct terminal *terminal, const char *size, struct err *err);
void terminal_resize(const struct terminal *terminal, uint16_t rows, uint16_t columns);
/* Call it again and again once the input has ended, so that each reader sees the end, as with a pipe. */
void terminal_end_input(struct terminal *terminal);
/* Kills every process of a session. A shell on a terminal puts each job in a process group of its own. */
void terminal_kill_session(pid_t session);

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
/* Either socket may be -1. watch_fd is from agent_watch_root. */
_Noreturn void agent_serve(int listen_fd, int watch_fd);

#define AGENT_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
