/*
 * A node, for collection.pml: its two volumes' committers, the updater of its record, and its restart.
 * Each d_step is what the code does between two waits, with at most one effect on the store. Where a fiber
 * has got to is a variable, so that a crash can reset it.
 */
mtype = { NONE, PINNING, UNCLAIMED, ACQUIRING, OWNED, FENCED };
mtype = { IDLE, FORCING, UPLOADED, CLEARING, SENT, COMPOSED, READY, ORPHANED };

/* struct protection. A guard is a volume's number plus one. */
#define NO_GUARD 0
#define LOST_GUARD 3
typedef Layer {
	byte map;
	byte guard;
	bool in_root, pinning
}

typedef Volume {
	mtype tenure = NONE;
	mtype at = IDLE;
	Layer base;
	byte leased, head_root, open_root;
	bool vouched, releasing, doubtful, landed
}

typedef Node {
	Volume volume[2];
	bool shared; /* both volumes lean on the origin's layer */
	byte unused; /* its packs that have no counter yet */
	bool unvetted;
	mtype updater = IDLE;
	Record draft;
	bool hold_is_spare, may_clear_hold
}

Node node[NODES];
byte commands = COMMANDS, crashes = CRASHES;
bool forked, forced;

#define ME node[n]
#define MINE (1 << n)
#define VOL node[n].volume[v]
#define OTHER node[n].volume[1 - v]
#define BASE_OF(n, v) node[n].volume[(node[n].shared -> ORIGIN : v)].base
#define BASE BASE_OF(n, v)
#define HAS_TIP(vol) (vol.tenure == UNCLAIMED || vol.tenure == OWNED || vol.tenure == FENCED)

inline layer_set(layer, new_map, new_guard, new_in_root)
{
	layer.map = new_map;
	layer.guard = new_guard;
	layer.in_root = new_in_root;
	layer.pinning = false
}

inline unshare()
{
	if
	:: ME.shared ->
		layer_set(ME.volume[FORK].base, ME.volume[ORIGIN].base.map, ME.volume[ORIGIN].base.guard,
			  ME.volume[ORIGIN].base.in_root);
		ME.volume[FORK].base.pinning = ME.volume[ORIGIN].base.pinning;
		ME.shared = false
	:: else
	fi
}

inline lose_guard(layer)
{
	if
	:: layer.guard == v + 1 -> layer.guard = LOST_GUARD; layer.in_root = false
	:: else
	fi
}

inline close_commit()
{
	VOL.at = IDLE;
	VOL.open_root = 0;
	VOL.releasing = false;
	VOL.doubtful = false;
	VOL.landed = false
}

inline end_tenure(next)
{
	close_commit();
	lose_guard(VOL.base);
	lose_guard(OTHER.base);
	VOL.tenure = next;
	VOL.head_root = 0;
	VOL.vouched = false;
	head[v].fresh = head[v].fresh & ~MINE
}

inline drop_data()
{
	unshare();
	layer_set(VOL.base, 0, NO_GUARD, false)
}

inline drop()
{
	drop_data();
	end_tenure(NONE)
}

inline rebase(kept)
{
	layer_set(BASE, VOL.leased | kept, BASE.guard, false);
	VOL.leased = 0;
	VOL.at = IDLE
}

/* needs_pin in pins.c, for the layer that is committed and for the other volume's. */
#define OWN_NEEDS_PIN \
	(BASE.guard != NO_GUARD && (BASE.guard != v + 1 && !NO_PIN_BEFORE_MOVE || \
				    VOL.releasing && ME.shared && !NO_PIN_BEFORE_COMMIT))
#define OTHER_NEEDS_PIN (!ME.shared && OTHER.base.guard == v + 1 && !NO_PIN_BEFORE_COMMIT)

inline pins_committed()
{
	if
	:: OTHER.base.guard == v + 1 -> OTHER.base.in_root = false
	:: else
	fi;
	if
	:: BASE.guard == v + 1 || BASE.guard == NO_GUARD && !ME.shared ->
		BASE.guard = v + 1;
		BASE.in_root = true
	:: else
	fi
}

#define IS_IDLE (VOL.at == IDLE && !VOL.doubtful)
#define ORIGIN_HERE node[n].volume[ORIGIN]

