/*
 * A model of one checkpoint that shares a block with a donor, beside the donor's own commit, a crash and a
 * run of the collector. docs/deduplication.md explains the protocol. The shared block's pack is below its
 * node's watermark, so only maps keep it alive. A map, a head or a list of GC roots is therefore one bit:
 * whether it reaches that block.
 *
 * long_model_sharing.c sets REMOTE, which gives the donor to another node, and CRASHES. It turns on at most
 * one of the switches, such as TRUST_HINT, that take a safeguard away.
 */
mtype = { IDLE, ROOTING_DONOR, HOLDING, ROOTING_NEW_MAP, PROTECTED, PUBLISHED, COMMITTED };

/* The store. */
bool is_stored = true, donor_head = true, taker_head;
bool gc_root, is_released_in_run, gc_running;

/* The node. A crash keeps only what its log has: a published or committed map. */
mtype at = IDLE;
bool holds_donor, donor_is_anchored = !REMOTE, donor_is_leaving, holds_new_map;
bool is_writing, draft;
byte crashes = CRASHES;

/* Which write of the record a fiber waits for. A write counts only if it was composed after the request. */
mtype write_serves = IDLE;
bool donor_wants_root, write_serves_donor;

#define NEEDS_GC_ROOT (holds_donor && !donor_is_anchored || holds_new_map || at == PUBLISHED)

proctype monitor()
{
end:	d_step { !is_stored && (at == PUBLISHED || taker_head) -> assert(false) }
}

/* blkd/volume/own_record.c. The record may be written at any time, for any reason. */
proctype recorder()
{
end:	do
	:: d_step {
		!is_writing ->
		is_writing = true;
		draft = NEEDS_GC_ROOT;
		write_serves = at;
		write_serves_donor = donor_wants_root
	}
	:: d_step {
		is_writing ->
		is_writing = false;
		is_released_in_run = gc_running && (is_released_in_run || gc_root) && !ERASE_RELEASED;
		gc_root = draft;
		donor_wants_root = donor_wants_root && !write_serves_donor
	}
	od
}

#define HAS_LANDED (!is_writing && write_serves == at)

/* blkd/layer/dedup.c and blkd/volume/donors.c. */
proctype taker()
{
end:	do
	:: d_step { at == IDLE && TRUST_HINT -> at = HOLDING }
	:: d_step {
		at == IDLE && !REMOTE && donor_head && !donor_is_leaving ->
		holds_donor = true;
		at = HOLDING
	}
	:: d_step { at == IDLE && REMOTE && donor_head -> holds_donor = true; at = ROOTING_DONOR }
	:: d_step {
		at == ROOTING_DONOR && HAS_LANDED ->
		holds_donor = donor_head || NO_REREAD;
		at = (holds_donor -> HOLDING : IDLE)
	}
	/* The packs and the new map are in the store. */
	:: d_step {
		at == HOLDING ->
		holds_new_map = !NO_ROOT_FOR_NEW_MAP;
		holds_donor = holds_donor && !DROP_DONOR_EARLY;
		at = (NO_ROOT_FOR_NEW_MAP -> PROTECTED : ROOTING_NEW_MAP)
	}
	:: d_step { at == ROOTING_NEW_MAP && HAS_LANDED -> at = PROTECTED }
	:: d_step { at == PROTECTED -> at = PUBLISHED; holds_donor = false; holds_new_map = false }
	:: d_step { at == PUBLISHED -> taker_head = true; at = COMMITTED }

	/* The first write of the record after a restart shuts out one that was on its way. */
	:: d_step {
		crashes ->
		crashes--;
		holds_donor = false;
		holds_new_map = false;
		at = (at == PUBLISHED || at == COMMITTED -> at : IDLE);
		write_serves = IDLE
	}
	od
}

/*
 * The donor overwrites the block, or is removed. On this node, a build can no longer get its old map from then
 * on, and rule 2 adds a GC root for that map if a build holds it.
 */
proctype donor()
{
	donor_is_leaving = true;
	d_step {
		donor_wants_root = holds_donor && !REMOTE && !NO_ROOT_BEFORE_COMMIT;
		donor_is_anchored = donor_is_anchored && !donor_wants_root
	};
	!donor_wants_root;
	donor_head = false
}

/* It reads the GC roots, the two heads in either order, and the GC roots again. */
proctype collector()
{
	bool is_marked;

	gc_running = true;
	is_marked = gc_root || is_released_in_run;
	if
	:: is_marked = is_marked || donor_head; is_marked = is_marked || taker_head
	:: is_marked = is_marked || taker_head; is_marked = is_marked || donor_head
	fi;
	is_marked = is_marked || gc_root || is_released_in_run;
	is_stored = is_marked
}

init
{
	atomic {
		run monitor();
		run recorder();
		run taker();
		run donor();
		run collector()
	}
}
