/* The table of routes, the matching of paths against it, and the parsing of JSON bodies. */
#include "blkd/api/routes.h"

#include <microhttpd.h>
#include <string.h>

#include "base/poll.h"
#include "base/units.h"
#include "blkd/api/handlers.h"

/* The limit on a parsed body: four times what the largest useful one takes, a hot set of 20,000 ranges. */
#define PARSED_BYTES_MAX (16 * MIB)
/* What a ROUTE_WALKS command is charged for its fibers' stacks and the objects that they are reading. */
#define WALK_BYTES (2 * MIB)
enum {
	SEGMENTS_MAX = 8 /* more than any route has, so a longer path matches none */
};

const struct api_route api_routes[] = {
	{ "GET", "/metrics", handle_metrics, ROUTE_READ_TOKEN | ROUTE_PROBE },
	{ "GET", "/v1/health", handle_health, ROUTE_READ_TOKEN | ROUTE_PROBE, TENANT_SCOPED },
	{ "GET", "/v1/status", handle_status, ROUTE_READ_TOKEN | ROUTE_PROBE, TENANT_SCOPED },
	{ "GET", "/v1/events", handle_events, ROUTE_READ_TOKEN | ROUTE_FOLLOWS, TENANT_SCOPED },
	{ "GET", "/v1/volumes", handle_list, ROUTE_READ_TOKEN, TENANT_SCOPED },
	{ "GET", "/v1/volumes/{ref}", handle_info, ROUTE_READ_TOKEN, TENANT_READS },
	{ "PUT", "/v1/volumes/{volume}", handle_create, 0, TENANT_OWNS },
	{ "PATCH", "/v1/volumes/{volume}", handle_configure, 0, TENANT_OWNS },
	{ "DELETE", "/v1/volumes/{ref}", handle_remove, 0, TENANT_OWNS },
	{ "POST", "/v1/remove", handle_remove_many, ROUTE_ASYNC, TENANT_SCOPED },
	{ "POST", "/v1/remove-labelled", handle_remove_labelled, ROUTE_ASYNC | ROUTE_WALKS, TENANT_SCOPED },
	{ "POST", "/v1/volumes/{volume}/resize", handle_resize, 0, TENANT_OWNS },
	{ "POST", "/v1/volumes/{volume}/checkpoint", handle_checkpoint, ROUTE_ASYNC, TENANT_OWNS },
	{ "PUT", "/v1/volumes/{ref}/attachment", handle_attach, 0, TENANT_OWNS },
	{ "DELETE", "/v1/volumes/{ref}/attachment", handle_detach, ROUTE_ASYNC, TENANT_OWNS },
	{ "POST", "/v1/volumes/{volume}/handover", handle_handover, ROUTE_ASYNC, TENANT_OWNS },
	{ "GET", "/v1/volumes/{volume}/snapshots", handle_list, ROUTE_READ_TOKEN, TENANT_READS },
	{ "GET", "/v1/volumes/{volume}/snapshots/{snapshot}", handle_info, ROUTE_READ_TOKEN, TENANT_READS },
	{ "PUT", "/v1/volumes/{volume}/snapshots/{snapshot}", handle_snapshot, 0, TENANT_OWNS },
	{ "DELETE", "/v1/volumes/{volume}/snapshots/{snapshot}", handle_remove, 0, TENANT_OWNS },
	{ "POST", "/v1/volumes/{volume}/snapshots/{snapshot}/rollback", handle_rollback, 0, TENANT_OWNS },
	{ "POST", "/v1/snapshots", handle_snapshot_many, ROUTE_ASYNC, TENANT_SCOPED },
	{ "POST", "/v1/volumes/{ref}/forks", handle_fork, ROUTE_ASYNC, TENANT_READS },
	{ "POST", "/v1/sandboxes/{volume}/reservation", handle_sandbox_reserve, 0, TENANT_OWNS },
	{ "POST", "/v1/sandboxes/{volume}", handle_sandbox_take, ROUTE_ASYNC, TENANT_OWNS },
	{ "POST", "/v1/sandboxes/{ref}/forks", handle_sandbox_fork, ROUTE_ASYNC, TENANT_READS },
	{ "GET", "/v1/sandboxes/{volume}/writer", handle_series_status, ROUTE_READ_TOKEN, TENANT_OWNS },
	{ "PUT", "/v1/sandboxes/{volume}/writer", handle_series_claim, 0, TENANT_OWNS },
	{ "PATCH", "/v1/sandboxes/{volume}/writer", handle_series_set_state, 0, TENANT_OWNS },
	{ "GET", "/v1/volumes/{ref}/hot", handle_hot, ROUTE_READ_TOKEN, TENANT_READS },
	{ "POST", "/v1/volumes/{ref}/hot", handle_hot_add, ROUTE_ASYNC, TENANT_OWNS },
	{ "PUT", "/v1/volumes/{volume}/image", handle_import, ROUTE_UPLOAD, TENANT_OWNS },
	{ "GET", "/v1/volumes/{ref}/image", handle_export, ROUTE_READ_ONLY, TENANT_READS },
	{ "POST", "/v1/volumes/{ref}/instants", handle_instant_open, ROUTE_READ_ONLY, TENANT_READS },
	{ "DELETE", "/v1/volumes/{ref}/instants/{instant}", handle_instant_close, ROUTE_READ_ONLY,
	  TENANT_READS },
	{ "GET", "/v1/volumes/{ref}/extents", handle_extents, ROUTE_READ_TOKEN, TENANT_READS },
	{ "GET", "/v1/volumes/{ref}/diff", handle_diff, ROUTE_READ_TOKEN, TENANT_READS },
	{ "POST", "/v1/volumes/{ref}/verify", handle_verify, ROUTE_ASYNC | ROUTE_READ_ONLY | ROUTE_WALKS,
	  TENANT_READS },
	{ "POST", "/v1/volumes/{ref}/warm", handle_warm, ROUTE_ASYNC | ROUTE_WALKS, TENANT_READS },
	{ "POST", "/v1/volumes/{ref}/evict", handle_evict, ROUTE_ASYNC },
	{ "GET", "/v1/volumes/{ref}/residency", handle_residency, ROUTE_READ_TOKEN },
	{ "GET", "/v1/peer", handle_peer, ROUTE_READ_TOKEN },
	{ "GET", "/v1/tree", handle_tree, ROUTE_READ_TOKEN | ROUTE_WALKS, TENANT_SCOPED },
	{ "POST", "/v1/usage", handle_usage, ROUTE_ASYNC | ROUTE_READ_TOKEN | ROUTE_WALKS, TENANT_SCOPED },
	{ "POST", "/v1/pack", handle_pack, ROUTE_ASYNC | ROUTE_READ_ONLY | ROUTE_WALKS },
	{ "POST", "/v1/gc", handle_gc, ROUTE_ASYNC | ROUTE_WALKS },
	{ "POST", "/v1/copy", handle_copy, ROUTE_ASYNC | ROUTE_READ_ONLY },
	{ "POST", "/v1/drain", handle_drain, ROUTE_ASYNC },
	{ "POST", "/v1/cordon", handle_cordon, 0 },
	{ "POST", "/v1/uncordon", handle_uncordon, 0 },
	{ "GET", "/v1/nodes", handle_nodes, ROUTE_READ_TOKEN | ROUTE_WALKS },
	{ "POST", "/v1/nodes/{node}/recover", handle_recover, ROUTE_ASYNC | ROUTE_WALKS },
	{ "POST", "/v1/nodes/{node}/retire", handle_retire, ROUTE_ASYNC },
	{ "POST", "/v1/rejoin", handle_rejoin, 0 },
	{ "GET", "/v1/jobs", handle_jobs, ROUTE_READ_TOKEN, TENANT_SCOPED },
	{ "GET", "/v1/jobs/{job}", handle_job, ROUTE_READ_TOKEN, TENANT_SCOPED },
	{ "DELETE", "/v1/jobs/{job}", handle_job_cancel, ROUTE_READ_ONLY, TENANT_SCOPED },
	{ 0 },
};

