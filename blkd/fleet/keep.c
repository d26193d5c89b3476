/* The list is one value in RocksDB, beside the index of the cache that it describes. */
#include "blkd/fleet/keep.h"

#include <string.h>

#include "base/diag.h"

#define KEEPS_MAGIC UINT32_C(0x314b4b42) /* "BKK1"; the last byte is the version */
/* For each batch of map pages. Giving up costs little, as the work is only put off. */
#define MARK_TIMEOUT_NS (5 * NS_PER_S)
/* In an outage only RocksDB can give them. */
#define OUTAGE_TIMEOUT_NS (500 * NS_PER_MS)
enum {
	NAMES_SHOWN = 3
};

void keeps_load(struct keeps *keeps, struct layers *layers)
{
	struct meta_key key = meta_key_of(META_KEEPS, 0, 0, 0);
	AUTO_BUF struct buf value = { 0 };
	struct reader in;

	if (!keeps->loaded)
		meta_get(layers->cache->meta, &key, &value, 1);
	/* Another fiber may have loaded them meanwhile. */
	if (keeps->loaded)
		return;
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
	read_cache_wait_loaded(layers->cache->read_cache);
	while (keeps->busy)
		fiber_wait(&keeps->idle);
	keeps->busy = true;
	keeps_load(keeps, layers);
}

static void unlock(struct keeps *keeps)
{
	keeps->busy = false;
	waitq_wake(&keeps->idle);
}

struct marking {
	struct layers *layers;
	bool lasting;
	struct deadline deadline;
};

static void renew_deadline(struct marking *marking)
{
	const struct layers *layers = marking->layers;
	bool is_outage = bucket_stats(layers->packs.bucket)->failing_since_ns;

	marking->deadline.at_ns =
		loop_now_ns(layers->loop) + (is_outage ? OUTAGE_TIMEOUT_NS : MARK_TIMEOUT_NS);
}

static int mark_blocks(void *arg, const struct block_ptr *ptrs, size_t count, struct err *err)
{
	struct marking *marking = arg;

	(void)err;
	for (size_t i = 0; i < count; i++)
		read_cache_pin(marking->layers->cache->read_cache, ptrs[i].addr, marking->lasting);
	renew_deadline(marking);
	return 0;
}

/* A map that is damaged or has been collected pins nothing. Any other failure may pass, and is returned. */
static int mark(struct layers *layers, const struct keep *keep, struct err *err)
{
	struct marking marking = { layers, *keep->name != '\0' };
	struct deadline *before = fiber_set_deadline(&marking.deadline);
	struct stock_name what = keep->what;
	AUTO_STOCK struct stock stock = { 0 };
	int rc;

	renew_deadline(&marking);
	if (!what.hot_only)
		what.hot = (struct map_root){ 0 };
	rc = stock_open(layers, &what, &stock, err);
	if (rc == 0 && what.hot.height && !stock.set.entries.len)
		rc = err_set(err, -EBADMSG, "its hot set is gone");
	if (rc == 0)
		rc = stock_resolve(&stock, &what, err);
	if (rc == 0)
		rc = stock_each(&stock, &(struct stock_visit){ mark_blocks, &marking, 16, 1 }, err);
	fiber_set_deadline(before);
	if (rc == -EBADMSG && marking.lasting)
		diag_warn("the cache pin of %s has lost blocks: %s; warm it again, or evict it", keep->name,
			  err->text);
	if (rc < 0 && rc != -EBADMSG)
		return err_prefix(err, "cannot read the map of %s", marking.lasting ? keep->name : "a warm");
	return 0;
}

/* A new pin is marked first, so that it lasts even if the map of another cannot be read. It may be NULL. */
static void settle(struct keeps *keeps, struct layers *layers, const struct keep *new_pin)
{
	struct cache *cache = layers->cache;
	struct err err;
	int rc;

	read_cache_pins_doubt(cache->read_cache);
	rc = new_pin ? mark(layers, new_pin, &err) : 0;
	list_each(keep, &keeps->list, struct keep, link) {
		if (rc == 0 && keep != new_pin)
			rc = mark(layers, keep, &err);
	}
	if (rc == 0)
		read_cache_pins_sweep(cache->read_cache);
	else if (keeps->sweep != SWEEP_PUT_OFF)
		diag_warn("%s; all pinned blocks stay pinned until it can be read", err.text);
	/* Only an outage is worth a prompt second try. */
	keeps->wants_review |= rc == -ETIMEDOUT;
	keeps->sweep = rc == 0 ? SWEEP_DONE : SWEEP_PUT_OFF;
	save(keeps, cache->meta);
	read_cache_save(cache->read_cache);
	meta_drain(cache->meta);
}

bool keep_name_is_under(const char *pin_name, const char *name)
{
	size_t len = strlen(name);

	return str_starts(pin_name, name) && (!pin_name[len] || pin_name[len] == '/' || name[len - 1] == '@');
}

bool keep_exists(const struct keeps *keeps, const char *name)
{
	list_each(keep, &keeps->list, struct keep, link) {
		if (keep_name_is_under(keep->name, name))
			return true;
	}
	return false;
}

static bool forget(struct keeps *keeps, const char *name)
{
	bool found = false;

	list_each(keep, &keeps->list, struct keep, link) {
		if (keep_name_is_under(keep->name, name)) {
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
	struct keep *lasting = NULL;

	lock(keeps, layers);
	link_remove(&keep->link);
	if (name) {
		lasting = mem_dup(keep, sizeof(*keep));
		keeps->pins_made++;
		forget(keeps, name);
		STR_SET(lasting->name, name);
		list_push(&keeps->list, &lasting->link);
	}
	settle(keeps, layers, lasting);
	unlock(keeps);
}

bool keep_drop(struct keeps *keeps, struct layers *layers, const char *name)
{
	bool found;

	/* Every `rm` comes here, and should not queue behind work on other pins. */
	keeps_load(keeps, layers);
	if (!keep_exists(keeps, name))
		return false;
	lock(keeps, layers);
	found = forget(keeps, name);
	if (found)
		settle(keeps, layers, NULL);
	unlock(keeps);
	return found;
}

void keeps_catch_up(struct keeps *keeps, struct layers *layers)
{
	lock(keeps, layers);
	if (keeps->sweep != SWEEP_DONE && read_cache_pinned_bytes(layers->cache->read_cache))
		settle(keeps, layers, NULL);
	unlock(keeps);
}

/* The pins of a sandbox snapshot's parts are neighbours in the list, and count as one. */
struct keep_refs keeps_refs(struct keeps *keeps, struct layers *layers)
{
	struct keep_refs refs = { 0 };
	char text[REF_SIZE] = "";

	keeps_load(keeps, layers);
	list_each(keep, &keeps->list, struct keep, link) {
		struct ref_name ref;

		if (*text && keep_name_is_under(keep->name, text))
			continue;
		STR_SET(text, keep->name);
		text[strcspn(text, "/")] = '\0';
		if (ref_parse(text, &ref, NULL) == 0)
			vec_push(&refs.list, ref);
	}
	return refs;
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
