/*
 * Each connection has a thread. A body is copied only by the kernel: a PUT's is received into the next free
 * bytes of one arena, and a GET's is sent from there. Requests take turns on the link a slice at a time, as
 * TCP connections share one.
 */
#include "tests/objstore/memory_store.h"

#include <arpa/inet.h>
#include <inttypes.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "base/check.h"
#include "base/list.h"
#include "base/mem.h"
#include "base/poll.h"
#include "base/table.h"
#include "objstore/store.h"
#include "tests/objstore/message.h"
#include "tests/rig/rig.h"

#define BUCKET "memory"
/* Smaller slices would share the link more evenly, but each costs a sleep. */
#define SLICE_BYTES (512 * KIB)
enum {
	BACKLOG = 1024
};

struct object {
	struct table_link by_key;
	struct link listed;
	char key[STORE_KEY_MAX];
	char etag[24]; /* with its quotes */
	time_t modified;
	struct iovec body;
};

struct connection {
	struct memory_store *store;
	pthread_t thread;
	int fd;
	bool has_ended;
};

struct memory_store {
	struct memory_store_link link;
	struct s3_site site;
	int listener;
	pthread_t acceptor;
	uint8_t *arena;
	size_t arena_bytes;

	pthread_mutex_t lock; /* guards all below */
	VEC(struct connection *) connections;
	struct table by_key;
	struct list objects;
	size_t used_bytes;
	uint64_t requests;
	uint64_t up_free_ns, down_free_ns; /* when the link will have carried what it has been given */
};

/* A reply's body is its own, or else a part of an object. */
struct reply {
	struct message message;
	const uint8_t *data;
	size_t len;
};

static void sleep_until(uint64_t at_ns)
{
	struct timespec at = { (time_t)(at_ns / NS_PER_S), (long)(at_ns % NS_PER_S) };

	while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &at, NULL) == EINTR)
		continue;
}

/* Waits until one direction of the link has carried len more bytes. */
static void carry(struct memory_store *store, uint64_t *free_ns, size_t len)
{
	uint64_t now_ns = clock_now_ns(), until_ns;

	if (!store->link.bytes_per_s)
		return;
	pthread_mutex_lock(&store->lock);
	until_ns = *free_ns = MAX(*free_ns, now_ns) + len * NS_PER_S / store->link.bytes_per_s;
	pthread_mutex_unlock(&store->lock);
	sleep_until(until_ns);
}

static struct object *object_find(const struct memory_store *store, const char *key)
{
	table_each(object, &store->by_key, hash_str(key), struct object, by_key) {
		if (strcmp(object->key, key) == 0)
			return object;
	}
	return NULL;
}

static void object_remove(struct memory_store *store, struct object *object)
{
	if (!object)
		return;
	table_remove(&store->by_key, &object->by_key);
	link_remove(&object->listed);
	free(object);
}

static void put(struct memory_store *store, const char *key, const struct message *request, struct iovec body,
		struct reply *reply)
{
	struct header_value if_match = message_header(request, "If-Match");
	struct object *old = object_find(store, key), *object;

	if (old ? *message_header(request, "If-None-Match").text ||
			    (*if_match.text && strcmp(if_match.text, old->etag) != 0)
		: *if_match.text) {
		message_fault(&reply->message, old ? 412 : 404, old ? "PreconditionFailed" : "NoSuchKey");
		return;
	}
	object_remove(store, old);
	object = NEW(struct object);
	*object = (struct object){ .modified = time(NULL), .body = body };
	STR_SET(object->key, key);
	snprintf(object->etag, sizeof(object->etag), "\"%" PRIx64 "\"", store->requests);
	table_add(&store->by_key, &object->by_key, hash_str(key));
	list_push(&store->objects, &object->listed);
	message_answer(&reply->message, 200, NULL, NULL);
	buf_printf(&reply->message.headers, "ETag: %s\r\n", object->etag);
}

static void get(const struct object *object, const struct message *request, struct reply *reply)
{
	size_t first = 0, last = SIZE_MAX - 1;
	bool is_range = sscanf(message_header(request, "Range").text, "bytes=%zu-%zu", &first, &last) == 2;

	if (!object || (is_range && first >= object->body.iov_len)) {
		message_fault(&reply->message, object ? 416 : 404, object ? "InvalidRange" : "NoSuchKey");
		return;
	}
	reply->data = (const uint8_t *)object->body.iov_base + first;
	reply->len = MIN(last + 1, object->body.iov_len) - first;
	message_answer(&reply->message, is_range ? 206 : 200, NULL, NULL);
	buf_printf(&reply->message.headers, "ETag: %s\r\n", object->etag);
	if (is_range)
		buf_printf(&reply->message.headers, "Content-Range: bytes %zu-%zu/%zu\r\n", first,
			   first + reply->len - 1, object->body.iov_len);
}

