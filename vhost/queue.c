/*
 * Fetches requests from queues and publishes their completions, on the loop's thread. A kick or a completion
 * makes a queue busy. It is then polled in each turn of the loop, with kicks turned off, until it has been
 * idle for a while. Completions are published in batches.
 *
 * A queue stops only when it has drained. So the position of its next request is always used.idx plus the
 * number of requests in the in-flight region. We use that instead of the value from SET_VRING_BASE, which
 * after a crash is too low from QEMU and too high from Cloud Hypervisor.
 */
#include "vhost/backend.h"

#include "base/check.h"
#include "base/diag.h"
#include "base/mem.h"

/*
 * The most that one disk may start in a turn of the loop, over all its queues, before others are served.
 * Higher values would spread a turn's fixed costs further, but make the other disks wait longer.
 */
#define TURN_REQUESTS 64
#define TURN_BYTES (256 * KIB)
/* Publishing after a quarter of a turn's requests lets the guest refill the ring while we work on. */
#define PUBLISH_BATCH 16
/* How long an empty ring is polled. It spends CPU time to save a kick and a wake-up on the next request. */
#define POLL_NS (64 * NS_PER_US)
/* An empty ring is not polled with more requests than this in flight, as their completions will wake it. */
#define POLLED_REQUESTS_MAX 8
/* Limits the back-off to one period of polling in about 512. At one in 64, the polling showed in p99. */
#define EMPTY_POLLS_MAX 11
/* An idle disk frees its pools after this long. A shorter time would free them in a busy guest's pauses. */
#define TRIM_AFTER_NS (2 * NS_PER_S)

struct budget {
	unsigned requests;
	uint64_t bytes;
};

static struct loop *loop_of(const struct queue *queue)
{
	return queue->connection->server->loop;
}

/* Whether the ring is in the current memory table. It is not while its region is removed. */
static bool is_mapped(const struct queue *queue)
{
	return queue->virtq.memory == queue->connection->memory;
}

static bool may_fetch(const struct queue *queue)
{
	if (queue->state == QUEUE_DRAINING)
		return is_mapped(queue) && inflight_has_replays(&queue->inflight) &&
		       !queue->connection->ending;
	return queue->state == QUEUE_RUNNING && is_mapped(queue);
}

void queue_wake(struct queue *queue)
{
	if (link_is_listed(&queue->busy) || !may_fetch(queue))
		return;
	virtq_refuse_kicks(&queue->virtq);
	list_push(&queue->connection->busy_queues, &queue->busy);
	poller_start(loop_of(queue), &queue->connection->poller);
}

static void stop_if_drained(struct queue *queue)
{
	if (queue->state != QUEUE_DRAINING || queue->request_count || may_fetch(queue))
		return;
	/*
	 * Turn kicks on, since the next back end to run the ring may rely on them. But leave the memory alone
	 * if the front end has hung up, because it may have been reused.
	 */
	if (is_mapped(queue) && queue->connection->socket.fd >= 0)
		virtq_ask_for_kicks(&queue->virtq);
	link_remove(&queue->busy);
	virtq_unmap(&queue->virtq);
	inflight_forget(&queue->inflight);
	queue->state = QUEUE_STOPPED;
	timer_start(loop_of(queue), &queue->connection->server->trim, TRIM_AFTER_NS);
	loop_defer(loop_of(queue), &queue->connection->after_drain);
}

bool queue_halt(struct queue *queue)
{
	if (queue->state == QUEUE_RUNNING)
		queue->state = QUEUE_DRAINING;
	stop_if_drained(queue);
	return queue->state == QUEUE_STOPPED;
}

static void show_finished(struct queue *queue)
{
	struct mapping *log = connection_dirty_log(queue->connection);
	bool wants_interrupt;

	list_each(request, &queue->finished, struct request, link) {
		virtq_push(&queue->virtq, request->head, request_answer(request, log));
		inflight_record_finished(&queue->inflight, request->head);
	}
	wants_interrupt = virtq_publish(&queue->virtq);
	inflight_record_published(&queue->inflight, queue->size, queue->virtq.next_used);
	if (wants_interrupt)
		interrupt_signal(&queue->call);
}

static void release(struct queue *queue, struct request *request)
{
	struct connection *connection = queue->connection;

	if (request == connection->long_request) {
		connection->long_request = NULL;
		list_splice(&connection->busy_queues, &connection->long_waiters);
		poller_start(loop_of(queue), &connection->poller);
	}
	request_free(request);
}

/* Returns true, after failing the connection, if its memory or that of a finished request has shrunk. */
static bool check_lost(struct queue *queue)
{
	list_each(request, &queue->finished, struct request, link) {
		if (request->memory != queue->connection->memory &&
		    connection_check_lost(queue->connection, request))
			return true;
	}
	return connection_check_lost(queue->connection, NULL);
}

static void publish(struct task *task)
{
	struct queue *queue = container_of(task, struct queue, publish);
	struct request *request;

	task_cancel(task);
	/* A request whose buffers vanished under it must not be reported as done. */
	if (!check_lost(queue))
		show_finished(queue);
	while ((request = list_pop(&queue->finished, struct request, link)))
		release(queue, request);
	queue->finished_count = 0;
	queue->idle_since_ns = 0;
	queue_wake(queue);
	stop_if_drained(queue);
}

