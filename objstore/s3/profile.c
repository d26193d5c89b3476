/* Reads AWS's profile files with inih. Messages name a line by its number, as it may hold a secret. */
#include "objstore/s3/profile.h"

#include <ini.h>
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "base/mem.h"
#include "base/setting.h"
#include "objstore/s3/text.h"

/* Each setting's name in a profile, and its environment variable. "s3.x" is x, indented below "s3 =". */
static const struct {
	const char *name, *variable;
} keys[PROFILE_KEYS] = {
	[PROFILE_KEY_ID] = { "aws_access_key_id", "AWS_ACCESS_KEY_ID" },
	[PROFILE_SECRET] = { "aws_secret_access_key", "AWS_SECRET_ACCESS_KEY" },
	[PROFILE_TOKEN] = { "aws_session_token", "AWS_SESSION_TOKEN" },
	[PROFILE_PROCESS] = { "credential_process" },
	[PROFILE_REGION] = { "region", "AWS_DEFAULT_REGION" },
	[PROFILE_ENDPOINT] = { "endpoint_url", "AWS_ENDPOINT_URL" },
	[PROFILE_S3_ENDPOINT] = { "s3.endpoint_url", "AWS_ENDPOINT_URL_S3" },
	[PROFILE_STS_ENDPOINT] = { "sts.endpoint_url", "AWS_ENDPOINT_URL_STS" },
	[PROFILE_IGNORE_ENDPOINTS] = { "ignore_configured_endpoint_urls",
				       "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS" },
	[PROFILE_SERVICES] = { "services" },
	[PROFILE_ADDRESSING] = { "s3.addressing_style", "AWS_S3_ADDRESSING_STYLE" },
	[PROFILE_FIPS] = { "use_fips_endpoint", "AWS_USE_FIPS_ENDPOINT" },
	[PROFILE_DUALSTACK] = { "use_dualstack_endpoint", "AWS_USE_DUALSTACK_ENDPOINT" },
	[PROFILE_STS_REGIONAL] = { "sts_regional_endpoints", "AWS_STS_REGIONAL_ENDPOINTS" },
	[PROFILE_CHECKSUMS] = { "request_checksum_calculation", "AWS_REQUEST_CHECKSUM_CALCULATION" },
	[PROFILE_CA_BUNDLE] = { "ca_bundle", "AWS_CA_BUNDLE" },
	[PROFILE_ROLE_ARN] = { "role_arn", "AWS_ROLE_ARN" },
	[PROFILE_ROLE_SESSION] = { "role_session_name", "AWS_ROLE_SESSION_NAME" },
	[PROFILE_SOURCE_PROFILE] = { "source_profile" },
	[PROFILE_CREDENTIAL_SOURCE] = { "credential_source" },
	[PROFILE_EXTERNAL_ID] = { "external_id" },
	[PROFILE_DURATION] = { "duration_seconds" },
	[PROFILE_MFA_SERIAL] = { "mfa_serial" },
	[PROFILE_TOKEN_FILE] = { "web_identity_token_file", "AWS_WEB_IDENTITY_TOKEN_FILE" },
	[PROFILE_SSO_ACCOUNT] = { "sso_account_id" },
	[PROFILE_LOGIN_SESSION] = { "login_session" },
	[PROFILE_METADATA_ENDPOINT] = { "ec2_metadata_service_endpoint",
					"AWS_EC2_METADATA_SERVICE_ENDPOINT" },
};

struct scan {
	bool wants_services; /* look for the section [services NAME], not for a profile */
	const char *wanted;
	struct profile *profile;
	char *rest, *line;
	size_t indent;
	bool is_wanted; /* the current line is in the wanted section */
	char group[64]; /* such as s3, while the lines are below "s3 =" */
	size_t group_indent;
};

static bool opens_wanted_section(const struct scan *scan)
{
	const char *kind = scan->wants_services ? "services " : "profile ";
	AUTO_FREE char *inside = str_format("%.*s", (int)strcspn(scan->line + 1, "]"), scan->line + 1);
	char *name = str_trim(inside);

	if (strncasecmp(name, kind, strlen(kind)) == 0)
		name = str_trim(name + strlen(kind));
	else if (scan->wants_services)
		return false;
	return strcmp(name, scan->wanted) == 0 ||
	       (strcasecmp(name, "default") == 0 && strcmp(scan->wanted, "default") == 0);
}

