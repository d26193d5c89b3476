/*
 * Carries items from one loop to another, in order. The items that are sent during a turn travel together, so
 * they share one lock and one wake-up. If both ends are the same loop, sending an item delivers it at once.
 */
#pragma once

#include <pthread.h>

#include "base/loop.h"

struct mailbox {
	struct loop *from, *to;
	void (*deliver)(struct link *item); /* on the loop `to` */

	struct list unsent;
	struct task sender, receiver;
	pthread_mutex_t lock; /* guards `sent` */
	struct list sent;
};

void mailbox_init(struct mailbox *mailbox, struct loop *from, struct loop *to,
		  void (*deliver)(struct link *item));
/* Call it on the loop `from`. The item is the receiver's from then on. */
void mailbox_send(struct mailbox *mailbox, struct link *item);
