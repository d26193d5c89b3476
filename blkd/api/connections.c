/* One mutex guards a listener's counts and its queue of idle connections. */
#include "blkd/api/connections.h"

#include <pthread.h>
#include <sys/socket.h>

#include "base/check.h"
#include "base/list.h"
#include "base/mem.h"
#include "blkd/api/budget.h"

enum {
	IDLE_MIN = 8 /* never given to commands, so that probes get in even under the smallest budget */
};

enum connection_state {
	CONNECTION_IDLE,
	CONNECTION_WORKING,
	CONNECTION_CLOSING,
};

struct connection {
	struct connections *all;
	struct link link; /* in the idle list, while the connection is idle */
	enum connection_state state;
	int fd;
};

struct connections {
	pthread_mutex_t lock;
	struct list idle;	       /* the one that has been idle longest is first */
	unsigned open_count, open_max; /* these leave out connections that are closing */
	unsigned working_count, working_max;
};

struct connections *connections_new(unsigned max)
{
	struct connections *all = NEW(struct connections);
	unsigned idle = MAX(max / 9, IDLE_MIN); /* one for every eight that work */

	ASSERT(max > idle);
	pthread_mutex_init(&all->lock, NULL);
	all->working_max = max - idle;
	/*
	 * A connection that is closing counts against the HTTP library's limit until its thread has ended. So
	 * start to close idle ones while half of their places are still free.
	 */
	all->open_max = max - idle / 2;
	return all;
}

static void close_longest_idle(struct connections *all)
{
	struct connection *oldest = list_pop(&all->idle, struct connection, link);

	if (!oldest)
		return;
	oldest->state = CONNECTION_CLOSING;
	all->open_count--;
	shutdown(oldest->fd, SHUT_RDWR);
}

struct connection *connection_new(struct connections *all, int fd)
{
	struct connection *connection = NEW(struct connection);

	*connection = (struct connection){ .all = all, .state = CONNECTION_IDLE, .fd = fd };
	api_budget_count_connection(1);
	pthread_mutex_lock(&all->lock);
	if (++all->open_count > all->open_max)
		close_longest_idle(all);
	list_push(&all->idle, &connection->link);
	pthread_mutex_unlock(&all->lock);
	return connection;
}

void connection_free(struct connection *connection)
{
	struct connections *all = connection->all;

	pthread_mutex_lock(&all->lock);
	link_remove(&connection->link);
	all->open_count -= connection->state != CONNECTION_CLOSING;
	all->working_count -= connection->state == CONNECTION_WORKING;
	pthread_mutex_unlock(&all->lock);
	api_budget_count_connection(-1);
	free(connection);
}

int connection_begin_work(struct connection *connection, bool is_probe, struct err *err)
{
	struct connections *all = connection->all;
	int rc = 0;

	pthread_mutex_lock(&all->lock);
	if (connection->state == CONNECTION_CLOSING) {
		rc = err_set(err, -EUSERS, "the connection was closed to make room for a newer one");
	} else if (all->working_count >= all->working_max && !is_probe) {
		rc = err_set(err, -EUSERS, "%u requests are running, which is the limit; try again later",
			     all->working_max);
	} else {
		link_remove(&connection->link);
		connection->state = CONNECTION_WORKING;
		all->working_count++;
	}
	pthread_mutex_unlock(&all->lock);
	return rc;
}

void connection_end_work(struct connection *connection)
{
	struct connections *all = connection->all;

	pthread_mutex_lock(&all->lock);
	if (connection->state == CONNECTION_WORKING) {
		ASSERT(all->working_count > 0);
		connection->state = CONNECTION_IDLE;
		all->working_count--;
		list_push(&all->idle, &connection->link);
	}
	pthread_mutex_unlock(&all->lock);
}
