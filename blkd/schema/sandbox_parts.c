#include "blkd/schema/sandbox_parts.h"

#include <stdio.h>
#include <string.h>

uint64_t number_of(const char *name)
{
	size_t digits = strspn(name, "0123456789");

	return *name != '0' && digits < 19 && (!name[digits] || name[digits] == '.')
		       ? strtoull(name, NULL, 10)
		       : 0;
}

const char *part_of(const char *name)
{
	const char *dot = strchr(name, '.');

	return dot ? dot + 1 : NULL;
}

void part_resolve(const struct attributes *attrs, const char *given, char out[NAME_SIZE])
{
	if (attrs->is_sandbox && *given && !number_of(given))
		snprintf(out, NAME_SIZE, "%.20s.%.100s", attrs->basis, given);
	else
		str_copy(out, NAME_SIZE, given);
}

int check_is_disk(const struct attributes *attrs, const char *name, const char *record, struct err *err)
{
	if (!attrs->is_sandbox || part_of(record))
		return 0;
	return err_set(err, -EISDIR,
		       "%s is a sandbox snapshot, not a disk; use `blkvm restore`, or name one of the parts "
		       "that `blkctl info` shows",
		       name);
}
