/* Reads and checks the file of --tenants, with the tokens and keys that it names. It blocks. */
#pragma once

#include "blkd/daemon/secrets.h"
#include "blkd/tenant/tenants.h"

struct tenants_file {
	struct tenant_list tenants;
	struct keyring keys; /* from the key files that it names */
};

/* *out must be zeroed, and must be freed whatever the result. It changes nothing else. */
int tenants_file_read(const struct config *config, const struct secrets *secrets, struct tenants_file *out,
		      struct err *err);
void tenants_file_free(struct tenants_file *file);

#define AUTO_TENANTS_FILE __attribute__((cleanup(tenants_file_free)))
