/*
 * The ledger records what each sector of a disk may hold, now and after a power cut. Changes are numbered,
 * and a sector's content tells which change wrote it.
 */
#pragma once

#include "base/mem.h"

#define LEDGER_SECTOR 512

/* A write, or else zeroes. Changes that overlap are never in flight together. */
struct ledger_change {
	uint32_t number;
	uint32_t first, count; /* sectors */
	bool zeroes;
	uint64_t acknowledged_at; /* a tick of the ledger; 0 until then */
};

struct ledger {
	uint32_t sector_count;
	uint32_t *now, *flushed; /* for each sector the number of a change, or 0 for zeroes */
	VEC(struct ledger_change) unflushed;
	uint32_t last_number;
	uint64_t tick;
};

/* Its memory is kept until exit. */
void ledger_init(struct ledger *ledger, uint64_t size_bytes);
/* Begins a write and fills in its data, or with NULL data a zeroing. Returns the change's number. */
uint32_t ledger_begin(struct ledger *ledger, uint32_t first, uint32_t count, uint8_t *data);
void ledger_acknowledge(struct ledger *ledger, uint32_t number);
/* Records that a FLUSH has completed. tick is the value of ledger->tick when that FLUSH was submitted. */
void ledger_flush(struct ledger *ledger, uint64_t tick);

/* Fails the test unless data is what the sector holds now. */
void ledger_check(const struct ledger *ledger, uint32_t sector, const uint8_t *data);
/*
 * After a power cut: fails the test unless data could have survived the cut, and takes it as the sector's
 * content from then on. Returns whether it is older than the last acknowledged write.
 */
bool ledger_adopt(struct ledger *ledger, uint32_t sector, const uint8_t *data);
