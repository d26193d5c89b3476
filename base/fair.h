/*
 * Shares a pool of slots, such as those for fetches, for requests to the store and for commits.
 *
 * Work has a class and an owner. Each class has slots that no other class may use, and the rest go to the
 * classes in their order. Within a class the next slot goes to the owner that holds fewest, and owners that
 * hold equally many take turns. A slot cannot be taken back, so no owner may hold more than 15/16 of what the
 * others leave: one whose requests hang leaves slots free for a newcomer.
 *
 * An owner is any address: a volume, or the fiber of a command. Nothing here waits or calls back. A user adds
 * tickets, and asks whose turn it is after it has added one or released a slot. For one thread.
 */
#pragma once

#include "base/list.h"
#include "base/table.h"

enum {
	FAIR_CLASSES_MAX = 4,
	FAIR_WHOLE = 32
};

/* In parts of FAIR_WHOLE. Each comes to at least one slot. */
struct fair_share {
	unsigned assured, most;
};

struct fair_class {
	unsigned assured, most, held; /* slots */
	struct list idle, busy;	      /* the owners that wait: those that hold no slot, and the others */
};

struct fair {
	unsigned shared_slots; /* those that are assured to no class */
	size_t class_count;
	struct fair_class classes[FAIR_CLASSES_MAX];
	struct table accounts;
};

/* A place in the queue; zero is none. */
struct fair_ticket {
	struct link link;
	struct fair_account *account;
};

/* Slots that have been taken; zero is none. */
struct fair_grant {
	struct fair_account *account;
	unsigned slots;
};

/* A pool that is too small for the assured shares is enlarged to fit them. */
void fair_init(struct fair *fair, unsigned slots, const struct fair_share *shares, size_t class_count);
/* Only when no ticket waits and no slot is held. */
void fair_free(struct fair *fair);

/* A ticket that already waits in this class keeps its place. */
void fair_enqueue(struct fair *fair, struct fair_ticket *ticket, size_t class, const void *owner);
/* Does nothing to a ticket that does not wait. */
void fair_withdraw(struct fair_ticket *ticket);

/* The ticket of this class whose turn it is, if there is a slot for it; or NULL. */
struct fair_ticket *fair_next_of(struct fair *fair, size_t class);
/* Likewise, of the first class that has one. */
struct fair_ticket *fair_next(struct fair *fair);
/* How many slots a waiting ticket's owner may take now. */
unsigned fair_room(const struct fair_ticket *ticket);
/* Whether a waiting ticket's owner holds slots of its class, so that it will release some. */
bool fair_owner_is_busy(const struct fair_ticket *ticket);

/* Ends the ticket's wait. Slots beyond fair_room are a debt, which holds back later tickets. */
struct fair_grant fair_take(struct fair_ticket *ticket, unsigned slots);
/* Does nothing to a hold that has no slots. */
void fair_release(struct fair_grant *grant);

static inline bool fair_is_waiting(const struct fair_ticket *ticket)
{
	return ticket->account != NULL;
}
