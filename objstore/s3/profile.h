/* Reads one profile from AWS's shared credentials and config files. Loading blocks; any thread may do it. */
#pragma once

#include "base/err.h"
#include "base/wire.h"

enum profile_key {
	PROFILE_KEY_ID,
	PROFILE_SECRET,
	PROFILE_TOKEN,
	PROFILE_PROCESS,
	PROFILE_REGION,
	PROFILE_ENDPOINT,
	PROFILE_S3_ENDPOINT,
	PROFILE_STS_ENDPOINT,
	PROFILE_IGNORE_ENDPOINTS,
	PROFILE_SERVICES,
	PROFILE_ADDRESSING,
	PROFILE_FIPS,
	PROFILE_DUALSTACK,
	PROFILE_STS_REGIONAL,
	PROFILE_CHECKSUMS,
	PROFILE_CA_BUNDLE,
	PROFILE_ROLE_ARN,
	PROFILE_ROLE_SESSION,
	PROFILE_SOURCE_PROFILE,
	PROFILE_CREDENTIAL_SOURCE,
	PROFILE_EXTERNAL_ID,
	PROFILE_DURATION,
	PROFILE_MFA_SERIAL,
	PROFILE_TOKEN_FILE,
	PROFILE_SSO_ACCOUNT,
	PROFILE_LOGIN_SESSION,
	PROFILE_METADATA_ENDPOINT,
	PROFILE_KEYS,
};

/* The profile's name and files, taken from the environment once. A path may be NULL. */
struct profile_location {
	char *name, *credentials_path, *config_path;
	const char *named_by; /* the variable that named the profile, or NULL for the default */
	bool is_from_url;     /* the store's URL named the profile */
};

struct profile {
	char *values[PROFILE_KEYS]; /* NULL where unset; the credentials file wins */
	struct buf others;	    /* the names of settings that blkd does not use, each ending in a NUL */
	bool found;
	bool ignores_variables; /* they describe another store than the one whose URL named this profile */
};

void profile_location_from_env(struct profile_location *location);
void profile_location_free(struct profile_location *location);

/* A missing file counts as empty. The endpoints of the profile's `services` section count as its own. */
int profile_load(const struct profile_location *location, struct profile *out, struct err *err);
void profile_free(struct profile *profile);

/* Returns a copy of the setting from its environment variable, or else from the profile, or else NULL. */
char *profile_setting(const struct profile *profile, enum profile_key key);
/* Returns the index of the setting's value in words, ignoring case: 0 if unset, or -EINVAL if not there. */
int profile_choice(const struct profile *profile, enum profile_key key, const char *const *words,
		   struct err *err);
/* Returns 1 for true, 0 for false or unset, or -EINVAL. */
int profile_flag(const struct profile *profile, enum profile_key key, struct err *err);
/* Names a setting for a message: by its variable if that is set, and otherwise as the profile does. */
const char *profile_setting_name(enum profile_key key);
bool profile_knows_variable(const char *name);

#define AUTO_PROFILE __attribute__((cleanup(profile_free)))