void queue_finish_request(struct queue *queue, struct request *request)
{
	list_push(&queue->finished, &request->link);
	queue->finished_count++;
	loop_defer(loop_of(queue), &queue->publish);
}

void queue_drop_request(struct queue *queue, struct request *request)
{
	release(queue, request);
	stop_if_drained(queue);
}

static inline int start_chain(struct queue *queue, uint16_t head, struct chain *chain, struct budget *budget,
			      struct err *err)
{
	int rc = virtq_walk(&queue->virtq, head, chain, err);
	uint64_t len;

	if (rc == 0)
		rc = request_check(chain, err);
	if (rc < 0)
		return rc;
	if (inflight_has_replays(&queue->inflight)) {
		queue->inflight.replayed_count++;
	} else {
		inflight_record_fetched(&queue->inflight, head);
		queue->virtq.next_avail++;
	}
	len = request_start(queue, head, chain);
	budget->requests--;
	budget->bytes -= MIN(len, budget->bytes);
	return 1;
}

static int start_long_chain(struct queue *queue, uint16_t head, struct budget *budget, struct err *err)
{
	AUTO_FREE struct iovec *iov = NULL;

	budget->bytes = 0; /* walking so long a chain is enough work for one turn */
	if (queue->connection->long_request)
		return -EBUSY;
	iov = mem_alloc(CHAIN_LONG_MAX * sizeof(*iov));
	return start_chain(queue, head, &(struct chain){ iov, CHAIN_LONG_MAX }, budget, err);
}

/*
 * Starts the next request, taking replays first. Returns 1 if it started one, 0 if there is none, -EBUSY if
 * the request has a long chain and the connection already has one in flight, or another negative errno.
 */
static int fetch(struct queue *queue, struct budget *budget, struct err *err)
{
	struct inflight *inflight = &queue->inflight;
	bool replay = inflight_has_replays(inflight);
	uint16_t head = replay ? inflight->replays[inflight->replayed_count].head : 0;
	int rc = replay ? 1 : virtq_peek(&queue->virtq, &head, err);
	struct iovec iov[CHAIN_USUAL_MAX];

	if (rc <= 0)
		return rc;
	rc = start_chain(queue, head, &(struct chain){ iov, CHAIN_USUAL_MAX }, budget, err);
	return rc == -E2BIG ? start_long_chain(queue, head, budget, err) : rc;
}

/*
 * Whether the disk's limits let the queue start another request. A queue with none in flight may always start
 * one. So no queue starves, and a queue that has to wait always has a completion coming to wake it. The
 * exception is the pause for a move, whose end wakes every queue.
 */
static bool has_room(const struct queue *queue)
{
	const struct vhost_server *server = queue->connection->server;

	if (server->move.to.loop)
		return false;
	return !queue->request_count || (server->inflight_count < VHOST_INFLIGHT_MAX &&
					 server->inflight_bytes < VHOST_INFLIGHT_BYTES_MAX);
}

static void reset_poll_backoff(struct queue *queue)
{
	if (queue->idle_since_ns)
		queue->empty_polls = 0;
	queue->idle_since_ns = 0;
}

/*
 * Decides whether to go on polling an empty ring. Polling is wasted on a guest that is slow to send its next
 * request, and delays a guest that needs our core to do so. So each period of polling that finds nothing
 * doubles the number of times that the queue goes straight to sleep: 0, 1, 2, 4 and so on.
 */
static bool keeps_waiting(struct queue *queue)
{
	uint64_t now_ns = loop_now_ns(loop_of(queue));

	if (queue->request_count > POLLED_REQUESTS_MAX)
		return false;
	if (queue->polls_to_skip) {
		queue->polls_to_skip--;
		return false;
	}
	if (!queue->idle_since_ns)
		queue->idle_since_ns = now_ns;
	if (now_ns - queue->idle_since_ns < POLL_NS)
		return true;
	queue->idle_since_ns = 0;
	queue->empty_polls = MIN(queue->empty_polls + 1, EMPTY_POLLS_MAX);
	queue->polls_to_skip = (1u << queue->empty_polls) / 4;
	return false;
}

static void sleep_if_idle(struct queue *queue)
{
	if (keeps_waiting(queue))
		return;
	if (virtq_ask_for_kicks(&queue->virtq)) {
		virtq_refuse_kicks(&queue->virtq);
		return;
	}
	link_remove(&queue->busy);
	timer_start(loop_of(queue), &queue->connection->server->trim, TRIM_AFTER_NS);
	connection_check_lost(queue->connection, NULL);
}

static void fail(struct queue *queue, struct err *err)
{
	link_remove(&queue->busy);
	/* QEMU changes a region by removing it and adding it again, while the guest runs. */
	if (err->code == -EFAULT && timer_is_running(&queue->connection->remap_grace))
		return;
	err_prefix(err, "queue %u", queue->index);
	if (!connection_check_lost(queue->connection, NULL))
		connection_fail(queue->connection, err->text);
}

