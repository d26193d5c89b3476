/* Key and certificate files. They block, so they are for start-up. No message quotes a secret. */
#pragma once

#include "blkd/pack/keyring.h"

/* Exactly 32 bytes are a raw key; anything else must be 64 hex digits. */
int secret_read_key(const char *path, struct keyring *ring, struct err *err);
/* Checks that the two belong together, and to the authority if ca_path is not NULL. The caller frees both. */
int secret_read_tls(const char *cert_path, const char *key_path, const char *ca_path, char **cert_pem,
		    char **key_pem, struct err *err);
