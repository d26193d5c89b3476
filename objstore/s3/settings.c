/* Gathers and checks an S3 store's settings as it opens, and picks its source of credentials. */
#include "objstore/s3/settings.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "objstore/s3/credentials.h"

#define HOST_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789-"
#define BUCKET_CHARACTERS HOST_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZ._"
#define ECS_HOST "169.254.170.2"
#define INSTANCE_METADATA_URL "http://169.254.169.254"

static int parse_prefix(const char *text, struct s3_settings *out, struct err *err)
{
	size_t len = strlen(text);
	AUTO_FREE char *enclosed = NULL;

	while (len > 0 && text[len - 1] == '/')
		len--;
	if (len == 0)
		return 0;
	enclosed = str_format("%.*s/", (int)MIN(len, sizeof(out->prefix) + 1), text);
	if (!STR_SET(out->prefix, enclosed + 1))
		return err_set(err, -EINVAL, "the store URL's prefix is longer than %zu bytes",
			       sizeof(out->prefix) - 2);
	for (size_t i = 0; i < len; i++) {
		if (iscntrl((unsigned char)text[i]))
			return err_set(err, -EINVAL, "the store URL's prefix holds a control character");
	}
	if (strstr(enclosed, "//") || strstr(enclosed, "/./") || strstr(enclosed, "/../"))
		return err_set(err, -EINVAL,
			       "the store URL's prefix has a part that is empty, \".\" or \"..\"");
	return 0;
}

static int parse_url(const char *url, struct s3_settings *out, struct err *err)
{
	const char *bucket = url + strlen("s3://");
	size_t len = strspn(bucket, BUCKET_CHARACTERS);

	if (len < 3 || len >= sizeof(out->bucket) || !isalnum(*bucket) || (bucket[len] && bucket[len] != '/'))
		return err_set(
			err, -EINVAL,
			"the store URL does not name a bucket; use s3://BUCKET/PREFIX, where BUCKET is 3 to "
			"63 letters, digits, dots and hyphens, and put a server's address in "
			"AWS_ENDPOINT_URL");
	memcpy(out->bucket, bucket, len);
	return parse_prefix(bucket + len, out, err);
}

static int load_region(const struct profile *profile, struct s3_settings *out, struct err *err)
{
	AUTO_FREE char *region = setting_from_env("AWS_REGION");

	if (!region)
		region = profile_setting(profile, PROFILE_REGION, "AWS_DEFAULT_REGION");
	if (region && !is_region_name(region))
		return err_set(err, -EINVAL,
			       "\"%.80s\" is not a region; set AWS_REGION to one such as us-east-1", region);
	STR_SET(out->region, region ? region : "us-east-1");
	return 0;
}

/* Returns 1 if the user names an endpoint for the service, and 0 if not. */
static int load_endpoint(const struct profile *profile, const char *variable, struct endpoint *out,
			 struct err *err)
{
	AUTO_FREE char *own = setting_from_env(variable);
	AUTO_FREE char *shared = profile_setting(profile, PROFILE_ENDPOINT, "AWS_ENDPOINT_URL");
	int rc;

	if (!own && !shared)
		return 0;
	rc = endpoint_parse(own ? own : shared, own ? variable : "AWS_ENDPOINT_URL (or endpoint_url)", out,
			    err);
	return rc < 0 ? rc : 1;
}

static struct endpoint aws_endpoint(const char *service, const char *region)
{
	struct endpoint endpoint = { .tls = true };

	snprintf(endpoint.host, sizeof(endpoint.host), "%s.%s.amazonaws.com%s", service, region,
		 str_starts(region, "cn-") ? ".cn" : "");
	STR_SET(endpoint.authority, endpoint.host);
	return endpoint;
}

struct endpoint s3_bucket_endpoint(const struct s3_settings *settings, const char *region)
{
	/* A name with dots would not match the wildcard certificate. */
	bool in_host =
		!settings->custom_endpoint && !settings->bucket[strspn(settings->bucket, HOST_CHARACTERS)];
	AUTO_FREE char *service = in_host ? str_format("%s.s3", settings->bucket) : str_dup("s3");
	struct endpoint endpoint =
		settings->custom_endpoint ? settings->endpoint : aws_endpoint(service, region);
	size_t len = strlen(endpoint.path);

	if (!in_host)
		snprintf(endpoint.path + len, sizeof(endpoint.path) - len, "/%s", settings->bucket);
	return endpoint;
}

/* Each of these returns 1 if its source is set up, 0 if it is not, or an error if it is set up wrongly. */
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

static int choose_web_identity(const struct profile *profile, const char *region, struct provider *provider,
			       struct err *err)
{
	int rc;

