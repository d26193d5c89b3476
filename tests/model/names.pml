/*
 * One name that is made, used, removed, deleted and made again, as docs/names.md describes. Any write may
 * lose its reply, or land long after its sender gave up, and any process may pause between two requests.
 *
 * LAX is a store whose If-Match creates a missing key. CONDITIONAL is one whose DELETE honours If-Match.
 * COMMANDS bounds the commands of the two nodes together, DOUBTS the requests that fail, and CRASHES the
 * restarts. There are one or two SWEEPERS. long_model_names.c lists the safeguards that can be taken away.
 */
#define ABSENT 0
#define LIVE 1
#define TOMBSTONE 2
#define FINAL 3
#define NOBODY 2

#define OK 0
#define REFUSED 1
#define IN_DOUBT 2

/* An ETag follows from the bytes, so every attempt at one write has the same version. Absent is version 0. */
typedef Head {
	byte kind, version, volume, owner;
	bool pending; /* it is a claim, which another node may remove but not take */
	bool forced /* an epoch of this name was ended by force */
}

/* A request on its way. With the kind ABSENT it is a DELETE, and then no condition means none at all. */
typedef Request {
	bool is_flying;
	byte condition;
	Head body
}

Head stored;
Request late[DOUBTS];
byte versions, volumes, commands, doubts, crashes;
byte removed; /* a bit for each volume whose head has been replaced by a tombstone */
bool creation_guard, write_guard;
byte readers; /* the guards that last only while a node takes the head */

inline copy(to, from) {
	to.kind = from.kind;
	to.version = from.version;
	to.volume = from.volume;
	to.owner = from.owner;
	to.pending = from.pending;
	to.forced = from.forced
}

inline clear(it) {
	it.kind = ABSENT;
	it.version = 0;
	it.volume = 0;
	it.owner = 0;
	it.pending = false;
	it.forced = false
}

inline apply() {
	if
	:: next.kind == ABSENT && (!seen.version || stored.version == seen.version) ->
		assert(stored.kind != LIVE); /* no DELETE hits a living volume */
		clear(stored);
		result = OK
	:: next.kind != ABSENT && (stored.version == seen.version || (LAX && stored.kind == ABSENT)) ->
		assert(next.kind != LIVE || !(removed >> next.volume & 1)); /* no removed volume comes back */
		removed = (stored.kind == LIVE && next.kind != LIVE -> removed | 1 << stored.volume : removed);
		copy(stored, next);
		result = OK
	:: else -> result = REFUSED
	fi
}

/* Sends `next` once. Its condition is the version of `seen`. */
inline attempt() {
	atomic {
		if
		:: apply()
		:: doubts < DOUBTS -> apply(); doubts++; result = IN_DOUBT
		:: doubts < DOUBTS ->
			late[doubts].is_flying = true;
			late[doubts].condition = seen.version;
			copy(late[doubts].body, next);
			doubts++;
			result = IN_DOUBT
		fi
	}
}

inline guard(is_creation) {
	if
	:: is_creation -> creation_guard = creation_guard || !NO_CREATION_GUARD
	:: else -> write_guard = write_guard || !NO_WRITE_GUARD
	fi
}

/* Replaces `seen` by `next`, as head_swap does. A crash leaves the result IN_DOUBT. */
inline swap() {
	atomic { versions++; next.version = versions };
	attempt();
	if
	:: result == IN_DOUBT && stored.version == next.version -> result = OK
	:: atomic { result == IN_DOUBT && crashes < CRASHES -> crashes++ }
	:: result == IN_DOUBT && stored.version != next.version ->
		if
		:: next.kind == LIVE -> guard(seen.kind == ABSENT)
		:: else
		fi;
		if
		:: stored.version == seen.version || NO_READ_AFTER_GUARD ->
			do
			:: result == IN_DOUBT -> attempt()
			:: else -> break
			od
		:: else
		fi;
		result = (result == OK || stored.version == next.version -> OK : REFUSED)
	:: result != IN_DOUBT
	fi
}

