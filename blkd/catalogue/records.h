/*
 * The catalogue is what a node must remember across a restart: its identity, layers, volumes, pending
 * snapshot changes, attachments and templates. Each is one record in the log, under a key from log_next_seq,
 * and is put again whole after each change. This file has the records and their codecs; docs/formats.md has
 * the bytes.
 */
#pragma once

#include "blkd/schema/head.h"
#include "blkd/schema/snapshot.h"
#include "cache/log.h"

/* The first byte of a record. The second is the version of its format. */
enum catalogue_kind {
	CATALOGUE_NODE = 'N',
	CATALOGUE_LAYER = 'L',
	CATALOGUE_VOLUME = 'V',
	CATALOGUE_SNAPSHOT_CHANGE = 'S',
	CATALOGUE_ATTACHMENT = 'A',
	CATALOGUE_TEMPLATE = 'T',
};

/*
 * What lets a node tell whether its data directory is the one that the store knows; see volume/membership.h.
 */
struct identity {
	uint64_t stamp;		/* of the last write of the node's record that is known to have landed */
	uint64_t next_stamp;	/* of a write that may have landed, or may land yet; or 0 */
	uint64_t counter_limit; /* the node has asked the store for the pack counters below this */
	uint64_t first_seq;	/* volumes and layers with lower keys are orphans */
	uint64_t handled_gap;	/* the last gap in the log for which the volumes have been set aside */
	uint64_t name_hash;	/* of the node's name at its last start */
	struct file_times files;
	bool is_registered; /* the store has had a record of this id */
	bool stopped_cleanly;
	bool may_own_unknown_heads; /* a gap in the log may have taken the records of volumes that it owns */
	bool is_cordoned;
};

struct saved_node {
	uint64_t id; /* 0 if the first release wrote the record; the id is then that of the cache file */
	char store[CATALOGUE_RECORD_BYTES_MAX]; /* what the data directory is bound to */
	struct identity identity;
};

/* An unpublished layer has a parent, and the key that will seal its blocks. A published one has a map. */
struct saved_layer {
	uint64_t key_id;
	struct map_root root;
};

enum saved_volume_flag {
	SAVED_EPHEMERAL = 1,
	SAVED_DETACHING = 2,
	SAVED_REMOVING = 4,
	SAVED_DIRTY = 8,
	SAVED_COMMIT_OPEN = 16,
	SAVED_RELEASING = 32,
	SAVED_HAS_TAKEOVER_ROOT = 64
};

/* A commit that was sent, and whose outcome the node does not know. */
struct open_commit {
	struct map_root root, index;
	uint64_t id; /* 0 if the first release sent it */
};

/* The fields mean what they do in struct volume. */
struct saved_volume {
	char name[NAME_SIZE], fenced_from[NAME_SIZE];
	uint8_t ownership;
	uint64_t flags;
	struct open_commit open_commit;
	struct head head;
	uint64_t uploaded_bytes;
	struct successor successor;
};

struct saved_attachment {
	struct ref_name name;
	uint64_t size_bytes; /* if it has no volume */
	char path[SOCKET_PATH_SIZE];
	uint32_t mode, group;
	enum standby standby;
};

struct saved_template {
	char pin_name[REF_SIZE], volume[NAME_SIZE];
	struct id source_id; /* of the volume or snapshot that was pinned */
	struct head head;    /* the volume's, as the node last saw it; a tombstone if none is known */
};

struct saved {
	enum catalogue_kind kind;
	uint64_t key; /* the node's record has a fixed one, which the caller need not set */
	/*
	 * The keys of the records that this one depends on, or 0. The layer is a layer's parent, a volume's
	 * active layer, a new snapshot's data, or what a read-only attachment or a template serves.
	 */
	uint64_t layer_key, volume_key;
	union {
		struct saved_node node;
		struct saved_layer layer;
		struct saved_volume volume;
		struct snapshot snapshot;
		struct saved_attachment attachment;
		struct saved_template template;
	};
};

/* Appends the record in place of any earlier one with its key. The fiber needs a log reservation. */
void catalogue_put(struct log *log, const struct saved *record);
/*
 * Fills in all of *out but the key. Returns -EBADMSG if the record is malformed, and -EPROTO, with a
 * sentence, if a newer release wrote it.
 */
int catalogue_decode(struct reader *in, struct saved *out, struct err *err);
