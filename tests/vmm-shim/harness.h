/*
 * Drives a machine through HTTP alone, as a harness would, and through `blkvm exec --tty` on a real terminal.
 * Every reply is checked against docs/blkvm-openapi.yaml. In JSON, ' stands for ".
 */
#pragma once

#include "tests/api/http.h"
#include "tests/vmm-shim/sandbox.h"

#define BLKVM_SPEC "docs/blkvm-openapi.yaml"

struct http_answer harness_ask(const struct sandbox *box, struct http_call call);
/* Fails the test unless the reply has that status. */
struct http_answer harness_expect(const struct sandbox *box, long status, struct http_call call);
/* The same for a refusal, whose message must contain `part`. */
void harness_expect_fault(const struct sandbox *box, long status, const char *part, struct http_call call);

#define ASK(box, status, ...) harness_expect(box, status, (struct http_call){ .method = __VA_ARGS__ })
#define ASK_FAULT(box, status, part, ...) \
	harness_expect_fault(box, status, part, (struct http_call){ .method = __VA_ARGS__ })

/* The body of an exec that runs a shell script. `more` is empty, or more fields after a comma. */
const char *harness_script(const char *script, const char *more);
/* Runs a script by POST /exec; it must succeed. Returns its stdout. */
const char *harness_run(const struct sandbox *box, const char *script);
/* Connects and sends the text as it is. */
int harness_open(const struct sandbox *box, const char *text);
/* Begins a POST /exec/stream whose body stays open. */
int harness_open_stream(const struct sandbox *box, const char *command);
/* Sends one chunk. An empty one ends the body. */
void harness_send(int fd, const char *json);
/* Reads a socket or terminal up to the end of `part`, and returns what it has read. */
const char *harness_read(int fd, const char *part);

/* Returns the machine's entry in `blkvm list --json`, or NULL. */
json_t *harness_find_listed(pid_t pid);

struct tty_session {
	int keyboard_fd, terminal_fd;
	struct process *process;
};

/* Starts `blkvm exec --tty ARGS` with TERM=vt220, on a controlling terminal of 31 rows and 97 columns. */
struct tty_session tty_start(const struct sandbox *box, const char *const *args);
/* Waits for the command to end, checks that the terminal is restored, and returns the status. */
int tty_finish(struct tty_session *session);

/* These steps hold for any machine whose guest has a shell. `folder` is an empty one in the guest. */
void harness_check_exec(const struct sandbox *box);
void harness_check_streams(const struct sandbox *box);
void harness_check_copies(const struct sandbox *box, const char *folder);
void harness_check_tty(const struct sandbox *box);
