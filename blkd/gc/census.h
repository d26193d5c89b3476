/*
 * Which volume reaches what in the store. It reads the heads and takes no pin, so it writes nothing, and may
 * fail if a volume is removed and collected meanwhile.
 */
#pragma once

#include "blkd/gc/mark.h"
#include "blkd/schema/head.h"

struct census_volume {
	char name[NAME_SIZE];
	struct head head;
	uint64_t own_bytes; /* stored, of all that no other head reaches */
};

/* Zero, with marks.node and progress, is ready. */
struct census {
	struct marks marks;
	struct progress *progress;
	/* Told of each block or page when the first volume reaches it; or NULL. */
	void (*found)(struct census *census, const struct block_ptr *ptr, const char *volume);

	VEC(struct census_volume) volumes; /* by name */
	uint64_t shared_bytes;

	struct census_volume *current;
	struct table packs;
	VEC(struct census_pack *) all;
};

/* Waits. It reads every map at most three times, however many forks share it. */
int census_take(struct census *census, struct err *err);
bool census_is_shared(const struct census *census, struct block_addr addr);
void census_free(struct census *census);
