/*
 * Tries the sources of credentials in the order of AWS's SDKs. Each choose_ function returns 1 if its source
 * is set up, 0 if it is not, or an error if it is set up wrongly. An error ends the search, since the next
 * source could be a different identity from the one that the user intends.
 */
#include "objstore/s3/identity.h"

#include <string.h>

#include "base/units.h"
#include "objstore/s3/credentials.h"

#define ECS_HOST "169.254.170.2"
#define INSTANCE_METADATA_URL "http://169.254.169.254"
#define USE_A_PROCESS "use a profile whose credential_process runs `aws configure export-credentials`"

enum {
	ROLES_MAX = 16, /* longer than any real chain; it ends a loop of source profiles */
	/* The range that STS accepts for DurationSeconds. */
	DURATION_MIN_S = 900,
	DURATION_MAX_S = 43200,
};

struct choice {
	const struct profile *first; /* the profile that the user named */
	bool instance_metadata;
	struct provider *provider;
	struct err *err;
};

static char *copy_of(const char *text)
{
	return text ? str_dup(text) : NULL;
}

static void role_free(struct role *role)
{
	free(role->arn);
	free(role->session_name);
	free(role->external_id);
	free(role->duration_s);
}

void provider_free(struct provider *provider)
{
	free(provider->key_id);
	free(provider->secret);
	free(provider->token);
	free(provider->token_path);
	role_free(&provider->web_role);
	for (size_t i = 0; i < provider->roles.len; i++)
		role_free(&provider->roles.items[i]);
	free(provider->roles.items);
	profile_location_free(&provider->location);
}

static int choose_environment(struct provider *provider, struct err *err)
{
	struct credentials keys;

	provider->key_id = setting_from_env("AWS_ACCESS_KEY_ID");
	provider->secret = setting_from_env("AWS_SECRET_ACCESS_KEY");
	if (!provider->key_id && !provider->secret)
		return 0;
	provider->source = SOURCE_ENVIRONMENT;
	provider->token = setting_from_env("AWS_SESSION_TOKEN");
	if (credentials_set(&keys, provider->key_id, provider->secret, provider->token, err) < 0)
		return err_prefix(err, "bad credentials in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY");
	return 1;
}

bool container_endpoint_is_safe(const struct endpoint *endpoint)
{
	return endpoint->tls || endpoint->loopback || strcmp(endpoint->host, ECS_HOST) == 0 ||
	       strcmp(endpoint->host, "169.254.170.23") == 0 || strcmp(endpoint->host, "[fd00:ec2::23]") == 0;
}

static int choose_container(struct provider *provider, struct err *err)
{
	AUTO_FREE char *path = setting_from_env("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI");
	const char *variable =
		path ? "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI" : "AWS_CONTAINER_CREDENTIALS_FULL_URI";
	AUTO_FREE char *url = path ? str_format("http://" ECS_HOST "%s", path) : setting_from_env(variable);

	if (!url)
		return 0;
	provider->source = SOURCE_CONTAINER;
	provider->token = setting_from_env("AWS_CONTAINER_AUTHORIZATION_TOKEN");
	provider->token_path = setting_from_env("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE");
	if (endpoint_parse(url, variable, &provider->service, err) < 0)
		return -EINVAL;
	if (!container_endpoint_is_safe(&provider->service))
		return err_set(err, -EINVAL, "%s must use https, loopback or the container agent's address",
			       variable);
	return 1;
}

static int choose_instance(const struct choice *choice)
{
	AUTO_FREE char *disabled = setting_from_env("AWS_EC2_METADATA_DISABLED");
	AUTO_FREE char *url = profile_setting(choice->first, PROFILE_METADATA_ENDPOINT);

	if (!choice->instance_metadata || (disabled && strcasecmp(disabled, "true") == 0))
		return 0;
	choice->provider->source = SOURCE_INSTANCE;
	if (endpoint_parse(url ? url : INSTANCE_METADATA_URL, profile_setting_name(PROFILE_METADATA_ENDPOINT),
			   &choice->provider->service, choice->err) < 0)
		return -EINVAL;
	return 1;
}

