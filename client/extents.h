/* Asks the daemon which parts of a disk are holes. */
#pragma once

#include "client/client.h"
#include "client/names.h"

struct extent_query {
	uint64_t offset_bytes, end_bytes;
	unsigned limit; /* the answer may stop short of end_bytes after this many ranges */
	/* Is given ranges without gaps from offset_bytes on. A hole reads as zeroes. */
	void (*visit)(void *arg, uint64_t offset_bytes, uint64_t len_bytes, bool is_hole);
	void *arg;
};

/* Gets the answer for an instant of the REF, or for its present state if instant is NULL. */
int extents_get(struct client *client, const struct ref_name *ref, const char *instant,
		const struct extent_query *query, json_t **page, struct err *err);
void extents_visit(const json_t *page, const struct extent_query *query);
