/*
 * Checks the API against docs/openapi.yaml. A mismatch fails the test, and so does a member of an object that
 * the document does not list.
 */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* Checks against another document. Call it before any other function. */
void spec_use(const char *path);
/*
 * Returns an array of all operations. Each has "method" in capitals, "path", "spec" (its entry in the
 * document), and the names of its parameters and fields in "query" and "body". "texts" has every place where
 * a request can hold free text, named as in {job}, refs[], labels.* or parts[].ref.
 */
json_t *spec_operations(void);
/* Finds an operation by a real path, or by one with {placeholders}. Returns NULL if there is none. */
json_t *spec_find(const char *method, const char *path);
/*
 * reply is NULL if it is not JSON, and an array of the lines for NDJSON. Sets the operation's "succeeded"
 * after a success.
 */
void spec_check_reply(json_t *operation, long status, const char *content_type, json_t *reply);
