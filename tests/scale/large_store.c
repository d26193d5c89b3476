/* Each volume is laid out as if it had been written in order: its packs of blocks, and then one of pages. */
#include "tests/scale/large_store.h"

#include <fcntl.h>
#include <unistd.h>

#include "blkd/schema/frame.h"
#include "blkd/schema/heads.h"
#include "blkd/schema/node_record.h"
#include "tests/objstore/client.h"

#define NODE_ID UINT64_C(0x8000000000000000) /* so that real nodes' packs may sort on either side */
enum {
	LEAF_BLOCKS = 1 << LEAF_BITS,
	LEAVES = GIB / BLOCK_BYTES / LEAF_BLOCKS,
	PACK_BLOCKS = 1024,
	FRAME_BYTES = 64 * KIB,
	PACK_BYTES = PACK_BLOCKS / FRAME_BLOCKS_MAX * FRAME_BYTES
};

struct filling {
	const char *dir;
	struct pack_id last;
	uint64_t live_bytes;
	char name[NAME_SIZE];
	struct head head;
};

static const char *next_pack_path(struct filling *filling)
{
	filling->last.counter++;
	return rig_format("%s/%s", filling->dir, pack_key(PACKS_PREFIX, filling->last).text);
}

static void add_empty_pack(struct filling *filling)
{
	AUTO_CLOSE int fd = open(next_pack_path(filling), O_WRONLY | O_CREAT | O_CLOEXEC, 0600);

	if (fd < 0 || ftruncate(fd, PACK_BYTES) < 0)
		rig_fail("cannot make a pack in %s", filling->dir);
}

static struct block_ptr add_page(struct buf *pack, struct block_addr addr, int level,
				 const struct block_ptr *entries, size_t count)
{
	AUTO_FREE struct page *page = page_new(level, entries, count);
	AUTO_BUF struct buf bytes = { 0 };
	size_t offset = pack->len;

	page_encode(&bytes, page);
	frame_encode(pack, &(struct frame){ true, 0, 1, { { addr } }, bytes.data, bytes.len }, NULL,
		     (const uint8_t[SEAL_SALT_BYTES]){ 0 });
	return (struct block_ptr){ addr, (uint32_t)offset, (pack->len - offset) & FRAME_BYTES_MAX };
}

static struct map_root add_map(struct filling *filling)
{
	struct pack_id pages = { NODE_ID, filling->last.counter + GIB / PACK_BYTES + 1 };
	struct block_ptr leaves[LEAVES], blocks[LEAF_BLOCKS], root;
	AUTO_BUF struct buf pack = { 0 };

	for (size_t block = 0; block < GIB / BLOCK_BYTES; block++) {
		size_t item = block % PACK_BLOCKS, leaf = block / LEAF_BLOCKS;

		if (item == 0)
			add_empty_pack(filling);
		blocks[block % LEAF_BLOCKS] =
			(struct block_ptr){ pack_item(filling->last, item),
					    (uint32_t)(item / FRAME_BLOCKS_MAX * FRAME_BYTES), FRAME_BYTES,
					    FRAME_BLOCKS_MAX - 1 };
		if (block % LEAF_BLOCKS == LEAF_BLOCKS - 1)
			leaves[leaf] = add_page(&pack, pack_item(pages, leaf), 0, blocks, LEAF_BLOCKS);
	}
	root = add_page(&pack, pack_item(pages, LEAVES), 1, leaves, LEAVES);
	temp_write(next_pack_path(filling), pack.data, pack.len);
	filling->live_bytes += GIB + pack.len;
	return (struct map_root){ root, 2 };
}

static int write_head(struct client *client, void *arg)
{
	struct filling *filling = arg;

	return head_swap(client->bucket, filling->name, &filling->head, &(struct etag){ "" }, &client->err);
}

static int write_record(struct client *client, void *arg)
{
	const struct filling *filling = arg;
	struct node_record record = { NODE_ID, RECORD_ACTIVE, "large", filling->last.counter + 1,
				      .format = FORMAT_LATEST };

	return node_record_swap(client->bucket, &record, &client->err);
}

uint64_t large_store_fill(const struct cluster *cluster, uint64_t gib)
{
	struct client *client = client_open(cluster->url, NULL);
	struct filling filling = { cluster->dir, { NODE_ID } };

	RUN_OK("mkdir", "-p", rig_format("%s/" PACKS_PREFIX "%016zx", cluster->dir, (size_t)NODE_ID));
	for (size_t i = 0; i < gib; i++) {
		snprintf(filling.name, sizeof(filling.name), "large-%zu", i);
		filling.head =
			(struct head){ .attrs.size_bytes = GIB, .epoch = 1, .root = add_map(&filling) };
		loop_random(client->loop, &filling.head.attrs.id, sizeof(filling.head.attrs.id));
		if (client_run(client, write_head, &filling) < 0)
			rig_fail("%s", client->err.text);
		for (size_t j = 0; j < LARGE_STORE_DEAD_PACKS_PER_GIB; j++)
			add_empty_pack(&filling);
	}
	if (client_run(client, write_record, &filling) < 0)
		rig_fail("%s", client->err.text);
	client_close(client);
	return filling.live_bytes;
}
