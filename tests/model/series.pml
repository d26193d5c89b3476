/*
 * A model of the writer of a series (blkd/ops/series.c), with three copies of one sandbox. The first runs on
 * node 0 and takes snapshots, any of which it may offer. The second waits for an offer. The
 * third is a replacement, which claims the series by force; with IF_WRITER, only from the writer that it has
 * seen. Any process may be paused for any time, which covers a crash too, as a node's log keeps its unsent
 * changes.
 *
 * long_model_series.c sets the nodes of the second and third copies, and the number of snapshots. It turns
 * on at most one of the switches, such as BLIND_WRITE, that take a safeguard away.
 */
#define SOURCE 0
#define SUCCESSOR 1
#define REPLACEMENT 2

mtype = { TAKE, OFFER, TAKE_BACK, CLAIM, CLAIM_OFFER, WAITING, DONE, FENCED, REFUSED };

/* A snapshot is known by how far its guest had got. */
typedef Head {
	byte epoch, writer, latest, taken_in;
	bool is_offered
}
#define COPY(to, from) \
	to.epoch = from.epoch; to.writer = from.writer; to.latest = from.latest; \
	to.taken_in = from.taken_in; to.is_offered = from.is_offered
#define CLEAR(h) h.epoch = 0; h.writer = 0; h.latest = 0; h.taken_in = 0; h.is_offered = false

/* The store. A node's ETag is current until another node writes the head. */
Head stored;
bool is_current[2];

/* Each node's head with its unsent changes, and the commit that it has sent. */
Head held[2], sent[2];
bool holds[2], is_dirty[2], is_sending[2];
byte lost_replies = 1;

/* Each copy's command, and whether the commit that was sent has its change. */
mtype result[3];
byte node_of[3], epoch_of[3];
bool is_in_commit[3];

byte started;	      /* the epoch of the latest copy to have started */
byte progress = 1;    /* of the source's guest */
bool is_source_paused;
byte seen_offer;      /* the snapshot that the successor has restored */
byte seen_writer;     /* the one that the replacement may replace */

inline answer(n, c, how) {
	if
	:: node_of[c] == n && result[c] == WAITING && (is_in_commit[c] || how == FENCED) ->
		result[c] = how;
		is_in_commit[c] = false
	:: else
	fi
}

inline answer_all(n, how) {
	answer(n, SOURCE, how);
	answer(n, SUCCESSOR, how);
	answer(n, REPLACEMENT, how)
}

inline let_go(n) {
	holds[n] = false;
	is_dirty[n] = false;
	is_current[n] = false;
	CLEAR(held[n]);
	answer_all(n, FENCED)
}

#define IS_IN(n, c) (node_of[c] == n && result[c] == WAITING || node_of[c] != n && is_in_commit[c])

/* blkd/volume/commit.c. After a lost reply, the node cannot always tell that its commit has landed. */
proctype committer(byte n)
{
end:	do
	:: d_step {
		is_dirty[n] && !is_sending[n] ->
		is_dirty[n] = false;
		is_sending[n] = true;
		COPY(sent[n], held[n]);
		is_in_commit[SOURCE] = IS_IN(n, SOURCE);
		is_in_commit[SUCCESSOR] = IS_IN(n, SUCCESSOR);
		is_in_commit[REPLACEMENT] = IS_IN(n, REPLACEMENT)
	}
	:: atomic {
		is_sending[n] ->
		is_sending[n] = false;
		if
		:: is_current[n] || BLIND_WRITE ->
			/* Once a later copy has started, an earlier one adds nothing. */
			assert(sent[n].latest == stored.latest && sent[n].taken_in == stored.taken_in ||
			       sent[n].taken_in >= started);
			assert(!IF_WRITER || sent[n].writer != REPLACEMENT || stored.writer == REPLACEMENT ||
			       stored.writer == seen_writer);
			COPY(stored, sent[n]);
			if
			:: answer_all(n, DONE)
			:: !is_dirty[n] -> answer_all(n, DONE); let_go(n)
			:: lost_replies -> lost_replies--; let_go(n)
			fi
		:: else -> let_go(n)
		fi;
		CLEAR(sent[n])
	}
	od
}

