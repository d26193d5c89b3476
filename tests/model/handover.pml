/*
 * One volume is handed from a source to a destination, while a third node tries to attach it. docs/migration.md
 * has the protocol. The disk's contents are a count of the guest's writes.
 *
 * The guest may stop at any time, and run again on either node, or by mistake on both. A write of the head lands
 * at any later time, or never. Its sender may miss the reply, because that is lost or the daemon is killed, and
 * then has only what is in its log. A paused daemon is a process that spin does not schedule.
 *
 * FAULTS bounds the missed replies. With FORCE, the destination has no standby attachment, and uses
 * `attach --force` at any time.
 */
#define NOBODY 0
#define SOURCE 1
#define DESTINATION 2
#define THIRD 3
#define WRITES_MAX 2
#define SERIAL_MAX 6

typedef Head {
	byte serial, epoch, owner, offered_by, data
}

/* A conditional write on its way. Each node has two: its latest, and one whose reply it has missed. */
typedef Request {
	bool is_sent, has_landed;
	Head head /* it lands only if its serial is the next */
}

mtype = { ABSENT, SERVING, INCOMING, OUTGOING };

/* All of this is in a node's log. */
typedef Node {
	mtype attachment;
	bool holds;	/* it has the volume, and believes that the head is its own */
	bool releases;	/* its open commit is a release */
	bool in_doubt;
	byte successor, data, serial, epoch
}

Head head;
Request requests[6];
Node nodes[4];
bool runs[4]; /* whether the guest's rings run on that node */
byte acked, faults;
bool was_claimed, was_forced, destination_has_run;

#define is_offer(h) (h.offered_by != NOBODY && h.offered_by != h.owner)
#define is_held_by(n) (head.owner == n && !is_offer(head))
#define is_left_for(n)                                                                 \
	((nodes[n].attachment == OUTGOING && (head.offered_by == n || TAKE_BACK_ANY)) || \
	 (nodes[n].attachment == INCOMING && head.owner == n && (head.offered_by != NOBODY)))
#define can_go_on(n) ((nodes[n].holds && is_held_by(n)) || is_left_for(n))
#define me nodes[self]
#define latest requests[2 * self - 2]
#define earlier requests[2 * self - 1]

#define copy(to, from)                                                        \
	to.serial = from.serial; to.epoch = from.epoch; to.owner = from.owner; \
	to.offered_by = from.offered_by; to.data = from.data
#define erase(h) h.serial = 0; h.epoch = 0; h.owner = 0; h.offered_by = 0; h.data = 0

inline land(i)
{
	requests[i].is_sent = false;
	if
	:: requests[i].head.serial == head.serial + 1 || NO_CONDITION ->
		copy(head, requests[i].head);
		requests[i].has_landed = (i % 2 == 0);
		/* Once the destination has claimed the volume, the source never has it again. */
		assert(!was_claimed || head.owner != SOURCE);
		was_claimed = was_claimed || is_held_by(DESTINATION);
		assert(head.owner != THIRD)
	:: else
	fi;
	erase(requests[i].head)
}

/* Writes `next` in place of the version that it was made from. Sets `landed` if a reply says so. */
inline swap()
{
	atomic {
		next.serial++;
		copy(latest.head, next);
		latest.is_sent = true
	}
	if
	:: atomic {
		!latest.is_sent ->
		landed = latest.has_landed;
		latest.has_landed = false
	}
	:: atomic {
		faults < FAULTS && !earlier.is_sent ->
		faults++;
		earlier.is_sent = latest.is_sent;
		copy(earlier.head, latest.head);
		erase(latest.head);
		latest.is_sent = false;
		latest.has_landed = false
	}
	fi
}

inline forget_volume()
{
	me.holds = false;
	me.releases = false;
	me.in_doubt = false;
	me.successor = NOBODY;
	me.data = 0;
	me.serial = 0;
	me.epoch = 0
}

/* Takes the head that was read into `next`. Without a reply, it reads the head back, and may be too early. */
inline acquire(mark)
{
	atomic {
		next.epoch++;
		next.owner = self;
		next.offered_by = mark
	}
	swap();
	atomic {
		if
		:: !landed && head.owner == self && head.epoch == next.epoch &&
			(!is_offer(head) || OFFER_TAKEN_FOR_CLAIM) ->
			copy(next, head);
			landed = true
		:: else
		fi;
		if
		:: landed ->
			me.holds = true;
			me.successor = mark;
			me.data = next.data;
			me.serial = next.serial;
			me.epoch = next.epoch;
			me.attachment = (me.attachment == ABSENT -> SERVING : me.attachment)
		:: else
		fi;
		erase(next);
		landed = false
	}
}

