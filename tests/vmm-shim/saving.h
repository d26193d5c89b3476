/* Snapshots, restores and pools of real machines, and a guest that shows whether memory and disk are in step.
 */
#pragma once

#include "tests/rig/node.h"
#include "tests/vmm-shim/sandbox.h"

/* The state of a real guest of 128 MiB, with two vCPUs, a disk and a tap; and its pages 7 and 224. */
#define FIXTURE_STATE "tests/vmm-shim/fixtures/v1.state"
#define FIXTURE_PAGES "tests/vmm-shim/fixtures/v1.pages"

/* Makes a sandbox snapshot of this state, the fixture's pages and an empty disk. */
void snapshot_assemble(struct node *node, const char *name, const void *state, size_t len);

/* `blkvm snapshot --json`, then the arguments. */
struct process_spec snapshot_command(const struct sandbox *box, const char *const *args);
json_t *snapshot_take(const struct sandbox *box, const char *const *args);

#define SNAPSHOT(box, ...) snapshot_take(box, LIST(__VA_ARGS__))

/* `blkvm restore` on that node. Returns once its API's socket is there, or it has ended. */
struct sandbox sandbox_restore(const struct node *node, const char *const *args);

#define RESTORE(node, ...) sandbox_restore(node, LIST(__VA_ARGS__))

/* `blkvm pool`. Returns once it is full. */
struct sandbox pool_start(const struct node *node, const char *ref, unsigned size);
void pool_await_ready(const struct sandbox *pool, unsigned count);
/* The machine has no process of ours, so end it with sandbox_halt. */
struct sandbox pool_claim(const struct sandbox *pool);
/* Cuts the power, and returns when it has ended. */
void sandbox_halt(const struct sandbox *box);

/*
 * Starts a process that counts in a variable and, past the page cache, on /dev/vdb. Before each step it reads
 * the disk, and stops if the two differ.
 */
void counter_start(const struct sandbox *box);
/* Waits until it has counted on from where it is, and returns that count. Fails if it is out of step. */
unsigned counter_await_progress(const struct sandbox *box);
void counter_stop(const struct sandbox *box);
