/*
 * The simulator's world: virtual time, one source of chance, and the fakes of the seams. Everything runs
 * on one thread, so a seed replays exactly. A crashed node is simply never run again; its memory is left
 * behind, which is why each history has a process of its own.
 */
#pragma once

#include "base/fiber.h"
#include "cache/disk.h"
#include "cache/meta.h"
#include "objstore/store.h"
#include "vhost/server.h"

/* Chances are in thousandths. */
struct conditions {
	unsigned store_fails, store_garbles, store_stalls;
	unsigned disk_fails, disk_garbles;
	bool has_damaged_disks; /* so a read may fail */
	bool damages_bundles;	/* the store returns hot sets' bundles damaged, every time */
	bool has_sick_volume;	/* the store may refuse its packs for any time, so what needs them may wait */
	uint64_t outage_until_ns;
	/* Until then the store refuses a third of its keys, chosen by the salt, for this set of verbs. */
	uint64_t refusal_until_ns, refusal_salt;
	unsigned refused_verbs;
	/* Until then it refuses a write that would take it past the quota. */
	uint64_t full_until_ns, quota_bytes;
	const void *quota_user; /* the one user that the quota applies to, and slows; or NULL for all */
};

extern struct conditions conditions;
extern bool world_is_verbose;

/* loop.c */
struct loop *world_begin(uint64_t seed);
uint64_t world_now_ns(void);
/* Runs one callback. False if none will ever be due. */
bool world_step(void);
/* Of every step so far, with its time. */
uint64_t world_digest(void);
uint64_t chance_below(uint64_t limit);
bool chance(unsigned thousandths);
/* On the world's own loop if loop is NULL. */
void world_later(struct loop *loop, uint64_t delay_ns, void (*run)(void *arg), void *arg);
struct loop *fake_loop_new(void);
/* How far its wall clock is from the true time. */
void fake_loop_set_clock(struct loop *loop, int64_t ahead_ns);
void fake_loop_kill(struct loop *loop);
void fake_loop_pause(struct loop *loop, uint64_t ns);

void trace(const char *format, ...) PRINTF_LIKE(1, 2);
_Noreturn void violation(const char *format, ...) PRINTF_LIKE(1, 2);

/* disk.c. A disk outlives its loop. */
struct disk *fake_disk_new(uint64_t size_bytes);
/* Frees its contents. Its address is never that of another disk. */
void fake_disk_free(struct disk *disk);
/* Of this instant, without the ops in flight. */
struct disk *fake_disk_copy(const struct disk *disk);
void fake_disk_connect(struct disk *disk, struct loop *loop);
/* Ends what is in flight. A power cut also tears or drops what was not synced. */
void fake_disk_crash(struct disk *disk, bool power_cut);
/* Waits a while for a moment with several ops in flight, when a crash does most. */
void fake_disk_wait_busy(struct disk *disk);
bool fake_disk_is_synced(const struct disk *disk);
/* Flips a bit in a block written lately; not in the superblock or a second header, which the oracle cannot
 * follow. */
void fake_disk_damage(struct disk *disk);
/* Zeroes a run of blocks written lately, whatever they hold. */
void fake_disk_zero_blocks(struct disk *disk);
void fake_disk_fail_syncs(struct disk *disk);

/* meta.c */
struct meta *fake_meta_new(void);
struct meta *fake_meta_copy(const struct meta *meta);
void fake_meta_crash(struct meta *meta, bool power_cut);

/* store.c. All handles share the one bucket. The observer is told a handle's user. */
struct store *fake_store_new(struct loop *loop, const void *user);
size_t fake_store_count(const char *prefix);
/* The first key with this prefix that sorts after the other, or NULL. It lasts until the object is deleted.
 */
const char *fake_store_next(const char *prefix, const char *after);
uint64_t fake_store_bytes(void);
/* The object's bytes, or NULL. */
const void *fake_store_peek(const char *key, size_t *len);
/* Until the next call with a NULL key, this verb on this key fails with -EACCES. */
void fake_store_refuse(const char *key, enum store_verb verb);
/* Whether the weather has had the store refuse requests with this error since that time. */
bool fake_store_explains(int rc, uint64_t since_ns);
/* The next range of a pack that this handle asks for takes that long, however often it is asked for. */
void fake_store_delay_read(struct store *store, uint64_t ns);

/* All may be NULL. */
extern struct store_observer {
	void (*sent)(const struct store_request *request);
	void (*landing)(const struct store_request *put); /* just before it replaces the object */
	void (*landed)(const char *key, const void *user);
	bool (*is_bundle)(const void *data, size_t len);
} fake_store_observer;

/* vhost.c */
struct vhost_server *fake_server_find(const struct loop *loop, const char *path);
/* The path of the loop's server with this index, or NULL. */
const char *fake_server_path(const struct loop *loop, size_t index);

struct fake_io {
	struct vhost_io io;
	struct iovec iov[2];
	struct vhost_server *server;
	struct waitq *finished;
	uint64_t began, ended; /* in one count of all such events, from 1 */
	bool done;
	int result;
};

void fake_server_submit(struct vhost_server *server, struct fake_io *io);
