/* Checks names. They hold only characters that are safe in a URL, a file name and an object key. */
#include "client/names.h"

#include <stdio.h>
#include <string.h>

#include "base/mem.h"

#define ALPHANUMERIC "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

int name_check(const char *name, const char *kind, struct err *err)
{
	size_t len = strnlen(name, NAME_SIZE);

	if (len > NAME_LEN_MAX)
		return err_set(err, -EINVAL, "the %s name \"%.24s...\" is longer than %d characters", kind,
			       name, NAME_LEN_MAX);
	if (strspn(name, ALPHANUMERIC) == 0 || strspn(name, ALPHANUMERIC "._-") != len)
		return err_set(err, -EINVAL,
			       "\"%s\" is not a valid %s name; use letters, digits, '.', '_' and '-', "
			       "starting with a letter or digit",
			       name, kind);
	return 0;
}

int ref_parse(const char *text, struct ref_name *out, struct err *err)
{
	AUTO_FREE char *volume = str_dup(text);
	char *snapshot = strchr(volume, '@');
	int rc;

	if (snapshot)
		*snapshot++ = '\0';
	rc = name_check(volume, "volume", err);
	if (rc == 0 && snapshot)
		rc = name_check(snapshot, "snapshot", err);
	STR_SET(out->volume, volume);
	STR_SET(out->snapshot, snapshot ? snapshot : "");
	return rc;
}

struct ref_text ref_text(const struct ref_name *ref)
{
	struct ref_text out;

	snprintf(out.text, sizeof(out.text), "%s%s%s", ref->volume, *ref->snapshot ? "@" : "", ref->snapshot);
	return out;
}

bool name_is_generated(const char *name)
{
	const char *dash = strrchr(name, '-');

	return dash && strlen(dash) == 17 && strspn(dash + 1, "0123456789abcdef") == 16;
}
