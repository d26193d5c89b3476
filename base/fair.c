/*
 * Keeps an account for each owner in each class, with its waiting tickets and the number of slots it holds.
 */
#include "base/fair.h"

#include "base/check.h"
#include "base/mem.h"

enum {
	/*
	 * An owner may hold this many slots for each one that stays free. So a lone owner loses only 1/16 of
	 * the pool, which is the price of keeping room for a newcomer.
	 */
	SHARE_OF_THE_REST = 15
};

/* One owner in one class. It exists while it has a ticket or a slot. */
struct fair_account {
	struct table_link by_owner;
	struct link turn; /* in its class's idle or busy list, while it has a ticket */
	struct fair *fair;
	struct fair_class *class;
	const void *owner;
	struct list tickets;
	unsigned held;
};

static unsigned minus(unsigned from, unsigned amount)
{
	return from - MIN(from, amount);
}

static unsigned part_of(unsigned slots, unsigned parts)
{
	return MAX((unsigned)((uint64_t)slots * parts / FAIR_WHOLE), 1);
}

void fair_init(struct fair *fair, unsigned slots, const struct fair_share *shares, size_t class_count)
{
	ASSERT(class_count <= FAIR_CLASSES_MAX);
	*fair = (struct fair){ .shared_slots = slots, .class_count = class_count };
	for (size_t i = 0; i < class_count; i++) {
		ASSERT(shares[i].assured <= shares[i].most);
		fair->classes[i].assured = part_of(slots, shares[i].assured);
		fair->classes[i].most = part_of(slots, shares[i].most);
		fair->shared_slots = minus(fair->shared_slots, fair->classes[i].assured);
	}
}

void fair_free(struct fair *fair)
{
	ASSERT(fair->accounts.len == 0);
	table_free(&fair->accounts);
}

static struct fair_account *account_of(struct fair *fair, struct fair_class *class, const void *owner)
{
	uint64_t hash = hash_u64((uintptr_t)owner);
	struct fair_account *account;

	table_each(found, &fair->accounts, hash, struct fair_account, by_owner) {
		if (found->class == class && found->owner == owner)
			return found;
	}
	account = NEW(struct fair_account);
	*account = (struct fair_account){ .fair = fair, .class = class, .owner = owner };
	table_add(&fair->accounts, &account->by_owner, hash);
	return account;
}

/* Puts the account at the end of the list that it belongs in, or frees it if it has no ticket and no slot. */
static void account_requeue(struct fair_account *account)
{
	link_remove(&account->turn);
	if (!list_is_empty(&account->tickets)) {
		list_push(account->held ? &account->class->busy : &account->class->idle, &account->turn);
	} else if (!account->held) {
		table_remove(&account->fair->accounts, &account->by_owner);
		free(account);
	}
}

void fair_enqueue(struct fair *fair, struct fair_ticket *ticket, size_t class, const void *owner)
{
	ASSERT(class < fair->class_count);
	if (ticket->account && ticket->account->class == &fair->classes[class])
		return;
	fair_withdraw(ticket);
	ticket->account = account_of(fair, &fair->classes[class], owner);
	list_push(&ticket->account->tickets, &ticket->link);
	if (!link_is_listed(&ticket->account->turn))
		account_requeue(ticket->account);
}

void fair_withdraw(struct fair_ticket *ticket)
{
	struct fair_account *account = ticket->account;

	link_remove(&ticket->link);
	ticket->account = NULL;
	if (account && list_is_empty(&account->tickets))
		account_requeue(account);
}

/* The class's unused assured slots plus the shared slots that no class has taken, up to the class's limit. */
static unsigned class_room(const struct fair *fair, const struct fair_class *class)
{
	unsigned shared = fair->shared_slots;

	for (size_t i = 0; i < fair->class_count; i++)
		shared = minus(shared, minus(fair->classes[i].held, fair->classes[i].assured));
	return MIN(minus(class->assured, class->held) + shared, minus(class->most, class->held));
}

/*
 * After taking n more slots, the owner must hold at most 15 times what is left: held + n <= 15 * (room - n).
 * An owner that holds nothing may take even the last slot.
 */
unsigned fair_room(const struct fair_ticket *ticket)
{
	const struct fair_account *account = ticket->account;
	unsigned room = class_room(account->fair, account->class);
	unsigned allowed = minus(SHARE_OF_THE_REST * room, account->held) / (SHARE_OF_THE_REST + 1);

	return account->held ? allowed : MAX(allowed, MIN(room, 1));
}

bool fair_owner_is_busy(const struct fair_ticket *ticket)
{
	return ticket->account->held > 0;
}

/* Every busy owner holds a slot, so the pool's size bounds this search. */
static struct fair_account *holder_of_fewest(struct fair_class *class)
{
	struct fair_account *best = list_first(&class->idle, struct fair_account, turn);

	if (best)
		return best;
	list_each(account, &class->busy, struct fair_account, turn) {
		if (!best || account->held < best->held)
			best = account;
	}
	return best;
}

struct fair_ticket *fair_next_of(struct fair *fair, size_t class)
{
	struct fair_account *account = holder_of_fewest(&fair->classes[class]);
	struct fair_ticket *ticket = account ? list_first(&account->tickets, struct fair_ticket, link) : NULL;

	return ticket && fair_room(ticket) ? ticket : NULL;
}

struct fair_ticket *fair_next(struct fair *fair)
{
	struct fair_ticket *ticket = NULL;

	for (size_t i = 0; i < fair->class_count && !ticket; i++)
		ticket = fair_next_of(fair, i);
	return ticket;
}

struct fair_grant fair_take(struct fair_ticket *ticket, unsigned slots)
{
	struct fair_account *account = ticket->account;

	ASSERT(account && slots > 0);
	link_remove(&ticket->link);
	ticket->account = NULL;
	account->held += slots;
	account->class->held += slots;
	account_requeue(account);
	return (struct fair_grant){ account, slots };
}

void fair_release(struct fair_grant *grant)
{
	struct fair_account *account = grant->account;

	if (!account)
		return;
	ASSERT(account->held >= grant->slots);
	account->held -= grant->slots;
	account->class->held -= grant->slots;
	*grant = (struct fair_grant){ 0 };
	if (!account->held)
		account_requeue(account);
}
