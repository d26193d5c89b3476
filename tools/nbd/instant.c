/* An instant, read through the API. Each request borrows a connection from a pool, which grows as needed. */
#include <pthread.h>
#include <unistd.h>

#include "base/list.h"
#include "base/mem.h"
#include "tools/nbd/backend.h"

struct connection {
	struct link link;
	struct disk_reader *reader;
};

struct instant_backend {
	struct backend backend;
	const struct client *api;
	const struct ref_name *ref;
	const struct disk_instant *instant;
	pthread_mutex_t lock;
	struct list idle;
};

static struct connection *borrow(struct backend *backend)
{
	struct instant_backend *pool = container_of(backend, struct instant_backend, backend);
	struct connection *connection;

	pthread_mutex_lock(&pool->lock);
	connection = list_pop(&pool->idle, struct connection, link);
	pthread_mutex_unlock(&pool->lock);
	if (connection)
		return connection;
	connection = NEW(struct connection);
	connection->reader = disk_reader_join(client_clone(pool->api), pool->ref, pool->instant);
	return connection;
}

static void give_back(struct backend *backend, struct connection *connection)
{
	struct instant_backend *pool = container_of(backend, struct instant_backend, backend);

	pthread_mutex_lock(&pool->lock);
	list_push_front(&pool->idle, &connection->link);
	pthread_mutex_unlock(&pool->lock);
}

/* If the call failed because the daemon is away or busy, this pauses and returns true. */
static bool pause_to_retry(int rc)
{
	if (rc != -ECONNREFUSED && rc != -ECONNRESET && rc != -ESHUTDOWN && rc != -EUSERS)
		return false;
	usleep(BACKEND_RETRY_US);
	return true;
}

static int instant_read(struct backend *backend, uint64_t offset_bytes, void *out, size_t len,
			struct err *err)
{
	struct connection *connection = borrow(backend);
	int rc;

	do
		rc = disk_reader_read(connection->reader, offset_bytes, out, len, err);
	while (pause_to_retry(rc));
	give_back(backend, connection);
	return rc;
}

static int instant_extents(struct backend *backend, const struct extent_query *query, struct err *err)
{
	struct connection *connection = borrow(backend);
	int rc;

	do
		rc = disk_reader_extents(connection->reader, query, err);
	while (pause_to_retry(rc));
	give_back(backend, connection);
	return rc;
}

int instant_backend_open(const struct client *api, const struct ref_name *ref,
			 const struct disk_instant *instant, struct backend **out, struct err *err)
{
	struct instant_backend *pool = NEW(struct instant_backend);
	struct connection *first;
	int rc;

	*pool = (struct instant_backend){
		.backend = { .size_bytes = instant->size_bytes,
			     .read = instant_read,
			     .extents = instant_extents },
		.api = api,
		.ref = ref,
		.instant = instant,
		.lock = PTHREAD_MUTEX_INITIALIZER,
	};
	*out = &pool->backend;
	/* This call also starts libcurl while there is only one thread, as versions before 7.84 need. */
	first = borrow(*out);
	rc = disk_reader_check(first->reader, err);
	give_back(*out, first);
	return rc;
}
