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
	enum connection_work work; /* while it is working */
	int fd;
	struct connection_load *load;
};

struct connections {
	pthread_mutex_t lock;
	struct list idle;	       /* the one that has been idle longest is first */
	unsigned open_count, open_max; /* these leave out connections that are closing */
	unsigned working_count, working_max;
	unsigned following_count;
	unsigned max;
	struct connection_load rest; /* of the connections that have no load of their own */
};

struct connections *connections_new(unsigned max)
{
	struct connections *all = NEW(struct connections);
	unsigned idle = MAX(max / 9, IDLE_MIN); /* one for every eight that work */

	ASSERT(max > idle);
	pthread_mutex_init(&all->lock, NULL);
	all->max = max;
	all->working_max = max - idle;
	/*
	 * A connection that is closing counts against the HTTP library's limit until its thread has ended. So
	 * start to close idle ones while half of their places are still free.
	 */
	all->open_max = max - idle / 2;
	return all;
}

unsigned connections_max(const struct connections *all)
{
	return all->max;
}

/* Adds the connection to the counts that its state belongs in, or with -1 takes it out of them. */
static void count(const struct connection *connection, int change)
{
	unsigned open = connection->state != CONNECTION_CLOSING ? (unsigned)change : 0;
	unsigned working = connection->state == CONNECTION_WORKING ? (unsigned)change : 0;

	connection->all->open_count += open;
	connection->load->open += open;
	connection->all->working_count += working;
	connection->load->working += working;
	if (connection->work == CONNECTION_FOLLOWS) {
		connection->all->following_count += working;
		connection->load->following += working;
	}
}

static void set_state(struct connection *connection, enum connection_state state)
{
	count(connection, -1);
	link_remove(&connection->link);
	connection->state = state;
	if (state == CONNECTION_IDLE)
		list_push(&connection->all->idle, &connection->link);
	count(connection, 1);
}

static void close_longest_idle(struct connections *all)
{
	struct connection *chosen = NULL;

	list_each(connection, &all->idle, struct connection, link)
		if (!chosen || connection->load->open > chosen->load->open)
			chosen = connection;
	if (!chosen)
		return;
	set_state(chosen, CONNECTION_CLOSING);
	shutdown(chosen->fd, SHUT_RDWR);
}

struct connection *connection_new(struct connections *all, int fd, struct connection_load *load)
{
	struct connection *connection = NEW(struct connection);

	*connection = (struct connection){
		.all = all, .state = CONNECTION_IDLE, .fd = fd, .load = load ? load : &all->rest
	};
	api_budget_count_connection(1);
	pthread_mutex_lock(&all->lock);
	count(connection, 1);
	if (all->open_count > all->open_max)
		close_longest_idle(all);
	list_push(&all->idle, &connection->link);
	pthread_mutex_unlock(&all->lock);
	return connection;
}

void connection_set_load(struct connection *connection, struct connection_load *load)
{
	struct connections *all = connection->all;

	pthread_mutex_lock(&all->lock);
	count(connection, -1);
	connection->load = load ? load : &all->rest;
	count(connection, 1);
	pthread_mutex_unlock(&all->lock);
}

void connection_free(struct connection *connection)
{
	struct connections *all = connection->all;

	pthread_mutex_lock(&all->lock);
	link_remove(&connection->link);
	count(connection, -1);
	pthread_mutex_unlock(&all->lock);
	api_budget_count_connection(-1);
	free(connection);
}

static bool may_follow(const struct connection *connection)
{
	const struct connections *all = connection->all;
	unsigned max = all->working_max / 2;

	return connection->load == &all->rest
		       ? all->following_count < max
		       : load_has_room(connection->load->following, all->following_count, max);
}

int connection_begin_work(struct connection *connection, enum connection_work work, struct err *err)
{
	struct connections *all = connection->all;
	int rc = 0;

	pthread_mutex_lock(&all->lock);
	if (connection->state == CONNECTION_CLOSING) {
		rc = err_set(err, -EUSERS, "the connection was closed to make room for a newer one");
	} else if (work == CONNECTION_FOLLOWS && !may_follow(connection)) {
		rc = err_set(err, -EUSERS, "too many clients follow the events; end one, or try again later");
	} else if (connection->load != &all->rest &&
		   !load_has_room(connection->load->working, all->working_count, all->working_max)) {
		rc = err_set(err, -EUSERS,
			     "you have %u requests running, which is your share for now; try again later",
			     connection->load->working);
	} else if (all->working_count >= all->working_max && work != CONNECTION_PROBES) {
		rc = err_set(err, -EUSERS, "%u requests are running, which is the limit; try again later",
			     all->working_max);
	} else {
		connection->work = work;
		set_state(connection, CONNECTION_WORKING);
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
		set_state(connection, CONNECTION_IDLE);
	}
	pthread_mutex_unlock(&all->lock);
}
