/* What an S3 store is told by its URL, the environment and the profile. Loading makes no request. */
#pragma once

#include "objstore/s3/profile.h"
#include "objstore/s3/text.h"
#include "objstore/store.h"

enum credential_source {
	SOURCE_ENVIRONMENT,
	SOURCE_WEB_IDENTITY,
	SOURCE_PROFILE, /* its keys, or its credential_process */
	SOURCE_CONTAINER,
	SOURCE_INSTANCE,
};

/* All but the ARN may be NULL. */
struct role {
	char *arn, *session_name, *external_id, *duration_s;
};

/* Strings that the source has no use for are NULL. */
struct provider {
	enum credential_source source;
	char *key_id, *secret;
	char *token, *token_path; /* the session's, or what the service asks for */
	struct role web_role;
	struct endpoint service;	  /* of a container or an instance */
	struct profile_location location; /* of the profile that has the keys */
	/* The store sees the first. Each is assumed with the keys of the next, and the last with the
	 * source's. */
	VEC(struct role) roles;
	struct endpoint sts;
	char sts_region[64];
};

struct s3_settings {
	char bucket[64];
	char prefix[512]; /* empty, or ends in a slash */
	char region[64];
	char express_zone[64]; /* empty unless it is a directory bucket of S3 Express */
	bool custom_endpoint;
	struct endpoint endpoint; /* if custom */
	bool bucket_in_host, fips, dualstack;
	bool prefers_md5;
	char *ca_bundle;
	struct provider provider;
	VEC(char *) warnings; /* of settings that have no effect, or look mistaken */
};

/* out starts zeroed, and is freed by the caller whatever the result. */
int s3_settings_load(const struct store_config *config, struct s3_settings *out, struct err *err);
void s3_settings_free(struct s3_settings *settings);

#define s3_settings_warn(settings, ...) vec_push(&(settings)->warnings, str_format(__VA_ARGS__))
