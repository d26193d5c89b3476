/*
 * Child processes. They die with the thread that started them, so start them from the main one. They
 * inherit no AWS_*, BLKD_* or proxy variable and see no ~/.aws. A sanitizer report in a child's output
 * fails the test. What these calls return is kept until exit.
 */
#pragma once

#include <signal.h>
#include <sys/types.h>

#include "base/util.h"

/* A list of strings that ends in NULL. */
#define LIST(...) ((const char *const[]){ __VA_ARGS__, NULL })

/* A copy of both lists, either of which may be NULL. */
const char *const *list_join(const char *const *first, const char *const *second);

/* Runs in the child, just before the program. */
struct process_hook {
	void (*run)(void *arg);
	void *arg;
};

struct process_spec {
	const char *const *argv; /* argv[0] is a path, or a name for program_need */
	const char *const *env;	 /* NAME=VALUE sets and NAME unsets; the last one wins */
	int stdin_fd;		 /* 0 for /dev/null */
	int stdout_fd;		 /* 0 for the log, where stderr always goes */
	bool shared;		 /* outlives the rig_test that starts it */
	bool graceful;		 /* when its rig_test ends it must be running, and exit 0 on SIGTERM */
	struct process_hook prepare;
};

struct process {
	pid_t pid;
	const char *name;
	const char *log_path;
	bool shared, graceful, ended;
	bool lingers; /* keeps running after SIGTERM until a second signal; the rig sends both */
	int status;   /* once ended: the exit code, or 128 plus the signal */
};

struct process *process_start(struct process_spec spec);
bool process_is_running(struct process *process);
/* Fails the test if the process has ended. */
void process_check(struct process *process);
void process_signal(struct process *process, int signal);
/* Waits for the process to end, and returns its status. */
int process_wait(struct process *process);
/* The same for a build, a download or a boot that may outlast RIG_TIMEOUT_S. tests/run.sh bounds it. */
int process_wait_long(struct process *process);
/* Sends the signal, and waits for the process to end. */
int process_stop(struct process *process, int signal);
/* Sends SIGTERM and SIGINT, and waits. Two signals of the same kind could merge into one. */
int process_stop_twice(struct process *process);
const char *process_log(const struct process *process);

struct output {
	int status;
	const char *out, *err;
	size_t out_len;
};

/* Runs a command to its end. */
struct output command_run(struct process_spec spec);
/* As command_run, but fails the test unless the command exits with 0. Returns its stdout. */
const char *command_check(struct process_spec spec);

#define RUN(...) command_run((struct process_spec){ .argv = LIST(__VA_ARGS__) })
#define RUN_OK(...) command_check((struct process_spec){ .argv = LIST(__VA_ARGS__) })

/* The rig calls these at the end of a rig_test and at exit. */
void processes_stop_all(void);
void processes_forget_all(bool print_logs);
void processes_kill_all(void);
