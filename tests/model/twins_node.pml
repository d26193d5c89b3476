/*
 * One of the twins, for twins.pml. Each d_step is what the code does between two waits, with at most one
 * effect on the store. The log is synced before each write, so one step both saves a write in the catalogue
 * and sends it. Another step lands it.
 */
mtype = { ABSENT, STOPPED, READING, RESERVING, REWRITING, MEMBER, RENOUNCED };
mtype = { NONE, UNCLAIMED, ACQUIRING, OWNED, FENCED };
mtype = { UNVOUCHED, ASKED, VOUCHED };
mtype = { COMMIT, REWRITE, UPDATE, SHUT_OUT };

typedef Volume {
	/* In the log. An open commit's root is `base`. A volume that is being removed has no base. */
	mtype ownership = NONE;
	short base, history;
	Head known;
	byte known_serial;
	bool commit_open, releasing;
	/* In memory. */
	mtype vouch = UNVOUCHED;
	mtype sent;
	bool has_etag, unconfirmed, was_in_claim
}

typedef Twin {
	Volume volume[2];
	/* In the log. */
	byte counter_limit;
	bool stopped_cleanly;
	/* In memory. */
	mtype phase = ABSENT;
	mtype sent;
	byte next_counter;
	bool was_stopped_cleanly, skips_heads;
	/*
	 * Whether only the origin's head protects the fork's map, and whether the update that was sent makes
	 * a GC root of it.
	 */
	bool fork_leans, protects_fork;
	/*
	 * Takeover roots, one bit each: those that the update under way makes needless, and those that may
	 * now be deleted.
	 */
	byte spare_takeover_roots, freed_takeover_roots;
	bool started_behind /* a head was ahead of the log at the start; such a node must write nothing */
}

Twin twin[2];
byte commands = COMMANDS, faults = CRASHES;
bool forked;

#define ME twin[n]
#define MINE (1 << n)
#define VOL twin[n].volume[v]
#define MY_ORIGIN twin[n].volume[ORIGIN]
#define MY_FORK twin[n].volume[FORK]
#define DRAFT record_write[n]
#define EACH_VOLUME(step) v = FORK; step; v = ORIGIN; step

#define IS_UP (ME.phase != ABSENT && ME.phase != STOPPED && ME.phase != RENOUNCED)
#define HAS_WORK(n) (twin[n].volume[ORIGIN].unconfirmed || twin[n].volume[FORK].unconfirmed)
#define IS_OWN_RECORD (record.stamp_known_to & MINE || NO_STAMP)
#define HAS_IDENTITY(n) (twin[n].phase == MEMBER && record.stamp_known_to >> n & 1 && !HAS_WORK(n))

/*
 * The search stops once only one twin can ever write again and has nothing left to check. The rest of such a
 * history is like one in which no copy is made.
 */
#define COPY_IS_SHUT_OUT \
	(twin[1].phase != ABSENT && !copy_has_written && \
	 (!(record.stamp_known_to & 2) && !NO_STAMP || twin[1].phase == RENOUNCED && \
		!record_write[LATE].counter_limit))
#define COPY_HAS_TAKEN_OVER \
	(twin[0].phase == RENOUNCED && HAS_IDENTITY(1) && !head_write[ORIGIN * SLOTS + LATE].owner && \
	 !head_write[FORK * SLOTS + LATE].owner)
#define WHILE_UNDECIDED provided (!COPY_IS_SHUT_OUT && !COPY_HAS_TAKEN_OVER)

inline give_up_head_write()
{
	if
	:: WRITE(n).owner -> head_copy(WRITE(LATE), WRITE(n)); head_clear(WRITE(n))
	:: else
	fi;
	VOL.sent = 0;
	VOL.has_etag = false
}

inline answer_asking(answer)
{
	VOL.vouch = (VOL.vouch == ASKED -> answer : VOL.vouch)
}

inline end_update(outcome)
{
	if
	:: DRAFT.counter_limit -> record_copy(record_write[LATE], DRAFT); record_clear(DRAFT)
	:: else
	fi;
	EACH_VOLUME(answer_asking(outcome));
	ME.sent = 0;
	ME.protects_fork = false;
	ME.spare_takeover_roots = 0
}

