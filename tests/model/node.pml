/*
 * A node, for collection.pml: the committers of its two volumes, the updater of its record, and its restart.
 * Each d_step is what the code does between two waits, with at most one effect on the store. How far a fiber
 * has got is kept in a variable, so that a crash can reset it.
 */
mtype = { NONE, PROTECTING, UNCLAIMED, ACQUIRING, OWNED, FENCED };
mtype = { IDLE, FORCING, UPLOADED, CLEARING, SENT, COMPOSED, READY, ORPHANED };

/*
 * What protects a layer's map from the collector. `guard` is the number, plus one, of the volume whose head
 * does so, or NO_GUARD if that is left to a GC root. `in_root` says that the map is that head's current one,
 * and `protecting` that an update under way makes a GC root of it.
 */
#define NO_GUARD 0
#define LOST_GUARD 3
typedef Layer {
	byte map;
	byte guard;
	bool in_root, protecting
}

typedef Volume {
	mtype ownership = NONE;
	mtype at = IDLE;
	Layer base;
	byte leased, head_root, open_root;
	bool vouched, releasing, in_doubt, landed
}

typedef Node {
	Volume volume[2];
	bool shared; /* both volumes are based on the origin's layer */
	byte unused; /* the packs that the node has yet to write */
	bool unvetted;
	mtype updater = IDLE;
	Record draft;
	bool takeover_root_is_spare, may_clear_takeover_root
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
#define HAS_ACTIVE_LAYER(vol) \
	(vol.ownership == UNCLAIMED || vol.ownership == OWNED || vol.ownership == FENCED)

inline layer_set(layer, new_map, new_guard, new_in_root)
{
	layer.map = new_map;
	layer.guard = new_guard;
	layer.in_root = new_in_root;
	layer.protecting = false
}

inline unshare()
{
	if
	:: ME.shared ->
		layer_set(ME.volume[FORK].base, ME.volume[ORIGIN].base.map, ME.volume[ORIGIN].base.guard,
			  ME.volume[ORIGIN].base.in_root);
		ME.volume[FORK].base.protecting = ME.volume[ORIGIN].base.protecting;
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
	VOL.in_doubt = false;
	VOL.landed = false
}

inline end_ownership(next)
{
	close_commit();
	lose_guard(VOL.base);
	lose_guard(OTHER.base);
	VOL.ownership = next;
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
	end_ownership(NONE)
}

inline rebase(kept)
{
	layer_set(BASE, VOL.leased | kept, BASE.guard, false);
	VOL.leased = 0;
	VOL.at = IDLE
}

/* Whether a commit must wait for a GC root: for the layer that it commits, and for the other volume's. */
#define OWN_NEEDS_GC_ROOT \
	(BASE.guard != NO_GUARD && (BASE.guard != v + 1 && !NO_GC_ROOT_BEFORE_MOVE || \
				    VOL.releasing && ME.shared && !NO_GC_ROOT_BEFORE_COMMIT))
#define OTHER_NEEDS_GC_ROOT (!ME.shared && OTHER.base.guard == v + 1 && !NO_GC_ROOT_BEFORE_COMMIT)

inline gc_roots_committed()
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

#define IS_IDLE (VOL.at == IDLE && !VOL.in_doubt)
#define ORIGIN_HERE node[n].volume[ORIGIN]

proctype committer(byte n; byte v) WHILE_UNDECIDED
{
end:	do
	/* A fork of a local volume shares that volume's layer. */
	:: d_step {
		commands && v == FORK && !forked && HAS_ACTIVE_LAYER(ORIGIN_HERE) && ORIGIN_HERE.base.map &&
			!ORIGIN_HERE.releasing ->
		commands--;
		forked = true;
		VOL.ownership = UNCLAIMED;
		ME.shared = true
	}
	/*
	 * A fork of any other volume reads the head, writes a GC root, and reads the head again. The update
	 * that writes the GC root clears the guard.
	 */
	:: d_step {
		commands && v == FORK && !forked && head[ORIGIN].state == LIVE &&
			(ORIGIN_HERE.ownership == NONE || ORIGIN_HERE.ownership == FENCED) ->
		commands--;
		forked = true;
		VOL.ownership = PROTECTING;
		layer_set(VOL.base, head[ORIGIN].root, LOST_GUARD, false)
	}
	:: d_step {
		VOL.ownership == PROTECTING && VOL.base.guard == NO_GUARD ->
		if
		:: head[ORIGIN].root == VOL.base.map || NO_REREAD -> VOL.ownership = UNCLAIMED
		:: else -> drop()
		fi
	}

	/* Claiming a name, and taking a volume with or without force. */
	:: d_step {
		VOL.ownership == UNCLAIMED && VOL.base.map ->
		head_write(v, PENDING, n, 0);
		VOL.ownership = OWNED
	}
	:: d_step {
		commands && VOL.ownership == NONE && head[v].state == LIVE &&
			(head[v].owner == NOBODY || !forced) ->
		commands--;
		if
		:: head[v].owner == 1 - n ->
			forced = true;
			takeover_root = (NO_TAKEOVER_ROOT -> 0 : head[v].root);
			takeover_root_node = 1 - n;
			takeover_root_volume = v;
			VOL.at = FORCING
		:: else
		fi;
		head[v].fresh = head[v].fresh | MINE;
		VOL.ownership = ACQUIRING
	}
	:: d_step {
		VOL.ownership == ACQUIRING && head[v].fresh & MINE ->
		head_write(v, LIVE, n, head[v].root);
		layer_set(VOL.base, head[v].root, v + 1, true);
		VOL.head_root = head[v].root;
		VOL.at = IDLE;
		VOL.ownership = OWNED
	}
	:: d_step {
		VOL.ownership == ACQUIRING && !(head[v].fresh & MINE) ->
		if
		:: VOL.at == FORCING -> takeover_root_delete()
		:: else
		fi;
		drop()
	}

	/* An upload. The new map keeps all of the old one or none of it, and may serve both volumes. */
	:: d_step {
		commands && ME.unused && IS_IDLE && HAS_ACTIVE_LAYER(VOL) && BASE.map ->
		commands--;
		VOL.leased = ME.unused & -ME.unused;
		ME.unused = ME.unused & ~VOL.leased;
		stored = stored | VOL.leased;
		VOL.at = UPLOADED
	}
	:: d_step { VOL.at == UPLOADED -> unshare(); rebase(BASE.map) }
	:: d_step { VOL.at == UPLOADED -> unshare(); rebase(0) }
	:: d_step { VOL.at == UPLOADED && ME.shared && OTHER.at == IDLE -> rebase(BASE.map) }

	/* A removal. The data goes at once, and the tombstone is a commit that releases the volume. */
	:: d_step { commands && VOL.at == IDLE && VOL.ownership == OWNED && BASE.map && !VOL.releasing ->
		commands--;
		drop_data()
	}
	:: d_step { commands && VOL.at == IDLE && (VOL.ownership == UNCLAIMED || VOL.ownership == FENCED) ->
		commands--;
		drop()
	}
	:: d_step {
		commands && n == 0 && head[v].state == LIVE && head[v].owner == NOBODY ->
		commands--;
		head_write(v, TOMBSTONE, NOBODY, 0)
	}

	/* A commit. */
	:: d_step {
		commands && IS_IDLE && VOL.ownership == OWNED && BASE.map &&
			(VOL.vouched || record[n].state == ACTIVE || NO_VOUCH) ->
		commands--;
		VOL.vouched = RETIRES; /* it matters only if a node can be retired */
		VOL.at = CLEARING
	}
	:: d_step { IS_IDLE && VOL.ownership == OWNED && !BASE.map -> VOL.at = CLEARING }
	:: atomic {
		VOL.at == CLEARING ->
		if
		:: VOL.releasing = true
		:: BASE.map
		fi;
		d_step {
			if
			:: OWN_NEEDS_GC_ROOT || OTHER_NEEDS_GC_ROOT || ME.unvetted ->
				BASE.in_root = BASE.in_root && !OWN_NEEDS_GC_ROOT;
				OTHER.base.in_root = OTHER.base.in_root && !OTHER_NEEDS_GC_ROOT;
				VOL.releasing = false
			:: else ->
				VOL.open_root = BASE.map;
				head[v].flying = head[v].flying | (NO_FENCE -> MINE : head[v].fresh & MINE);
				VOL.at = SENT
			fi
		}
	}
	/* The commit lands, perhaps after a restart. */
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
		gc_roots_committed();
		VOL.head_root = VOL.open_root;
		close_commit()
	}
	/* The commit was refused; or its reply was lost, and another node has written the head since. */
	:: d_step {
		VOL.at == SENT && !((head[v].fresh | head[v].flying) & MINE) ->
		VOL.at = IDLE;
		VOL.in_doubt = true
	}

	/* Reading the head again, and rewriting it so that a commit that is in doubt can no longer land. */
	:: d_step {
		VOL.at == IDLE && VOL.ownership == OWNED && !(head[v].fresh & MINE) ->
		if
		:: VOL.releasing && VOL.landed || !BASE.map -> drop()
		:: else -> end_ownership(FENCED)
		fi
	}
	:: d_step {
		VOL.in_doubt && head[v].fresh & MINE ->
		head_write(v, head[v].state, n, head[v].root);
		VOL.head_root = head[v].root;
		close_commit()
	}
	od
}