proctype committer(byte n; byte v) WHILE_IN_DOUBT
{
end:	do
	/* source.c: a fork of a local volume shares its layer. */
	:: d_step {
		commands && v == FORK && !forked && HAS_TIP(ORIGIN_HERE) && ORIGIN_HERE.base.map &&
			!ORIGIN_HERE.releasing ->
		commands--;
		forked = true;
		VOL.tenure = UNCLAIMED;
		ME.shared = true
	}
	/* Any other is read, pinned and read again. The update that pins it clears the guard. */
	:: d_step {
		commands && v == FORK && !forked && head[ORIGIN].state == LIVE &&
			(ORIGIN_HERE.tenure == NONE || ORIGIN_HERE.tenure == FENCED) ->
		commands--;
		forked = true;
		VOL.tenure = PINNING;
		layer_set(VOL.base, head[ORIGIN].root, LOST_GUARD, false)
	}
	:: d_step {
		VOL.tenure == PINNING && VOL.base.guard == NO_GUARD ->
		if
		:: head[ORIGIN].root == VOL.base.map || NO_REREAD -> VOL.tenure = UNCLAIMED
		:: else -> drop()
		fi
	}

	/* tenure.c and lookup.c: claiming a name, and taking a volume with or without force. */
	:: d_step {
		VOL.tenure == UNCLAIMED && VOL.base.map ->
		head_write(v, PENDING, n, 0);
		VOL.tenure = OWNED
	}
	:: d_step {
		commands && VOL.tenure == NONE && head[v].state == LIVE &&
			(head[v].owner == NOBODY || !forced) ->
		commands--;
		if
		:: head[v].owner == 1 - n ->
			forced = true;
			hold = (NO_HOLD -> 0 : head[v].root);
			hold_node = 1 - n;
			hold_volume = v;
			VOL.at = FORCING
		:: else
		fi;
		head[v].fresh = head[v].fresh | MINE;
		VOL.tenure = ACQUIRING
	}
	:: d_step {
		VOL.tenure == ACQUIRING && head[v].fresh & MINE ->
		head_write(v, LIVE, n, head[v].root);
		layer_set(VOL.base, head[v].root, v + 1, true);
		VOL.head_root = head[v].root;
		VOL.at = IDLE;
		VOL.tenure = OWNED
	}
	:: d_step {
		VOL.tenure == ACQUIRING && !(head[v].fresh & MINE) ->
		if
		:: VOL.at == FORCING -> hold_delete()
		:: else
		fi;
		drop()
	}

	/* build.c: a new map keeps all of the old one or none, and may be that of both volumes. */
	:: d_step {
		commands && ME.unused && IS_IDLE && HAS_TIP(VOL) && BASE.map ->
		commands--;
		VOL.leased = ME.unused & -ME.unused;
		ME.unused = ME.unused & ~VOL.leased;
		stored = stored | VOL.leased;
		VOL.at = UPLOADED
	}
	:: d_step { VOL.at == UPLOADED -> unshare(); rebase(BASE.map) }
	:: d_step { VOL.at == UPLOADED -> unshare(); rebase(0) }
	:: d_step { VOL.at == UPLOADED && ME.shared && OTHER.at == IDLE -> rebase(BASE.map) }

	/* remove.c: the data goes at once, and the tombstone is a commit that releases. */
	:: d_step { commands && VOL.at == IDLE && VOL.tenure == OWNED && BASE.map && !VOL.releasing ->
		commands--;
		drop_data()
	}
	:: d_step { commands && VOL.at == IDLE && (VOL.tenure == UNCLAIMED || VOL.tenure == FENCED) ->
		commands--;
		drop()
	}
	:: d_step {
		commands && n == 0 && head[v].state == LIVE && head[v].owner == NOBODY ->
		commands--;
		head_write(v, TOMBSTONE, NOBODY, 0)
	}

	/* commit.c */
	:: d_step {
		commands && IS_IDLE && VOL.tenure == OWNED && BASE.map &&
			(VOL.vouched || record[n].state == ACTIVE || NO_VOUCH) ->
		commands--;
		VOL.vouched = RETIRES; /* nothing else looks at it */
		VOL.at = CLEARING
	}
	:: d_step { IS_IDLE && VOL.tenure == OWNED && !BASE.map -> VOL.at = CLEARING }
	:: atomic {
		VOL.at == CLEARING ->
		if
		:: VOL.releasing = true
		:: BASE.map
		fi;
		d_step {
			if
			:: OWN_NEEDS_PIN || OTHER_NEEDS_PIN || ME.unvetted ->
				BASE.in_root = BASE.in_root && !OWN_NEEDS_PIN;
				OTHER.base.in_root = OTHER.base.in_root && !OTHER_NEEDS_PIN;
				VOL.releasing = false
			:: else ->
				VOL.open_root = BASE.map;
				head[v].flying = head[v].flying | (NO_FENCE -> MINE : head[v].fresh & MINE);
				VOL.at = SENT
			fi
		}
	}
	/* It lands, perhaps after a restart. */
	:: d_step {
		head[v].flying & MINE ->
		assert(head[v].owner == n && (record[n].state != RETIRED || !VOL.open_root));
		head_write(v, (VOL.open_root -> LIVE : TOMBSTONE), (VOL.releasing -> NOBODY : n),
			   VOL.open_root);
		VOL.landed = true
	}
	:: d_step { VOL.at == SENT && VOL.landed && VOL.releasing -> drop() }
	:: d_step {
		VOL.at == SENT && VOL.landed && !VOL.releasing ->
		pins_committed();
		VOL.head_root = VOL.open_root;
		close_commit()
	}
	/* It was refused; or its reply was lost, and another node has written since. */
	:: d_step {
		VOL.at == SENT && !((head[v].fresh | head[v].flying) & MINE) ->
		VOL.at = IDLE;
		VOL.doubtful = true
	}

	/* tenure_refresh and tenure_dispel_doubt */
	:: d_step {
		VOL.at == IDLE && VOL.tenure == OWNED && !(head[v].fresh & MINE) ->
		if
		:: VOL.releasing && VOL.landed || !BASE.map -> drop()
		:: else -> end_tenure(FENCED)
		fi
	}
	:: d_step {
		VOL.doubtful && head[v].fresh & MINE ->
		head_write(v, head[v].state, n, head[v].root);
		VOL.head_root = head[v].root;
		close_commit()
	}
	od
}