/* Lists everything in one page. Of the characters in a key, only the slash is escaped in a query. */
static void list(const struct memory_store *store, const char *query, struct reply *reply)
{
	const char *at = strstr(query, "prefix=");
	struct buf *body = &reply->message.body;
	char prefix[STORE_KEY_MAX] = "", modified[32];
	size_t len = 0;

	for (at = at ? at + strlen("prefix=") : ""; *at && *at != '&' && len + 1 < sizeof(prefix);
	     at += *at == '%' ? 3 : 1)
		prefix[len++] = (char)(*at == '%' ? '/' : *at);
	message_answer(&reply->message, 200, NULL, "<ListBucketResult><IsTruncated>false</IsTruncated>");
	list_each(object, &store->objects, struct object, listed) {
		if (!str_starts(object->key, prefix))
			continue;
		strftime(modified, sizeof(modified), "%FT%TZ",
			 gmtime_r(&object->modified, &(struct tm){ 0 }));
		buf_printf(body,
			   "<Contents><Key>%s</Key><Size>%zu</Size><LastModified>%s</LastModified>"
			   "<ETag>%s</ETag></Contents>",
			   object->key, object->body.iov_len, modified, object->etag);
	}
	buf_printf(body, "</ListBucketResult>");
}

static void answer(struct memory_store *store, const struct message *request, struct iovec body,
		   struct reply *reply)
{
	char method[8] = "", path[1024] = "";
	const char *key = path + strlen("/" BUCKET "/");

	sscanf((const char *)request->headers.data, "%7s %1023s", method, path);
	pthread_mutex_lock(&store->lock);
	store->requests++;
	if (!str_starts(path, "/" BUCKET "/")) {
		message_fault(&reply->message, 404, "NoSuchBucket");
	} else if (*key == '?') {
		list(store, key, reply);
	} else if (strcmp(method, "PUT") == 0) {
		put(store, key, request, body, reply);
	} else if (strcmp(method, "DELETE") == 0) {
		object_remove(store, object_find(store, key));
		message_answer(&reply->message, 200, NULL, NULL);
	} else {
		get(object_find(store, key), request, reply);
	}
	pthread_mutex_unlock(&store->lock);
}

static bool send_reply(const struct connection *connection, const struct reply *reply)
{
	struct memory_store *store = connection->store;
	struct message head = { .headers = reply->message.headers, .body.len = reply->len };
	bool is_sent;

	if (!reply->data)
		return message_send(connection->fd, &reply->message, reply->message.body.len);
	is_sent = message_send(connection->fd, &head, 0);
	for (size_t done = 0, len; is_sent && done < reply->len; done += len) {
		len = MIN(reply->len - done, SLICE_BYTES);
		carry(store, &store->down_free_ns, len);
		is_sent = send(connection->fd, reply->data + done, len, MSG_NOSIGNAL) == (ssize_t)len;
	}
	return is_sent;
}

static bool receive_body(struct memory_store *store, FILE *in, struct iovec *body)
{
	pthread_mutex_lock(&store->lock);
	/* The caller has asked for too little room. */
	ASSERT(range_fits(store->used_bytes, body->iov_len, store->arena_bytes));
	body->iov_base = store->arena + store->used_bytes;
	store->used_bytes += body->iov_len;
	pthread_mutex_unlock(&store->lock);
	if (fread(body->iov_base, 1, body->iov_len, in) != body->iov_len)
		return false;
	for (size_t done = 0; done < body->iov_len; done += SLICE_BYTES)
		carry(store, &store->up_free_ns, MIN(body->iov_len - done, SLICE_BYTES));
	return true;
}

static bool serve_one(const struct connection *connection, FILE *in)
{
	struct memory_store *store = connection->store;
	struct message request = { 0 };
	struct reply reply = { 0 };
	struct iovec body;
	bool is_open = message_read_headers(in, &request, &body.iov_len) && receive_body(store, in, &body);

	if (is_open) {
		sleep_until(clock_now_ns() + store->link.latency_ns);
		answer(store, &request, body, &reply);
		is_open = send_reply(connection, &reply);
	}
	message_free(&reply.message);
	message_free(&request);
	return is_open;
}

