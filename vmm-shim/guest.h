/*
 * The host's side of the requests to the guest's agent (channel/frame.h), which the commands and the
 * machine's API share. Calls block, and none needs more than a confined monitor may do.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "vmm-shim/channel/frame.h"

/* Long enough for a guest that is still booting to start its agent. */
#define GUEST_WAIT_NS (60 * NS_PER_S)
/* The defaults of a stop: how long to wait for the agent, and then for the guest to shut down. */
#define GUEST_STOP_WAIT_NS (5 * NS_PER_S)
#define GUEST_STOP_TIMEOUT_NS (60 * NS_PER_S)
/* The agent enforces a command's timeout. The host gives up this much later, in case the guest hangs. */
#define GUEST_TIMEOUT_GRACE_NS (10 * NS_PER_S)
#define GUEST_AGENT_REMEDY \
	"boot a machine with the initramfs of a new `blkvm setup`; a snapshot keeps its agent"

/* Sleeps between two attempts that began at start_ns. Returns false instead once limit_ns has passed. */
bool guest_back_off(uint64_t start_ns, uint64_t limit_ns);
/* Calls `attempt` until it returns something other than -EAGAIN, and returns that; or else -ETIMEDOUT. */
int guest_await_agent(int (*attempt)(void *arg, struct err *err), void *arg, uint64_t wait_ns,
		      struct err *err);

struct window {
	uint16_t rows, columns;
};

#define WINDOW_DEFAULT ((struct window){ 24, 80 })

/* A command in the guest. Start from GUEST_COMMAND_INIT, and release `words`. */
struct guest_command {
	struct buf words;
	uint64_t timeout_ns; /* 0 for none */
	const char *term;    /* the value of TERM, for a command that gets a terminal; or NULL */
	struct window window;

	int fd;
	pthread_mutex_t send_lock;
	atomic_bool was_signalled;
};

#define GUEST_COMMAND_INIT                                                       \
	{                                                                        \
		.window = WINDOW_DEFAULT, .send_lock = PTHREAD_MUTEX_INITIALIZER \
	}
#define GUEST_TERM_DEFAULT "xterm"

void guest_command_add(struct guest_command *command, enum exec_word kind, const char *text);
/* Fails if the command is too long to send. */
int guest_command_check(const struct guest_command *command, struct err *err);
/* `fd` is a connection that the agent has accepted. The caller closes it, which kills the command. */
int guest_command_start(struct guest_command *command, int fd, struct err *err);

/*
 * Any thread may call these three. What they send stays in order, so a signal waits behind input that the
 * command does not read. They return false if the connection has ended.
 */

/* A length of 0 ends the input. */
bool guest_command_feed(struct guest_command *command, const void *data, size_t len);
bool guest_command_resize(struct guest_command *command, struct window window);
/* Signals the command's group. With kills_group, what is left of that is killed when the command exits. */
bool guest_command_signal(struct guest_command *command, int signal, bool kills_group);

/* `stream` is STDOUT_FILENO or STDERR_FILENO. A negative result ends guest_command_await. */
typedef int guest_output_fn(void *arg, int stream, const struct buf *data, struct err *err);
/* Passes on the command's output, and returns its exit status. -ENOSYS means that the agent is too old. */
int guest_command_await(struct guest_command *command, guest_output_fn *take, void *arg, struct err *err);

/* Begins a copy into the guest, of a tree that the caller then sends. See struct tree_target. */
void guest_begin_put(int fd, const char *path, const char *name);
/* Returns the outcome of that copy, given the result of sending the tree. */
int guest_end_put(int fd, int rc, struct err *err);