static int read_role(const struct choice *choice, char *const *values, struct role *role)
{
	uint64_t duration_s;

	*role = (struct role){ copy_of(values[PROFILE_ROLE_ARN]), copy_of(values[PROFILE_ROLE_SESSION]),
			       copy_of(values[PROFILE_EXTERNAL_ID]), copy_of(values[PROFILE_DURATION]) };
	if (role->duration_s &&
	    count_parse(role->duration_s, DURATION_MIN_S, DURATION_MAX_S, &duration_s, NULL) < 0)
		return err_set(choice->err, -EINVAL,
			       "duration_seconds in the profile \"%s\" is not a number from %d to %d",
			       choice->provider->location.name, DURATION_MIN_S, DURATION_MAX_S);
	return 0;
}

/* The environment variables apply only to the first profile, not to the source profile of a role. */
static int choose_web_identity(const struct choice *choice, const struct profile *profile)
{
	bool with_variables = choice->provider->roles.len == 0;
	AUTO_FREE char *path = profile_setting(profile, PROFILE_TOKEN_FILE);
	AUTO_FREE char *arn = profile_setting(profile, PROFILE_ROLE_ARN);
	AUTO_FREE char *session_name = profile_setting(profile, PROFILE_ROLE_SESSION);
	char *values[PROFILE_KEYS];

	memcpy(values, profile->values, sizeof(values));
	if (with_variables) {
		values[PROFILE_TOKEN_FILE] = path;
		values[PROFILE_ROLE_ARN] = arn;
		values[PROFILE_ROLE_SESSION] = session_name;
	}
	if (!profile->values[PROFILE_ROLE_ARN] ||
	    strcmp(profile->values[PROFILE_ROLE_ARN], values[PROFILE_ROLE_ARN]) != 0)
		values[PROFILE_DURATION] = NULL; /* the duration applies only to the profile's own role */
	values[PROFILE_EXTERNAL_ID] = NULL;	 /* only AssumeRole takes an external id */
	if (!values[PROFILE_TOKEN_FILE])
		return 0;
	if (!values[PROFILE_ROLE_ARN])
		return err_set(
			choice->err, -EACCES,
			"a web identity token file is named, but no role; set AWS_ROLE_ARN, or role_arn in "
			"the profile");
	choice->provider->source = SOURCE_WEB_IDENTITY;
	choice->provider->token_path = str_dup(values[PROFILE_TOKEN_FILE]);
	return read_role(choice, values, &choice->provider->web_role) < 0 ? -EINVAL : 1;
}

static bool has_keys(const struct profile *profile)
{
	return profile->values[PROFILE_KEY_ID] || profile->values[PROFILE_SECRET];
}

/* Chooses among the credentials that a profile has itself: a web identity, keys or a process. */
static int choose_own(const struct choice *choice, const struct profile *profile)
{
	char *const *values = profile->values;
	const char *name = choice->provider->location.name;
	int rc = choose_web_identity(choice, profile);

	if (rc != 0)
		return rc;
	choice->provider->source = SOURCE_PROFILE;
	if (values[PROFILE_PROCESS])
		return 1;
	if (values[PROFILE_SSO_ACCOUNT] || (values[PROFILE_LOGIN_SESSION] && !has_keys(profile)))
		return err_set(
			choice->err, -EACCES,
			"the profile \"%s\" uses SSO or `aws login`, which is not supported; " USE_A_PROCESS,
			name);
	if (values[PROFILE_ROLE_ARN] && !(has_keys(profile) && choice->provider->roles.len))
		return err_set(choice->err, -EACCES,
			       "the profile \"%s\" has a role_arn, but nothing to assume it with; add "
			       "source_profile, "
			       "credential_source or web_identity_token_file",
			       name);
	return has_keys(profile);
}

