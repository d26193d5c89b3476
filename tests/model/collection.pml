/*
 * A model of ownership, GC roots, takeover roots, watermarks, `retire` and collection. docs/collection.md
 * explains them and the bounds. long_model.c sets the bounds, and turns on at most one of the switches, such
 * as NO_FENCE, that take a safeguard away.
 */
#include "store.pml"
#include "node.pml"

#define IS_STORED(map) (((map) & ~stored) == 0)

/* A volume's map must be in the store, unless its node is retired or its release has landed. */
#define VOLUME_IS_WHOLE(n, v) \
	(record[n].state != ACTIVE || !HAS_ACTIVE_LAYER(node[n].volume[v]) || \
	 node[n].volume[v].releasing && node[n].volume[v].landed || IS_STORED(BASE_OF(n, v).map))

#define ALL_IS_WHOLE \
	(IS_STORED(head[ORIGIN].root | head[FORK].root) && VOLUME_IS_WHOLE(0, ORIGIN) && \
	 VOLUME_IS_WHOLE(0, FORK) && VOLUME_IS_WHOLE(1, ORIGIN) && VOLUME_IS_WHOLE(1, FORK))

proctype monitor()
{
end:	d_step { !ALL_IS_WHOLE -> assert(ALL_IS_WHOLE) }
}

#define SPARE(packs) garbage = garbage & ~(packs)

inline read_record(n, is_first)
{
	unread = unread & ~(1 << n);
	SPARE(NO_GC_ROOTS -> 0 : record[n].gc_roots | (record[n].released_in >= this_run ->
		record[n].released : 0));
	SPARE((is_first != LATE_WATERMARK) && record[n].state != RETIRED -> record[n].spared : 0)
}

inline read_gc_roots(is_first)
{
	atomic { SPARE(TAKEOVER_ROOTS_LAST -> 0 : takeover_root); unread = 3 };
	do
	:: d_step { unread & 1 -> read_record(0, is_first) }
	:: d_step { unread & 2 -> read_record(1, is_first) }
	:: !unread -> break
	od
#if TAKEOVER_ROOTS_LAST
	; SPARE(takeover_root)
#endif
}

/* blkd/gc/collect.c. The model deletes all at once and as early as it can, which is the worst case. */
proctype collector() WHILE_UNDECIDED
{
	byte this_run, unread;

	d_step { gc_run++; this_run = gc_run; gc_running = true };
	read_gc_roots(1);
	atomic { SPARE(~stored); unread = (head[FORK].state == ABSENT -> 1 : 3) };
	do
	:: d_step { unread & 1 -> SPARE(head[ORIGIN].root); unread = unread & 2 }
	:: d_step { unread & 2 -> SPARE(head[FORK].root); unread = unread & 1 }
	:: !unread -> break
	od;
#if !NO_SECOND_READ
	read_gc_roots(0);
#endif
	atomic {
		if
		:: gc_run == this_run || NO_CONFIRMATION -> stored = stored & ~garbage
		:: else -> garbage = 0
		fi
	}
}

inline read_and_watch(watch, packs)
{
	unread = unread & ~(watch);
	watched = watched | (READ_ONCE -> 0 : watch);
	SPARE(packs)
}

#define PROTECTED_BY(n) (record[n].gc_roots | record[n].spared)

/* collect_without_writing. It takes no run number, so no node keeps a released GC root for it. */
proctype writeless_collector() WHILE_UNDECIDED
{
	byte unread = 15;

	do
	:: d_step { unread & WATCH_RECORD(0) -> read_and_watch(WATCH_RECORD(0), PROTECTED_BY(0)) }
	:: d_step { unread & WATCH_RECORD(1) -> read_and_watch(WATCH_RECORD(1), PROTECTED_BY(1)) }
	:: d_step {
		!(unread & 3) && unread & WATCH_HEAD(ORIGIN) ->
		read_and_watch(WATCH_HEAD(ORIGIN), head[ORIGIN].root)
	}
	:: d_step {
		!(unread & 3) && unread & WATCH_HEAD(FORK) ->
		read_and_watch(WATCH_HEAD(FORK), head[FORK].root)
	}
	:: !unread -> break
	od;
	SPARE(takeover_root);
	d_step { stored = stored & ~garbage; watched = 0 }
}

/* Another run, earlier or later. It only takes the record: deletions are checked in `collector`. */
proctype rival() WHILE_UNDECIDED
{
	byte this_run;

	d_step { gc_run++; this_run = gc_run; gc_running = true };
	gc_running = gc_running && gc_run != this_run
}

inline fence_head(v)
{
	if
	:: head[v].owner == n && !NO_RETIRE_FENCE ->
		head_write(v, (head[v].state == PENDING -> TOMBSTONE : LIVE), NOBODY, head[v].root)
	:: else
	fi
}

/* blkd/ops/retire.c. The node that is retired may be running the whole time. */
proctype retire() WHILE_UNDECIDED
{
	byte n, in_run;

	if
	:: d_step { n = 0; record[n].state = RETIRING }
	:: d_step { n = 1; record[n].state = RETIRING }
	fi;
	if
	:: d_step { fence_head(ORIGIN) }; d_step { fence_head(FORK) }
	:: d_step { fence_head(FORK) }; d_step { fence_head(ORIGIN) }
	fi;
	in_run = (gc_running && !RETIRE_ERASES -> gc_run : 0);
	d_step {
		record[n].state = RETIRED;
		record[n].released = (in_run -> GC_ROOTS_IN_RUN(n, in_run) : 0);
		record[n].released_in = (record[n].released -> in_run : 0);
		record[n].gc_roots = 0;
		in_run = 0;
		if
		:: takeover_root_node == n -> takeover_root_delete()
		:: else
		fi
	}
}

/* Node 0 owns the origin, and has nothing unpublished. */
init
{
	atomic {
		head_write(ORIGIN, LIVE, 0, OLD_PACK);
		node[0].volume[ORIGIN].ownership = OWNED;
		node[0].volume[ORIGIN].head_root = OLD_PACK;
		layer_set(node[0].volume[ORIGIN].base, OLD_PACK, ORIGIN + 1, true);
		node[0].unused = PACKS_OF(0);
		node[1].unused = PACKS_OF(1);
		record[0].spared = PACKS_OF(0);
		record[1].spared = PACKS_OF(1);
#if WRITELESS
		run writeless_collector();
#else
		run collector();
#endif
#if RIVALS
		run rival();
#endif
#if RETIRES
		run retire();
#endif
		run committer(0, ORIGIN);
		run committer(0, FORK);
		run committer(1, ORIGIN);
		run committer(1, FORK);
		run recorder(0);
		run recorder(1);
		run monitor()
	}
}