/* Feeds inih one line. Section names are parsed here, because inih truncates long ones. */
static char *next_line(char *out, int size, void *arg)
{
	struct scan *scan = arg;

	if (!scan->rest)
		return NULL;
	scan->indent = strspn(scan->rest, " \t\xc2\xa0");
	scan->line = setting_tidy_line(strsep(&scan->rest, "\n"));
	if (*scan->line == '[') {
		scan->is_wanted = opens_wanted_section(scan);
		*scan->group = '\0';
	}
	return setting_feed_line(out, size, scan->line);
}

static size_t key_named(const char *group, const char *name)
{
	AUTO_FREE char *whole = str_format("%s%s%s", group, *group ? "." : "", name);
	size_t key = 0;

	while (key < PROFILE_KEYS && strcasecmp(whole, keys[key].name) != 0)
		key++;
	return key;
}

/* People get indentation wrong, so it decides only which service an endpoint_url belongs to. */
static size_t find_key(const char *group, const char *name)
{
	size_t key = key_named(group, name);

	if (key < PROFILE_KEYS || strcasecmp(name, keys[PROFILE_ENDPOINT].name) == 0)
		return key;
	key = key_named("", name);
	return key < PROFILE_KEYS ? key : key_named("s3", name);
}

static void set_value(struct profile *profile, size_t key, const char *value)
{
	free(profile->values[key]);
	profile->values[key] = str_dup(value);
}

static void record_unused(struct profile *profile, const char *name)
{
	buf_put(&profile->others, name, strlen(name) + 1);
}

static void take_setting(const struct scan *scan, const char *name, char *text)
{
	struct profile *profile = scan->profile;
	const char *group = strcasecmp(scan->group, "s3api") == 0 ? "s3" : scan->group;
	bool is_ours = !*group || strcasecmp(group, "s3") == 0 || strcasecmp(group, "sts") == 0;
	size_t key = find_key(group, name);
	/* In a command line, quotes and comment characters are part of the value. */
	const char *value = key == PROFILE_PROCESS ? text : setting_bare_value(text);

	if (scan->wants_services && !is_ours)
		return;
	if (key == PROFILE_KEYS) {
		AUTO_FREE char *whole = is_ours ? str_dup(name) : str_format("%s.%s", group, name);

		record_unused(profile, whole);
	} else if (*value) {
		set_value(profile, key, value);
	}
	/*
	 * The first release used this endpoint for STS too, and an upgrade must not send a web identity token
	 * to another server.
	 */
	if (*value && key == PROFILE_S3_ENDPOINT && !scan->wants_services &&
	    !profile->values[PROFILE_ENDPOINT])
		set_value(profile, PROFILE_ENDPOINT, value);
}

/* Whether the line starts a group, as "s3 =" does. An empty setting such as "cli_pager =" does not. */
static bool opens_group(const char *name, const char *text)
{
	return (!*text || strchr("#;", *text)) && find_key("", name) == PROFILE_KEYS &&
	       strncasecmp(name, "cli_", strlen("cli_")) != 0;
}

static int on_setting(void *arg, const char *section, const char *name, const char *truncated_value)
{
	struct scan *scan = arg;
	char *separator = strpbrk(scan->line, "=:");
	char *text = separator ? str_trim(separator + 1) : NULL;

	(void)section, (void)truncated_value;
	if (!text || !scan->is_wanted)
		return 1;
	scan->profile->found = true;
	if (scan->indent <= scan->group_indent && !scan->wants_services)
		*scan->group = '\0';
	if (opens_group(name, text)) {
		STR_SET(scan->group, name);
		scan->group_indent = scan->indent;
	} else {
		take_setting(scan, name, text);
	}
	return 1;
}

static int read_file(const char *path, struct scan scan, struct err *err)
{
	AUTO_BUF struct buf text = { 0 };
	int rc = path ? file_read_text(path, MIB, &text, err) : -ENOENT;

	if (rc < 0)
		return rc == -ENOENT || rc == -ENOTDIR ? 0 : rc;
	scan.rest = (char *)text.data;
	rc = ini_parse_stream(next_line, &scan, on_setting, &scan);
	if (rc != 0)
		return err_set(err, -EINVAL, "line %d of %s is neither [a section] nor name = value", rc,
			       path);
	return 0;
}

static void overlay(struct profile *profile, struct profile *above)
{
	for (size_t key = 0; key < PROFILE_KEYS; key++) {
		if (!above->values[key])
			continue;
		free(profile->values[key]);
		profile->values[key] = above->values[key];
		above->values[key] = NULL;
	}
	if (above->others.len)
		buf_put(&profile->others, above->others.data, above->others.len);
	profile->found |= above->found;
}

