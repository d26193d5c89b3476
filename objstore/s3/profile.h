/* One profile out of AWS's shared credentials and config files. Reading blocks. */
#pragma once

#include "base/err.h"

enum profile_key {
	PROFILE_KEY_ID,
	PROFILE_SECRET,
	PROFILE_TOKEN,
	PROFILE_PROCESS,
	PROFILE_REGION,
	PROFILE_ENDPOINT,
	PROFILE_CA_BUNDLE,
	PROFILE_ROLE_ARN,
	PROFILE_ROLE_SESSION,
	PROFILE_TOKEN_FILE,
	PROFILE_SSO_ACCOUNT,
	PROFILE_KEYS,
};

/* Where to look, taken from the environment once. A path may be NULL. */
struct profile_place {
	char *name, *credentials_path, *config_path;
	bool named; /* by the user, so it must exist */
};

struct profile {
	char *values[PROFILE_KEYS]; /* NULL where unset; the credentials file wins */
	bool found;
};

void profile_place_from_env(struct profile_place *place);
void profile_place_free(struct profile_place *place);

/* A missing file is an empty one. */
int profile_load(const struct profile_place *place, struct profile *out, struct err *err);
void profile_free(struct profile *profile);
/* A copy of the variable's value, else of the profile's, else NULL. */
char *profile_setting(const struct profile *profile, enum profile_key key, const char *variable);

#define AUTO_PROFILE __attribute__((cleanup(profile_free)))