/* A node that restarts guards the head of a commit in doubt, and then writes it again. */
inline swap_owned() {
	swap();
	do
	:: result == IN_DOUBT && stored.version == next.version -> result = OK
	:: result == IN_DOUBT && stored.version != next.version ->
		if
		:: !NO_GUARD_AFTER_RESTART -> guard(seen.kind == ABSENT)
		:: else
		fi;
		if
		:: stored.version == seen.version -> swap()
		:: else -> result = (stored.version == next.version -> OK : REFUSED)
		fi
	:: result != IN_DOUBT -> break
	od;
	atomic {
		owns = result == OK && next.kind == LIVE && next.owner == self;
		if
		:: owns -> copy(seen, next)
		:: else -> clear(seen)
		fi;
		clear(next);
		result = 0
	}
}

proctype node(byte self) {
	Head seen, next;
	byte result;
	bool owns;

end:	do
	:: atomic { commands < COMMANDS && owns -> commands++; copy(next, seen); next.pending = false };
		if
		:: skip			 /* commit */
		:: next.owner = NOBODY	 /* release */
		:: next.kind = TOMBSTONE /* remove */
		fi;
		swap_owned()
	:: atomic { commands < COMMANDS && (commands || !self) && !owns && stored.kind != LIVE &&
		    (stored.kind != FINAL || REPLACE_FINAL) ->
			commands++; /* claim */
			copy(seen, stored);
			volumes++;
			next.kind = LIVE;
			next.pending = true;
			next.volume = volumes;
			next.owner = self;
			next.forced = seen.forced
		};
		swap_owned()
	:: atomic { commands < COMMANDS && !owns && stored.kind == LIVE -> commands++; readers++ }; /* take */
		atomic { copy(seen, stored); copy(next, stored) };
		if
		:: seen.kind == LIVE && !seen.pending ->
			atomic { next.forced = seen.forced || seen.owner != NOBODY; next.owner = self };
			swap_owned()
		:: else -> atomic { clear(seen); clear(next) }
		fi;
		readers--
	:: atomic { commands < COMMANDS && !owns && stored.kind == LIVE ->
			commands++; /* remove a volume that is not here */
			copy(seen, stored);
			copy(next, stored);
			next.kind = TOMBSTONE;
			next.forced = seen.forced || seen.owner != NOBODY
		};
		if
		:: seen.pending && !NO_GUARD_FOR_OWNER -> guard(true)
		:: else
		fi;
		swap_owned()
	od
}

#define IS_GUARDED                                                                                      \
	(creation_guard || (LAX && (write_guard || (readers && !NO_READER_GUARD) || (seen.forced && !IGNORE_FORCE))))

proctype sweeper() {
	Head seen, next;
	byte result;

end:	atomic { stored.kind == TOMBSTONE -> copy(seen, stored) };
	if
	:: IS_GUARDED
	:: !IS_GUARDED && (CONDITIONAL || NO_FINAL) -> seen.version = (CONDITIONAL -> seen.version : 0); attempt()
	:: else ->
		atomic { versions++; next.kind = FINAL; next.version = versions };
		attempt();
		if
		:: result == OK || (result == IN_DOUBT && stored.version == next.version) ->
			atomic { clear(next); clear(seen) };
			attempt();
			if
			:: result == IN_DOUBT && RETRY_DELETE -> attempt()
			:: else
			fi
		:: else
		fi
	fi;
	atomic { clear(seen); clear(next); result = 0 }
}

proctype network(byte slot) {
	Head seen, next;
	byte result;

end:	atomic {
		late[slot].is_flying ->
		copy(next, late[slot].body);
		seen.version = late[slot].condition;
		apply();
		clear(next);
		clear(seen);
		late[slot].is_flying = false;
		late[slot].condition = 0;
		clear(late[slot].body);
		result = 0
	}
}

init {
	byte slot;

	atomic {
		run node(0);
		run node(1);
		run sweeper();
		if
		:: SWEEPERS > 1 -> run sweeper()
		:: else
		fi;
		do
		:: slot < DOUBTS -> run network(slot); slot++
		:: else -> break
		od
	}
}
