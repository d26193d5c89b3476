/*
 * Reads the key, token and certificate files. It blocks, so use it only at start-up. No message quotes a
 * secret.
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