proctype daemon(byte self)
{
	Head next;
	bool landed;

	do
	/* A commit. If no attachment has the volume, it is a release, which names any successor. */
	:: atomic {
		me.holds && !me.in_doubt && head.serial < SERIAL_MAX &&
			(me.attachment != SERVING || me.data != head.data) ->
		me.releases = (me.attachment != SERVING);
		next.serial = me.serial;
		next.epoch = me.epoch + (me.successor != NOBODY);
		next.owner = (me.releases -> (UNNAMED_SUCCESSOR -> NOBODY : me.successor) : self);
		next.offered_by = (me.successor != NOBODY -> self : NOBODY);
		next.data = (me.releases && OFFER_LACKS_WRITES -> head.data : me.data)
	}
		swap();
		atomic {
			if
			:: landed && me.releases && me.attachment != SERVING -> forget_volume()
			:: !landed -> me.in_doubt = true
			:: else -> me.serial = next.serial
			fi;
			erase(next);
			landed = false
		}
	/* A commit in doubt: the head is rewritten if it is still ours, so that the commit can no longer land. */
	:: atomic { me.in_doubt && is_held_by(self) && head.epoch == me.epoch -> copy(next, head) }
		swap();
		atomic {
			if
			:: landed -> me.in_doubt = false; me.releases = false; me.serial = next.serial
			:: else
			fi;
			erase(next);
			landed = false
		}
	:: atomic {
		me.in_doubt && !(is_held_by(self) && head.epoch == me.epoch) ->
		forget_volume();
		me.attachment = (me.attachment == SERVING -> ABSENT : me.attachment)
	}
	/* A standby attachment claims the head for its guest, or finds that a claim of its own has landed. */
	:: atomic {
		!me.holds && is_left_for(self) && head.serial < SERIAL_MAX &&
			(runs[self] || !is_offer(head) || EAGER_CLAIM) ->
		copy(next, head)
	}
		acquire((UNMARKED_CLAIM -> NOBODY : self))
	:: atomic { !me.holds && me.attachment == OUTGOING && !is_left_for(self) -> me.attachment = ABSENT }
	/* `attach`, which on the third node needs a head with no owner. */
	:: atomic {
		me.attachment == ABSENT && !me.holds && head.serial < SERIAL_MAX &&
			((self == THIRD && head.owner == NOBODY) || (self == DESTINATION && FORCE && !was_forced)) ->
		was_forced = was_forced || self == DESTINATION;
		copy(next, head)
	}
		acquire(NOBODY)
	od
}

/* What happens on a node beside its requests to the store. */
proctype guest(byte self)
{
	do
	:: atomic {
		runs[self] = !runs[self];
		destination_has_run = destination_has_run || self == DESTINATION
	}
	:: atomic {
		me.attachment == SERVING && runs[self] && acked < WRITES_MAX && !was_forced ->
		/* The one writer has the head and every write so far. */
		assert(me.holds && is_held_by(self) && me.data == acked);
		acked++;
		me.data++
	}
	/* `handover` finds that the rings have stopped. */
	:: atomic {
		self == SOURCE && me.attachment == SERVING && !runs[self] ->
		me.attachment = OUTGOING;
		me.successor = DESTINATION
	}
	/* A standby attachment takes a volume that its node holds. */
	:: atomic {
		me.holds && (me.attachment == INCOMING || me.attachment == OUTGOING) &&
			(runs[self] || me.successor == self) && (!me.releases || TAKE_BACK_IN_DOUBT) ->
		assert(was_forced || me.data == acked);
		me.attachment = SERVING;
		me.successor = NOBODY
	}
	od
}

/* The store, and what must hold in every state. */
init
{
	byte i;

	atomic {
		head.owner = SOURCE;
		nodes[SOURCE].holds = true;
		nodes[SOURCE].attachment = SERVING;
		nodes[DESTINATION].attachment = (FORCE -> ABSENT : INCOMING);
		nodes[THIRD].attachment = ABSENT;
		run daemon(SOURCE);
		run daemon(DESTINATION);
		run daemon(THIRD);
		run guest(SOURCE);
		run guest(DESTINATION)
	}
	do
	:: atomic {
		select(i : 0 .. 5);
		if
		:: requests[i].is_sent -> land(i)
		:: else
		fi;
		i = 0
	}
	/* The guest can go on: where it was, unless it has run at the destination. */
	:: assert(was_forced || can_go_on(SOURCE) || (destination_has_run && can_go_on(DESTINATION)))
	:: assert(nodes[DESTINATION].attachment != SERVING || is_held_by(DESTINATION))
	od
}
