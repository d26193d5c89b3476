/* Reads a volume's settings and labels from a request. Mistakes are recorded as described in fields.h. */
#pragma once

#include "blkd/api/request.h"

extern const char *const durability_names[];
extern const char *const dedup_names[]; /* by the value of no_dedup */

bool field_labels(struct fields *fields, char labels[LABELS_SIZE]);
bool field_key_id(struct fields *fields, uint64_t *key_id);
bool field_expiry(struct fields *fields, uint64_t *expires_unix_ns);
/* Returns the bits of enum settings_field for the settings that the request gives. */
unsigned field_settings(const struct api_request *request, struct fields *fields, struct settings *out);
/* Reads the mode and the group of a disk's socket, as struct attach_options wants them. */
void field_socket_access(struct fields *body, mode_t *mode, gid_t *group);
