/* One set of keys. Nothing here puts a key into a message. */
#pragma once

#include "base/err.h"
#include "base/wire.h"

struct credentials {
	char key_id[256];
	char secret[512];
	char token[8192];	  /* empty for long-term keys */
	uint64_t expires_unix_ns; /* 0 for never */
};

/* All of these fail with -EACCES. */
int credentials_check(const struct credentials *keys, struct err *err);
/* Any of the strings may be NULL. */
int credentials_set(struct credentials *out, const char *key_id, const char *secret, const char *token,
		    struct err *err);
/* As the container and instance metadata services send them, or as credential_process prints them. */
int credentials_from_json(const struct buf *json, bool from_process, struct credentials *out,
			  struct err *err);