#define EACH_VOLUME(step) step; v = FORK; step; v = ORIGIN

inline compose()
{
	VOL.base.protecting = VOL.base.map && !VOL.base.in_root;
	ME.draft.gc_roots = ME.draft.gc_roots | (VOL.base.protecting -> VOL.base.map : 0) |
			(VOL.in_doubt && !NO_GC_ROOTS_IN_DOUBT -> VOL.open_root : 0);
	ME.draft.spared = ME.draft.spared | (NO_LEASE -> 0 : VOL.leased)
}

inline confirm()
{
	if
	:: VOL.base.protecting -> layer_set(VOL.base, VOL.base.map, NO_GUARD, false)
	:: else
	fi
}

inline draft_clear()
{
	ME.draft.spared = 0;
	ME.draft.gc_roots = 0;
	ME.draft.released = 0;
	ME.draft.released_in = 0;
	ME.takeover_root_is_spare = false;
	ME.updater = IDLE
}

inline record_write()
{
	record[n].spared = ME.draft.spared;
	record[n].gc_roots = ME.draft.gc_roots;
	record[n].released = ME.draft.released;
	record[n].released_in = ME.draft.released_in;
	observe_change(WATCH_RECORD(n))
}

inline restart()
{
	VOL.in_doubt = VOL.in_doubt || VOL.at == SENT;
	VOL.at = IDLE;
	VOL.leased = 0;
	VOL.vouched = false;
	if
	:: VOL.ownership == PROTECTING || VOL.ownership == ACQUIRING -> drop()
	:: else -> layer_set(VOL.base, VOL.base.map, NO_GUARD, false)
	fi
}

