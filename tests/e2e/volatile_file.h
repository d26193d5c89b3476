/* Files and folders in memory that know what was synced, and so what a power cut may leave of them. */
#pragma once

#include <time.h>

#include "base/mem.h"
#include "base/wire.h"
#include "tests/rig/prng.h"

/* How much of what was not synced survives a cut. */
enum survival {
	SURVIVES_NOTHING,
	SURVIVES_SOME, /* any sectors that were overwritten; growth and folder changes, up to some point */
	SURVIVALS,
};

struct folder_entry {
	char name[64];
	struct volatile_file *file;
};

/* A folder's bytes are its entries, and each change replaces them all. */
struct volatile_file {
	bool is_folder;
	struct timespec modified; /* only as set by a caller */
	struct buf now, synced;
	VEC(struct change) changes; /* from synced to now */
	uint64_t changes_synced;    /* since the file was made */
};

void volatile_write(struct volatile_file *file, uint64_t off, const void *data, size_t len);
void volatile_resize(struct volatile_file *file, uint64_t size);
/* A sync covers only the changes from before it began. */
uint64_t volatile_sync_begin(const struct volatile_file *file);
void volatile_sync_end(struct volatile_file *file, uint64_t begun);
/* Returns the number of changes that were lost, wholly or in part. */
size_t volatile_cut(struct volatile_file *file, enum survival survival, struct prng *prng);
void volatile_free(struct volatile_file *file);

static inline size_t folder_len(const struct volatile_file *folder)
{
	return folder->now.len / sizeof(struct folder_entry);
}

static inline struct folder_entry *folder_entry(const struct volatile_file *folder, size_t index)
{
	return (struct folder_entry *)folder->now.data + index;
}

struct volatile_file *folder_find(const struct volatile_file *folder, const char *name);
/* As one change: drops the entry `gone`, and points `name` at file. Either name may be NULL. */
void folder_change(struct volatile_file *folder, const char *gone, const char *name,
		   struct volatile_file *file);
