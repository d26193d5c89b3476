/*
 * Makes each sector's bytes from its number and its change's, so that no data has to be stored. It does no
 * I/O.
 */
#include "tests/e2e/ledger.h"

#include "tests/rig/prng.h"
#include "tests/rig/rig.h"

struct label {
	uint32_t sector, number;
};

void ledger_init(struct ledger *ledger, uint64_t size_bytes)
{
	*ledger = (struct ledger){ .sector_count = size_bytes / LEDGER_SECTOR };
	ledger->now = rig_keep(mem_zalloc(ledger->sector_count, sizeof(uint32_t)));
	ledger->flushed = rig_keep(mem_zalloc(ledger->sector_count, sizeof(uint32_t)));
}

/* One change in four compresses well. */
static void make_sector(uint8_t *out, struct label label)
{
	struct prng prng = { (uint64_t)label.number << 32 | label.sector };

	if (label.number % 4 == 0)
		memset(out, (uint8_t)label.number, LEDGER_SECTOR);
	else
		prng_fill(&prng, out, LEDGER_SECTOR);
	if (label.number)
		memcpy(out, &label, sizeof(label));
}

static struct label label_of(const uint8_t *data)
{
	struct label label;

	memcpy(&label, data, sizeof(label));
	return label;
}

static uint32_t content_of(const struct ledger_change *change)
{
	return change->zeroes ? 0 : change->number;
}

static void apply(uint32_t *sectors, const struct ledger_change *change)
{
	for (uint32_t i = 0; i < change->count; i++)
		sectors[change->first + i] = content_of(change);
}

uint32_t ledger_begin(struct ledger *ledger, uint32_t first, uint32_t count, uint8_t *data)
{
	struct ledger_change change = { ++ledger->last_number, first, count, .zeroes = !data };

	for (uint32_t i = 0; data && i < count; i++)
		make_sector(data + (size_t)i * LEDGER_SECTOR, (struct label){ first + i, change.number });
	vec_push(&ledger->unflushed, change);
	return change.number;
}

void ledger_acknowledge(struct ledger *ledger, uint32_t number)
{
	struct ledger_change *change = ledger->unflushed.items + ledger->unflushed.len - 1;

	while (change->number != number)
		change--;
	change->acknowledged_at = ++ledger->tick;
	apply(ledger->now, change);
}

void ledger_flush(struct ledger *ledger, uint64_t tick)
{
	size_t left = 0;

	for (size_t i = 0; i < ledger->unflushed.len; i++) {
		struct ledger_change change = ledger->unflushed.items[i];

		if (change.acknowledged_at && change.acknowledged_at <= tick)
			apply(ledger->flushed, &change);
		else
			ledger->unflushed.items[left++] = change;
	}
	ledger->unflushed.len = left;
}

void ledger_check(const struct ledger *ledger, uint32_t sector, const uint8_t *data)
{
	uint8_t expected[LEDGER_SECTOR];

	make_sector(expected, (struct label){ sector, ledger->now[sector] });
	if (memcmp(data, expected, LEDGER_SECTOR) != 0)
		rig_fail("sector %u should hold change %u, but its bytes differ; they claim sector %u, "
			 "change %u",
			 sector, ledger->now[sector], label_of(data).sector, label_of(data).number);
}

static bool could_survive(const struct ledger *ledger, uint32_t sector, uint32_t content)
{
	if (content == ledger->flushed[sector])
		return true;
	for (size_t i = 0; i < ledger->unflushed.len; i++) {
		const struct ledger_change *change = &ledger->unflushed.items[i];

		if (content_of(change) == content && sector - change->first < change->count)
			return true;
	}
	return false;
}

bool ledger_adopt(struct ledger *ledger, uint32_t sector, const uint8_t *data)
{
	uint32_t found = label_of(data).number, acknowledged = ledger->now[sector];

	if (!could_survive(ledger, sector, found))
		rig_fail("after a power cut, sector %u holds change %u; change %u was flushed and %u "
			 "acknowledged",
			 sector, found, ledger->flushed[sector], acknowledged);
	ledger->now[sector] = ledger->flushed[sector] = found;
	ledger_check(ledger, sector, data);
	return found < acknowledged;
}