inline forget_volume()
{
	give_up_head_write();
	VOL.vouch = UNVOUCHED;
	VOL.unconfirmed = false;
	VOL.was_in_claim = false;
}

inline forget_memory(next)
{
	end_update(UNVOUCHED);
	EACH_VOLUME(forget_volume());
	ME.phase = next;
	ME.next_counter = 0;
	ME.was_stopped_cleanly = false;
	ME.skips_heads = false;
	ME.fork_leans = false;
	ME.freed_takeover_roots = 0;
	ME.started_behind = false
}

inline end_ownership(next)
{
	forget_volume();
	VOL.ownership = (VOL.base -> next : NONE);
	VOL.base = (next == NONE -> 0 : VOL.base);
	VOL.history = 0;
	head_clear(VOL.known);
	VOL.known_serial = 0;
	VOL.commit_open = false;
	VOL.releasing = false
}

/*
 * The node gives up its id. No head may name an orphan, so all that the node had leaves the model. Before the
 * copy has written, the original may do this only if a failed takeover has left a takeover root with no
 * serial.
 */
inline renounce()
{
	assert(n == 1 || copy_has_written || takeover_root[1] && taker_is_release_1);
	assert(!TRUST_ORPHANS || IS_STORED(MY_ORIGIN.base));
	forget_memory(RENOUNCED);
	EACH_VOLUME(end_ownership(NONE));
	ME.counter_limit = 0;
	ME.stopped_cleanly = false
}

/* A volume's map needs no GC root while its head has it, nor does a fork that shares that map. */
#define UNANCHORED(vol) (vol.base == vol.known.root -> 0 : vol.base)
#define FORK_IS_ANCHORED (ME.fork_leans && MY_FORK.base == MY_ORIGIN.known.root)
#define GC_ROOTS(protects_fork) \
	(UNANCHORED(MY_ORIGIN) | (FORK_IS_ANCHORED && !(protects_fork) -> 0 : UNANCHORED(MY_FORK)))
#define WATERMARK (HAS_WORK(n) && !EARLY_WATERMARK -> record.watermark : ME.next_counter)
#define KEPT_GC_ROOTS (HAS_WORK(n) && !EARLY_GC_ROOT_RELEASE -> record.gc_roots : 0)
#define TAKEOVER_ROOTS ((takeover_root[0] != 0) | (takeover_root[1] != 0) << 1)
#define SPARE_TAKEOVER_ROOTS \
	(ME.phase == MEMBER && (MY_ORIGIN.ownership == NONE || MY_ORIGIN.ownership == FENCED) -> \
		TAKEOVER_ROOTS & ~ME.freed_takeover_roots : 0)

inline ask()
{
	VOL.vouch = (VOL.ownership == OWNED && VOL.has_etag && VOL.vouch == UNVOUCHED -> ASKED : VOL.vouch)
}

inline write_record(with_fork)
{
	if
	:: ME.phase == RESERVING && !SAME_COUNTERS ->
		ME.next_counter = (record.counter_limit > ME.next_counter ->
			record.counter_limit : ME.next_counter);
		ME.counter_limit = ME.next_counter + COUNTERS_RESERVED;
		assert(ME.counter_limit <= COUNTERS)
	:: else
	fi;
	ME.protects_fork = ME.fork_leans && (with_fork || !FORK_IS_ANCHORED);
	ME.spare_takeover_roots = SPARE_TAKEOVER_ROOTS;
	DRAFT.counter_limit = ME.counter_limit;
	DRAFT.watermark = WATERMARK;
	DRAFT.gc_roots = GC_ROOTS(with_fork) | KEPT_GC_ROOTS;
	EACH_VOLUME(ask());
	ME.sent = UPDATE
}

/*
 * An update of the record. A write with an old ETag is refused and followed by a read, so in the model each
 * update begins with the read.
 */