static int choose_credential_source(const struct choice *choice, const struct profile *profile)
{
	const char *source = profile->values[PROFILE_CREDENTIAL_SOURCE];
	const char *remedy = "set it to Environment, EcsContainer or Ec2InstanceMetadata";
	int rc = 0;

	if (strcasecmp(source, "Environment") == 0) {
		rc = choose_environment(choice->provider, choice->err);
		remedy = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY";
	} else if (strcasecmp(source, "EcsContainer") == 0) {
		rc = choose_container(choice->provider, choice->err);
		remedy = "set AWS_CONTAINER_CREDENTIALS_RELATIVE_URI or AWS_CONTAINER_CREDENTIALS_FULL_URI";
	} else if (strcasecmp(source, "Ec2InstanceMetadata") == 0) {
		rc = choose_instance(choice);
		remedy = "allow that with --instance-metadata, and do not set AWS_EC2_METADATA_DISABLED";
	}
	if (rc != 0)
		return rc;
	return err_set(choice->err, -EACCES,
		       "the profile \"%s\" has credential_source = %.40s, which gives no credentials; %s",
		       choice->provider->location.name, source, remedy);
}

static bool assumes_role(const struct profile *profile)
{
	char *const *values = profile->values;

	return values[PROFILE_ROLE_ARN] && !values[PROFILE_TOKEN_FILE] &&
	       (values[PROFILE_SOURCE_PROFILE] || values[PROFILE_CREDENTIAL_SOURCE]);
}

static int add_role(const struct choice *choice, const struct profile *profile)
{
	char *const *values = profile->values;
	struct provider *provider = choice->provider;
	const char *name = provider->location.name;

	if (values[PROFILE_SOURCE_PROFILE] && values[PROFILE_CREDENTIAL_SOURCE])
		return err_set(choice->err, -EINVAL,
			       "the profile \"%s\" has both source_profile and credential_source; remove one",
			       name);
	if (values[PROFILE_MFA_SERIAL])
		return err_set(
			choice->err, -EACCES,
			"the profile \"%s\" has mfa_serial, but a daemon cannot ask for a code; use a role "
			"that needs none",
			name);
	if (provider->roles.len == ROLES_MAX)
		return err_set(choice->err, -EINVAL,
			       "source_profile leads in a loop, or through more than %d roles, at the "
			       "profile \"%s\"; "
			       "make it end at a profile that has credentials",
			       ROLES_MAX, name);
	vec_push(&provider->roles, (struct role){ 0 });
	return read_role(choice, values, vec_last(&provider->roles));
}

/*
 * Adds the profile's role to the chain, and follows its source. A source profile that has keys ends the chain
 * even if it names a role, so a profile may be its own source.
 */
static int choose_role(const struct choice *choice, const struct profile *profile)
{
	struct profile_location *location = &choice->provider->location;
	AUTO_PROFILE struct profile source = { 0 };
	int rc = add_role(choice, profile);

	if (rc < 0)
		return rc;
	if (profile->values[PROFILE_CREDENTIAL_SOURCE])
		return choose_credential_source(choice, profile);
	free(location->name);
	location->name = str_dup(profile->values[PROFILE_SOURCE_PROFILE]);
	rc = profile_load(location, &source, choice->err);
	if (rc == 0)
		rc = assumes_role(&source) && !has_keys(&source) ? choose_role(choice, &source)
								 : choose_own(choice, &source);
	if (rc != 0)
		return rc;
	return err_set(choice->err, -EACCES,
		       "the source_profile \"%s\" %s; correct its name, or give it credentials",
		       location->name, source.found ? "has no credentials" : "does not exist");
}

/*
 * Whether the user named a profile whose role is assumed with the keys in the environment. Only then does the
 * profile take precedence over those keys.
 */
