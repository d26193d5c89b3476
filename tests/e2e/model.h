/*
 * Seeded random I/O on a vhost-user disk, and a record of what each sector may hold. Every read is checked,
 * and any error or wrong byte fails the test. The disk starts as zeroes.
 */
#pragma once

#include "base/util.h"

struct model;

/* Kept until exit. */
struct model *model_new(uint64_t size_bytes, uint64_t seed);
/* With several queues. When the daemon restarts, it reconnects as a VMM does. */
void model_connect(struct model *model, const char *socket);
/* It never reconnects, and negotiates none of these protocol features. */
void model_connect_for_good(struct model *model, const char *socket, uint64_t without_protocol);
/* Drains first. */
void model_disconnect(struct model *model);

/* Submits reads, writes, discards, zeroes and flushes of any whole sectors. Leaves the last in flight. */
void model_run(struct model *model, unsigned requests);
/* These leave their requests in flight too. */
void model_write(struct model *model, uint64_t offset_bytes, uint64_t len_bytes);
void model_read(struct model *model, uint64_t offset_bytes, uint64_t len_bytes);

void model_drain(struct model *model);
/* Drains, and waits for a FLUSH. */
void model_flush(struct model *model);
/* Reads the whole disk. */
void model_verify(struct model *model);

/* After the daemon lost its power: hangs up, and heeds only the completions that it had delivered. */
void model_lose_power(struct model *model);
/*
 * Then, once connected again: each sector must hold its last flushed content or a later one, which from
 * here on is the only right one. Returns the number of sectors that lost an acknowledged write.
 */
size_t model_recover(struct model *model);