inline update(with_fork)
{
	if
	:: IS_OWN_RECORD ->
		assert(!ME.started_behind);
		if
		:: stamp_open_in & MINE && !NO_SHUT_OUT && !REUSE_STAMP ->
			record_copy(DRAFT, record);
			ME.sent = SHUT_OUT
		:: else -> write_record(with_fork)
		fi;
		if
		:: NO_SHUT_OUT ->
			record_write[LATE].stamp_known_to = record_write[LATE].stamp_known_to & ~MINE;
			open_stamp_is_shared = false
		:: else
		fi;
		DRAFT.stamp_known_to = (open_stamp_is_shared -> BOTH : MINE);
		stamp_open_in = stamp_open_in | MINE
	:: else -> renounce()
	fi
}

#define WANTS_VOUCH(vol) (vol.ownership == OWNED && vol.has_etag && vol.vouch == UNVOUCHED)
#define WANTS_UPDATE \
	(WANTS_VOUCH(MY_ORIGIN) || WANTS_VOUCH(MY_FORK) || SPARE_TAKEOVER_ROOTS || \
		record.watermark != WATERMARK || \
	 record.gc_roots != (GC_ROOTS(false) | KEPT_GC_ROOTS) || ME.fork_leans && !FORK_IS_ANCHORED)
#define IS_READ(vol) (!vol.unconfirmed || vol.has_etag)
#define IS_CONFIRMED (!HAS_WORK(n) && (!MY_ORIGIN.was_in_claim || CLEAN_STOP_IN_CLAIM))
#define IS_BEHIND(v) \
	(ME.volume[v].ownership == OWNED && head[v].owner == TWINS && head[v].history & ~ME.volume[v].history)

inline prepare()
{
	VOL.unconfirmed = VOL.ownership == OWNED;
	VOL.was_in_claim = VOL.ownership == ACQUIRING;
}

/* The steps after a start, and the updater of the node's record. */
proctype member(byte n) WHILE_UNDECIDED
{
	byte v;

end:	do
	:: d_step {
		ME.phase == STOPPED ->
		ME.phase = READING;
		ME.next_counter = ME.counter_limit - (SAME_COUNTERS -> COUNTERS_RESERVED : 0);
		ME.was_stopped_cleanly = ME.stopped_cleanly || NO_REWRITE;
		ME.stopped_cleanly = ME.stopped_cleanly && KEEP_CLEAN_STOP;
		ME.fork_leans = UNANCHORED(MY_FORK) && MY_FORK.base == MY_ORIGIN.base &&
			!UNANCHORED(MY_ORIGIN) &&
				!MY_ORIGIN.commit_open;
		ME.started_behind = IS_BEHIND(ORIGIN) || IS_BEHIND(FORK);
		EACH_VOLUME(prepare());
		if
		:: !IS_OWN_RECORD -> renounce()
		:: else
		fi
	}
	/* The store refuses a head, which is then left to its volume's committer. */
	:: d_step {
		faults && (ME.phase == READING || ME.phase == REWRITING) && HAS_WORK(n) && !ME.skips_heads ->
		faults--;
		ME.skips_heads = true;
		ME.started_behind = false
	}
	:: d_step {
		ME.phase == READING && (IS_READ(MY_ORIGIN) && IS_READ(MY_FORK) || ME.skips_heads ||
			NO_FIRST_READ) ||
			ME.phase == RESERVING && !ME.sent ->
		ME.phase = RESERVING;
		update(false)
	}
	:: d_step {
		ME.phase == REWRITING && !ME.sent && (WANTS_VOUCH(MY_ORIGIN) || WANTS_VOUCH(MY_FORK)) ->
		update(false)
	}
	:: d_step {
		ME.phase == REWRITING && (!HAS_WORK(n) || ME.skips_heads) ->
		ME.phase = MEMBER;
		ME.skips_heads = false
	}

	/* An update may start whenever it would change something, which covers the code's reasons for one. */
	:: d_step { ME.phase == MEMBER && !ME.sent && WANTS_UPDATE -> update(false) }
	:: d_step { ME.phase == MEMBER && !ME.sent && FORK_IS_ANCHORED -> update(true) }
	:: d_step {
		DRAFT.counter_limit ->
		record_land(n);
		ME.phase = (ME.phase == RESERVING && ME.sent == UPDATE -> REWRITING : ME.phase);
		ME.fork_leans = ME.fork_leans && !ME.protects_fork;
		ME.freed_takeover_roots = ME.freed_takeover_roots | ME.spare_takeover_roots;
		end_update(VOUCHED)
	}
	/* The write was refused; or it failed, and may still land. */
	:: d_step {
		ME.sent && (!DRAFT.counter_limit || faults) ->
		faults = faults - (DRAFT.counter_limit != 0);
		end_update(UNVOUCHED)
	}
	:: d_step {
		ME.freed_takeover_roots ->
		takeover_root_delete_if(ME.freed_takeover_roots & 1, 0);
		takeover_root_delete_if(ME.freed_takeover_roots & 2, 1);
		ME.freed_takeover_roots = 0;
		collect()
	}

	/* A crash, and a clean stop. */
	:: d_step { faults && IS_UP -> faults--; forget_memory(STOPPED) }
	:: d_step {
		faults && IS_UP && (ME.was_stopped_cleanly || IS_CONFIRMED || EARLY_CLEAN_STOP) ->
		faults--;
		forget_memory(STOPPED);
		ME.stopped_cleanly = true
	}
	od
}

