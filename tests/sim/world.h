/*
 * The simulator's world: virtual time, one source of random numbers, and the fakes of the loop, the disk,
 * RocksDB, the store and vhost. Everything runs on one thread, so a seed replays exactly. A crashed node is
 * simply never run again; its memory is left behind, which is why each history has a process of its own.
 *
 * The odds and delays in this folder are round choices, not models of real hardware. They make faults common
 * enough for a short history to meet several, and rare enough for its work to finish.
 */
#pragma once

#include "base/fiber.h"
#include "cache/disk.h"
#include "cache/meta.h"
#include "objstore/store.h"
#include "vhost/server.h"

/* How a store treats If-Match where keys are deleted. */
enum store_kind {
	STORE_HONOURS_ALL,
	STORE_DELETES_ALWAYS,	/* a DELETE ignores it */
	STORE_CREATES_ON_MATCH, /* and a PUT creates a missing key */
	STORE_KINDS
};

/* How the store and the disks misbehave in this history. Odds are in thousandths, for each request. */
struct conditions {
	enum store_kind store_kind;
	unsigned store_fails, store_garbles, store_stalls;
	unsigned disk_fails, disk_garbles;
	unsigned preemptions;	/* for each PREEMPT that a queue thread passes */
	bool has_damaged_disks; /* so a guest's read may fail with -EBADMSG */
	bool damages_bundles;	/* the store returns hot sets' bundles damaged, every time */
	bool has_sick_volume;	/* its packs may be refused for any time; see neighbours.h */
	uint64_t outage_until_ns;
	/* Until then the store refuses these verbs on a third of its keys, which the salt chooses. */
	uint64_t refusal_until_ns, refusal_salt;
	unsigned refused_verbs;
	/* Until then the store refuses a write that would take it past the quota. */
	uint64_t full_until_ns, quota_bytes;
	const void *quota_user; /* the one user that the quota applies to, and slows; or NULL for all */
};

extern struct conditions conditions;
extern bool world_is_verbose;
extern void (*world_after_step)(void); /* may be NULL */

/* loop.c */
/* Seeds the random numbers, and returns the world's own loop, which belongs to no host. */
struct loop *world_begin(uint64_t seed);
uint64_t world_now_ns(void);
/* Runs one callback, and advances the clock to its time. Returns false if none will ever be due. */
bool world_step(void);
/* The hook behind PREEMPT. On a queue thread it sometimes lets the rest of the world go on for a while. */
void world_preempt(void);
/* A hash of the time of every step so far and of the random state, for comparing two runs. */
uint64_t world_digest(void);
uint64_t chance_below(uint64_t limit);
bool chance(unsigned thousandths);
/* Calls run after the delay, on this loop, or on the world's own if loop is NULL. */
void world_later(struct loop *loop, uint64_t delay_ns, void (*run)(void *arg), void *arg);
struct loop *fake_loop_new(void);
/* A queue thread's loop, which is killed with its owner's. */
struct loop *fake_queue_loop_new(const struct loop *owner);
/* Sets how far the loop's wall clock is ahead of the true time. */
void fake_loop_set_clock(struct loop *loop, int64_t ahead_ns);
void fake_loop_kill(struct loop *loop);
void fake_loop_pause(struct loop *loop, uint64_t ns);

/* Prints a line, but only in a replay. */
void trace(const char *format, ...) PRINTF_LIKE(1, 2);
/* Reports a broken promise, and ends the history's process with a failure. */
_Noreturn void violation(const char *format, ...) PRINTF_LIKE(1, 2);

/* disk.c. A disk outlives its loop. */
struct disk *fake_disk_new(uint64_t size_bytes);
/* Frees the contents but not the struct, so that the disk's address remains a unique name for it. */
void fake_disk_free(struct disk *disk);
/* Copies the disk as it is at this instant, without the operations in flight. */
struct disk *fake_disk_copy(const struct disk *disk);
void fake_disk_connect(struct disk *disk, struct loop *loop);
/* Connects a cache device, which uses the page cache if the cache file does. */
void fake_disk_connect_beside(struct disk *disk, const struct disk *other);
/* Fails every read and write until the disk is next connected. */
void fake_disk_kill(struct disk *disk);
/* Each write in flight happens or not. A power cut also tears or drops the writes that were not synced. */
void fake_disk_crash(struct disk *disk, bool power_cut);
/* Waits up to a second for several operations to be in flight, when a crash does most harm. */
void fake_disk_wait_busy(struct disk *disk);
bool fake_disk_is_synced(const struct disk *disk);
/*
 * Flips a bit in a recently written block. It spares the superblock, and all batch headers but one, because
 * the oracle could not tell what is left after such damage.
 */
void fake_disk_damage(struct disk *disk);
/* Zeroes a few consecutive blocks from a recently written one on, whatever they hold. */
void fake_disk_zero_blocks(struct disk *disk);
/* All syncs fail, after so many more that succeed. */
void fake_disk_fail_syncs(struct disk *disk, uint64_t good_syncs);

/* meta.c */
struct meta *fake_meta_new(void);
struct meta *fake_meta_copy(const struct meta *meta);
void fake_meta_crash(struct meta *meta, bool power_cut);

/* store.c. All handles share the one bucket. The observer is told a handle's user. */
struct store *fake_store_new(struct loop *loop, const void *user);
/* Another store, which is all that lies under the prefix. The calls below and the observer see whole keys. */
struct store *fake_store_new_under(struct loop *loop, const void *user, const char *prefix);
size_t fake_store_count(const char *prefix);
/* Returns the first key with the prefix that sorts after `after`, or NULL. A delete frees that key. */
const char *fake_store_next(const char *prefix, const char *after);
uint64_t fake_store_bytes(void);
/* Returns the object's bytes, or NULL if it is absent. */
const void *fake_store_peek(const char *key, size_t *len);
/* Until the next call with a NULL key, this verb on this key fails with -EACCES. */
void fake_store_refuse(const char *key, enum store_verb verb);
/* Whether a refusal or a full store since that time can account for this error. */
bool fake_store_explains(int rc, uint64_t since_ns);
/* The next such request is reported as failed, and takes effect some seconds later. */
void fake_store_hold_back(const char *key, enum store_verb verb);
/* Cancels that for the requests that have not come yet. */
void fake_store_forget_holds(void);
/* Holds back the next range of a pack that this handle reads, retries included, until ns from now. */
void fake_store_delay_read(struct store *store, uint64_t ns);

/* Hooks for the checks that watch the store. All may be NULL, but damages_bundles needs is_bundle. */
extern struct store_observer {
	void (*sent)(const struct store_request *request);
	void (*landing)(const struct store_request *write); /* just before it replaces or deletes an object */
	void (*landed)(const char *key, const void *user);
	bool (*is_bundle)(const void *data, size_t len);
} fake_store_observer;

/* vhost.c */
struct vhost_server *fake_server_find(const struct loop *loop, const char *path);

/* What a VMM has done with a disk's socket. */
struct fake_front_end {
	bool is_connected, is_running;
};

/* From now on, any server with this path on *loop reports that front end, as if it reconnected at once. */
void fake_front_end_connect(const struct fake_front_end *front_end, struct loop *const *loop,
			    const char *path);

/* A guest's request. The guest fills in io, iov and finished, and the fake server sets the rest. */
struct fake_io {
	struct vhost_io io;
	struct iovec iov[2];
	struct vhost_server *server;
	struct waitq *finished;
	uint64_t began, ended; /* places in the order of all requests' beginnings and ends, from 1 */
	bool done;
	int result;
};

void fake_server_submit(struct vhost_server *server, struct fake_io *io);
