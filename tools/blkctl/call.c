/* Wraps client_call. A job is started with async=true, and then polled until it ends. */
#include "tools/blkctl/call.h"

#include <stdarg.h>
#include <string.h>

#include "tools/blkctl/meter.h"
#include "tools/blkctl/print.h"
#include "tools/blkctl/teardown.h"

enum {
	PATH_SIZE = 1024 /* ample, because paths hold only checked names */
};

static int deliver(const struct cli *cli, json_t *result, json_t **out)
{
	if (cli->json)
		print_json(result);
	if (out)
		*out = json_incref(result);
	return 0;
}

int call_daemon(struct cli *cli, const char *method, json_t *body, json_t **reply, const char *path_format,
		...)
{
	AUTO_JSON json_t *result = NULL;
	char path[PATH_SIZE];
	va_list args;
	int rc;

	va_start(args, path_format);
	vsnprintf(path, sizeof(path), path_format, args);
	va_end(args);
	rc = client_call(cli->client, method, body, &result, &cli->err, "%s", path);
	return rc < 0 ? rc : deliver(cli, result, reply);
}

/* Each poll waits up to 200 ms in the daemon, which is as often as the progress bar is redrawn. */
static int watch_job(struct cli *cli, json_t **job)
{
	AUTO_METER struct meter meter = { 0 };
	int rc = 0;

	while (rc == 0 && strcmp(reply_text(*job, "state"), "running") == 0) {
		AUTO_JSON json_t *before = *job;
		const json_t *progress = json_object_get(before, "progress");

		meter_show(&meter,
			   json_is_object(progress) ? reply_text(progress, "phase") : cli->command->name,
			   reply_count(progress, "done"), reply_count(progress, "total"),
			   strcmp(reply_text(progress, "unit"), "bytes") == 0);
		*job = NULL;
		rc = client_call(cli->client, teardown_is_pending() ? "DELETE" : "GET", NULL, job, &cli->err,
				 "/v1/jobs/%s?wait=200ms", reply_text(before, "id"));
	}
	return rc;
}

int call_as_job(struct cli *cli, json_t *body, json_t **result, const char *path_format, ...)
{
	AUTO_JSON json_t *job = NULL;
	const json_t *error;
	char path[PATH_SIZE];
	va_list args;
	int rc;

	va_start(args, path_format);
	vsnprintf(path, sizeof(path), path_format, args);
	va_end(args);
	teardown_defer_signal();
	rc = client_call(cli->client, "POST", body, &job, &cli->err, "%s?async=true", path);
	if (rc == 0)
		rc = watch_job(cli, &job);
	if (rc < 0)
		return rc;
	error = json_object_get(job, "error");
	if (json_is_object(error))
		return reply_error(error, &cli->err);
	return deliver(cli, json_object_get(job, "result"), result);
}

void call_add_option(const struct cli *cli, struct buf *path, const char *field)
{
	const json_t *value = json_object_get(cli->options, field);
	AUTO_FREE char *text = NULL;

	if (json_is_real(value))
		text = str_format("%.3fs", json_real_value(value));
	else if (value && !json_is_string(value))
		text = json_dumps(value, JSON_ENCODE_ANY | JSON_COMPACT);
	client_add_query(path, field, text ? text : json_string_value(value));
}