/* How a node judges a head that it reads again. The third node never gives a head up. */
#define IS_OURS (head[v].owner == TWINS && head[v].epoch == VOL.known.epoch)
#define IS_REWRITTEN (IS_OURS && head[v].root == VOL.known.root && head[v].rewrites == VOL.known.rewrites + 1)
#define IS_OPEN_COMMIT (IS_OURS && VOL.commit_open && head[v].root == VOL.base && !head[v].rewrites)
#define IS_AS_WE_LEFT_IT (SAME_VERSION(head[v], VOL.known) || IS_REWRITTEN || IS_OPEN_COMMIT)
#define WAS_FORCED (head[v].owner == THIRD && head[v].epoch == VOL.known.epoch + 1)
#define WAS_RELEASED (!IS_OURS && !WAS_FORCED)
#define IS_KNOWN(map) ((map) && ((map) == VOL.known.root || VOL.commit_open && (map) == VOL.base))
#define IS_OLDER(i) \
	(takeover_root_serial[i] && takeover_root_serial[i] < VOL.known_serial && !NO_TAKEOVER_ROOT_SERIAL)
#define IS_HARMLESS(i) (!takeover_root[i] || IS_KNOWN(takeover_root[i]) || IS_OLDER(i) || ANY_TAKEOVER_ROOT)
#define TAKEOVER_ROOTS_ARE_KNOWN \
	((IS_KNOWN(takeover_root[0]) || IS_KNOWN(takeover_root[1])) && IS_HARMLESS(0) && IS_HARMLESS(1))
#define CHECKS_TAKEOVER_ROOTS \
	(VOL.unconfirmed && !ME.was_stopped_cleanly && !VOL.releasing && !NO_TAKEOVER_ROOT_CHECK)
#define HAS_TWIN \
	(IS_OURS && !FENCE_ONE_VOLUME || WAS_RELEASED && !VOL.releasing && !NO_RELEASE_CHECK || \
	 WAS_FORCED && CHECKS_TAKEOVER_ROOTS && !TAKEOVER_ROOTS_ARE_KNOWN)

inline adopt(keeps_vouch)
{
	head_copy(VOL.known, head[v]);
	VOL.known_serial = (v == ORIGIN -> serial : 0);
	VOL.has_etag = true;
	VOL.sent = 0;
	VOL.vouch = (keeps_vouch -> VOL.vouch : UNVOUCHED)
}

inline refresh()
{
	if
	:: IS_AS_WE_LEFT_IT || IS_OURS && NO_HEAD_CHECK ->
		adopt(NO_VOUCH_AFTER_READ);
		VOL.unconfirmed = VOL.unconfirmed && !(ME.phase == READING && ME.was_stopped_cleanly)
	:: else ->
		if
		:: HAS_TWIN -> renounce()
		:: !HAS_TWIN && WAS_RELEASED && VOL.releasing -> end_ownership(NONE)
		:: else -> end_ownership(FENCED)
		fi
	fi
}

