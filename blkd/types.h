/* The types that commands take and report. A time since 1970 is called *_unix_ns, and 0 there means none. */
#pragma once

#include "base/mem.h"
#include "base/wire.h"
#include "cache/devices.h"
#include "client/names.h"

#define VOLUME_BYTES_MAX (64 * TIB)
enum {
	/* So that a volume's catalogue record, labels included, fits in half a block. */
	LABELS_SIZE = 768,
	/* The size of sun_path. */
	SOCKET_PATH_SIZE = 108,
	/*
	 * The most that one command makes. These bound its memory, and what it appends under one log
	 * reservation.
	 */
	FORKS_MAX = 10000,
	SNAPSHOTS_AT_ONCE_MAX = 64,
	SANDBOX_PARTS_MAX = 32 /* disks and memory in one sandbox snapshot */
};

/* The id of a volume or a snapshot. All zero means none. */
struct id {
	uint8_t bytes[16];
};

static inline bool id_equal(struct id a, struct id b)
{
	return __builtin_memcmp(&a, &b, sizeof(a)) == 0;
}

/*
 * A lineage is a volume with all that was forked from it, or imported with it as the base. Their ids end in
 * the same bytes. The rest is random, and comes first because tables hash on it. The first release gives each
 * fork a wholly random id, and so a lineage of its own.
 */
enum {
	LINEAGE_BYTES = 7,
	LINEAGE_OFFSET = sizeof(struct id) - LINEAGE_BYTES
};

static inline uint64_t id_lineage(struct id id)
{
	uint64_t lineage = 0;

	for (size_t i = 0; i < LINEAGE_BYTES; i++)
		lineage |= (uint64_t)id.bytes[LINEAGE_OFFSET + i] << 8 * i;
	return lineage;
}

static inline struct id id_in_lineage(struct id id, uint64_t lineage)
{
	for (size_t i = 0; i < LINEAGE_BYTES; i++)
		id.bytes[LINEAGE_OFFSET + i] = (uint8_t)(lineage >> 8 * i);
	return id;
}

enum durability {
	DURABILITY_LOCAL,
	DURABILITY_STORE,
};

/* What a user may set on a volume. Forks inherit only key_id, durability and no_dedup. */
struct settings {
	enum durability durability;
	uint64_t key_id; /* encrypts what is stored from now on; 0 at creation means the node's default */
	uint64_t expires_unix_ns;
	uint64_t snapshot_every_ns; /* automatic snapshots, while it is attached and changing */
	uint32_t snapshot_keep;
	uint64_t iops_limit, bandwidth_limit_bytes, dirty_limit_bytes; /* 0 for none */
	char labels[LABELS_SIZE];				       /* lines of KEY=VALUE */
	bool no_dedup;
};

enum settings_field {
	SET_DURABILITY = 1 << 0,
	SET_KEY = 1 << 1,
	SET_EXPIRY = 1 << 2,
	SET_SNAPSHOT_EVERY = 1 << 3,
	SET_SNAPSHOT_KEEP = 1 << 4,
	SET_IOPS = 1 << 5,
	SET_BANDWIDTH = 1 << 6,
	SET_DIRTY = 1 << 7,
	SET_LABELS = 1 << 8,
	SET_DEDUP = 1 << 9,
};

enum item_state {
	ITEM_DURABLE,	/* the store has all of it */
	ITEM_LOCAL,	/* a snapshot or a fork that only this node has so far */
	ITEM_PENDING,	/* another node has claimed the name, and has not committed yet */
	ITEM_OWNED,	/* a node has changes to publish, but no attachment */
	ITEM_ATTACHED,	/* attached for writing, on the node that owns it */
	ITEM_DETACHING, /* detached, and waiting for its last commit */
	ITEM_FENCED,	/* what this node held when it lost the volume; see fenced_from */
};

enum item_kind {
	KIND_VOLUME,
	KIND_SNAPSHOT,
	KIND_SANDBOX, /* a sandbox snapshot, or one numbered snapshot of a series */
	KIND_PART,
};

enum tier {
	TIER_ZERO,
	TIER_LOG,
	TIER_CACHE,
	TIER_STORE,
	TIER_DAMAGED,
	TIERS,
};

/* count[i] is the number of requests that took under 2^i microseconds. The last bucket has all the rest. */
enum {
	LATENCY_BUCKETS = 24
};

struct latency {
	uint64_t count[LATENCY_BUCKETS];
	uint64_t total_ns;
};

/*
 * What a disk's guests have done since it was attached, or since the daemon started. All fields are counters.
 */
struct disk_stats {
	uint64_t reads, writes, flushes, read_bytes, written_bytes;
	uint64_t blocks_read[TIERS];
	struct latency read_latency, write_latency, flush_latency;
	/* The time for which at least one request was held by a limit, or waited for room in the log. */
	uint64_t throttled_ns, log_wait_ns;
};

/* Why an attachment has no volume yet. The catalogue stores these values. */
enum standby {
	STANDBY_NONE,
	STANDBY_INCOMING, /* it waits for another node to hand the volume over */
	STANDBY_OUTGOING, /* this node has offered the volume, and takes it back if the guest goes on here */
};

