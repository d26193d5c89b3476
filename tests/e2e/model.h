/*
 * Seeded random I/O on a vhost-user disk, and a record of what each sector may hold. Every read is checked,
 * and any error or wrong byte fails the test. The disk starts as zeroes.
 */
#pragma once

#include "base/util.h"

struct model;

/* The model's memory is kept until exit. */
struct model *model_new(uint64_t size_bytes, uint64_t seed);
/* Connects with several queues. When the daemon restarts, the model reconnects as a VMM does. */
void model_connect(struct model *model, const char *socket);
/* Connects without ever reconnecting, and negotiates none of the protocol features in without_protocol. */
void model_connect_for_good(struct model *model, const char *socket, uint64_t without_protocol);
/* Waits for the requests in flight, and hangs up. */
void model_disconnect(struct model *model);

/*
 * Submits random reads, writes, discards, zeroes and flushes of whole sectors. The last few stay in flight.
 */
void model_run(struct model *model, unsigned requests);
/* These leave their requests in flight too. */
void model_write(struct model *model, uint64_t offset_bytes, uint64_t len_bytes);
void model_read(struct model *model, uint64_t offset_bytes, uint64_t len_bytes);

void model_drain(struct model *model);
/* Drains, and waits for a FLUSH. */
void model_flush(struct model *model);
/* Reads the whole disk. */
void model_verify(struct model *model);

/* Call it after the daemon lost its power. It counts only the completions already delivered, and hangs up. */
void model_lose_power(struct model *model);
/*
 * Call it after model_lose_power and a new connection. Each sector must hold its last flushed content or a
 * later one, which from then on is the only right one. Returns the number of sectors that lost an
 * acknowledged write.
 */
size_t model_recover(struct model *model);
