/* Linux's Documentation/filesystems/ext4/directory.rst describes the format. */
#include "tools/blkctl/files/confined/htree.h"

#include <string.h>

#include "base/mem.h"
#include "base/wire.h"

/* Offsets in the root block and in the other index blocks. */
enum {
	ROOT_METHOD = 28,
	ROOT_LEVELS = 30,
	ROOT_INDEX = 32,
	NODE_INDEX = 8,
	LEVELS_MAX = 2, /* below the root */
	ENTRY_HEADER_BYTES = 8,
};

/*
 * The index is sorted pairs of a lowest hash and a block. The first pair has the count in place of its hash.
 */
static uint32_t find_child(struct reader in, uint32_t hash)
{
	uint32_t count = read_u32(&in) >> 16, child = read_u32(&in);

	for (uint32_t i = 1; i < count && !in.bad && read_u32(&in) <= hash; i++)
		child = read_u32(&in);
	return child;
}

static uint32_t find_in_leaf(struct reader in, const char *name, size_t len)
{
	while (in.left) {
		uint32_t inode = read_u32(&in);
		size_t entry_len = read_u16(&in), name_len = read_u16(&in) & 0xff;
		const uint8_t *text = read_span(&in, entry_len - ENTRY_HEADER_BYTES);

		if (in.bad || entry_len < ENTRY_HEADER_BYTES + name_len)
			break;
		if (inode && name_len == len && memcmp(text, name, len) == 0)
			return inode;
	}
	return 0;
}

uint32_t htree_find(const struct htree_source *source, const char *name, size_t len)
{
	AUTO_FREE uint8_t *block = mem_alloc(source->block_bytes);
	size_t index_at = ROOT_INDEX;
	uint32_t hash;

	if (!source->read(source->arg, 0, block) || block[ROOT_LEVELS] > LEVELS_MAX)
		return 0;
	hash = source->hash(source->arg, block[ROOT_METHOD]);
	for (int level = block[ROOT_LEVELS]; level >= 0; level--, index_at = NODE_INDEX) {
		struct reader index = reader_of(block + index_at, source->block_bytes - index_at);

		if (!source->read(source->arg, find_child(index, hash), block))
			return 0;
	}
	return find_in_leaf(reader_of(block, source->block_bytes), name, len);
}