	provider->token_path = profile_setting(profile, PROFILE_TOKEN_FILE, "AWS_WEB_IDENTITY_TOKEN_FILE");
	if (!provider->token_path)
		return 0;
	provider->source = SOURCE_WEB_IDENTITY;
	provider->role_arn = profile_setting(profile, PROFILE_ROLE_ARN, "AWS_ROLE_ARN");
	provider->session_name = profile_setting(profile, PROFILE_ROLE_SESSION, "AWS_ROLE_SESSION_NAME");
	if (!provider->role_arn)
		return err_set(err, -EACCES,
			       "a web identity token file is named, but no role; set AWS_ROLE_ARN");
	provider->service = aws_endpoint("sts", region);
	rc = load_endpoint(profile, "AWS_ENDPOINT_URL_STS", &provider->service, err);
	return rc < 0 ? rc : 1;
}

static int choose_profile(const struct profile *profile, struct provider *provider, struct err *err)
{
	char *const *values = profile->values;

	if (provider->place.named && !profile->found)
		return err_set(
			err, -EACCES,
			"AWS_PROFILE names \"%s\", but the credentials and config files have no such profile",
			provider->place.name);
	/* Any other keys would be those of a different identity than the user means. */
	if (!values[PROFILE_PROCESS] && (values[PROFILE_ROLE_ARN] || values[PROFILE_SSO_ACCOUNT]))
		return err_set(err, -EACCES,
			       "the profile \"%s\" assumes a role or uses SSO, which is not supported; use a "
			       "profile "
			       "whose credential_process runs `aws configure export-credentials`",
			       provider->place.name);
	provider->source = SOURCE_PROFILE;
	return values[PROFILE_KEY_ID] || values[PROFILE_SECRET] || values[PROFILE_PROCESS];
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

static int choose_instance(struct provider *provider, struct err *err)
{
	const char *variable = "AWS_EC2_METADATA_SERVICE_ENDPOINT";
	AUTO_FREE char *disabled = setting_from_env("AWS_EC2_METADATA_DISABLED");
	AUTO_FREE char *url = setting_from_env(variable);

	if (disabled && strcasecmp(disabled, "true") == 0)
		return 0;
	provider->source = SOURCE_INSTANCE;
	return endpoint_parse(url ? url : INSTANCE_METADATA_URL, variable, &provider->service, err) < 0
		       ? -EINVAL
		       : 1;
}

static int choose_provider(const struct store_config *config, const struct profile *profile,
			   struct s3_settings *out, struct err *err)
{
	int rc = choose_environment(&out->provider, err);

	if (rc == 0)
		rc = choose_web_identity(profile, out->region, &out->provider, err);
	if (rc == 0)
		rc = choose_profile(profile, &out->provider, err);
	if (rc == 0)
		rc = choose_container(&out->provider, err);
	if (rc == 0 && config->instance_metadata)
		rc = choose_instance(&out->provider, err);
	if (rc == 0)
		return err_set(err, -EACCES,
			       "found no credentials for the store; set AWS_ACCESS_KEY_ID and "
			       "AWS_SECRET_ACCESS_KEY, "
			       "or AWS_PROFILE, or allow the instance metadata service");
	return MIN(rc, 0);
}

int s3_settings_load(const struct store_config *config, struct s3_settings *out, struct err *err)
{
	AUTO_PROFILE struct profile profile = { 0 };
	int rc = parse_url(config->url, out, err);

	profile_place_from_env(&out->provider.place);
	if (rc == 0)
		rc = profile_load(&out->provider.place, &profile, err);
	if (rc == 0)
		rc = load_region(&profile, out, err);
	if (rc == 0)
		rc = load_endpoint(&profile, "AWS_ENDPOINT_URL_S3", &out->endpoint, err);
	if (rc < 0)
		return rc;
	out->custom_endpoint = rc == 1;
	out->ca_bundle = profile_setting(&profile, PROFILE_CA_BUNDLE, "AWS_CA_BUNDLE");
	if (out->ca_bundle && access(out->ca_bundle, R_OK) < 0)
		return err_sys(err, "cannot read %s, which AWS_CA_BUNDLE names", out->ca_bundle);
	return choose_provider(config, &profile, out, err);
}

void s3_settings_free(struct s3_settings *settings)
{
	struct provider *provider = &settings->provider;

	free(settings->ca_bundle);
	free(provider->key_id);
	free(provider->secret);
	free(provider->token);
	free(provider->token_path);
	free(provider->role_arn);
	free(provider->session_name);
	profile_place_free(&provider->place);
}
