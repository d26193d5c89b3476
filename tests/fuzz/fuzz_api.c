/*
 * API requests, from the request line on, against a real node in a scratch folder: routing, queries, JSON
 * bodies and sparse streams. An input is "METHOD PATH?QUERY\nBODY".
 */
#include <pthread.h>
#include <semaphore.h>
#include <string.h>

#include "base/check.h"
#include "base/diag.h"
#include "base/poll.h"
#include "blkd/api/render.h"
#include "blkd/api/routes.h"
#include "tests/rig/temp.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

#define TIMEOUT_NS (200 * NS_PER_MS)

static struct keyring keyring;
static struct api api = { .keyring = &keyring };
static struct node_config config = {
	.name = "fuzz", .keyring = &keyring, .cache_bytes = 64 * MIB, .map_memory_bytes = 64 * MIB
};
static const char *cache_path, *meta_path;
static sem_t opened;

static void open_node(void *arg)
{
	struct disk_config disk = { .path = cache_path, .size_bytes = config.cache_bytes };
	struct err err;

	(void)arg;
	ASSERT(store_open(api.loop, &(struct store_config){ .url = config.store_url }, &config.store, &err) ==
	       0);
	ASSERT(disk_open(api.loop, &disk, &config.disk, &err) == 0);
	ASSERT(meta_open(api.loop, meta_path, &config.meta, &err) == 0);
	ASSERT(node_open(&config, &api.node, &err) == 0);
	sem_post(&opened);
}

static void *run_loop(void *arg)
{
	ASSERT(loop_new(&api.loop, NULL) == 0);
	fiber_start(api.loop, open_node, NULL);
	loop_run(api.loop);
	return arg;
}

/*
 * False if the input could attach a socket outside the scratch folder, copy to another store, or start a job
 * or a cordon that outlives it.
 */
static bool stays_inside(const struct api_request *request, const char *body, size_t len)
{
	return !json_object_get(request->query.object, "async") &&
	       strcmp(request->route->path, "/v1/cordon") != 0 &&
	       strcmp(request->route->path, "/v1/copy") != 0 &&
	       !(strstr(request->route->path, "attachment") && memchr(body, '\\', len)) &&
	       !(strstr(request->route->path, "attachment") && memchr(body, '/', len));
}

static int use_stream(struct api_request *request, const char *body, size_t len)
{
	static char out[64 * KIB];
	int rc = 0;

	if (request->stream->produce)
		return (int)MIN(request->stream->produce(request, out, sizeof(out)), 0);
	for (size_t done = 0, step = 1; rc == 0 && done < len; done += step, step = step * 3 + 1)
		rc = request->stream->consume(request, body + done, MIN(step, len - done));
	return rc < 0 ? rc : request->stream->finish(request);
}

static void serve(char *line, const char *body, size_t len)
{
	struct api_request *request = api_request_new(&api);
	const char *method = strsep(&line, " "), *path = line ? strsep(&line, "?") : "";
	int rc;

	for (char *value; (value = strsep(&line, "&"));) {
		const char *name = strsep(&value, "=");

		if (strcmp(name, "timeout") != 0)
			api_add_query(request, name, value);
	}
	request->deadline_ns = clock_now_ns() + TIMEOUT_NS;
	rc = api_route(request, method, path);
	if (rc == 0 && stays_inside(request, body, len)) {
		rc = api_dispatch(&request, body, request->route->flags & ROUTE_UPLOAD ? 0 : len);
		if (rc == 0 && request->stream)
			rc = use_stream(request, body, len);
		ASSERT(rc < 0 || request->reply || request->text.len || request->stream);
	}
	if (rc < 0) {
		AUTO_JSON json_t *error = render_error(&request->err);

		ASSERT(error && *request->err.text);
	}
	api_request_free(request);
}

static void start_node(void)
{
	const char *dir = temp_dir(), *size = "{\"size_bytes\": 65536}";
	char create[] = "PUT /v1/volumes/a", snapshot[] = "PUT /v1/volumes/a/snapshots/s";
	pthread_t thread;

	diag_configure(DIAG_SILENT, false);
	config.socket_dir = dir;
	config.store_url = str_format("file://%s/store", dir);
	cache_path = str_format("%s/cache", dir);
	meta_path = str_format("%s/meta", dir);
	sem_init(&opened, 0, 0);
	ASSERT(pthread_create(&thread, NULL, run_loop, NULL) == 0);
	while (sem_wait(&opened) < 0)
		continue;
	serve(create, size, strlen(size));
	serve(snapshot, "", 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	const uint8_t *newline = memchr(data, '\n', len);
	size_t line_len = newline ? (size_t)(newline - data) + 1 : len;
	AUTO_FREE char *line = strndup((const char *)data, line_len - (newline != NULL));

	if (!config.socket_dir)
		start_node();
	serve(line, (const char *)data + line_len, len - line_len);
	return 0;
}