struct segments {
	char *copy;
	char *each[SEGMENTS_MAX];
	size_t count;
};

static void segments_free(struct segments *segments)
{
	free(segments->copy);
}

#define AUTO_SEGMENTS __attribute__((cleanup(segments_free)))

static struct segments split(const char *path)
{
	struct segments out = { .copy = str_dup(path) };

	for (char *rest = out.copy; rest && out.count < SEGMENTS_MAX;)
		out.each[out.count++] = strsep(&rest, "/");
	return out;
}

/* Decodes %XX in place. Returns false, and leaves the text alone, if the result would contain a NUL. */
static bool unescape(char *text)
{
	if (strstr(text, "%00"))
		return false;
	MHD_http_unescape(text);
	return true;
}

void api_add_query(struct api_request *request, const char *name, const char *value)
{
	AUTO_FREE char *plain_name = str_dup(name), *plain_value = str_dup(value ? value : "");
	struct fields *query = &request->query;
	bool is_text = unescape(plain_name) && unescape(plain_value);

	if (is_text && json_object_get(query->object, plain_name))
		field_refuse(query, plain_name, "this parameter is given twice");
	else if (!is_text || json_object_set_new(query->object, plain_name, json_string(plain_value)) < 0)
		field_refuse(query, "the query", "a name or a value is not UTF-8 text");
}

