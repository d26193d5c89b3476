/* Sizes, times and counts as people write them. */
#pragma once

#include "base/err.h"

/* Binary sizes: 4096, 10G, 10GiB, "10 gb", 1.5T. */
int size_parse(const char *text, uint64_t *bytes, struct err *err);
/* 500ms, 10s, 5m, 2h, 7d, or 0. */
int duration_parse(const char *text, uint64_t *ns, struct err *err);
/* A plain decimal number within the bounds. */
int count_parse(const char *text, uint64_t min, uint64_t max, uint64_t *count, struct err *err);

/* Returned by value, to be used within one expression: printf("%s", size_text(n).text). */
struct short_text {
	char text[32];
};

struct short_text size_text(uint64_t bytes);
struct short_text duration_text(uint64_t ns);
/* RFC 3339, in UTC. */
struct short_text time_text(uint64_t unix_ns);
