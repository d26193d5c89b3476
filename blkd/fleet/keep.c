/* The list is one value in RocksDB, beside the index of the cache that it describes. */
#include "blkd/fleet/keep.h"

#include <string.h>

#define KEEPS_MAGIC UINT32_C(0x314b4b42) /* "BKK1"; the last byte is the version */
#define MARK_PATIENCE_NS (60 * NS_PER_S)
enum {
	NAMES_SHOWN = 3
};

static void load(struct keeps *keeps, struct meta *meta)
{
	struct meta_key key = meta_key_of(META_KEEPS, 0, 0, 0);
	AUTO_BUF struct buf value = { 0 };
	struct reader in;

	meta_get(meta, &key, &value, 1);
	in = reader_of(value.data, value.len);
	in.bad = read_u32(&in) != KEEPS_MAGIC;
	while (in.left && !in.bad) {
		struct keep keep = { 0 };

		read_str(&in, keep.name, sizeof(keep.name));
		keep.what.map = root_decode(&in);
		keep.what.hot = root_decode(&in);
		keep.what.hot_only = read_u8(&in);
		if (!in.bad)
			list_push(&keeps->list, &((struct keep *)mem_dup(&keep, sizeof(keep)))->link);
	}
	keeps->loaded = true;
}

static void save(const struct keeps *keeps, struct meta *meta)
{
	AUTO_BUF struct buf value = { 0 };

	buf_put_u32(&value, KEEPS_MAGIC);
	list_each(keep, &keeps->list, struct keep, link) {
		if (!*keep->name)
			continue;
		buf_put_str(&value, keep->name);
		root_encode(&value, &keep->what.map);
		root_encode(&value, &keep->what.hot);
		buf_put_u8(&value, keep->what.hot_only);
	}
	meta_put(meta, meta_key_of(META_KEEPS, 0, 0, 0), value.data, value.len);
}

static void lock(struct keeps *keeps, struct layers *layers)
{
	clean_wait_loaded(layers->cache->clean);
	while (keeps->busy)
		fiber_wait(&keeps->idle);
	keeps->busy = true;
	if (!keeps->loaded)
		load(keeps, layers->cache->meta);
}

static void unlock(struct keeps *keeps)
{
	keeps->busy = false;
	waitq_wake(&keeps->idle);
}

struct marking {
	struct clean *clean;
	bool lasting;
};

static int mark_blocks(void *arg, const struct block_ref *refs, size_t count, struct err *err)
{
	const struct marking *marking = arg;

	(void)err;
	for (size_t i = 0; i < count; i++)
		clean_pin(marking->clean, refs[i].addr, marking->lasting);
	return 0;
}

/* A map that can no longer be read, as after its removal, pins nothing. */
static void mark(struct layers *layers, const struct keep *keep)
{
	struct patience patience = { loop_now_ns(layers->loop) + MARK_PATIENCE_NS };
	struct patience *before = fiber_set_patience(&patience);
	struct marking marking = { layers->cache->clean, *keep->name != '\0' };
	AUTO_STOCK struct stock stock = { 0 };
	struct err err;

	if (stock_open(layers, &keep->what, &stock, &err) == 0 &&
	    stock_resolve(&stock, &keep->what, &err) == 0)
		stock_each(&stock, &(struct stock_visit){ mark_blocks, &marking, 16, 1 }, &err);
	fiber_set_patience(before);
}

static void settle(struct keeps *keeps, struct layers *layers)
{
	struct cache *cache = layers->cache;

	clean_pins_doubt(cache->clean);
	list_each(keep, &keeps->list, struct keep, link)
		mark(layers, keep);
	clean_pins_sweep(cache->clean);
	save(keeps, cache->meta);
	clean_save(cache->clean);
	meta_drain(cache->meta);
}

static bool forget(struct keeps *keeps, const char *name)
{
	size_t len = strlen(name);
	bool found = false;

	list_each(keep, &keeps->list, struct keep, link) {
		if (str_starts(keep->name, name) && (!keep->name[len] || keep->name[len] == '/')) {
			link_remove(&keep->link);
			free(keep);
			found = true;
		}
	}
	return found;
}

void keep_begin(struct keeps *keeps, struct layers *layers, struct keep *keep)
{
	lock(keeps, layers);
	list_push(&keeps->list, &keep->link);
	unlock(keeps);
}

void keep_end(struct keeps *keeps, struct layers *layers, struct keep *keep, const char *name)
{
	lock(keeps, layers);
	link_remove(&keep->link);
	if (name) {
		struct keep *lasting = mem_dup(keep, sizeof(*keep));

		forget(keeps, name);
		STR_SET(lasting->name, name);
		list_push(&keeps->list, &lasting->link);
	}
	settle(keeps, layers);
	unlock(keeps);
}

bool keep_drop(struct keeps *keeps, struct layers *layers, const char *name)
{
	bool found;

	lock(keeps, layers);
	found = forget(keeps, name);
	if (found)
		settle(keeps, layers);
	unlock(keeps);
	return found;
}

void keeps_describe(const struct keeps *keeps, struct buf *out)
{
	size_t count = 0;

	list_each(keep, &keeps->list, struct keep, link) {
		if (*keep->name && count++ < NAMES_SHOWN)
			buf_printf(out, "%s%.80s", count > 1 ? ", " : "", keep->name);
	}
	buf_printf(out, "%s", count > NAMES_SHOWN ? " and more" : count ? "" : "other warms");
}
