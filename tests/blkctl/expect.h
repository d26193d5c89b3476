/* What the tests of blkctl share. */
#pragma once

#include "tests/rig/node.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"

/* Expects that exit status, nothing on stdout, and a message on stderr that contains `part`. */
void expect_exit(struct output output, int status, const char *part);

#define CTL_FAILS(node, part, ...) expect_exit(CTL(node, __VA_ARGS__), 1, part)

/* Runs `sh -ec script` in a folder, with blkctl on PATH and aimed at the node. */
struct process_spec shell_command(struct node *node, const char *dir, const char *script);

#define SHELL(node, dir, ...) command_run(shell_command(node, dir, rig_format(__VA_ARGS__)))
#define SHELL_OK(node, dir, ...) command_check(shell_command(node, dir, rig_format(__VA_ARGS__)))

/* Turns each run of spaces into one, so that a table can be compared. */
const char *squeezed(const char *text);
