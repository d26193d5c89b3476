/*
 * Helpers for tests of snapshots, restores and pools, with a counter that shows if memory and disk are in
 * step.
 */
#pragma once

#include "tests/rig/node.h"
#include "tests/vmm-shim/sandbox.h"

/* The state of a real guest of 128 MiB, with two vCPUs, a disk and a tap; and its pages 7 and 224. */
#define FIXTURE_STATE "tests/vmm-shim/fixtures/v1.state"
#define FIXTURE_PAGES "tests/vmm-shim/fixtures/v1.pages"

/* Makes a sandbox snapshot of this state, the fixture's pages and an empty disk. */
void snapshot_assemble(struct node *node, const char *name, const void *state, size_t len);

/* Makes the command `blkvm snapshot --json` with these arguments. */
struct process_spec snapshot_command(const struct sandbox *box, const char *const *args);
json_t *snapshot_take(const struct sandbox *box, const char *const *args);

#define SNAPSHOT(box, ...) snapshot_take(box, LIST(__VA_ARGS__))

/* Starts `blkvm restore` on that node. Returns once the API's socket exists, or the process has ended. */
struct sandbox sandbox_restore(const struct node *node, const char *const *args);

#define RESTORE(node, ...) sandbox_restore(node, LIST(__VA_ARGS__))

/* The same for `blkvm resume`. */
struct sandbox sandbox_resume(const struct node *node, const char *const *args);

/* Starts `blkvm pool`, and returns once the pool is full. */
struct sandbox pool_start(const struct node *node, const char *ref, unsigned size);
void pool_await_ready(const struct sandbox *pool, unsigned count);
/* A claimed machine is not the rig's child process, so end it with sandbox_halt. */
struct sandbox pool_claim(const struct sandbox *pool);
/* Cuts the power, and returns when the machine has ended. */
void sandbox_halt(const struct sandbox *box);

/*
 * Starts a process that counts in a variable and, past the page cache, on /dev/vdb. Before each step it reads
 * the disk, and stops if the two differ.
 */
void counter_start(const struct sandbox *box);
/* Waits until the counter has advanced, and returns the count. Fails the test if it is out of step. */
unsigned counter_await_progress(const struct sandbox *box);
void counter_stop(const struct sandbox *box);