#define IS_OFFER(h) ((h.is_offered || NO_STATE_CHECK) && (h.latest == seen_offer || NO_LATEST_CHECK))
#define IS_AS_SEEN(h) (!IF_WRITER || NO_SEEN_CHECK || h.writer == seen_writer)
#define ALLOWS(h, me, what) \
	(h.writer == me || what == CLAIM && IS_AS_SEEN(h) || what == CLAIM_OFFER && IS_OFFER(h) || \
	 NO_WRITER_CHECK && what == TAKE)

/* Reads the head, acquires it, checks it again, amends it, and waits unless it is a plain snapshot. */
inline command(me, what) {
	do
	:: atomic {
		if
		:: holds[node_of[me]] && ALLOWS(held[node_of[me]], me, what)
		:: ALLOWS(stored, me, what)
		:: else -> result[me] = REFUSED; break
		fi
	   };
	   atomic {
		if
		:: !holds[node_of[me]] ->
			holds[node_of[me]] = true;
			is_current[node_of[me]] = true;
			is_current[1 - node_of[me]] = false;
			COPY(held[node_of[me]], stored)
		:: else
		fi
	   };
	   atomic {
		if
		:: !holds[node_of[me]] -> result[me] = FENCED
		:: holds[node_of[me]] && !NO_RECHECK && !ALLOWS(held[node_of[me]], me, what) ->
			result[me] = REFUSED
		:: else ->
			if
			:: what == TAKE || what == OFFER ->
				held[node_of[me]].latest = (me == SOURCE -> progress : 10 * me);
				held[node_of[me]].taken_in = epoch_of[me]
			:: what == CLAIM || what == CLAIM_OFFER ->
				held[node_of[me]].epoch = held[node_of[me]].epoch + (held[node_of[me]].writer != me);
				held[node_of[me]].writer = me;
				epoch_of[me] = held[node_of[me]].epoch
			:: else
			fi;
			held[node_of[me]].is_offered = (what == OFFER);
			is_dirty[node_of[me]] = true;
			result[me] = (what == TAKE || what == OFFER ||
				      what == TAKE_BACK && LOCAL_TAKE_BACK ||
				      what != TAKE_BACK && LOCAL_CLAIM -> DONE : WAITING)
		fi
	   };
	   if
	   :: result[me] == FENCED
	   :: result[me] == DONE || result[me] == REFUSED -> break
	   fi
	od
}

/* vmm-shim/snapshot/move.c. It never looks whether it has been superseded. */
proctype source()
{
	do
	:: progress <= SNAPSHOTS ->
		command(SOURCE, TAKE);
		progress++
	:: progress <= SNAPSHOTS ->
		is_source_paused = true;
		command(SOURCE, OFFER);
		command(SOURCE, TAKE_BACK);
		if
		:: d_step { result[SOURCE] == DONE -> is_source_paused = false; progress++ }
		:: else -> break
		fi
	:: else -> break
	od
}

inline start(me) {
	d_step { started = (epoch_of[me] > started -> epoch_of[me] : started) };
	command(me, TAKE)
}

proctype successor()
{
end:	d_step { stored.is_offered -> seen_offer = stored.latest };
	command(SUCCESSOR, CLAIM_OFFER);
	if
	:: result[SUCCESSOR] == DONE ->
		start(SUCCESSOR);
		/* The guest goes on from exactly where it was paused, and never runs at the source again. */
		assert(is_source_paused && progress == seen_offer)
	:: else
	fi
}

proctype replacement()
{
	seen_writer = (IF_WRITER -> stored.writer : 0);
	command(REPLACEMENT, CLAIM);
	if
	:: result[REPLACEMENT] == DONE -> start(REPLACEMENT)
	:: else
	fi
}

init
{
	atomic {
		node_of[SUCCESSOR] = SUCCESSOR_NODE;
		node_of[REPLACEMENT] = REPLACEMENT_NODE;
		run committer(0);
		run committer(1);
		run source();
		run successor();
		run replacement()
	}
}
