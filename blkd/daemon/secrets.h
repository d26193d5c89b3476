/* Key, token and certificate files. They block, so they are for start-up. No message quotes a secret. */
#pragma once

#include "blkd/daemon/config.h"
#include "blkd/schema/keyring.h"

/* Its texts are never freed, and are NULL where the option was not given. */
struct secrets {
	struct keyring keyring;
	char *token, *read_token, *peer_token, *cert_pem, *key_pem;
};

/* Reads every such file that the options name. *out starts as zeroes. */
int secrets_read(const struct config *config, struct secrets *out, struct err *err);
