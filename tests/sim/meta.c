/* The fake of cache/meta.h: a journal of changes, which a crash cuts short. */
#include <string.h>

#include "tests/sim/world.h"

struct change {
	struct meta_key first, end;
	bool is_range;
	void *value;
	size_t len;
};

struct meta {
	VEC(struct change) journal;
	size_t drained;
	unsigned losses; /* the odds, in thousandths, that a read of a summary or of a small object misses */
};

struct meta *fake_meta_new(void)
{
	struct meta *meta = NEW(struct meta);

	meta->losses = chance(300) ? 900 : 20;
	return meta;
}

struct meta *fake_meta_copy(const struct meta *meta)
{
	struct meta *copy = fake_meta_new();

	for (size_t i = 0; i < meta->journal.len; i++)
		vec_push(&copy->journal, meta->journal.items[i]);
	copy->drained = meta->drained;
	return copy;
}

/* Loses some of the latest changes. After a mere kill, those that were drained survive. */
void fake_meta_crash(struct meta *meta, bool power_cut)
{
	size_t kept = power_cut ? 0 : meta->drained, reach = chance(100) ? 1000 : 20;

	meta->drained = meta->journal.len -= chance_below(MIN(meta->journal.len - kept, reach) + 1);
}

void meta_put(struct meta *meta, struct meta_key key, const void *value, size_t len)
{
	vec_push(&meta->journal, (struct change){ .first = key, .value = mem_dup(value, len), .len = len });
}

void meta_delete(struct meta *meta, struct meta_key key)
{
	vec_push(&meta->journal, (struct change){ .first = key });
}

void meta_delete_range(struct meta *meta, struct meta_key first, struct meta_key end)
{
	vec_push(&meta->journal, (struct change){ .first = first, .end = end, .is_range = true });
}

void meta_drain(struct meta *meta)
{
	size_t wanted = meta->journal.len;

	if (meta->drained < wanted)
		fiber_sleep(chance_below(NS_PER_MS));
	meta->drained = MAX(meta->drained, wanted);
}

static bool touches(const struct change *change, const struct meta_key *key)
{
	if (change->is_range)
		return memcmp(&change->first, key, sizeof(*key)) <= 0 &&
		       memcmp(key, &change->end, sizeof(*key)) < 0;
	return change->first.bytes[0] == key->bytes[0] && memcmp(&change->first, key, sizeof(*key)) == 0;
}

/* The collector deletes by what it reads here, so that is lost and damaged at any time, even during a run. */
static void harm(const struct meta *meta, struct buf *value)
{
	if (chance(meta->losses))
		value->len = 0;
	if (value->len && chance(50))
		value->data[chance_below(value->len)] ^= (uint8_t)(1 << chance_below(8));
}

void meta_get(struct meta *meta, const struct meta_key *keys, struct buf *values, size_t count)
{
	fiber_sleep(chance_below(NS_PER_MS));
	for (size_t i = 0; i < count; i++) {
		size_t at = meta->journal.len;

		while (at > 0 && !touches(&meta->journal.items[at - 1], &keys[i]))
			at--;
		values[i].len = 0;
		if (at > 0)
			buf_put(&values[i], meta->journal.items[at - 1].value,
				meta->journal.items[at - 1].len);
		if (keys[i].bytes[0] == META_SUMMARY || keys[i].bytes[0] == META_OBJECT)
			harm(meta, &values[i]);
	}
}

const char *meta_problem(const struct meta *meta)
{
	(void)meta;
	return "";
}
