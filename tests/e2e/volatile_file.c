/*
 * Keeps each file twice, as it is now and as it was last synced, with the changes between. The caller must
 * lock.
 */
#include "tests/e2e/volatile_file.h"

#define SECTOR 512

struct change {
	uint64_t off;
	size_t len;
	uint8_t *data;
	bool ends_file; /* the file then ends at off + len */
};

static void resize(struct buf *bytes, uint64_t size)
{
	if (size > bytes->len)
		memset(buf_reserve(bytes, size - bytes->len), 0, size - bytes->len);
	bytes->len = size;
}

static void apply(struct buf *bytes, struct change change)
{
	if (change.ends_file || change.off + change.len > bytes->len)
		resize(bytes, change.off + change.len);
	if (change.len)
		memcpy(bytes->data + change.off, change.data, change.len);
}

static void record(struct volatile_file *file, uint64_t off, const void *data, size_t len, bool ends_file)
{
	struct change change = { off, len, mem_dup(data, len), ends_file };

	apply(&file->now, change);
	vec_push(&file->changes, change);
}

void volatile_write(struct volatile_file *file, uint64_t off, const void *data, size_t len)
{
	record(file, off, data, len, false);
}

void volatile_resize(struct volatile_file *file, uint64_t size)
{
	record(file, size, NULL, 0, true);
}

static void forget_changes(struct volatile_file *file, size_t count)
{
	for (size_t i = 0; i < count; i++)
		free(file->changes.items[i].data);
	file->changes.len -= count;
	file->changes_synced += count;
	if (count)
		memmove(file->changes.items, file->changes.items + count,
			file->changes.len * sizeof(struct change));
}

uint64_t volatile_sync_begin(const struct volatile_file *file)
{
	return file->changes_synced + file->changes.len;
}

void volatile_sync_end(struct volatile_file *file, uint64_t begun)
{
	size_t count = begun > file->changes_synced ? begun - file->changes_synced : 0;

	for (size_t i = 0; i < count; i++)
		apply(&file->synced, file->changes.items[i]);
	forget_changes(file, count);
}

/* Applies all, some or none of the change's sectors. Returns whether it applied them all. */
static bool tear(struct buf *bytes, struct change change, struct prng *prng)
{
	uint64_t fate = prng_below(prng, 4);

	if (fate > 1)
		apply(bytes, change);
	for (size_t done = 0, len; fate == 1 && done < change.len; done += len) {
		len = MIN(change.len - done, SECTOR - (change.off + done) % SECTOR);
		if (prng_one_in(prng, 2))
			memcpy(bytes->data + change.off + done, change.data + done, len);
	}
	return fate > 1;
}

/* Journalling filesystems keep changes of size and of folders in order, and never show a hole for data. */
static size_t keep_some(struct volatile_file *file, struct prng *prng)
{
	size_t ordered = prng_below(prng, file->changes.len + 1), whole = 0;

	for (size_t i = 0; i < file->changes.len; i++) {
		struct change change = file->changes.items[i];

		if (!change.ends_file && change.off + change.len <= file->synced.len) {
			whole += tear(&file->synced, change, prng);
		} else if (i < ordered) {
			apply(&file->synced, change);
			whole++;
		} else if (i == ordered && !change.ends_file) {
			change.len = prng_below(prng, change.len + 1);
			apply(&file->synced, change);
		}
	}
	return whole;
}

size_t volatile_cut(struct volatile_file *file, enum survival survival, struct prng *prng)
{
	size_t count = file->changes.len, whole = survival == SURVIVES_SOME ? keep_some(file, prng) : 0;

	forget_changes(file, count);
	if (count) {
		file->now.len = 0;
		buf_put(&file->now, file->synced.data, file->synced.len);
	}
	return count - whole;
}

void volatile_free(struct volatile_file *file)
{
	forget_changes(file, file->changes.len);
	free(file->changes.items);
	buf_free(&file->now);
	buf_free(&file->synced);
	free(file);
}

struct volatile_file *folder_find(const struct volatile_file *folder, const char *name)
{
	for (size_t i = 0; i < folder_len(folder); i++)
		if (!strcmp(folder_entry(folder, i)->name, name))
			return folder_entry(folder, i)->file;
	return NULL;
}

void folder_change(struct volatile_file *folder, const char *gone, const char *name,
		   struct volatile_file *file)
{
	AUTO_BUF struct buf entries = { 0 };
	struct folder_entry added = { .file = file };

	for (size_t i = 0; i < folder_len(folder); i++) {
		const struct folder_entry *entry = folder_entry(folder, i);

		if ((!gone || strcmp(entry->name, gone) != 0) && (!name || strcmp(entry->name, name) != 0))
			buf_put(&entries, entry, sizeof(*entry));
	}
	if (name) {
		STR_SET(added.name, name);
		buf_put(&entries, &added, sizeof(added));
	}
	record(folder, 0, entries.data, entries.len, true);
}
