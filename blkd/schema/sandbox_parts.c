/*
 * The manifest of number 3 is called "3", and its parts "3.memory", "3.root" and so on. The head's basis is
 * the name of the latest manifest.
 */
#include "blkd/schema/sandbox_parts.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

void sandbox_record_name(uint64_t number, const char *part, char out[NAME_SIZE])
{
	snprintf(out, NAME_SIZE, "%" PRIu64 "%s%s", number, part ? "." : "", part ? part : "");
}

uint64_t sandbox_record_number(const char *record)
{
	size_t digits = strspn(record, "0123456789");

	/* Any 18 digits fit in 64 bits. */
	return *record != '0' && digits < 19 && (!record[digits] || record[digits] == '.')
		       ? strtoull(record, NULL, 10)
		       : 0;
}

const char *sandbox_record_part(const char *record)
{
	const char *dot = strchr(record, '.');

	return dot ? dot + 1 : NULL;
}

bool sandbox_record_is_manifest(const char *record)
{
	return sandbox_record_number(record) && !sandbox_record_part(record);
}

uint64_t sandbox_latest_number(const struct attributes *attrs)
{
	return sandbox_record_number(attrs->basis);
}

bool sandbox_record_is_latest(const struct attributes *attrs, const char *record)
{
	return sandbox_record_number(record) == sandbox_latest_number(attrs);
}

void sandbox_record_resolve(const struct attributes *attrs, const char *given, char out[NAME_SIZE])
{
	if (attrs->is_sandbox && *given && !sandbox_record_number(given))
		snprintf(out, NAME_SIZE, "%.20s.%.100s", attrs->basis, given);
	else
		str_copy(out, NAME_SIZE, given);
}

bool sandbox_part_is_selected(const char *record, const char *given)
{
	return !*given || strcmp(record, given) == 0 || strcmp(sandbox_record_part(record), given) == 0 ||
	       (!sandbox_record_part(given) && sandbox_record_number(given) == sandbox_record_number(record));
}

int check_is_disk(const struct attributes *attrs, const char *name, const char *record, struct err *err)
{
	if (!attrs->is_sandbox || sandbox_record_part(record))
		return 0;
	return err_set(err, -EISDIR,
		       "%s is a sandbox snapshot, not a disk; use `blkvm restore`, or name one of the parts "
		       "that `blkctl info` shows",
		       name);
}
