/* The names of volumes, snapshots and nodes. A REF is what a user types to name a volume or a snapshot. */
#pragma once

#include "base/err.h"

enum {
	NAME_LEN_MAX = 128,
	NAME_SIZE = NAME_LEN_MAX + 1,
	REF_SIZE = 2 * NAME_SIZE
};

/* VOLUME, or VOLUME@SNAPSHOT. */
struct ref_name {
	char volume[NAME_SIZE];
	char snapshot[NAME_SIZE]; /* empty for the volume itself */
};

struct ref_text {
	char text[REF_SIZE];
};

/* Checks a name's length and characters. kind is the word for it in the message, such as "volume". */
int name_check(const char *name, const char *kind, struct err *err);
int ref_parse(const char *text, struct ref_name *out, struct err *err);
struct ref_text ref_text(const struct ref_name *ref);
/* Whether it ends as the names that blkd generates do: in a dash and 16 hex digits. */
bool name_is_generated(const char *name);