inline restore_protection()
{
	if
	:: VOL.ownership == OWNED && !VOL.in_doubt && BASE.map && BASE.map == VOL.head_root ->
		layer_set(BASE, BASE.map, v + 1, true)
	:: else
	fi
}

#define IS_UNGUARDED(v) (ME.volume[v].base.map && ME.volume[v].base.guard == NO_GUARD)
#define TAKEOVER_ROOT_IS_SPARE \
	(takeover_root && takeover_root_node == n && (ME.volume[takeover_root_volume].ownership == NONE || \
				    ME.volume[takeover_root_volume].ownership == FENCED || \
					EARLY_TAKEOVER_ROOT_CLEARING))

#define GETS_GC_ROOT(v) (ME.volume[v].base.protecting && ME.volume[v].base.guard != NO_GUARD)
#define CHANGES_NOTHING \
	(ME.draft.gc_roots == record[n].gc_roots && ME.draft.spared == record[n].spared && \
		!record[n].released && \
	 !GETS_GC_ROOT(ORIGIN) && !GETS_GC_ROOT(FORK) && !ME.unvetted && !ME.takeover_root_is_spare)

/* The updater of the node's record. An update may start at any time, which covers all the code's reasons. */
proctype recorder(byte n) WHILE_UNDECIDED
{
	byte v;

end:	do
	:: d_step {
		(ME.updater == IDLE || ME.updater == ORPHANED) && record[n].state == ACTIVE ->
		draft_clear();
		ME.draft.spared = ME.unused;
		EACH_VOLUME(compose());
		ME.takeover_root_is_spare = TAKEOVER_ROOT_IS_SPARE;
		ME.updater = (record[n].gc_roots & ~ME.draft.gc_roots || record[n].released ->
			COMPOSED : READY);
		if
		:: CHANGES_NOTHING ->
			ME.volume[ORIGIN].base.protecting = false;
			ME.volume[FORK].base.protecting = false;
			draft_clear()
		:: else
		fi
	}
	:: d_step {
		ME.updater == COMPOSED ->
		if
		:: gc_running && !ERASE_RELEASED ->
			ME.draft.released = GC_ROOTS_IN_RUN(n, gc_run) & ~ME.draft.gc_roots;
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
		ME.may_clear_takeover_root = ME.takeover_root_is_spare;
		draft_clear()
	}
	:: d_step { ME.may_clear_takeover_root -> takeover_root_delete(); ME.may_clear_takeover_root = false }
	/* A write from before a restart can land until the next one. */
	:: d_step { ME.updater == ORPHANED && record[n].state == ACTIVE -> record_write(); draft_clear() }

	/* A crash and a restart. */
	:: d_step {
		crashes ->
		crashes--;
		EACH_VOLUME(restart());
		EACH_VOLUME(restore_protection());
		ME.unvetted = (IS_UNGUARDED(ORIGIN) || IS_UNGUARDED(FORK)) && !NO_VETTING;
		ME.may_clear_takeover_root = false;
		if
		:: ME.updater == READY -> ME.updater = ORPHANED; ME.takeover_root_is_spare = false
		:: else -> draft_clear()
		fi
	}
	od
}
