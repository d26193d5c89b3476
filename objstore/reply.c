/* The parts of store.h that every store shares, including the simulator's fake. */
#include <string.h>

#include "base/table.h"
#include "objstore/store.h"

void store_reply_free(struct store_reply *reply)
{
	if (!reply)
		return;
	buf_free(&reply->body);
	for (size_t i = 0; i < reply->objects.len; i++)
		free(reply->objects.items[i].key);
	free(reply->objects.items);
	free(reply->token);
	memset(reply, 0, sizeof(*reply));
}

uint64_t store_version(const char *etag)
{
	return hash_str(etag) | 1;
}

const char *store_verb_name(enum store_verb verb)
{
	static const char *const names[STORE_VERBS] = { "GET", "PUT", "DELETE", "LIST" };

	return names[verb];
}
