/*
 * A model of two nodes with one identity. docs/collection.md explains the protocol and the bounds. Node 0's
 * data directory is copied at any instant, and the copy starts as node 1 at any later time. If node 0 takes
 * no further step, that is a restored backup. Nothing about the files shows that they are a copy.
 * long_model.c sets the bounds, and turns on at most one of the switches, such as NO_STAMP, that take a
 * safeguard away.
 */
#include "twins_store.pml"
#include "twins_node.pml"

/* Once a twin has the identity and has checked all its heads, every map that it uses must be in the store. */
#define IS_WHOLE(vol) (vol.releasing || IS_STORED(vol.base))
#define TWIN_IS_WHOLE(n) \
	(!HAS_IDENTITY(n) || IS_WHOLE(twin[n].volume[ORIGIN]) && IS_WHOLE(twin[n].volume[FORK]))

proctype monitor()
{
end:	d_step { !TWIN_IS_WHOLE(0) || !TWIN_IS_WHOLE(1) -> assert(TWIN_IS_WHOLE(0) && TWIN_IS_WHOLE(1)) }
}

proctype network() WHILE_UNDECIDED
{
	byte v;

end:	do
	:: d_step { record_write[LATE].counter_limit -> record_land(LATE) }
	:: d_step { head_write[ORIGIN * SLOTS + LATE].owner -> head_land(LATE) }
	:: d_step { head_write[FORK * SLOTS + LATE].owner -> v = FORK; head_land(LATE); v = ORIGIN }
	od
}

inline copy_volume()
{
	VOL.ownership = twin[0].volume[v].ownership;
	VOL.base = twin[0].volume[v].base;
	VOL.history = twin[0].volume[v].history;
	head_copy(VOL.known, twin[0].volume[v].known);
	VOL.known_serial = twin[0].volume[v].known_serial;
	VOL.commit_open = twin[0].volume[v].commit_open;
	VOL.releasing = twin[0].volume[v].releasing
}

#define copy_stamp(of) of.stamp_known_to = (of.stamp_known_to -> BOTH : 0)

proctype operator()
{
	byte n = 1, v;

	d_step {
		twin[0].phase != RENOUNCED ->
		EACH_VOLUME(copy_volume());
		ME.counter_limit = twin[0].counter_limit;
		ME.stopped_cleanly = twin[0].stopped_cleanly;
		ME.phase = STOPPED;
		copy_stamp(record);
		copy_stamp(record_write[0]);
		copy_stamp(record_write[LATE]);
		open_stamp_is_shared = stamp_open_in != 0;
		stamp_open_in = (stamp_open_in -> BOTH : 0)
	}
}

/*
 * A third node takes the origin by force, and at once commits a map that shares nothing with the old one. A
 * try that is refused leaves its takeover root behind, as if the taker had been killed.
 */
proctype taker() WHILE_UNDECIDED
{
	byte v = ORIGIN, tries, seen_serial;
	Head seen;

	do
	:: d_step { tries < TAKEOVERS && head[v].owner == TWINS -> head_copy(seen, head[v]);
		seen_serial = serial };
		d_step {
			takeover_root[tries] = seen.root;
			takeover_root_serial[tries] = (taker_is_release_1 -> 0 : seen_serial);
			seen_serial = 0;
			tries++
		};
		d_step {
			if
			:: SAME_VERSION(head[v], seen) ->
				head_set(head[v], THIRD, seen.epoch + 1, 0, 0, 0);
				head_changed()
			:: else
			fi;
			head_clear(seen)
		}
	:: d_step { TAKEOVERS && !tries && !taker_is_release_1 -> taker_is_release_1 = true }
	/* Once the origin has been released, the taker needs no force and writes no takeover root. */
	:: d_step {
		TAKEOVERS && head[v].owner == NOBODY && head[v].root ->
		head_set(head[v], NOBODY, head[v].epoch + 1, 0, 0, 0);
		head_changed()
	}
	od
}

/* Node 0 is running. Unless UNOWNED is set, it owns the origin and has committed all of it. */
init
{
	byte n, v;

	atomic {
		ME.phase = MEMBER;
		ME.next_counter = 1;
		ME.counter_limit = 1 + COUNTERS_RESERVED;
		record_set(record, MINE, ME.counter_limit, ME.next_counter, 0);
		head_set(head[ORIGIN], (UNOWNED -> NOBODY : TWINS), 1, 0, OLD_PACK, 0);
#if !UNOWNED
		become_owner();
		VOL.vouch = VOUCHED;
#endif
		run member(0);
		run member(1);
		run committer(0, ORIGIN);
		run committer(0, FORK);
		run committer(1, ORIGIN);
		run committer(1, FORK);
		run operator();
		run taker();
		run network();
		run monitor()
	}
}