static int add_credentials_file(const struct profile_location *location, struct profile *profile,
				struct err *err)
{
	AUTO_PROFILE struct profile shared = { 0 };
	int rc = read_file(location->credentials_path, (struct scan){ false, location->name, &shared }, err);

	/*
	 * The config file's keys have the lowest priority. Drop all three if there is another source, so that
	 * their session token is never combined with other keys.
	 */
	if ((shared.values[PROFILE_KEY_ID] && shared.values[PROFILE_SECRET]) ||
	    shared.values[PROFILE_PROCESS] || profile->values[PROFILE_PROCESS]) {
		for (size_t key = PROFILE_KEY_ID; key <= PROFILE_TOKEN; key++) {
			free(profile->values[key]);
			profile->values[key] = NULL;
		}
	}
	overlay(profile, &shared);
	return rc;
}

static int add_services(const struct profile_location *location, struct profile *profile, struct err *err)
{
	const char *name = profile->values[PROFILE_SERVICES];
	AUTO_PROFILE struct profile services = { 0 };
	int rc = read_file(location->config_path, (struct scan){ true, name, &services }, err);

	if (rc == 0 && !services.found)
		record_unused(profile, keys[PROFILE_SERVICES].name);
	overlay(profile, &services);
	return rc;
}

int profile_load(const struct profile_location *location, struct profile *out, struct err *err)
{
	int rc = read_file(location->config_path, (struct scan){ false, location->name, out }, err);

	out->ignores_variables = location->is_from_url;
	if (rc == 0)
		rc = add_credentials_file(location, out, err);
	return rc == 0 && out->values[PROFILE_SERVICES] ? add_services(location, out, err) : rc;
}

void profile_free(struct profile *profile)
{
	for (size_t key = 0; key < PROFILE_KEYS; key++)
		free(profile->values[key]);
	buf_free(&profile->others);
	*profile = (struct profile){ 0 };
}

static char *variable_value(enum profile_key key)
{
	return keys[key].variable ? setting_from_env(keys[key].variable) : NULL;
}

char *profile_setting(const struct profile *profile, enum profile_key key)
{
	char *value = profile->ignores_variables ? NULL : variable_value(key);

	return value || !profile->values[key] ? value : str_dup(profile->values[key]);
}

const char *profile_setting_name(enum profile_key key)
{
	AUTO_FREE char *value = variable_value(key);

	return value ? keys[key].variable : keys[key].name;
}

int profile_choice(const struct profile *profile, enum profile_key key, const char *const *words,
		   struct err *err)
{
	AUTO_FREE char *value = profile_setting(profile, key);
	AUTO_BUF struct buf known = { 0 };

	for (int i = 0; words[i]; i++) {
		if (!value || strcasecmp(value, words[i]) == 0)
			return i;
		buf_printf(&known, "%s%s", i == 0 ? "" : words[i + 1] ? ", " : " or ", words[i]);
	}
	return err_set(err, -EINVAL, "%s is \"%.40s\"; set it to %s", profile_setting_name(key), value,
		       (const char *)known.data);
}

int profile_flag(const struct profile *profile, enum profile_key key, struct err *err)
{
	int choice =
		profile_choice(profile, key, (const char *const[]){ "false", "true", "0", "1", NULL }, err);

	return choice < 0 ? choice : choice % 2;
}

bool profile_knows_variable(const char *name)
{
	for (size_t key = 0; key < PROFILE_KEYS; key++) {
		if (keys[key].variable && strcmp(name, keys[key].variable) == 0)
			return true;
	}
	return false;
}

static char *file_path(const char *variable, const char *usual_name)
{
	AUTO_FREE char *home = setting_from_env("HOME");
	char *path = setting_from_env(variable);

	return path || !home ? path : str_format("%s/.aws/%s", home, usual_name);
}

void profile_location_from_env(struct profile_location *location)
{
	const char *variable = "AWS_PROFILE";
	char *name = setting_from_env(variable);

	if (!name) {
		variable = "AWS_DEFAULT_PROFILE";
		name = setting_from_env(variable);
	}
	*location = (struct profile_location){
		.name = name ? name : str_dup("default"),
		.named_by = name ? variable : NULL,
		.credentials_path = file_path("AWS_SHARED_CREDENTIALS_FILE", "credentials"),
		.config_path = file_path("AWS_CONFIG_FILE", "config"),
	};
}

void profile_location_free(struct profile_location *location)
{
	free(location->name);
	free(location->credentials_path);
	free(location->config_path);
}
