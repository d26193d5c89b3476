/*
 * Reads the key, token and certificate files. It blocks, so it is not for the owner thread once that serves.
 * No message quotes a secret.
 */
#pragma once

#include "blkd/daemon/config.h"
#include "blkd/schema/keyring.h"

/* The strings are never freed. Each is NULL if its option was not given. */
struct secrets {
	struct keyring keyring;
	char *token, *read_token, *peer_token, *cert_pem, *key_pem;
};

/* Reads every such file that the options name. *out must be zeroed. */
int secrets_read(const struct config *config, struct secrets *out, struct err *err);
/* Reads one key file, and appends its key to the ring. */
int secrets_read_key(const char *path, struct keyring *ring, struct err *err);
