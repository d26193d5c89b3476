/* Posts a task to the loop, and blocks on a semaphore until the task's fiber has finished. */
#include "vmm-shim/vm/bridge.h"

#include <semaphore.h>

#include "base/fiber.h"

struct call {
	struct task task;
	struct loop *loop;
	void (*body)(void *arg);
	void *arg;
	sem_t done;
};

static void call_run(void *arg)
{
	struct call *call = arg;

	call->body(call->arg);
	sem_post(&call->done);
}

static void call_arrive(struct task *task)
{
	struct call *call = container_of(task, struct call, task);

	fiber_start(call->loop, call_run, call);
}

void bridge_call(struct loop *loop, void (*body)(void *arg), void *arg)
{
	struct call call = { .task.run = call_arrive, .loop = loop, .body = body, .arg = arg };

	sem_init(&call.done, 0, 0);
	loop_post(loop, &call.task);
	while (sem_wait(&call.done) < 0)
		continue;
	sem_destroy(&call.done);
}
