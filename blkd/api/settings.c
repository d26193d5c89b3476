/* Converts settings to their stored form: labels become KEY=VALUE lines, and an expiry becomes a date. */
#include "blkd/api/settings.h"

#include <endian.h>
#include <string.h>
#include <time.h>

#include "base/listen.h"
#include "client/client.h"

#define LABEL_KEY_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-/"

const char *const durability_names[] = { [DURABILITY_LOCAL] = "local", [DURABILITY_STORE] = "store", NULL };
const char *const dedup_names[] = { [false] = "on", [true] = "off", NULL };

static bool has_control_character(const char *text)
{
	for (const unsigned char *c = (const unsigned char *)text; *c; c++)
		if (*c < ' ' || *c == 0x7f)
			return true;
	return false;
}

bool field_labels(struct fields *fields, char labels[LABELS_SIZE])
{
	json_t *given = field_value(fields, "labels"), *value;
	AUTO_JSON json_t *object = NULL;
	AUTO_BUF struct buf lines = { 0 };
	const char *key;

	if (!given)
		return false;
	object = fields->is_query ? json_loads(json_string_value(given), 0, NULL) : json_incref(given);
	if (!json_is_object(object))
		return field_refuse(fields, "labels", "expected an object of strings");
	json_object_foreach(object, key, value) {
		if (!*key || key[strspn(key, LABEL_KEY_CHARACTERS)])
			return field_refuse(
				fields, "labels",
				"\"%.64s\" is not a valid key; use letters, digits, '.', '_', '-' and '/'",
				key);
		if (!json_is_string(value) || has_control_character(json_string_value(value)))
			return field_refuse(fields, "labels",
					    "the value of %.64s must be a string without control characters",
					    key);
		buf_printf(&lines, "%s=%s\n", key, json_string_value(value));
		if (lines.len >= LABELS_SIZE)
			return field_refuse(fields, "labels",
					    "together they are longer than the limit of %d bytes",
					    LABELS_SIZE - 1);
	}
	str_copy(labels, LABELS_SIZE, lines.len ? (char *)lines.data : "");
	return true;
}

bool field_expiry(struct fields *fields, uint64_t *expires_unix_ns)
{
	struct timespec now;
	uint64_t ns = 0;

	if (!field_duration(fields, "expires_in_seconds", &ns))
		return false;
	clock_gettime(CLOCK_REALTIME, &now);
	*expires_unix_ns = ns ? (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec + ns : 0;
	return true;
}

bool field_key_id(struct fields *fields, uint64_t *key_id)
{
	const char *text;
	uint64_t big_endian;

	if (!field_text(fields, "key_id", &text))
		return false;
	if (strlen(text) != 2 * sizeof(big_endian) || !hex_decode(&big_endian, sizeof(big_endian), text) ||
	    !big_endian)
		return field_refuse(fields, "key_id",
				    "expected 16 hex digits, as `blkctl status` shows them");
	*key_id = be64toh(big_endian);
	return true;
}

/* The refusal does not depend on whether the node has the key. */
static void check_key_is_own(const struct api_request *request, struct fields *fields, uint64_t key_id)
{
	struct err err;

	if (!request->tenant || !key_id || key_id == api_key_id(request))
		return;
	err_format(&err, -EKEYREVOKED, "the tenant %s can use only its own key; leave this out",
		   request->tenant->name);
	field_forbid(fields, "key_id", &err);
}

unsigned field_settings(const struct api_request *request, struct fields *fields, struct settings *out)
{
	unsigned given = 0, durability = DURABILITY_LOCAL, no_dedup = false;
	uint64_t keep = 0;

	given |= field_choice(fields, "durability", durability_names, &durability) ? SET_DURABILITY : 0;
	given |= field_key_id(fields, &out->key_id) ? SET_KEY : 0;
	check_key_is_own(request, fields, out->key_id);
	given |= field_labels(fields, out->labels) ? SET_LABELS : 0;
	given |= field_expiry(fields, &out->expires_unix_ns) ? SET_EXPIRY : 0;
	given |= field_duration(fields, "snapshot_every_seconds", &out->snapshot_every_ns)
			 ? SET_SNAPSHOT_EVERY
			 : 0;
	given |= field_count(fields, "snapshot_keep", 0, UINT32_MAX, &keep) ? SET_SNAPSHOT_KEEP : 0;
	given |= field_count(fields, "iops_limit", 0, UINT32_MAX, &out->iops_limit) ? SET_IOPS : 0;
	given |= field_size(fields, "bandwidth_limit_bytes", &out->bandwidth_limit_bytes) ? SET_BANDWIDTH : 0;
	given |= field_size(fields, "dirty_limit_bytes", &out->dirty_limit_bytes) ? SET_DIRTY : 0;
	given |= field_choice(fields, "dedup", dedup_names, &no_dedup) ? SET_DEDUP : 0;
	out->no_dedup = no_dedup;
	out->durability = durability;
	out->snapshot_keep = (uint32_t)keep;
	return given;
}

/* The mode is a string, because the JSON number 660 would be read as decimal. */
static void field_mode(struct fields *body, mode_t *mode)
{
	const char *text;
	struct err err;

	if (field_text(body, "mode", &text) && listen_parse_mode(text, mode, &err) < 0)
		field_refuse(body, "mode", "%s", err.text);
}

void field_socket_access(struct fields *body, mode_t *mode, gid_t *group)
{
	uint64_t number = (gid_t)-1;

	field_mode(body, mode);
	/* The daemon may be in the groups of all tenants, so each gets only its own. */
	if (field_count(body, "group", 0, (gid_t)-2, &number) && body->tenant &&
	    number != body->tenant->group)
		field_forbid(body, "group",
			     &(struct err){ -EKEYREVOKED, "a tenant can use only the group in its section of "
							  "--tenants; leave this out" });
	*group = (gid_t)number;
}
