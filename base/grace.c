/*
 * A period begins by posting a task to each reader, and ends when all have run it. Posting orders memory, so
 * a reader's later callbacks cannot see what was unlinked before. One period runs at a time.
 */
#include "base/grace.h"

/* Each period wakes every reader, so releases are gathered for this long. */
#define GATHER_NS (4 * NS_PER_MS)
enum {
	RELEASES_PER_TURN = 16384 /* under a millisecond, and more than a turn usually defers */
};

struct grace_reader {
	struct grace *grace;
	struct loop *loop;
	struct task task;
};

static void answer(struct task *task)
{
	struct grace *grace = container_of(task, struct grace_reader, task)->grace;

	if (--grace->unanswered == 0)
		loop_post(grace->loop, &grace->ended);
}

static void begin_period(struct grace *grace)
{
	typeof(grace->present) spare = grace->present;

	grace->present = grace->next;
	grace->next = spare;
	grace->unanswered = grace->readers.len;
	for (size_t i = 0; i < grace->readers.len; i++)
		loop_post(grace->readers.items[i]->loop, &grace->readers.items[i]->task);
}

static void release_some(struct grace *grace)
{
	for (size_t end = MIN(grace->released + RELEASES_PER_TURN, grace->present.len);
	     grace->released < end;) {
		const struct grace_release *release = &grace->present.items[grace->released++];

		release->run(release->arg, release->object);
	}
	if (grace->released < grace->present.len) {
		timer_start(grace->loop, &grace->stepper, 0);
		return;
	}
	COVER("a grace period ended");
	/* A long period can gather millions of releases, whose room is not kept. */
	if (grace->present.len > RELEASES_PER_TURN) {
		free(grace->present.items);
		grace->present = (typeof(grace->present)){ 0 };
	}
	grace->released = grace->present.len = 0;
	if (grace->next.len)
		timer_start(grace->loop, &grace->stepper, GATHER_NS);
}

static void stepper_fire(struct timer *timer)
{
	struct grace *grace = container_of(timer, struct grace, stepper);

	if (grace->present.len)
		release_some(grace);
	else
		begin_period(grace);
}

static void period_ended(struct task *task)
{
	release_some(container_of(task, struct grace, ended));
}

void grace_add_reader(struct grace *grace, struct loop *owner, struct loop *reader)
{
	struct grace_reader *added = NEW(struct grace_reader);

	*added = (struct grace_reader){ grace, reader, { .run = answer } };
	vec_push(&grace->readers, added);
	grace->loop = owner;
	grace->stepper.fire = stepper_fire;
	grace->ended.run = period_ended;
}

void grace_defer(struct grace *grace, void (*run)(void *arg, void *object), void *arg, void *object)
{
	if (!grace->readers.len || PLANTED("freed before the grace period")) {
		run(arg, object);
		return;
	}
	if (!grace->next.len && !grace->present.len)
		timer_start(grace->loop, &grace->stepper, GATHER_NS);
	vec_push(&grace->next, (struct grace_release){ run, arg, object });
}

static void free_object(void *arg, void *object)
{
	(void)arg;
	free(object);
}

void grace_free(struct grace *grace, void *memory)
{
	grace_defer(grace, free_object, NULL, memory);
}