struct item {
	struct ref_name name;
	enum item_kind kind;
	uint64_t number; /* of a sandbox snapshot or a part; 0 while it is only reserved */
	struct id id;
	struct id parent_id;   /* the snapshot or volume that it came from, which may be gone */
	char parent[REF_SIZE]; /* the parent's name at the time */
	char fenced_from[NAME_SIZE];
	enum item_state state;
	uint64_t size_bytes;
	uint64_t created_unix_ns, committed_unix_ns;
	char owner[NAME_SIZE]; /* empty if nobody owns it */
	uint64_t owner_id;
	uint64_t epoch;
	uint64_t snapshot_count;
	struct settings settings; /* a snapshot has only key_id and labels */
	bool ephemeral;

	/* The rest is this node's own view. */
	bool local;
	uint64_t unsent_bytes, unsent_age_ns;
	char socket[SOCKET_PATH_SIZE]; /* where it is attached here, or empty */
	bool read_only;
	enum standby standby;
	unsigned connections;
	bool write_through; /* the guest negotiated no FLUSH, so every write syncs */
	char problem[256];  /* what keeps it from being served or published, or empty */
	unsigned io_thread; /* that served its latest request: 1 for the first queue thread, and 0 for none */
	struct disk_stats stats;
};

struct items {
	VEC(struct item) list;
	char next[REF_SIZE]; /* `after` for the next page, or empty at the end */
	bool local_only;     /* the store was not asked, or did not answer */
};

enum {
	OBJECT_KEY_SIZE = 48
};

struct extent {
	uint64_t offset_bytes, len_bytes;
	enum tier tier; /* in a diff: TIER_ZERO if the second REF has no data there, else TIER_STORE */
	char pack[OBJECT_KEY_SIZE]; /* the object's key, or empty */
};

struct extents {
	VEC(struct extent) list;
	uint64_t next_bytes; /* where the next page starts, or 0 at the end */
};

/* Whether the store takes this data directory for the node that it claims to be. */
enum membership_state {
	MEMBERSHIP_CONFIRMING, /* not checked since the start; it serves, but writes nothing to the store */
	MEMBERSHIP_MEMBER,
	MEMBERSHIP_RETIRED,
	MEMBERSHIP_UNKNOWN, /* only reported: the store has no record of the node */
};

/* Times that the filesystem keeps of the data directory, and that a copy cannot keep. 0 means unknown. */
struct file_times {
	uint64_t created_ns; /* of the cache file */
	uint64_t changed_ns; /* of an inode that blkd never changes; only a hint, as chown changes it */
};

/* What --memory is divided into. */
enum memory_part {
	MEMORY_MAPS,
	MEMORY_INDEX, /* of the read cache */
	MEMORY_UPLOADS,
	MEMORY_FETCHES,
	MEMORY_READS, /* from the cache device */
	MEMORY_API,
	MEMORY_OTHER,
	MEMORY_PARTS
};

/* The strings last as long as the node, and never change. */
struct device_status {
	const char *path;
	const char *problem; /* why it is out of use; or NULL */
	uint64_t size_bytes; /* that it adds to the cache */
};

struct node_status {
	char name[NAME_SIZE];
	uint64_t id;
	const char *store_url, *io_engine;
	uint64_t io_threads;
	uint64_t key_id;
	enum membership_state membership;
	bool is_cordoned;
	uint64_t former_id;	   /* if it has gone on as a new node since it started; else 0 */
	char identity_notice[640]; /* why it has a new id, and what to do about the old one */
	char commit_problem[640];  /* what keeps some or all commits from the store; or empty */
	uint64_t failing_volumes;
	uint64_t last_event;	   /* its number */
	uint64_t store_failing_ns; /* how long the store has been failing; 0 while it is healthy */
	char store_problem[640];
	char local_problem[640]; /* of the cache device, the log or RocksDB; or empty */
	uint64_t cache_bytes, log_bytes, cached_bytes, map_bytes;
	size_t devices;
	struct device_status device[DEVICES_MAX];
	uint64_t memory_bytes[MEMORY_PARTS]; /* as ops_memory fills it */
	uint64_t unsent_bytes, unsent_age_ns;
	bool writes_waiting; /* the log is full */
	uint64_t local_volumes, attachments, fenced_volumes;

	/* Counters since the start. */
	uint64_t store_gets, store_puts, store_deletes, store_lists, store_errors, store_hedges;
	uint64_t store_stuck_requests;
	uint64_t store_bytes_down, store_bytes_up;
	uint64_t peers, failing_peers, peer_errors, peer_bytes_down, peer_bytes_up;
	uint64_t blocks_read[TIERS];
	uint64_t damaged_blocks, commits;
	struct latency read_latency, write_latency, flush_latency;
};

/* How far a long command has got. A caller that does not care passes NULL. */
struct progress {
	const char *phase; /* static text */
	uint64_t done, total;
	bool in_bytes;
};