static bool fits(const struct segments *pattern, const struct segments *path)
{
	for (size_t i = 0; i < MIN(pattern->count, path->count); i++)
		if (*pattern->each[i] != '{' && strcmp(pattern->each[i], path->each[i]) != 0)
			return false;
	return pattern->count == path->count;
}

static int take_name(char out[NAME_SIZE], const char *text, const char *kind, struct err *err)
{
	str_copy(out, NAME_SIZE, text);
	return name_check(text, kind, err);
}

static int take_segment(struct api_request *request, const char *pattern, char *text)
{
	struct err *err = &request->err;

	if (*pattern != '{')
		return 0;
	/* Decode only after the split, so that an escaped '/' in a name cannot select another route. */
	unescape(text);
	if (strcmp(pattern, "{ref}") == 0)
		return ref_parse(text, &request->ref, err);
	if (strcmp(pattern, "{volume}") == 0)
		return take_name(request->ref.volume, text, "volume", err);
	if (strcmp(pattern, "{snapshot}") == 0)
		return take_name(request->ref.snapshot, text, "snapshot", err);
	if (strcmp(pattern, "{instant}") == 0)
		return take_name(request->id, text, "instant", err);
	return take_name(request->id, text, strcmp(pattern, "{node}") == 0 ? "node" : "job", err);
}

static int check_tenant(struct api_request *request)
{
	enum tenant_access access = request->route->tenant;

	if (!request->tenant)
		return 0;
	if (access == TENANT_NEVER)
		return err_set(&request->err, -EKEYREVOKED,
			       "%s is for the node's operator, and not for a tenant", request->command);
	if (access == TENANT_SCOPED && !*request->ref.volume)
		return 0;
	return access_check(request->tenant, request->ref.volume, access, &request->err);
}

