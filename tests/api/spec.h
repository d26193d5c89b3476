/* docs/openapi.yaml, as far as tests need it. A mismatch fails the test. Objects may hold no unlisted member.
 */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* Each has "method" in capitals, "path", "spec" (the operation), and the names in "query" and "body". */
json_t *spec_operations(void);
/* By a real path, or by one with {placeholders}. NULL if there is none. */
json_t *spec_find(const char *method, const char *path);
/* reply is NULL if it is not JSON. Sets the operation's "succeeded" after a success. */
void spec_check_reply(json_t *operation, long status, const char *content_type, json_t *reply);
