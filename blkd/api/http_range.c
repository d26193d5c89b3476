/* The values come from clients, so nothing here trusts them or allocates. */
#include "blkd/api/http_range.h"

#include <string.h>
#include <strings.h>

#include "base/mem.h"

/* A list may have spaces around its commas, and empty elements. */
#define SEPARATORS ", \t"

/* Consumes digits, and returns whether there were any. A number that is too large becomes the largest. */
static bool take_number(const char **at, uint64_t *out)
{
	const char *start = *at;

	for (*out = 0; **at >= '0' && **at <= '9'; (*at)++)
		if (__builtin_mul_overflow(*out, 10, out) || __builtin_add_overflow(*out, **at - '0', out))
			*out = UINT64_MAX;
	return *at != start;
}

/* Consumes FIRST-LAST, FIRST- or -SUFFIX. */
static enum range_answer take_range(const char **at, uint64_t size_bytes, struct byte_range *out)
{
	uint64_t first, last;
	bool has_first = take_number(at, &first), has_last;

	if (**at != '-')
		return RANGE_MALFORMED;
	(*at)++;
	has_last = take_number(at, &last);
	if (has_first ? has_last && last < first : !has_last)
		return RANGE_MALFORMED;
	if (!has_first)
		first = size_bytes - MIN(last, size_bytes);
	if (first >= size_bytes)
		return RANGE_UNSATISFIABLE;
	last = has_first && has_last ? MIN(last, size_bytes - 1) : size_bytes - 1;
	*out = (struct byte_range){ first, last - first + 1 };
	return RANGE_SATISFIABLE;
}

enum range_answer http_range_parse(const char *value, uint64_t size_bytes, struct byte_range *out)
{
	static const char unit[] = "bytes=";
	size_t count = 0, satisfiable_count = 0;

	if (strncasecmp(value, unit, strlen(unit)) != 0)
		return RANGE_IGNORED;
	for (const char *at = value + strlen(unit); *(at += strspn(at, SEPARATORS)); count++) {
		enum range_answer answer = take_range(&at, size_bytes, out);

		at += strspn(at, " \t");
		if (answer == RANGE_MALFORMED || (*at && *at != ','))
			return RANGE_MALFORMED;
		satisfiable_count += answer == RANGE_SATISFIABLE;
	}
	if (satisfiable_count == 0)
		return count ? RANGE_UNSATISFIABLE : RANGE_MALFORMED;
	return count == 1 ? RANGE_SATISFIABLE : RANGE_IGNORED;
}

bool http_etag_is_listed(const char *value, const char *etag, enum etag_comparison comparison)
{
	if (strcmp(value, "*") == 0)
		return true;
	for (const char *at = value; *(at += strspn(at, SEPARATORS));) {
		bool is_weak = str_starts(at, "W/");
		const char *tag = is_weak ? at + 2 : at, *end = *tag == '"' ? strchr(tag + 1, '"') : NULL;

		if (!end)
			return false;
		if (str_starts(tag, etag) && (!is_weak || comparison == ETAG_WEAK))
			return true;
		at = end + 1;
	}
	return false;
}
