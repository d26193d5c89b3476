/*
 * Real blkd daemons, driven through blkctl. Use them in a rig_test. The test fails if a daemon ends unasked,
 * trips a sanitizer or does not exit with 0 on SIGTERM. Whatever these calls return stays allocated until
 * exit.
 */
#pragma once

#include <jansson.h>

#include "tests/rig/process.h"

/* Every field may be left out. */
struct node_spec {
	const char *name;
	const char *data_dir;
	const char *store;	/* a URL; else the daemon's default, inside its data directory */
	const char *cache_size; /* by default 64M */
	const char *bin_dir;	/* holds the blkd and blkctl to run; by default this build's */
	const char *const *options;
	const char *const *env;
	struct process_hook prepare;
};

struct node {
	struct node_spec spec; /* with defaults filled in; a change applies from the next start */
	const char *socket;
	struct process *process; /* from the latest start */
};

/* The URL of a new directory store that several nodes can share until the test ends. */
const char *store_dir_url(void);

/* Makes a node without starting its daemon. */
struct node *node_new(struct node_spec spec);
/* Starts the daemon, without waiting for it. */
void node_spawn(struct node *node);
/* Starts the daemon, and waits until `blkctl status` succeeds. Returns the node. */
struct node *node_start(struct node *node);
/* For a daemon that must refuse to start: runs it to its end. */
struct output node_run(struct node *node);
/* Kills the daemon with SIGKILL. */
void node_kill(struct node *node);
/* Sends SIGTERM. The daemon must make a last checkpoint and exit with 0. */
void node_stop(struct node *node);
/* As node_stop, but a second signal skips the checkpoint, so unsent data stays in the log. */
void node_stop_at_once(struct node *node);
/* Kills the daemon if it is running, and deletes its data directory. */
void node_wipe(struct node *node);
/* Returns what the daemon has logged since its latest start. */
const char *node_log(const struct node *node);

#define NODE(...) node_start(node_new((struct node_spec){ __VA_ARGS__ }))

/* The command that runs blkctl against the node, to be changed or started in the background. */
struct process_spec node_command(struct node *node, const char *const *args);
json_t *node_json(struct node *node, const char *const *args);
/*
 * For a command that cannot finish and is safe to repeat. Runs it with a short --timeout until its error
 * names the cause; on the first run the daemon may not have met that cause yet. Every run must exit with 1.
 */
struct output node_times_out(struct node *node, const char *cause, const char *const *args);
/* Attaches at a path that stays the same for this node and ref, and returns it. options may be NULL. */
const char *node_attach(struct node *node, const char *ref, const char *const *options);

/* Runs blkctl against the node, and returns a struct output. */
#define CTL(node, ...) command_run(node_command(node, LIST(__VA_ARGS__)))
/* As CTL, but the command must succeed. Returns its stdout. */
#define CTL_OK(node, ...) command_check(node_command(node, LIST(__VA_ARGS__)))
#define CTL_TIMES_OUT(node, cause, ...) node_times_out(node, cause, LIST(__VA_ARGS__))
/* As CTL_OK, but adds --json, and returns the parsed reply. */
#define CTL_JSON(node, ...) node_json(node, LIST(__VA_ARGS__))

/* Follow a path such as "volumes.0.name", and fail the test if nothing of the right type is there. */
json_t *json_at(json_t *root, const char *path);
const char *json_text_at(json_t *root, const char *path);
int64_t json_integer_at(json_t *root, const char *path);