static bool role_builds_on_environment(const struct choice *choice)
{
	struct provider trial = { 0 };
	struct err ignored;
	bool builds;

	profile_location_from_env(&trial.location);
	builds =
		trial.location.named_by && assumes_role(choice->first) &&
		choose_role(&(struct choice){ choice->first, false, &trial, &ignored }, choice->first) == 1 &&
		trial.source == SOURCE_ENVIRONMENT;
	provider_free(&trial);
	return builds;
}

static int choose_first(const struct choice *choice)
{
	const struct profile_location *location = &choice->provider->location;
	int rc = location->is_from_url || role_builds_on_environment(choice)
			 ? 0
			 : choose_environment(choice->provider, choice->err);

	if (rc == 0)
		rc = assumes_role(choice->first) ? choose_role(choice, choice->first)
						 : choose_own(choice, choice->first);
	if (rc == 0 && location->named_by && !choice->first->found)
		return err_set(choice->err, -EACCES,
			       "%s names \"%s\", but the credentials and config files have no such profile",
			       location->named_by, location->name);
	/* A URL's profile may give only a region or an endpoint, and leave credentials to the variables. */
	if (rc == 0 && location->is_from_url)
		rc = choose_environment(choice->provider, choice->err);
	if (rc == 0 && location->is_from_url)
		rc = choose_web_identity(choice, &(struct profile){ 0 });
	if (rc == 0)
		rc = choose_container(choice->provider, choice->err);
	return rc == 0 ? choose_instance(choice) : rc;
}

static void warn_if_not_assumed(struct s3_settings *settings, const char *arn, const char *named_by)
{
	const struct provider *provider = &settings->provider;
	bool is_assumed = !arn || (provider->web_role.arn && strcmp(arn, provider->web_role.arn) == 0);

	for (size_t i = 0; !is_assumed && i < provider->roles.len; i++)
		is_assumed = strcmp(arn, provider->roles.items[i].arn) == 0;
	if (!is_assumed)
		s3_settings_warn(
			settings,
			"the role %.200s, which %s names, is not assumed; the credentials come from %s", arn,
			named_by, provider_name(provider));
}

int identity_choose(const struct profile *profile, bool instance_metadata, struct s3_settings *settings,
		    struct err *err)
{
	const struct provider *provider = &settings->provider;
	AUTO_FREE char *arn = setting_from_env("AWS_ROLE_ARN");
	int rc = choose_first(&(struct choice){ profile, instance_metadata, &settings->provider, err });

	if (rc == 0)
		return err_set(
			err, -EACCES,
			"found no credentials for the store; set AWS_ACCESS_KEY_ID and "
			"AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, or allow the instance metadata service");
	if (rc < 0)
		return rc;
	warn_if_not_assumed(settings, arn, "AWS_ROLE_ARN");
	warn_if_not_assumed(settings, profile->values[PROFILE_ROLE_ARN], "the profile");
	if (!profile->values[PROFILE_ROLE_ARN] &&
	    (profile->values[PROFILE_SOURCE_PROFILE] || profile->values[PROFILE_CREDENTIAL_SOURCE]))
		s3_settings_warn(settings, "source_profile and credential_source have no effect, as the "
					   "profile has no role_arn");
	if (provider->location.named_by && !profile->found)
		s3_settings_warn(settings,
				 "%s names \"%s\", but there is no such profile; the credentials "
				 "come from %s",
				 provider->location.named_by, provider->location.name,
				 provider_name(provider));
	return 0;
}

const char *provider_source_name(const struct provider *provider)
{
	static const char *const names[] = {
		[SOURCE_ENVIRONMENT] = "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
		[SOURCE_WEB_IDENTITY] = "the web identity role",
		[SOURCE_PROFILE] = "the AWS profile",
		[SOURCE_CONTAINER] = "the container's endpoint",
		[SOURCE_INSTANCE] = "the instance metadata service",
	};

	return names[provider->source];
}

const char *provider_name(const struct provider *provider)
{
	return provider->roles.len ? "the AWS profile's role" : provider_source_name(provider);
}
