/*
 * Copies into one store, beside its collector (docs/copying.md). Two runs copy the same volume, and may take
 * blocks from one lender. They share a record if RECORDS is 1, and are on two nodes if it is 2. A run may stall
 * for ever between any two steps, so that covers a kill, and a write that lands after the next run has begun.
 * An operator gives COMMANDS commands: removing the lender or the replica, attaching the replica, changing the
 * source, or retiring the first record.
 *
 * A map, and a set of GC roots, is the set of the packs that it reaches. Pack 0 is the lender's. Counter c of
 * record r is pack 1 + 2r + c.
 *
 * No pack may be deleted that a head reaches, no pack's key may be used twice, no attached replica may be
 * overwritten, and no replica may go back to an earlier state of its source.
 */
#define NOBODY 2
#define ACTIVE 0
#define RETIRING 1
#define RETIRED 2
#define PACK(r, counter) (2 << (2 * (r) + (counter)))
/* The packs of a record from this counter up. */
#define PACKS_FROM(r, counter) (((3 << (counter)) & 3) << (1 + 2 * (r)))

typedef Record {
	byte readers, state, watermark, limit;
	byte unfinished, borrowed, released, released_in;
}

Record records[2];
byte packs = 1, ever_written = 1;
byte lender = 1;
byte head_readers, head_map, head_owner = NOBODY, head_state; /* head_state is the source's, as it was copied */
bool head_is_attached;
byte source_state = 1;
byte collector_run;
bool collector_is_running;

#define REC records[r]
/* In place of a version, an object has a bit for each run whose conditional write would succeed. */
#define ME (1 << _pid)

/* Asks for the collector's record, and then replaces the copy's record by a conditional write. */
inline write_record(is_open)
{
	run_seen = (collector_is_running -> collector_run : 0);
	atomic {
		if
		:: !(REC.readers & ME) -> goto done
		:: else
		fi;
		if
		:: run_seen && !NO_RELEASED_ROOTS ->
			REC.released = (REC.released_in == run_seen -> REC.released : 0) | REC.unfinished | REC.borrowed;
			REC.released_in = run_seen
		:: else -> REC.released = 0; REC.released_in = 0
		fi;
		REC.unfinished = unfinished;
		REC.borrowed = borrowed;
		REC.watermark = counter + (is_open && !NO_WATERMARK -> 0 : 1);
		REC.limit = counter + 1;
		REC.readers = ME;
		run_seen = 0
	}
}

inline release_head(r)
{
	if
	:: head_owner == r -> head_owner = NOBODY; head_readers = 0
	:: else
	fi
}

proctype copy(byte r)
{
	byte counter, unfinished, borrowed, map, seen_state, run_seen;
	bool was_open;

	atomic {
		if
		:: REC.state != ACTIVE -> goto done
		:: else
		fi;
		REC.readers = REC.readers | ME;
		counter = (REUSE_COUNTERS -> 0 : REC.limit);
		was_open = REC.watermark != REC.limit;
		if
		:: unfinished = REC.unfinished | (RESUME_FROM_ANY_ROOT -> REC.borrowed : 0)
		:: skip /* they are too old */
		fi
	}
	if
	:: was_open ->
		atomic {
			if
			:: !(REC.readers & ME) -> goto done
			:: else -> REC.readers = ME; was_open = false
			fi
		}
#if !NO_FENCE
		atomic { release_head(r) }
#endif
	:: else
	fi;

#if SOURCE_FIRST
	seen_state = source_state;
#endif
	atomic {
		if
		:: head_is_attached && !NO_MARK -> goto done
		:: else -> head_readers = head_readers | ME; map = head_map
		fi
	}
	atomic {
		seen_state = (SOURCE_FIRST -> seen_state : source_state);
		if
		:: map = map | lender
		:: skip
		fi;
		borrowed = (NO_GC_ROOTS -> 0 : map)
	}
	write_record(true);
	atomic {
		if
		:: !NO_SECOND_READ && (!(head_readers & ME) || (map & 1 & ~(lender | head_map))) -> goto done
		:: else
		fi
	}

	atomic {
		assert(!(ever_written & PACK(r, counter)));
		ever_written = ever_written | PACK(r, counter);
		packs = packs | PACK(r, counter);
		map = map | unfinished | PACK(r, counter);
		unfinished = map
	}
	if
	:: write_record(true)
	:: skip
	fi;

	atomic {
		if
		:: !(head_readers & ME) -> goto done
		:: else
		fi;
		head_owner = (NO_OWNING -> head_owner : r);
		head_readers = ME
	}
#if !NO_WRITE_BEFORE_COMMIT
	write_record(true);
#endif
	atomic {
		if
		:: !(head_readers & ME) -> goto done
		:: else
		fi;
		assert(!(map & ~packs) && !head_is_attached && seen_state >= head_state);
		head_map = map;
		head_state = seen_state;
		head_owner = NOBODY;
		head_readers = 0;
		unfinished = 0;
		borrowed = 0;
		map = 0;
		seen_state = 0
	}
	write_record(false);
done:
	atomic {
		counter = 0; unfinished = 0; borrowed = 0; map = 0; seen_state = 0; run_seen = 0; was_open = false;
		REC.readers = REC.readers & ~ME;
		head_readers = head_readers & ~ME
	}
}

#define ROOTS(r) (records[r].unfinished | records[r].borrowed | \
		  (records[r].released_in == collector_run -> records[r].released : 0))
#define SPARED(r) (ROOTS(r) | (records[r].state == RETIRED -> 0 : PACKS_FROM(r, records[r].watermark)))

proctype collector()
{
	byte live, listed;

	do
	:: collector_run < RUNS ->
		atomic { collector_run++; collector_is_running = true }
		live = SPARED(0) | SPARED(1);
		listed = packs;
		if
		:: live = live | head_map; live = live | lender
		:: live = live | lender; live = live | head_map
		fi;
		live = live | ROOTS(0) | ROOTS(1);
		atomic {
			packs = packs & ~(listed & ~live);
			assert(!((head_map | lender) & ~packs));
			collector_is_running = false;
			live = 0;
			listed = 0
		}
	:: else -> break
	od
}

proctype operator()
{
	byte left = COMMANDS;

	do
	:: atomic { left && lender -> left--; lender = 0 }
	:: atomic {
		left && head_map && head_owner == NOBODY ->
		left--; head_map = 0; head_state = 0; head_is_attached = false; head_readers = 0
	   }
	:: atomic { left && head_map && !head_is_attached -> left--; head_is_attached = true; head_owner = NOBODY; head_readers = 0 }
	:: atomic { left && source_state == 1 -> left--; source_state++ }
	:: atomic { left && records[0].state == ACTIVE -> left--; records[0].state = RETIRING; records[0].readers = 0 }
		atomic { release_head(0) }
		atomic {
			records[0].state = RETIRED;
			records[0].released = (collector_is_running -> ROOTS(0) : 0);
			records[0].released_in = collector_run;
			records[0].unfinished = 0;
			records[0].borrowed = 0
		}
	:: break
	od
}

init
{
	atomic {
		run copy(0);
		run copy(RECORDS - 1);
		run collector();
		run operator()
	}
}
