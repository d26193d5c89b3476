/* Turns the results of commands into JSON. Each render_ function returns a new reference. */
#pragma once

#include <jansson.h>

#include "blkd/ops/sandbox.h"

extern const char *const tier_names[TIERS];

/* These return JSON's null for an empty text or for 0. The text need not be valid UTF-8. */
json_t *render_text(const char *text);
json_t *render_instant(uint64_t unix_ns);
json_t *render_hex(uint64_t id);
json_t *render_id(const struct id *id);
json_t *render_next(uint64_t next_bytes);

json_t *render_seconds(uint64_t ns);
json_t *render_state(enum item_state state);
json_t *render_labels(const char *lines);
json_t *render_tiers(const uint64_t blocks[TIERS]);
json_t *render_item(const struct item *item);
/* An attachment's latencies, tiers and waits would make a listing much larger, so there they are optional. */
json_t *render_listed_item(const struct item *item, bool with_stats);
json_t *render_sandbox(const struct sandbox_item *sandbox);
json_t *render_extents(const struct extents *extents);
json_t *render_error(const struct err *err);

/* Sets a member of the object, which takes over the reference to the value. */
static inline void put(json_t *object, const char *name, json_t *value)
{
	json_object_set_new(object, name, value);
}

static inline void put_count(json_t *object, const char *name, uint64_t count)
{
	put(object, name, json_integer((json_int_t)MIN(count, INT64_MAX)));
}