inline become_owner()
{
	VOL.ownership = OWNED;
	adopt(false);
	VOL.vouch = (NO_VOUCH_FOR_NEW_HEAD && IS_OWN_RECORD -> VOUCHED : UNVOUCHED);
	VOL.unconfirmed = VOL.was_in_claim && !ME.was_stopped_cleanly && !TRUST_ACQUISITION;
	VOL.was_in_claim = false;
	VOL.base = (v == ORIGIN -> head[v].root : VOL.base);
	VOL.history = (v == ORIGIN -> head[v].history : VOL.history)
}

inline send(kind, new_owner, new_rewrites, new_root, new_history)
{
	if
	:: SAME_VERSION(head[v], VOL.known) ->
		head_set(WRITE(n), new_owner, VOL.known.epoch, new_rewrites, new_root, new_history)
	:: else
	fi;
	VOL.sent = kind
}

inline send_commit(releases)
{
	VOL.commit_open = true;
	VOL.releasing = releases;
	send(COMMIT, (releases -> NOBODY : TWINS), 0, VOL.base, VOL.history)
}

inline head_write_succeeded()
{
	if
	:: VOL.ownership == ACQUIRING -> become_owner()
	:: VOL.ownership == OWNED && VOL.sent == COMMIT && VOL.releasing -> end_ownership(NONE)
	:: else ->
		VOL.vouch = (VOL.sent == REWRITE && !NO_VOUCH_AFTER_REWRITE -> UNVOUCHED : VOL.vouch);
		adopt(true);
		VOL.commit_open = false;
		VOL.releasing = false;
		VOL.unconfirmed = false
	fi
}

/* The upload of a new map. */
inline upload()
{
	commands--;
	assert(!(ever_stored >> ME.next_counter & 1));
	VOL.base = 1 << ME.next_counter;
	VOL.history = VOL.history | 1 << ME.next_counter;
	stored = stored | 1 << ME.next_counter;
	ever_stored = ever_stored | 1 << ME.next_counter;
	ME.next_counter++;
	ME.protects_fork = ME.protects_fork && v != FORK;
	collect()
}

#define IS_SETTLED (!VOL.commit_open && !VOL.sent)
#define MAY_UPLOAD \
	(commands && IS_SETTLED && VOL.base && !VOL.unconfirmed && ME.phase == MEMBER && \
	 ME.next_counter < ME.counter_limit)
#define MAY_COMMIT \
	(ME.phase == MEMBER && VOL.ownership == OWNED && IS_SETTLED && VOL.has_etag && !VOL.unconfirmed)
#define NEEDS_GC_ROOT(releases) (ME.fork_leans && (v == FORK || releases || MY_FORK.base != VOL.base))
#define AWAITS_OTHER_HEADS (!VOL.known.root && HAS_WORK(n) && !EARLY_FORK)