#define EACH_VOLUME(step) step; v = FORK; step; v = ORIGIN

inline compose()
{
	VOL.base.pinning = VOL.base.map && !VOL.base.in_root;
	ME.draft.pins = ME.draft.pins | (VOL.base.pinning -> VOL.base.map : 0) |
			(VOL.doubtful && !NO_DOUBT_PINS -> VOL.open_root : 0);
	ME.draft.spared = ME.draft.spared | (NO_LEASE -> 0 : VOL.leased)
}

inline confirm()
{
	if
	:: VOL.base.pinning -> layer_set(VOL.base, VOL.base.map, NO_GUARD, false)
	:: else
	fi
}

inline draft_clear()
{
	ME.draft.spared = 0;
	ME.draft.pins = 0;
	ME.draft.released = 0;
	ME.draft.released_in = 0;
	ME.hold_is_spare = false;
	ME.updater = IDLE
}

inline record_write()
{
	record[n].spared = ME.draft.spared;
	record[n].pins = ME.draft.pins;
	record[n].released = ME.draft.released;
	record[n].released_in = ME.draft.released_in;
	note_change(WATCH_RECORD(n))
}

inline restart()
{
	VOL.doubtful = VOL.doubtful || VOL.at == SENT;
	VOL.at = IDLE;
	VOL.leased = 0;
	VOL.vouched = false;
	if
	:: VOL.tenure == PINNING || VOL.tenure == ACQUIRING -> drop()
	:: else -> layer_set(VOL.base, VOL.base.map, NO_GUARD, false)
	fi
}

inline restore_protection()
{
	if
	:: VOL.tenure == OWNED && !VOL.doubtful && BASE.map && BASE.map == VOL.head_root ->
		layer_set(BASE, BASE.map, v + 1, true)
	:: else
	fi
}

#define IS_UNGUARDED(v) (ME.volume[v].base.map && ME.volume[v].base.guard == NO_GUARD)
#define HOLD_IS_SPARE \
	(hold && hold_node == n && (ME.volume[hold_volume].tenure == NONE || \
				    ME.volume[hold_volume].tenure == FENCED || EARLY_HOLD_CLEARING))

#define GETS_PINNED(v) (ME.volume[v].base.pinning && ME.volume[v].base.guard != NO_GUARD)
#define CHANGES_NOTHING \
	(ME.draft.pins == record[n].pins && ME.draft.spared == record[n].spared && !record[n].released && \
	 !GETS_PINNED(ORIGIN) && !GETS_PINNED(FORK) && !ME.unvetted && !ME.hold_is_spare)

/* pins.c. An update may start at any time, which covers every reason that the code has for one. */
proctype recorder(byte n) WHILE_IN_DOUBT
{
	byte v;

end:	do
	:: d_step {
		(ME.updater == IDLE || ME.updater == ORPHANED) && record[n].state == ACTIVE ->
		draft_clear();
		ME.draft.spared = ME.unused;
		EACH_VOLUME(compose());
		ME.hold_is_spare = HOLD_IS_SPARE;
		ME.updater = (record[n].pins & ~ME.draft.pins || record[n].released -> COMPOSED : READY);
		if
		:: CHANGES_NOTHING ->
			ME.volume[ORIGIN].base.pinning = false;
			ME.volume[FORK].base.pinning = false;
			draft_clear()
		:: else
		fi
	}
	:: d_step {
		ME.updater == COMPOSED ->
		if
		:: gc_running && !ERASE_RELEASED ->
			ME.draft.released = PINS_IN_RUN(n, gc_run) & ~ME.draft.pins;
			ME.draft.released_in = (ME.draft.released -> gc_run : 0)
		:: else
		fi;
		ME.updater = READY
	}
	:: d_step {
		ME.updater == READY && record[n].state == ACTIVE ->
		record_write();
		EACH_VOLUME(confirm());
		ME.unvetted = false;
		ME.may_clear_hold = ME.hold_is_spare;
		draft_clear()
	}
	:: d_step { ME.may_clear_hold -> hold_delete(); ME.may_clear_hold = false }
	/* A write from before a restart can land until the next one. */
	:: d_step { ME.updater == ORPHANED && record[n].state == ACTIVE -> record_write(); draft_clear() }

	/* restore.c */
	:: d_step {
		crashes ->
		crashes--;
		EACH_VOLUME(restart());
		EACH_VOLUME(restore_protection());
		ME.unvetted = (IS_UNGUARDED(ORIGIN) || IS_UNGUARDED(FORK)) && !NO_VETTING;
		ME.may_clear_hold = false;
		if
		:: ME.updater == READY -> ME.updater = ORPHANED; ME.hold_is_spare = false
		:: else -> draft_clear()
		fi
	}
	od
}