static void await_long_request(struct queue *queue)
{
	link_remove(&queue->busy);
	list_push(&queue->connection->long_waiters, &queue->busy);
}

static void serve(struct queue *queue, struct budget *budget)
{
	for (bool first = true; budget->requests && budget->bytes; first = false) {
		struct err err;
		int rc;

		if (!may_fetch(queue) || !has_room(queue)) {
			link_remove(&queue->busy);
			return;
		}
		rc = fetch(queue, budget, &err);
		if (rc == -EBUSY)
			await_long_request(queue);
		else if (rc < 0)
			fail(queue, &err);
		else if (rc == 0 && first)
			sleep_if_idle(queue);
		if (rc <= 0)
			return;
		if (first)
			reset_poll_backoff(queue);
		if (queue->finished_count >= PUBLISH_BATCH)
			publish(&queue->publish);
	}
}

void queues_poll(struct poller *poller)
{
	struct connection *connection = container_of(poller, struct connection, poller);
	struct budget budget = { TURN_REQUESTS, TURN_BYTES };
	struct list served = { 0 };
	struct queue *queue;

	/* Queues that the budget did not reach come first in the next turn. */
	while (budget.requests && budget.bytes &&
	       (queue = list_pop(&connection->busy_queues, struct queue, busy))) {
		list_push(&served, &queue->busy);
		serve(queue, &budget);
	}
	list_splice(&connection->busy_queues, &served);
	if (list_is_empty(&connection->busy_queues))
		poller_stop(poller);
}

static void kicked(struct watch *watch, uint32_t events)
{
	(void)events;
	queue_wake(container_of(watch, struct queue, kick));
}

int queue_replace_kick(struct queue *queue, int fd, struct err *err)
{
	watch_stop(loop_of(queue), &queue->kick);
	cleanup_close(&queue->kick.fd);
	queue->kick.fd = fd;
	/* Each kick is an edge, so the eventfd is never read. That saves a system call, which could block. */
	if (fd >= 0 &&
	    (!fd_may_be_eventfd(fd) || watch_start(loop_of(queue), &queue->kick, fd, EPOLLIN | EPOLLET) < 0))
		return err_set(err, -EINVAL, "a kick descriptor must be an eventfd");
	return 0;
}

bool queue_is_ready(const struct queue *queue)
{
	bool enabled = queue->enable == ENABLE_UNSET
			       ? !connection_has_feature(queue->connection, VHOST_FEATURE_PROTOCOL)
			       : queue->enable == ENABLE_ON;

	return enabled && queue->size && queue->has_addresses && queue->kick.fd >= 0 &&
	       queue->connection->memory->count;
}

static int start(struct queue *queue, struct err *err)
{
	struct connection *connection = queue->connection;
	struct virtq *virtq = &queue->virtq;
	uint16_t used_index = virtq_read_used_index(virtq), position;

	/* Recovery would replay any request of ours that was still in flight. */
	ASSERT(queue->request_count == 0);
	if (connection->inflight) {
		int rc = inflight_recover(&queue->inflight, connection->inflight, &connection->inflight_shape,
					  queue->index, queue->size, used_index, err);

		if (rc < 0)
			return rc;
	}
	position = (uint16_t)(used_index + queue->inflight.replay_count);
	if (position != virtq->next_avail)
		diag_debug("%s: queue %u starts at %u, not at %u, and replays %u requests",
			   connection->server->config.name, queue->index, position, virtq->next_avail,
			   queue->inflight.replay_count);
	virtq->next_used = virtq->published_used = used_index;
	virtq->next_avail = virtq->known_avail = position;
	queue->state = QUEUE_RUNNING;
	queue->claims_disk = true;
	/* The previous back end may have died between a completion and its interrupt. */
	interrupt_signal(&queue->call);
	return 0;
}

int queue_update(struct queue *queue, struct err *err)
{
	struct connection *connection = queue->connection;
	int rc = virtq_map(&queue->virtq, connection->memory, &queue->addresses, queue->size, err);

	queue->virtq.event_index = connection_has_feature(connection, VIRTIO_RING_F_EVENT_IDX);
	queue->virtq.log =
		queue->addresses.flags & VHOST_RING_FLAG_LOG ? connection_dirty_log(connection) : NULL;
	if (rc == 0 && queue->state == QUEUE_STOPPED)
		rc = start(queue, err);
	queue_wake(queue);
	return rc < 0 ? err_prefix(err, "queue %u", queue->index) : 0;
}

struct queue *queue_new(struct connection *connection, uint32_t index)
{
	struct queue *queue = NEW(struct queue);

	queue->connection = connection;
	queue->index = index;
	queue->kick = (struct watch){ .ready = kicked, .fd = -1 };
	queue->publish.run = publish;
	list_push(&connection->queues, &queue->link);
	return queue;
}

void queue_free(struct queue *queue)
{
	ASSERT(queue->state == QUEUE_STOPPED && queue->request_count == 0);
	queue_replace_kick(queue, -1, NULL);
	interrupt_replace(&queue->call, -1, NULL);
	virtq_unmap(&queue->virtq);
	link_remove(&queue->link);
	free(queue);
}