static void *connection_main(void *arg)
{
	struct connection *connection = arg;
	FILE *in = fdopen(connection->fd, "r");

	ASSERT(in);
	while (serve_one(connection, in))
		continue;
	pthread_mutex_lock(&connection->store->lock);
	connection->has_ended = true;
	pthread_mutex_unlock(&connection->store->lock);
	fclose(in);
	return NULL;
}

static void *acceptor_main(void *arg)
{
	struct memory_store *store = arg;

	for (int fd; (fd = accept4(store->listener, NULL, NULL, SOCK_CLOEXEC)) >= 0 || errno != EINVAL;) {
		struct connection *connection;

		if (fd < 0)
			continue;
		setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
		connection = NEW(struct connection);
		*connection = (struct connection){ .store = store, .fd = fd };
		pthread_mutex_lock(&store->lock);
		vec_push(&store->connections, connection);
		pthread_mutex_unlock(&store->lock);
		ASSERT(pthread_create(&connection->thread, NULL, connection_main, connection) == 0);
	}
	return NULL;
}

/* A child process does not get the arena, or each fork would be slow and make every page fault again. */
static uint8_t *map_arena(size_t bytes)
{
	uint8_t *arena = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (arena == MAP_FAILED)
		rig_fail("cannot map the store's memory: %s", strerror(errno));
	madvise(arena, bytes, MADV_DONTFORK);
	madvise(arena, bytes, MADV_HUGEPAGE);
	mem_prefault(arena, bytes);
	return arena;
}

struct memory_store *memory_store_start(struct memory_store_link link, size_t room_bytes)
{
	struct memory_store *store = NEW(struct memory_store);
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };

	store->link = link;
	store->arena = map_arena(room_bytes);
	store->arena_bytes = room_bytes;
	store->listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (bind(store->listener, (struct sockaddr *)&address, sizeof(address)) < 0 ||
	    getsockname(store->listener, (struct sockaddr *)&address, &(socklen_t){ sizeof(address) }) < 0 ||
	    listen(store->listener, BACKLOG) < 0)
		rig_fail("the store cannot listen: %s", strerror(errno));
	store->site = (struct s3_site){
		.url = "s3://" BUCKET "/",
		.env = list_join(
			LIST("AWS_ACCESS_KEY_ID=" S3_TEST_KEY_ID, "AWS_SECRET_ACCESS_KEY=" S3_TEST_SECRET,
			     "AWS_REGION=us-east-1",
			     rig_format("AWS_ENDPOINT_URL=http://127.0.0.1:%u", ntohs(address.sin_port))),
			NULL),
		.bucket = BUCKET,
		.prefix = "",
		.port = ntohs(address.sin_port),
	};
	pthread_mutex_init(&store->lock, NULL);
	ASSERT(pthread_create(&store->acceptor, NULL, acceptor_main, store) == 0);
	return store;
}

void memory_store_empty(struct memory_store *store)
{
	pthread_mutex_lock(&store->lock);
	list_each(object, &store->objects, struct object, listed)
		object_remove(store, object);
	store->used_bytes = 0;
	pthread_mutex_unlock(&store->lock);
}

void memory_store_stop(struct memory_store *store)
{
	shutdown(store->listener, SHUT_RD);
	pthread_join(store->acceptor, NULL);
	close(store->listener);
	for (size_t i = 0; i < store->connections.len; i++) {
		struct connection *connection = store->connections.items[i];

		pthread_mutex_lock(&store->lock);
		if (!connection->has_ended)
			shutdown(connection->fd, SHUT_RDWR);
		pthread_mutex_unlock(&store->lock);
		pthread_join(connection->thread, NULL);
		free(connection);
	}
	memory_store_empty(store);
	munmap(store->arena, store->arena_bytes);
	table_free(&store->by_key);
	free(store->connections.items);
	free(store);
}

struct s3_site memory_store_site(const struct memory_store *store)
{
	return store->site;
}

uint64_t memory_store_requests(struct memory_store *store)
{
	uint64_t requests;

	pthread_mutex_lock(&store->lock);
	requests = store->requests;
	pthread_mutex_unlock(&store->lock);
	return requests;
}
