/* Gathers and checks an S3 store's settings when it opens, and warns of those that blkd would ignore. */
#include "objstore/s3/settings.h"

#include <ctype.h>
#include <fnmatch.h>
#include <string.h>
#include <unistd.h>

#include "objstore/s3/address.h"
#include "objstore/s3/identity.h"

#define PROFILE_QUERY "?profile="
#define LOWER_CASE "abcdefghijklmnopqrstuvwxyz"
#define BUCKET_CHARACTERS LOWER_CASE "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._"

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

static bool matches_any(const char *name, const char *const *patterns)
{
	while (*patterns && fnmatch(*patterns, name, FNM_CASEFOLD) != 0)
		patterns++;
	return *patterns != NULL;
}

/* Whether the setting cannot affect a request: the AWS CLI's own, and facts that platforms export. */
static bool is_irrelevant(const char *name)
{
	return matches_any(name,
			   (const char *const[]){ "output", "default_output", "pager", "cli_*", "multipart_*",
						  "max_queue_size", "preferred_transfer_client",
						  "execution_env", "sdk_load_config", "account_id",
						  "aws_account_id", "credential_expiration", NULL });
}

/* Whether the variable is read outside profile.c's table, or is the endpoint of a service we do not use. */
static bool is_read_elsewhere(const char *variable)
{
	return matches_any(variable,
			   (const char *const[]){
				   "AWS_REGION", "AWS_PROFILE", "AWS_DEFAULT_PROFILE", "AWS_CONFIG_FILE",
				   "AWS_SHARED_CREDENTIALS_FILE", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
				   "AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN",
				   "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", "AWS_EC2_METADATA_DISABLED",
				   "AWS_ENDPOINT_URL_*", NULL });
}

static void add_name(struct buf *names, const char *name)
{
	if (names->len < KIB)
		buf_printf(names, "%s%.60s", names->len ? ", " : "", name);
}

/* Whether the name is safe to log. An odd one may be part of a secret, from a line that lacks its "=". */
static bool is_plain_name(const char *name)
{
	return !name[strspn(name, strchr(name, '_') ? LOWER_CASE "0123456789_." : LOWER_CASE)];
}

/* AWS keeps adding settings, and people misspell them, so whatever is not known here gets a warning. */
static void warn_of_unread(const struct profile *profile, struct s3_settings *out)
{
	AUTO_BUF struct buf names = { 0 };

	for (char **entry = environ; *entry; entry++) {
		AUTO_FREE char *name = str_format("%.*s", (int)strcspn(*entry, "="), *entry);
		AUTO_FREE char *value = str_starts(name, "AWS_") ? setting_from_env(name) : NULL;

		if (value && !profile_knows_variable(name) && !is_read_elsewhere(name) &&
		    !is_irrelevant(name + strlen("AWS_")))
			add_name(&names, name);
	}
	for (size_t at = 0; at < profile->others.len;) {
		const char *name = (const char *)profile->others.data + at;

		if (!is_irrelevant(name))
			add_name(&names,
				 is_plain_name(name) ? name : "a line of the profile with an odd name");
		at += strlen(name) + 1;
	}
	if (names.len)
		s3_settings_warn(out, "blkd does not use these AWS settings, so they have no effect: %s",
				 (const char *)names.data);
}

static int load_transport(const struct profile *profile, struct s3_settings *out, struct err *err)
{
	int rc = profile_choice(profile, PROFILE_CHECKSUMS,
				(const char *const[]){ "when_supported", "when_required", NULL }, err);

	if (rc < 0)
		return rc;
	out->prefers_md5 = rc == 1 && !*out->express_zone;
	out->ca_bundle = profile_setting(profile, PROFILE_CA_BUNDLE);
	if (out->ca_bundle && access(out->ca_bundle, R_OK) < 0)
		return err_sys(err, "cannot read %s, which AWS_CA_BUNDLE names", out->ca_bundle);
	return 0;
}

int s3_settings_load(const struct store_config *config, struct s3_settings *out, struct err *err)
{
	AUTO_PROFILE struct profile profile = { 0 };
	const char *query = strstr(config->url, PROFILE_QUERY);
	AUTO_FREE char *place = str_format("%.*s", query ? (int)(query - config->url) : -1, config->url);
	struct profile_location *location = &out->provider.location;
	int rc = parse_url(place, out, err);

	profile_location_from_env(location);
	if (query) {
		free(location->name);
		location->name = str_dup(query + strlen(PROFILE_QUERY));
		location->named_by = "the store's URL";
		location->is_from_url = true;
	}
	if (rc == 0)
		rc = profile_load(location, &profile, err);
	warn_of_unread(&profile, out);
	if (rc == 0)
		rc = address_load(&profile, out, err);
	if (rc == 0)
		rc = load_transport(&profile, out, err);
	return rc < 0 ? rc : identity_choose(&profile, config->instance_metadata, out, err);
}

void s3_settings_free(struct s3_settings *settings)
{
	free(settings->ca_bundle);
	provider_free(&settings->provider);
	for (size_t i = 0; i < settings->warnings.len; i++)
		free(settings->warnings.items[i]);
	free(settings->warnings.items);
}
