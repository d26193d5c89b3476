/* Parses and prints sizes, times and counts in the forms that people write. */
#pragma once

#include "base/err.h"

/* Accepts 4096, 10G, 10GiB, "10 gb" or 1.5T. All units are powers of 1024. */
int size_parse(const char *text, uint64_t *bytes, struct err *err);
/* Accepts 500ms, 10s, 5m, 2h, 7d and the like. Only 0 needs no unit. */
int duration_parse(const char *text, uint64_t *ns, struct err *err);
/* Accepts a whole decimal number from min to max. */
int count_parse(const char *text, uint64_t min, uint64_t max, uint64_t *count, struct err *err);

/* Returned by value, to be used within one expression: printf("%s", size_text(n).text). */
struct short_text {
	char text[32];
};

struct short_text size_text(uint64_t bytes);
struct short_text duration_text(uint64_t ns);
/* RFC 3339, in UTC. */
struct short_text time_text(uint64_t unix_ns);
