/* Reads AWS's profile files with inih. Messages name a line by its number, as it may hold a secret. */
#include "objstore/s3/profile.h"

#include <ini.h>
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "base/mem.h"
#include "base/setting.h"
#include "objstore/s3/text.h"

static const char *const key_names[PROFILE_KEYS] = {
	[PROFILE_KEY_ID] = "aws_access_key_id",
	[PROFILE_SECRET] = "aws_secret_access_key",
	[PROFILE_TOKEN] = "aws_session_token",
	[PROFILE_PROCESS] = "credential_process",
	[PROFILE_REGION] = "region",
	[PROFILE_ENDPOINT] = "endpoint_url",
	[PROFILE_CA_BUNDLE] = "ca_bundle",
	[PROFILE_ROLE_ARN] = "role_arn",
	[PROFILE_ROLE_SESSION] = "role_session_name",
	[PROFILE_TOKEN_FILE] = "web_identity_token_file",
	[PROFILE_SSO_ACCOUNT] = "sso_account_id",
};

struct scan {
	const char *wanted;
	struct profile *profile;
	char *rest, *line;
	char *section; /* the line that opened it */
};

/*
 * inih cuts long lines and section names short. So it gets each line only as far as fits, and whole values
 * and names are taken from the original.
 */
static char *next_line(char *out, int size, void *arg)
{
	struct scan *scan = arg;

	if (!scan->rest)
		return NULL;
	scan->line = setting_tidy_line(strsep(&scan->rest, "\n"));
	if (*scan->line == '[')
		scan->section = scan->line;
	snprintf(out, (size_t)size, "%.*s\n", size - 3, scan->line);
	return out;
}

static bool in_wanted_section(const struct scan *scan)
{
	AUTO_FREE char *inside = NULL;
	char *name;

	if (!scan->section)
		return false;
	inside = str_format("%.*s", (int)strcspn(scan->section + 1, "]"), scan->section + 1);
	name = str_trim(inside);
	if (strncasecmp(name, "profile ", strlen("profile ")) == 0)
		name = str_trim(name + strlen("profile "));
	return strcmp(name, scan->wanted) == 0 ||
	       (strcasecmp(name, "default") == 0 && strcmp(scan->wanted, "default") == 0);
}

static int on_setting(void *arg, const char *section, const char *name, const char *cut_value)
{
	struct scan *scan = arg;
	char *separator = strpbrk(scan->line, "=:");

	(void)section, (void)cut_value;
	if (!separator || !in_wanted_section(scan))
		return 1;
	scan->profile->found = true;
	for (size_t key = 0; key < PROFILE_KEYS; key++) {
		char *value = str_trim(separator + 1);

		if (strcasecmp(name, key_names[key]) != 0)
			continue;
		/* In a command, quotes and the rest are its own. */
		if (key != PROFILE_PROCESS)
			value = setting_bare_value(value);
		if (!*value)
			continue;
		free(scan->profile->values[key]);
		scan->profile->values[key] = str_dup(value);
	}
	return 1;
}

static int read_file(const char *path, const char *wanted, struct profile *profile, struct err *err)
{
	AUTO_BUF struct buf text = { 0 };
	struct scan scan = { .wanted = wanted, .profile = profile };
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

int profile_load(const struct profile_place *place, struct profile *out, struct err *err)
{
	int rc = read_file(place->config_path, place->name, out, err);

	return rc < 0 ? rc : read_file(place->credentials_path, place->name, out, err);
}

void profile_free(struct profile *profile)
{
	for (size_t key = 0; key < PROFILE_KEYS; key++)
		free(profile->values[key]);
	*profile = (struct profile){ 0 };
}

char *profile_setting(const struct profile *profile, enum profile_key key, const char *variable)
{
	char *value = setting_from_env(variable);

	return value || !profile->values[key] ? value : str_dup(profile->values[key]);
}

static char *file_path(const char *variable, const char *usual_name)
{
	AUTO_FREE char *home = setting_from_env("HOME");
	char *path = setting_from_env(variable);

	return path || !home ? path : str_format("%s/.aws/%s", home, usual_name);
}

void profile_place_from_env(struct profile_place *place)
{
	char *name = setting_from_env("AWS_PROFILE");

	*place = (struct profile_place){
		.name = name ? name : str_dup("default"),
		.named = name != NULL,
		.credentials_path = file_path("AWS_SHARED_CREDENTIALS_FILE", "credentials"),
		.config_path = file_path("AWS_CONFIG_FILE", "config"),
	};
}

void profile_place_free(struct profile_place *place)
{
	free(place->name);
	free(place->credentials_path);
	free(place->config_path);
}