/* Ownership and commits. `v` is a copy of `number`, as the steps that visit both volumes change it. */
proctype committer(byte n; byte number) WHILE_UNDECIDED
{
	byte v = number;

end:	do
	/* Forking and removing need no store. */
	:: d_step {
		commands && IS_UP && v == FORK && !forked && MY_ORIGIN.base && !MY_ORIGIN.releasing ->
		commands--;
		forked = true;
		ME.fork_leans = true;
		VOL.base = MY_ORIGIN.base;
		VOL.ownership = UNCLAIMED
	}
	:: d_step {
		commands && IS_UP && IS_SETTLED && VOL.base ->
		commands--;
		VOL.base = 0;
		ME.fork_leans = ME.fork_leans && v != FORK;
		if
		:: VOL.ownership != OWNED -> end_ownership(NONE)
		:: else
		fi
	}
	:: d_step { MAY_UPLOAD -> upload() }
#if EARLY_UPLOAD
	:: d_step { commands && ME.phase == READING && IS_SETTLED && VOL.base -> upload() }
#endif

	/* A claim that finds the pending head already there takes it for an earlier try of its own. */
	:: d_step {
		ME.phase == MEMBER && VOL.ownership == UNCLAIMED ->
		if
		:: !head[v].owner -> head_set(head[v], TWINS, 1, 0, 0, 0)
		:: else
		fi;
		if
		:: head[v].owner == TWINS && !head[v].root -> become_owner()
		:: head[v].owner == TWINS && head[v].root -> renounce()
		:: else -> end_ownership(FENCED)
		fi;
		v = number
	}
	:: d_step {
		commands && ME.phase == MEMBER && v == ORIGIN && VOL.ownership == NONE &&
			head[v].owner == NOBODY &&
			head[v].root && IS_OWN_RECORD ->
		commands--;
		VOL.ownership = ACQUIRING;
		VOL.known.epoch = head[v].epoch + 1;
		head_set(WRITE(n), TWINS, VOL.known.epoch, 0, head[v].root, head[v].history);
		VOL.sent = COMMIT
	}
	/*
	 * After a restart or a refusal, the node only reads the head to see whether its acquisition landed.
	 */
	:: d_step {
		ME.phase == MEMBER && VOL.ownership == ACQUIRING && !VOL.sent ->
		if
		:: IS_OURS -> become_owner()
		:: else -> end_ownership(NONE)
		fi
	}

	:: d_step {
		MAY_COMMIT && VOL.base && VOL.base != VOL.known.root && VOL.vouch == VOUCHED &&
			!NEEDS_GC_ROOT(false) &&
			!AWAITS_OTHER_HEADS ->
		send_commit(false)
	}
	:: d_step {
		commands && MAY_COMMIT && v == ORIGIN && VOL.base && VOL.vouch == VOUCHED &&
			!NEEDS_GC_ROOT(true) ->
		commands--;
		send_commit(true)
	}
	/* A tombstone has to land in a full store too, so it needs only a read of the record, not a write. */
	:: d_step {
		MAY_COMMIT && !VOL.base && !NEEDS_GC_ROOT(true) ->
		if
		:: VOL.vouch == VOUCHED || IS_OWN_RECORD || UNCHECKED_TOMBSTONE -> send_commit(true)
		:: else -> renounce()
		fi;
		v = number
	}
	/*
	 * The rewrite at a start, and the one that keeps a commit in doubt from landing. Each reads the head
	 * first.
	 */
	:: d_step {
		VOL.has_etag && !VOL.sent && VOL.vouch == VOUCHED &&
			(ME.phase == REWRITING && VOL.unconfirmed ||
			 ME.phase == MEMBER && (VOL.unconfirmed || VOL.commit_open)) ->
		if
		:: SAME_VERSION(head[v], VOL.known) || NO_READ_BEFORE_REWRITE ->
			send(REWRITE, TWINS, VOL.known.rewrites + 1, VOL.known.root, VOL.known.history)
		:: else -> VOL.has_etag = false
		fi
	}

	:: d_step { WRITE(n).owner -> head_land(n); head_write_succeeded() }
	/* All rewrites of one version have the same bytes, so a twin's passes for this node's own. */
	:: d_step { VOL.sent == REWRITE && IS_REWRITTEN -> head_write_succeeded() }
	/* The write was refused; or it failed, and may still land. */
	:: d_step {
		VOL.sent && !(VOL.sent == REWRITE && IS_REWRITTEN) && (!WRITE(n).owner || faults) ->
		faults = faults - (WRITE(n).owner != 0);
		give_up_head_write()
	}
	/* The head is read at a start, after a failed write, and to answer a checkpoint of an idle volume. */
	:: d_step {
		VOL.ownership == OWNED && !VOL.sent &&
			(ME.phase == MEMBER && (!VOL.has_etag || !SAME_VERSION(head[v], VOL.known)) ||
			 (ME.phase == READING || ME.phase == REWRITING) && VOL.unconfirmed &&
				!VOL.has_etag) ->
		refresh();
		v = number
	}
	od
}
