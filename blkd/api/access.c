/* Access follows from the text of a name alone, so a check needs neither the node nor the store. */
#include "blkd/api/access.h"

#include <string.h>

#include "base/wire.h"
#include "blkd/api/render.h"
#include "blkd/schema/guard.h"
#include "blkd/schema/heads.h"
#include "blkd/schema/takeover_root.h"
#include "client/client.h"

int access_check(const struct tenant *tenant, const char *volume, enum tenant_access access, struct err *err)
{
	if (tenant_owns(tenant, volume) || (access == TENANT_READS && tenant_may_read(tenant, volume)))
		return 0;
	if (tenant_may_read(tenant, volume))
		return err_set(
			err, -EKEYREVOKED,
			"%s is shared, so the tenant %s can only read it and fork it; use a fork of it",
			volume, tenant->name);
	return err_set(err, -EKEYREVOKED, "the tenant %s cannot use the name %s; its own names begin with %s",
		       tenant->name, volume, tenant->prefix.text);
}

/*
 * The socket must lie in the folder itself, as a folder below it could be a link to anywhere. The last part
 * of a socket's path is never followed.
 */
int access_check_socket(const struct tenant *tenant, const char *path, struct err *err)
{
	const char *name = tenant ? tenant_file_name(tenant, path) : NULL;

	if (!tenant || (name && (!tenant->shares_folder || tenant_owns(tenant, name))))
		return 0;
	return err_set(err, -EKEYREVOKED,
		       "the tenant %s can have sockets only at %s/%sNAME, where NAME has no '/'; or leave "
		       "the path out",
		       tenant->name, tenant->folder, tenant->shares_folder ? tenant->prefix.text : "");
}

static void hide_member(json_t *object, const char *name)
{
	if (json_object_get(object, name))
		put(object, name, json_null());
}

/* Returns whether the member held a name that the tenant may not read. */
static bool hide_name(const struct tenant *tenant, json_t *object, const char *member)
{
	const char *name = json_string_value(json_object_get(object, member));

	if (!name || tenant_may_read(tenant, name))
		return false;
	hide_member(object, member);
	return true;
}

static bool names_an_object(const char *word)
{
	static const char *const folders[] = { HEADS_PREFIX, GUARDS_PREFIX, TAKEOVER_ROOTS_PREFIX,
					       PACKS_PREFIX, "%2F" };

	for (size_t i = 0; i < ARRAY_LEN(folders); i++)
		if (strstr(word, folders[i]))
			return true;
	return false;
}

/* In an outage a message quotes the store's latest error, whose object may have anyone's name in its key. */
char *access_hide_objects(const struct tenant *tenant, const char *text)
{
	AUTO_FREE char *copy = str_dup(text);
	struct buf out = { 0 };

	for (char *rest = copy, *word; (word = strsep(&rest, " "));)
		buf_printf(&out, "%s%s", tenant && names_an_object(word) ? "(an object)" : word,
			   rest ? " " : "");
	return (char *)out.data;
}

static void hide_objects(const struct tenant *tenant, json_t *object, const char *member)
{
	const char *text = json_string_value(json_object_get(object, member));
	AUTO_FREE char *shown = text && *text ? access_hide_objects(tenant, text) : NULL;

	if (shown)
		put(object, member, render_text(shown));
}

static void hide_in_object(const struct tenant *tenant, const json_t *key_id, json_t *object)
{
	const char *volume = json_string_value(json_object_get(object, "volume"));

	if (hide_name(tenant, object, "parent"))
		hide_member(object, "parent_id");
	hide_name(tenant, object, "source");
	hide_member(object, "pack");
	hide_objects(tenant, object, "message");
	hide_objects(tenant, object, "cli_message");
	hide_objects(tenant, object, "problem");
	hide_objects(tenant, object, "reason");
	if (!json_equal(json_object_get(object, "key_id"), key_id))
		hide_member(object, "key_id");
	if (volume && !tenant_owns(tenant, volume)) {
		hide_member(object, "attachment");
		hide_member(object, "problem");
	}
}

void access_hide(const struct tenant *tenant, uint64_t key_id, json_t *reply)
{
	AUTO_JSON json_t *key = tenant ? render_hex(key_id) : NULL;
	VEC(json_t *) pending = { 0 };
	const char *name;
	json_t *child;
	size_t i;

	if (tenant)
		vec_push(&pending, reply);
	while (pending.len) {
		json_t *value = pending.items[--pending.len];

		hide_in_object(tenant, key, value);
		json_array_foreach(value, i, child)
			vec_push(&pending, child);
		/* The keys of labels are the user's own, and may be any of the words above. */
		json_object_foreach(value, name, child)
			if ((json_is_object(child) || json_is_array(child)) && strcmp(name, "labels") != 0)
				vec_push(&pending, child);
	}
	free(pending.items);
}
