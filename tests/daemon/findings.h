/* Runs `blkd --check` with a node's settings, and reads its findings. Results are kept until exit. */
#pragma once

#include "tests/rig/node.h"

/* Starts `blkd --check --json`. */
struct process *findings_start(struct node *node);
/* Waits for the check. Fails the test unless the findings are well formed and match the exit status. */
json_t *findings_finish(struct process *process);
json_t *findings_of(struct node *node);
/* Validates in the same way the text that --json has printed. */
json_t *findings_parse(const char *text, int status);

#define FINDINGS(...) findings_of(node_new((struct node_spec){ __VA_ARGS__ }))

/* Returns NULL if there is no finding of that name. */
json_t *finding_named(json_t *report, const char *name);
/* part is looked for in "MESSAGE; REMEDY". */
void expect_finding(json_t *report, const char *name, const char *status, const char *part);
/* Expects that the check passes with that finding, and that the daemon then starts. */
void expect_both_work(struct node *node, const char *name, const char *status, const char *part);
/* Expects that the check fails with that finding, and that the daemon does not start either. */
json_t *expect_both_fail(struct node *node, const char *name, const char *part);

/* Every name below the folder, with type, owner, mode, size and, for files, the time of the last change. */
const char *tree_listing(const char *folder);
