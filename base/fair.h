/*
 * Shares out a pool of slots, such as those for fetches, for requests to the store or for commits.
 *
 * Work has a class and an owner. Each class is assured some slots that no other class may use, and the rest
 * go to the classes in their order. Within a class, the next slot goes to the owner that holds fewest, and
 * owners that hold equally many take turns. A slot cannot be taken back, so an owner may hold at most 15/16
 * of the slots that the others leave. If its requests hang, a newcomer still finds a free slot.
 *
 * An owner is any address, such as a volume or the fiber of a command. Nothing here waits or calls back: the
 * user enqueues a ticket for each piece of work, and calls fair_next after each enqueue or release. A pool
 * belongs to one thread.
 */
#pragma once

#include "base/list.h"
#include "base/table.h"

enum {
	FAIR_CLASSES_MAX = 5,
	FAIR_WHOLE = 32
};

/* A class's part of the pool, in units of 1/FAIR_WHOLE. Each figure comes to at least one slot. */
struct fair_share {
	unsigned assured, most;
};

struct fair_class {
	unsigned assured, most, held; /* slots */
	struct list idle, busy;	      /* the waiting owners: idle ones hold no slot, busy ones do */
};

struct fair {
	unsigned shared_slots; /* those that are assured to no class */
	size_t class_count;
	struct fair_class classes[FAIR_CLASSES_MAX];
	struct table accounts;
};

/* A place in the queue. A zeroed ticket is not waiting. */
struct fair_ticket {
	struct link link;
	struct fair_account *account;
};

/* Slots that have been taken. A zeroed grant has none. */
struct fair_grant {
	struct fair_account *account;
	unsigned slots;
};

/* A pool that is too small for the assured shares is enlarged to fit them. */
void fair_init(struct fair *fair, unsigned slots, const struct fair_share *shares, size_t class_count);
/* Call it only when no ticket waits and no slot is held. */
void fair_free(struct fair *fair);

/* A ticket that already waits in this class keeps its place. */
void fair_enqueue(struct fair *fair, struct fair_ticket *ticket, size_t class, const void *owner);
/* Takes the ticket out of the queue, if it is waiting. */
void fair_withdraw(struct fair_ticket *ticket);

/* Returns the ticket of this class whose turn it is, or NULL if there is none or no slot for it. */
struct fair_ticket *fair_next_of(struct fair *fair, size_t class);
/* Like fair_next_of, for the first class that has such a ticket. */
struct fair_ticket *fair_next(struct fair *fair);
/* How many slots a waiting ticket's owner may take now. */
unsigned fair_room(const struct fair_ticket *ticket);
/* Whether a waiting ticket's owner holds slots of its class, so that it will release some. */
bool fair_owner_is_busy(const struct fair_ticket *ticket);

/* Ends the ticket's wait. Slots beyond fair_room are a debt, which holds back later tickets. */
struct fair_grant fair_take(struct fair_ticket *ticket, unsigned slots);
/* Returns the grant's slots to the pool, if it has any. */
void fair_release(struct fair_grant *grant);

static inline bool fair_is_waiting(const struct fair_ticket *ticket)
{
	return ticket->account != NULL;
}
