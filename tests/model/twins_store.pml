/*
 * The contents of the bucket, and the writes that are on their way to it, for twins.pml. A set of packs has
 * one bit for each counter. A map is one pack, so each commit drops all that the head had, which is the worst
 * case.
 */
#define OLD_PACK 1
#define COUNTERS 15
#define COUNTERS_RESERVED 2

/* Two names: the origin, which exists at the start, and a fork of it. */
#define ORIGIN 0
#define FORK 1

/* Each object has a slot for each twin's write, and one for a write whose sender has stopped waiting. */
#define LATE 2
#define SLOTS 3

mtype = { NOBODY, TWINS, THIRD };

/* A stamp is only ever compared, so the model keeps only who knows it: one bit for each twin's log. */
#define BOTH 3
typedef Record {
	byte stamp_known_to;
	byte counter_limit; /* 0 in a slot whose write can no longer land */
	byte watermark;
	short gc_roots
}

/* A pending head and a tombstone have no root. The root and `rewrites` together stand for the commit id. */
typedef Head {
	mtype owner; /* 0 for a head that is absent, and in a slot whose write can no longer land */
	byte epoch, rewrites;
	short root;
	/* The packs of all uploads that led to this state, for the check that no commit is undone. */
	short history
}

short stored = OLD_PACK, ever_stored = OLD_PACK;
Record record, record_write[SLOTS];
Head head[2], head_write[2 * SLOTS];
/* The serial of the origin's head. Only takeover roots use it, so without takeovers it stays 1. */
byte serial = 1;
short takeover_root[2];	 /* one for each try at a takeover */
byte takeover_root_serial[2];
bool taker_is_release_1; /* its takeover roots have no serial */

/* The twins whose log has a next stamp that the record lacks, so that a write with it may yet land. */
byte stamp_open_in;
bool open_stamp_is_shared;
bool copy_has_written;

#define IS_STORED(map) (((map) & ~stored) == 0)
#define WRITE(slot) head_write[v * SLOTS + (slot)]
#define SAME_VERSION(a, b) \
	(a.owner == b.owner && a.epoch == b.epoch && a.root == b.root && a.rewrites == b.rewrites)

/* The worst possible collector: it deletes each pack as soon as nothing protects it. */
inline collect()
{
	stored = stored & (-1 << record.watermark | record.gc_roots | takeover_root[0] | takeover_root[1] |
		head[ORIGIN].root |
			   head[FORK].root)
}

inline takeover_root_delete_if(is_spare, number)
{
	takeover_root[number] = (is_spare -> 0 : takeover_root[number]);
	takeover_root_serial[number] = (is_spare -> 0 : takeover_root_serial[number])
}

inline record_set(to, new_known_to, new_limit, new_watermark, new_gc_roots)
{
	to.stamp_known_to = new_known_to;
	to.counter_limit = new_limit;
	to.watermark = new_watermark;
	to.gc_roots = new_gc_roots
}

#define record_copy(to, from) \
	record_set(to, from.stamp_known_to, from.counter_limit, from.watermark, from.gc_roots)
#define record_clear(to) record_set(to, 0, 0, 0, 0)

/* Every write is conditional, so the one that lands shuts out all others. */
inline record_land(slot)
{
	record_copy(record, record_write[slot]);
	copy_has_written = copy_has_written || slot == 1 || record.stamp_known_to == 2;
	record_clear(record_write[0]);
	record_clear(record_write[1]);
	record_clear(record_write[LATE]);
	stamp_open_in = 0;
	open_stamp_is_shared = false;
	collect()
}

inline head_set(to, new_owner, new_epoch, new_rewrites, new_root, new_history)
{
	to.owner = new_owner;
	to.epoch = new_epoch;
	to.rewrites = new_rewrites;
	to.root = new_root;
	to.history = new_history
}

#define head_copy(to, from) head_set(to, from.owner, from.epoch, from.rewrites, from.root, from.history)
#define head_clear(to) head_set(to, 0, 0, 0, 0, 0)

inline head_changed()
{
	assert(IS_STORED(head[v].root));
	serial = serial + (TAKEOVERS && v == ORIGIN);
	head_clear(WRITE(0));
	head_clear(WRITE(1));
	head_clear(WRITE(LATE));
	collect()
}

inline head_land(slot)
{
	assert((head[v].history & ~WRITE(slot).history) == 0);
	head_copy(head[v], WRITE(slot));
	head_changed()
}
