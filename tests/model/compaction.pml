/*
 * A model of compaction, for one frame that stays alive, with RUNS collectors that overlap in any way, and a
 * reader.
 *
 * Pack 0, HOME, is the frame's original pack, and run i copies the frame to pack i. A run may stop anywhere
 * for any time, which covers both a kill and a write that lands late. No watermark protects the copies, as if
 * each collector's node had been retired. A run may leave any pack as it is, as the code does with a young or
 * a damaged one. Its slice may be any set of the packs, and it knows nothing of the others.
 */
#define HOME 0
#define HAS(set, pack) ((set) >> (pack) & 1)
#define READ_TRIES 6

byte stored = 1 << HOME;
byte forward, forward_version; /* HOME while there is no forwarding object */
byte gc_run;
bool compacting;
bool record_is_as_read; /* the collector's record is as the run that cannot write read it */

#define IS_READABLE (HAS(stored, HOME) || forward != HOME && HAS(stored, forward))

inline swap_forward(to)
{
	if
	:: forward_version == version || UNCONDITIONAL_FORWARD ->
		forward = to;
		forward_version++;
		version = forward_version;
		assert(IS_READABLE)
	:: else -> goto done
	fi
}

/* collect.c, inventory.c and compact.c in blkd/gc */
active [RUNS] proctype collector()
{
	byte this_run, pack, listed, copy, version, victim, garbage;
	bool follows_unfinished, compacts;

	atomic {
		gc_run == _pid ->
		gc_run++;
		this_run = gc_run;
		follows_unfinished = compacting;
		record_is_as_read = false
	};
	for (pack : 0 .. RUNS) {
		if
		:: listed = listed | stored & 1 << pack
		:: true /* the pack is outside this run's slice */
		fi
	};
	atomic { copy = forward; version = forward_version };
	if
	:: atomic { follows_unfinished && version && !NO_FORWARD_FENCE -> swap_forward(copy) }
	:: else
	fi;
	atomic {
		victim = (HAS(listed, HOME) -> HOME : copy);
		garbage = listed & ~(1 << victim) & ~(DELETE_UNFINISHED_COPY -> 0 : 1 << copy);
		if
		:: HAS(listed, victim) -> compacts = true
		:: true
		fi;
		listed = 0;
		if
		:: gc_run == this_run -> compacting = follows_unfinished || compacts;
			record_is_as_read = false
		:: else -> goto done
		fi
	};
	if
	:: compacts ->
		if
		:: HAS(stored, victim)
		:: else -> goto done
		fi;
		stored = stored | 1 << this_run;
		atomic { swap_forward(this_run); garbage = garbage | 1 << victim }
	:: else
	fi;
	atomic {
		if
		:: !follows_unfinished && !compacts
		:: else ->
			if
			:: gc_run == this_run -> compacting = false; record_is_as_read = false
			:: gc_run != this_run && NO_LAST_CONFIRMATION
			:: else -> goto done
			fi
		fi
	};
	for (pack : 0 .. RUNS) {
		atomic { stored = stored & ~(garbage & 1 << pack); assert(IS_READABLE) }
	};
done:	atomic {
		pack = 0;
		copy = 0;
		version = 0;
		victim = 0;
		garbage = 0;
		follows_unfinished = false;
		compacts = false
	}
}

#if WRITELESS
/* collect_without_writing. The original pack is alive, so this run could delete only copies. */
active proctype writeless_collector()
{
	byte pack, listed, garbage;
	bool spares_copies;

	atomic { record_is_as_read = true; spares_copies = compacting && !DELETE_COPIES };
	for (pack : 0 .. RUNS) {
		listed = listed | stored & 1 << pack
	};
	atomic { garbage = listed & ~(1 << HOME) & ~(1 << forward); listed = 0 };
	(record_is_as_read || READ_RECORD_ONCE) && !spares_copies;
	for (pack : 0 .. RUNS) {
		atomic { stored = stored & ~(garbage & 1 << pack); assert(IS_READABLE) }
	}
}
#endif

/* blkd/pack/fetch.c */
active proctype reader()
{
	byte known = HOME, tries;

	do
	:: HAS(stored, known) -> break
	:: else -> atomic { known = forward; tries++; assert(tries < READ_TRIES) }
	od
}