int api_route(struct api_request *request, const char *method, const char *path)
{
	AUTO_SEGMENTS struct segments given = split(path);
	AUTO_BUF struct buf others = { 0 };
	int rc = 0;

	if (!request->command)
		request->command = str_format("%.16s %.400s", method, path);
	for (const struct api_route *route = api_routes; route->path; route++) {
		AUTO_SEGMENTS struct segments pattern = split(route->path);

		if (!fits(&pattern, &given))
			continue;
		/* HEAD is GET, and the transport leaves out the body. */
		if (strcmp(route->method, strcmp(method, "HEAD") == 0 ? "GET" : method) != 0) {
			buf_printf(&others, "%s%s", others.len ? ", " : "", route->method);
			continue;
		}
		if (request->api->read_only && !(route->flags & (ROUTE_READ_TOKEN | ROUTE_READ_ONLY)))
			return err_set(&request->err, -EKEYREVOKED,
				       "this daemon only reads the store, and so refuses %s",
				       request->command);
		request->route = route;
		for (size_t i = 0; rc == 0 && i < MIN(pattern.count, given.count); i++)
			rc = take_segment(request, pattern.each[i], given.each[i]);
		return rc < 0 ? rc : check_tenant(request);
	}
	if (others.len)
		return err_set(&request->err, -EBADR, "%.200s does not take %.16s; use %s", path, method,
			       (char *)others.data);
	return err_set(&request->err, -EBADRQC, "there is no route %.200s; openapi.yaml lists them", path);
}

struct parsing {
	struct reader in;
	const struct api_account *account;
	bool was_stopped;
};

/* Stops the parser by ending its input when memory runs out, as it does not survive a failed allocation. */
static size_t feed_parser(void *out, size_t room, void *arg)
{
	struct parsing *parsing = arg;
	size_t len = MIN(room, parsing->in.left);

	parsing->was_stopped |=
		parsing->account->overdrawn_at_bytes || parsing->account->json_bytes > PARSED_BYTES_MAX;
	if (parsing->was_stopped)
		return 0;
	memcpy(out, read_span(&parsing->in, len), len);
	return len;
}

static int parse_body(struct api_request *request, const void *body, size_t len)
{
	struct parsing parsing = { reader_of(body, len), &request->account };
	json_error_t error;
	int rc;

	if (len >= 3 && memcmp(body, "\xef\xbb\xbf", 3) == 0)
		read_span(&parsing.in, 3);
	if (parsing.in.left == 0)
		return 0;
	request->body.object = json_load_callback(feed_parser, &parsing, JSON_REJECT_DUPLICATES, &error);
	rc = api_account_check(&request->account, &request->err);
	if (rc < 0)
		return rc;
	if (parsing.was_stopped)
		return err_set(&request->err, -EMSGSIZE,
			       "the body holds too many values: parsed, it takes more than %s",
			       size_text(PARSED_BYTES_MAX).text);
	if (!request->body.object)
		return err_set(&request->err, -EINVAL, "the body is not valid JSON: line %d, column %d: %s",
			       error.line, error.column, error.text);
	if (!json_is_object(request->body.object))
		return err_set(&request->err, -EINVAL, "the body must be a JSON object");
	/*
	 * Claim the parsed size twice more: the handler copies the names in the body, and the reply repeats
	 * them.
	 */
	return api_account_claim(&request->account, 2 * request->account.json_bytes, &request->err);
}

int api_dispatch(struct api_request **request, const void *body, size_t len)
{
	struct api_request *given = *request;
	uint64_t timeout_ns = 0;
	bool as_job = false;
	int rc = api_account_check(&given->account, &given->err);

	if (rc == 0)
		rc = parse_body(given, body, len);
	if (rc < 0)
		return rc;
	given->working_bytes = given->route->flags & ROUTE_WALKS ? WALK_BYTES : 0;
	if (field_duration(&given->query, "timeout", &timeout_ns) && timeout_ns)
		given->deadline_ns = clock_now_ns() + timeout_ns;
	if (given->route->flags & ROUTE_ASYNC)
		field_flag(&given->query, "async", &as_job);
	/* Only a route that changes nothing may lose its reply for lack of memory. A job's is always kept. */
	given->account.json_may_fail = given->route->flags & ROUTE_READ_TOKEN && !as_job;
	return as_job ? api_start_job(request) : given->route->handle(given);
}
