/*
 * Reads one page of the extents route. Every tier but "zero" counts as data, even one that is unknown here.
 */
#include "client/extents.h"

#include <inttypes.h>
#include <string.h>

int extents_get(struct client *client, const struct ref_name *ref, const char *instant,
		const struct extent_query *query, json_t **page, struct err *err)
{
	return client_call(client, "GET", NULL, page, err,
			   "/v1/volumes/%s/extents?offset_bytes=%" PRIu64 "&end_bytes=%" PRIu64
			   "&limit=%u%s%s",
			   ref_text(ref).text, query->offset_bytes, query->end_bytes, query->limit,
			   instant ? "&instant=" : "", instant ? instant : "");
}

void extents_visit(const json_t *page, const struct extent_query *query)
{
	json_t *extent;
	size_t i;

	json_array_foreach(json_object_get(page, "extents"), i, extent)
		query->visit(query->arg, reply_count(extent, "offset_bytes"),
			     reply_count(extent, "length_bytes"),
			     strcmp(reply_text(extent, "tier"), "zero") == 0);
}
