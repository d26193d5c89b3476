/* The receiver's task is pending exactly while `sent` is not empty. */
#include "base/mailbox.h"

static void send_all(struct task *task)
{
	struct mailbox *mailbox = container_of(task, struct mailbox, sender);
	bool was_empty;

	pthread_mutex_lock(&mailbox->lock);
	was_empty = list_is_empty(&mailbox->sent);
	list_splice(&mailbox->sent, &mailbox->unsent);
	pthread_mutex_unlock(&mailbox->lock);
	if (was_empty)
		loop_post(mailbox->to, &mailbox->receiver);
}

static void receive_all(struct task *task)
{
	struct mailbox *mailbox = container_of(task, struct mailbox, receiver);
	struct list items = { 0 };

	pthread_mutex_lock(&mailbox->lock);
	list_splice(&items, &mailbox->sent);
	pthread_mutex_unlock(&mailbox->lock);
	while (!list_is_empty(&items)) {
		struct link *item = items.ends.next;

		link_remove(item);
		mailbox->deliver(item);
	}
}

void mailbox_init(struct mailbox *mailbox, struct loop *from, struct loop *to,
		  void (*deliver)(struct link *item))
{
	*mailbox = (struct mailbox){ from, to, deliver, .sender.run = send_all, .receiver.run = receive_all };
	pthread_mutex_init(&mailbox->lock, NULL);
}

void mailbox_send(struct mailbox *mailbox, struct link *item)
{
	if (mailbox->from == mailbox->to) {
		mailbox->deliver(item);
		return;
	}
	list_push(&mailbox->unsent, item);
	loop_defer(mailbox->from, &mailbox->sender);
}
