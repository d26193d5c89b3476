/*
 * The contents of the bucket, for collection.pml. A map is the set of packs that it reaches, with one bit for
 * each. Every new map has a pack of its own, so the set also identifies the map. Pack 0 is older than both
 * nodes.
 */
#define NODES 2
#define NOBODY NODES
#define OLD_PACK 1
#define PACKS_OF(node) (6 << 2 * (node))

/* Two names: the origin, which exists at the start, and a fork of it. */
#define ORIGIN 0
#define FORK 1

mtype = { ABSENT, PENDING, LIVE, TOMBSTONE, ACTIVE, RETIRING, RETIRED };

typedef Head {
	mtype state = ABSENT;
	byte owner = NOBODY;
	byte root;
	/* One bit for each node: whose ETag still matches, and whose commit can still land. */
	byte fresh, flying
}

typedef Record {
	mtype state = ACTIVE;
	byte spared; /* the packs from the watermark up */
	byte gc_roots, released, released_in
}

byte stored = OLD_PACK;
Head head[2];
Record record[NODES];
byte takeover_root, takeover_root_node, takeover_root_volume;
byte gc_run;
bool gc_running;

/*
 * The packs that the collector has found no reason to spare so far. Once there are none, it can do no harm,
 * and the search need not follow the history further.
 */
byte garbage = OLD_PACK | PACKS_OF(0) | PACKS_OF(1);
#define WHILE_UNDECIDED provided (garbage)

/*
 * The objects that a run that cannot write has read once. It gives up if any changes before it reads again.
 */
#define WATCH_RECORD(n) (1 << (n))
#define WATCH_HEAD(v) (4 << (v))
byte watched;
#define observe_change(watch) garbage = (watched & (watch) -> 0 : garbage)

#define GC_ROOTS_IN_RUN(n, number) \
	(record[n].gc_roots | (record[n].released_in == number -> record[n].released : 0))

inline head_write(volume, new_state, new_owner, new_root)
{
	head[volume].state = new_state;
	head[volume].owner = new_owner;
	head[volume].root = new_root;
	head[volume].fresh = (new_owner == NOBODY -> 0 : 1 << new_owner);
	head[volume].flying = 0;
	observe_change(WATCH_HEAD(volume))
}

inline takeover_root_delete()
{
	takeover_root = 0;
	takeover_root_node = 0;
	takeover_root_volume = 0
}
