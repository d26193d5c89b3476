/*
 * The origin of a map page that `copy` wrote: which page of the source store it stands for, and what that
 * page points at. It travels as the note of the page's frame, so it lives exactly as long as the page does.
 * Addresses are never used twice, so an origin stays true even after the source has collected its page.
 */
#pragma once

#include "blkd/schema/page.h"

struct origin {
	struct block_addr addr; /* of the source's page; zero if only a part of that had been copied */
	uint64_t key_id;	/* the key that the copy was told to encrypt with, or 0 */
	uint64_t volume;	/* the sum of the name of the volume that was being copied */
	uint64_t written_unix_ns;
	/* Where this has a stored entry, the copy's entry of the same index has the same contents. */
	struct page *page;
};

void origin_encode(struct buf *out, const struct origin *origin);
/* The caller frees out->page. It is NULL if the note is malformed, or of another version. */
void origin_decode(struct reader in, int level, struct origin *out);
