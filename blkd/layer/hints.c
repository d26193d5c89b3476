/*
 * Both lists and samples have a fixed number of keys, and a new one simply replaces what was under its key.
 * So the index is bounded with no deletes and no state to recover.
 */
#include "blkd/layer/hints.h"

#include "base/check.h"

#define LIST_MAGIC UINT32_C(0x31584b42) /* "BKX1"; the last byte is the version */
/*
 * A full list stands for 4 MiB and takes 12 KiB, so the index covers twice the cache with 0.6% of its size.
 */
#define CACHE_BYTES_PER_LIST (2 * MIB)
enum {
	LISTS_MIN = 4096,    /* 16 GiB of data, so that a small node can import on a large base */
	LISTS_MAX = 1 << 18, /* 1 TiB */
	/* Each costs a lookup and a write in RocksDB. With 32, a run of 512 KiB is found 98 times in 100. */
	SAMPLES_PER_LIST = 32,
	SAMPLE_KEYS_PER_LIST = 4 * SAMPLES_PER_LIST, /* so that few samples replace one another */
	SPACE_OF_LISTS = HINT_KINDS
};

void hints_init(struct hints *hints, struct loop *loop, struct meta *meta, uint64_t cache_bytes,
		uint32_t pack_blocks)
{
	*hints = (struct hints){
		.meta = meta,
		.list_count = (uint32_t)MIN(MAX(cache_bytes / CACHE_BYTES_PER_LIST, LISTS_MIN), LISTS_MAX),
		.sample_every = 1,
	};
	/* Starting anywhere spares most of the lists from before a restart. */
	hints->next_list = (uint32_t)(loop_random_u64(loop) % hints->list_count);
	while (hints->sample_every * SAMPLES_PER_LIST < pack_blocks)
		hints->sample_every *= 2;
}

static struct meta_key sample_key(const struct hints *hints, enum hint_kind kind, uint64_t hash)
{
	return meta_key_of(META_CONTENT, kind, hash % ((uint64_t)hints->list_count * SAMPLE_KEYS_PER_LIST),
			   0);
}

static struct meta_key list_key(uint32_t number)
{
	return meta_key_of(META_CONTENT, SPACE_OF_LISTS, number, 0);
}

/* Returns whether the list has a sample. */
static bool save_samples(const struct hints *hints, uint64_t scope, const struct hint_list *list,
			 uint32_t number)
{
	AUTO_BUF struct buf value = { 0 };
	uint64_t last = 0;

	for (size_t i = 0, saved = 0; i < list->hints.len && saved < SAMPLE_KEYS_PER_LIST; i++) {
		const struct hint *hint = &list->hints.items[i];
		uint64_t hash = hints_hash(scope, hint->sum);

		if (!hints_is_sample(hints, hash) || hash == last)
			continue;
		value.len = 0;
		buf_put_u64(&value, hash);
		buf_put_u32(&value, number);
		meta_put(hints->meta, sample_key(hints, hint->is_shared ? HINT_SHARED : HINT_UPLOADED, hash),
			 value.data, value.len);
		last = hash;
		saved++;
	}
	return value.len > 0;
}

void hints_save(struct hints *hints, uint64_t scope, const struct hint_list *list)
{
	uint32_t number = hints->next_list % hints->list_count + 1;
	struct block_ptr before = PTR_HOLE;
	AUTO_BUF struct buf out = { 0 };

	if (!save_samples(hints, scope, list, number))
		return;
	hints->next_list = number;
	buf_put_u32(&out, LIST_MAGIC);
	buf_put_u64(&out, scope);
	buf_put_str(&out, list->volume);
	for (size_t i = 0; i < list->hints.len; i++) {
		const struct hint *hint = &list->hints.items[i];

		ASSERT(ptr_is_stored(&hint->ptr));
		buf_put_u64(&out, hint->sum);
		buf_put_varint(&out, hint->block);
		ptr_encode(&out, &hint->ptr, &before);
		before = hint->ptr;
	}
	meta_put(hints->meta, list_key(number), out.data, out.len);
}

/* A block is uploaded before it is shared, so a sample that has no list of the first kind has none at all. */
static void find_kind(const struct hints *hints, enum hint_kind kind, struct sample *samples, size_t count)
{
	AUTO_FREE struct meta_key *keys = mem_zalloc(count, sizeof(*keys));
	AUTO_FREE struct buf *values = mem_zalloc(count, sizeof(*values));
	AUTO_FREE struct sample **asked = mem_zalloc(count, sizeof(*asked));
	size_t len = 0;

	for (size_t i = 0; i < count; i++) {
		samples[i].lists[kind] = 0;
		if (kind == HINT_SHARED && !samples[i].lists[HINT_UPLOADED])
			continue;
		keys[len] = sample_key(hints, kind, samples[i].hash);
		asked[len++] = &samples[i];
	}
	if (len)
		meta_get(hints->meta, keys, values, len);
	for (size_t i = 0; i < len; i++) {
		struct reader in = reader_of(values[i].data, values[i].len);
		uint64_t hash = read_u64(&in);
		uint32_t number = read_u32(&in);

		if (!in.bad && hash == asked[i]->hash && number <= hints->list_count)
			asked[i]->lists[kind] = number;
		buf_free(&values[i]);
	}
}

void hints_find(const struct hints *hints, struct sample *samples, size_t count)
{
	find_kind(hints, HINT_UPLOADED, samples, count);
	find_kind(hints, HINT_SHARED, samples, count);
}

void hints_load(const struct hints *hints, uint64_t scope, uint32_t number, struct hint_list *out)
{
	struct meta_key key = list_key(number);
	AUTO_BUF struct buf value = { 0 };
	struct hint hint = { .ptr = PTR_HOLE };
	struct reader in;

	meta_get(hints->meta, &key, &value, 1);
	in = reader_of(value.data, value.len);
	out->hints.len = 0;
	if (read_u32(&in) != LIST_MAGIC || read_u64(&in) != scope)
		return;
	read_str(&in, out->volume, sizeof(out->volume));
	while (in.left && !in.bad) {
		hint.sum = read_u64(&in);
		hint.block = read_varint(&in);
		hint.ptr = ptr_decode(&in, &hint.ptr);
		in.bad |= !ptr_is_stored(&hint.ptr);
		vec_push(&out->hints, hint);
	}
	if (in.bad)
		out->hints.len = 0;
}
