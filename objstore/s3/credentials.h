/* One set of AWS credentials, and their parsing, for any thread. No message from here contains a key. */
#pragma once

#include "base/err.h"
#include "base/wire.h"

struct credentials {
	char key_id[256];
	char secret[512];
	char token[8192];	  /* empty for long-term keys */
	uint64_t expires_unix_ns; /* 0 if they never expire */
};

/* All of these fail with -EACCES. */
int credentials_check(const struct credentials *keys, struct err *err);
/* Any of the strings may be NULL. */
int credentials_set(struct credentials *out, const char *key_id, const char *secret, const char *token,
		    struct err *err);
/* Parses the JSON that the container and instance metadata services send, or a credential_process prints. */
int credentials_from_json(const struct buf *json, bool from_process, struct credentials *out,
			  struct err *err);
