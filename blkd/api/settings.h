/* A volume's settings and labels, read from a request. Mistakes are kept in the fields. */
#pragma once

#include "blkd/api/fields.h"

extern const char *const durability_names[];

bool field_labels(struct fields *fields, char labels[LABELS_SIZE]);
bool field_expiry(struct fields *fields, uint64_t *expires_unix_ns);
/* Returns the set of enum settings_field that were given. */
unsigned field_settings(struct fields *fields, struct settings *out);
