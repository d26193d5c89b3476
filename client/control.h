/* What both ends of the control API agree on: where its socket is, and what its error codes mean. */
#pragma once

#include "base/err.h"

/* In the refusal of a token, it tells which node refuses. */
#define CONTROL_NODE_ID_HEADER "Blkd-Node-Id"

struct control_error {
	int errno_code; /* negative */
	unsigned status;
	const char *code;
};

/* Both return the entry "failed" for an error that has no entry of its own. */
const struct control_error *control_error_of_errno(int errno_code);
const struct control_error *control_error_of_code(const char *code);

/* Returns $BLKD_SOCKET, or else blkd.sock in the user's runtime directory. The caller frees it. */
char *control_default_socket(void);
/* $VARIABLE/blkd if that XDG variable is an absolute path, else ~/BELOW_HOME/blkd. The caller frees it. */
char *control_user_dir(const char *variable, const char *below_home);
/* Refuses a path that does not fit a unix socket's address. */
int control_check_socket_path(const char *path, struct err *err);
