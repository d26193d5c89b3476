/* Uses every route of a real daemon, rightly and wrongly. http.c checks each reply against openapi.yaml. */
#include <string.h>
#include <sys/stat.h>

#include "base/mem.h"
#include "client/client.h"
#include "tests/api/http.h"
#include "tests/api/spec.h"
#include "tests/rig/temp.h"

static void use_volume_routes(struct node *node)
{
	json_t *item =
		EXPECT(node, 201, "PUT", "/v1/volumes/a", "{'size_bytes': '1M', 'labels': {'team': 'é=1'}}");
	const char *path;

	assert_int_equal(json_integer_at(item, "size_bytes"), MIB);
	assert_string_equal(json_text_at(item, "labels.team"), "é=1");
	item = EXPECT(node, 200, "PATCH", "/v1/volumes/a", "{'iops_limit': 500, 'expires_in_seconds': '2h'}");
	assert_int_equal(json_integer_at(item, "iops_limit"), 500);
	assert_true(strcmp(json_text_at(item, "expires_at"), json_text_at(item, "created_at")) > 0);
	assert_string_equal(json_text_at(item, "labels.team"), "é=1");
	item = EXPECT(node, 200, "POST", "/v1/volumes/a/resize", "{'size_bytes': 2097152}");
	assert_int_equal(json_integer_at(item, "size_bytes"), 2 * MIB);
	path = json_text_at(EXPECT(node, 200, "PUT", "/v1/volumes/a/attachment"), "path");
	assert_string_equal(json_text_at(EXPECT(node, 200, "GET", "/v1/volumes/a"), "attachment.path"), path);
	EXPECT(node, 200, "POST", "/v1/volumes/a/checkpoint");
	EXPECT(node, 200, "DELETE", "/v1/volumes/a/attachment");
	assert_false(path_exists(path));
	item = EXPECT(node, 200, "POST", "/v1/remove-labelled", "{'label': 'team=é=1', 'dry_run': true}");
	assert_string_equal(json_text_at(item, "removed.0"), "a");
	EXPECT(node, 201, "PUT", "/v1/volumes/b/image", "some bytes");
	assert_string_equal(HTTP(node, "GET", "/v1/volumes/b/image").text, "some bytes");
	item = EXPECT(node, 201, "POST", "/v1/volumes/b/instants");
	EXPECT(node, 200, "DELETE", rig_format("/v1/volumes/b/instants/%s", json_text_at(item, "instant")));
	assert_int_equal(json_array_size(json_at(EXPECT(node, 200, "GET", "/v1/volumes"), "items")), 2);
}

static void use_lineage_routes(struct node *node)
{
	json_t *reply = EXPECT(node, 201, "PUT", "/v1/volumes/b/snapshots/one", "{'wait': true}");

	assert_string_equal(json_text_at(reply, "state"), "durable");
	EXPECT(node, 201, "POST", "/v1/snapshots", "{'refs': ['a@two', 'b@two']}");
	assert_string_equal(json_text_at(EXPECT(node, 200, "GET", "/v1/volumes/b/snapshots/two"), "ref"),
			    "b@two");
	assert_string_equal(json_text_at(EXPECT(node, 200, "GET", "/v1/volumes/b/snapshots"), "items.1.ref"),
			    "b@two");
	EXPECT(node, 200, "POST", "/v1/volumes/b/snapshots/one/rollback");
	EXPECT(node, 201, "POST", "/v1/volumes/b%40one/forks", "{'names': ['c'], 'wait': true}");
	assert_contains(HTTP(node, "GET", "/v1/tree?ref=c").text, "\"parent\":\"b@one\"");
	assert_int_equal(
		json_integer_at(EXPECT(node, 200, "GET", "/v1/volumes/c/extents"), "extents.0.offset_bytes"),
		0);
	assert_string_equal(
		json_text_at(EXPECT(node, 200, "GET", "/v1/volumes/a/diff?to=c"), "changes.0.kind"), "data");
	assert_true(json_integer_at(EXPECT(node, 200, "POST", "/v1/volumes/c/verify"), "checked_bytes") > 0);
	EXPECT(node, 200, "DELETE", "/v1/volumes/b/snapshots/two");
	EXPECT(node, 200, "DELETE", "/v1/volumes/b?recursive");
	EXPECT(node, 200, "POST", "/v1/remove", "{'refs': ['a@two', 'a']}");
}

static void use_sandbox_routes(struct node *node)
{
	json_t *reply;

	EXPECT(node, 201, "PUT", "/v1/volumes/ram", "{'size_bytes': '1M', 'ephemeral': true}");
	EXPECT(node, 200, "POST", "/v1/sandboxes/box/reservation");
	EXPECT(node, 201, "POST", "/v1/sandboxes/box",
	       "{'parts': [{'name': 'memory', 'ref': 'ram'}, {'name': 'disk', 'ref': 'c'}], 'wait': true}");
	assert_string_equal(json_text_at(EXPECT(node, 200, "GET", "/v1/volumes/box"), "parts.1.ref"),
			    "box@1.disk");
	EXPECT(node, 200, "POST", "/v1/volumes/box@disk/hot", "{'ranges': [[0, 512]]}");
	reply = EXPECT(node, 201, "POST", "/v1/sandboxes/box/forks", "{'ephemeral': true}");
	reply = EXPECT(node, 200, "GET",
		       rig_format("/v1/volumes/%s/hot", json_text_at(reply, "parts.1.volume")));
	assert_int_equal(json_integer_at(reply, "ranges.0.1"), 4096);
	EXPECT(node, 201, "POST", "/v1/sandboxes/job",
	       "{'parts': [{'name': 'disk', 'ref': 'c'}], 'keep': 1, 'wait': true}");
	assert_true(json_is_null(json_at(EXPECT(node, 200, "GET", "/v1/sandboxes/job/writer"), "writer")));
	EXPECT(node, 200, "PUT", "/v1/sandboxes/job/writer", "{'writer': 'me'}");
	EXPECT(node, 200, "PATCH", "/v1/sandboxes/job/writer", "{'writer': 'me', 'state': 'stopped'}");
	EXPECT(node, 200, "DELETE", "/v1/volumes/job");
}

static void use_fleet_routes(struct node *node)
{
	/* The question is "BKQ1", the verb PEER_HAVE, and an empty list of blocks. */
	struct http_answer answer = HTTP(node, "GET", "/v1/peer?question=424b513100");

	assert_int_equal(answer.status, 200);
	assert_true(json_integer_at(EXPECT(node, 200, "POST", "/v1/volumes/c/evict"), "evicted_bytes") > 0);
	assert_int_equal(json_integer_at(EXPECT(node, 200, "GET", "/v1/volumes/c/residency"), "cached_bytes"),
			 0);
	assert_true(json_integer_at(EXPECT(node, 200, "POST", "/v1/volumes/c/warm"), "fetched_bytes") > 0);
}

static void use_node_routes(struct node *node)
{
	struct node *other = NODE(.store = node->spec.store, .name = "other");
	const char *job =
		json_text_at(EXPECT(node, 202, "POST", "/v1/gc?async=true", "{'dry_run': true}"), "id");

	assert_true(json_is_true(
		json_at(EXPECT(node, 200, "GET", rig_format("/v1/jobs/%s?wait=1m", job)), "result.dry_run")));
	assert_string_equal(
		json_text_at(EXPECT(node, 200, "DELETE", rig_format("/v1/jobs/%s", job)), "state"), "done");
	assert_string_equal(json_text_at(EXPECT(node, 200, "GET", "/v1/jobs"), "jobs.0.id"), job);
	assert_string_equal(json_text_at(EXPECT(node, 200, "POST", "/v1/usage"), "items.0.kind"), "sandbox");
	assert_true(json_is_null(json_at(
		EXPECT(node, 200, "POST", "/v1/usage", "{'label': 'k', 'sort': 'cost'}"), "groups.0.value")));
	EXPECT(node, 200, "POST", "/v1/pack",
	       rig_format("{'key': '%s', 'users': true}",
			  json_text_at(EXPECT(node, 200, "GET", "/v1/volumes/c/extents"), "extents.0.pack")));
	EXPECT(node, 200, "POST", "/v1/gc", "{'grace_seconds': 0}");
	EXPECT(node, 200, "POST", "/v1/copy", rig_format("{'all': true, 'to': '%s'}", store_dir_url()));
	assert_int_equal(json_integer_at(EXPECT(node, 200, "POST", "/v1/drain"), "attachments"), 0);
	assert_true(json_is_true(json_at(EXPECT(other, 200, "POST", "/v1/cordon"), "cordoned")));
	assert_contains(HTTP(node, "GET", "/v1/nodes").text, "\"cordoned\":true");
	EXPECT_ERROR(other, "cordoned", "POST /v1/uncordon", "PUT", "/v1/volumes/c/attachment");
	assert_true(json_is_false(json_at(EXPECT(other, 200, "POST", "/v1/uncordon"), "cordoned")));
	EXPECT(other, 200, "PUT", "/v1/volumes/c/attachment", "{'incoming': true}");
	EXPECT(node, 200, "POST", "/v1/volumes/c/handover", "{'to': 'other'}");
	node_kill(other);
	assert_string_equal(
		json_text_at(EXPECT(node, 200, "POST", "/v1/nodes/other/recover", "{'prefix': 'x'}"), "node"),
		"other");
	assert_int_equal(
		json_integer_at(EXPECT(node, 200, "POST", "/v1/nodes/other/retire"), "released_volumes"), 1);
	assert_string_equal(json_text_at(EXPECT(node, 200, "GET", "/v1/status"), "node"), node->spec.name);
	assert_true(json_is_false(json_at(EXPECT(node, 200, "POST", "/v1/rejoin"), "rejoined")));
	assert_string_equal(json_text_at(EXPECT(node, 200, "GET", "/v1/events?follow=false"), "0.type"),
			    "started");
	assert_string_equal(json_text_at(EXPECT(node, 200, "GET", "/v1/health"), "health"), "ok");
	assert_contains(HTTP(node, "GET", "/metrics").text,
			"\nblkd_io_duration_seconds_bucket{op=\"read\",le=\"+Inf\"} ");
}

static void every_route_answers_as_documented(void)
{
	struct node *node = NODE(.store = store_dir_url());
	json_t *operation;
	size_t i;

	use_volume_routes(node);
	use_lineage_routes(node);
	use_sandbox_routes(node);
	use_fleet_routes(node);
	use_node_routes(node);
	json_array_foreach(spec_operations(), i, operation)
		if (!json_object_get(operation, "succeeded"))
			rig_fail("no test uses %s %s", reply_text(operation, "method"),
				 reply_text(operation, "path"));
}

static const char *example_path(const char *pattern)
{
	char *path = rig_format("%s", pattern);

	for (char *c = path; *c; c++)
		*c = (char)(*c == '{' || *c == '}' ? 'x' : *c);
	return path;
}

/* The refusal lists the names that the route takes. Every route takes `timeout`. */
static void expect_names(struct http_answer refusal, json_t *documented, const char *route)
{
	json_t *left = json_copy(documented);
	char *names;

	assert_int_equal(refusal.status, 400);
	assert_contains(json_text_at(refusal.json, "message"), "\"surprise\"; this route takes ");
	names = rig_format("%s", strstr(json_text_at(refusal.json, "message"), "takes ") + strlen("takes "));
	for (char *name; (name = strsep(&names, ", "));)
		if (json_object_del(left, name) < 0 && !strstr("none timeout", name))
			rig_fail("%s takes %s, which openapi.yaml does not list", route, name);
	if (json_object_size(left))
		rig_fail("%s does not take %s", route, json_object_iter_key(json_object_iter(left)));
	json_decref(left);
}

static void routes_take_exactly_the_documented_fields(void)
{
	struct node *node = NODE();
	json_t *operation;
	size_t i;

	json_array_foreach(spec_operations(), i, operation) {
		const char *method = reply_text(operation, "method"),
			   *path = example_path(reply_text(operation, "path"));
		const char *required = strstr(path, "/diff")   ? "to=a"
				       : strstr(path, "/peer") ? "question=424b513100"
							       : "timeout=0";

		expect_names(HTTP(node, method, rig_format("%s?%s&surprise=1", path, required)),
			     json_at(operation, "query"), path);
		if (strcmp(method, "PUT") != 0 || !strstr(path, "/image"))
			expect_names(
				HTTP(node, method, rig_format("%s?%s", path, required), "{'surprise': 1}"),
				json_at(operation, "body"), path);
	}
}

static void a_repeated_put_succeeds_and_a_conflicting_one_does_not(void)
{
	struct node *node = NODE();
	const char *attach = rig_format("{'path': '%s', 'mode': '0640'}", temp_path("disk.sock"));
	json_t *first = EXPECT(node, 201, "PUT", "/v1/volumes/a", "{'size_bytes': 4096}");
	json_t *again = EXPECT(node, 200, "PUT", "/v1/volumes/a", "{'size_bytes': '4K'}");
	struct stat socket;

	assert_string_equal(json_text_at(first, "id"), json_text_at(again, "id"));
	EXPECT(node, 409, "PUT", "/v1/volumes/a", "{'size_bytes': 8192}");
	EXPECT(node, 409, "PUT", "/v1/volumes/a", "{'size_bytes': 4096, 'durability': 'store'}");
	EXPECT_ERROR(node, "exists", "a", "PUT", "/v1/volumes/a/image", "bytes");

	first = EXPECT(node, 200, "PUT", "/v1/volumes/a/attachment", attach);
	EXPECT(node, 200, "PUT", "/v1/volumes/a/attachment", attach);
	EXPECT(node, 409, "PUT", "/v1/volumes/a/attachment", "{'read_only': true}");
	assert_int_equal(stat(json_text_at(first, "path"), &socket), 0);
	assert_int_equal(socket.st_mode & 0777, 0640);

	first = EXPECT(node, 201, "PUT", "/v1/volumes/a/snapshots/s", "{'labels': {'x': '1', 'y': '2'}}");
	again = EXPECT(node, 200, "PUT", "/v1/volumes/a/snapshots/s",
		       "{'labels': {'y': '2', 'x': '1'}, 'wait': true}");
	assert_string_equal(json_text_at(first, "id"), json_text_at(again, "id"));
	assert_string_equal(json_text_at(again, "state"), "durable");
	EXPECT_ERROR(node, "exists", "other labels", "PUT", "/v1/volumes/a/snapshots/s",
		     "{'labels': {'x': '2'}}");

	first = EXPECT(node, 201, "POST", "/v1/volumes/a@s/forks", "{'count': 3, 'request_id': 'r'}");
	assert_true(json_equal(first, EXPECT(node, 201, "POST", "/v1/volumes/a@s/forks",
					     "{'count': 3, 'request_id': 'r'}")));
	EXPECT_ERROR(node, "busy", "attached", "DELETE", "/v1/volumes/a?recursive=true");
	EXPECT_ERROR(node, "has_snapshots", "snapshot", "DELETE", "/v1/volumes/a?force=true");
}

static void mistakes_are_named(void)
{
	static const char *const cases[][5] = {
		{ "no_route", "/v2/status", "GET", "/v2/status" },
		{ "wrong_method", "use GET, PUT, PATCH, DELETE", "POST", "/v1/volumes/a" },
		{ "not_found", "absent", "GET", "/v1/volumes/absent" },
		{ "not_found", "no job", "GET", "/v1/jobs/1" },
		{ "invalid", "required", "POST", "/v1/remove-labelled" },
		{ "invalid", "KEY=VALUE", "POST", "/v1/remove-labelled", "{'label': ''}" },
		{ "invalid", "KEY=VALUE", "POST", "/v1/remove-labelled", "{'label': 'team'}" },
		{ "invalid", "KEY=VALUE", "POST", "/v1/remove-labelled", "{'label': 'team='}" },
		{ "invalid", "not a valid node name", "GET", "/v1/volumes?owner=" },
		{ "invalid", "refs", "POST", "/v1/copy", "{'to': 'nowhere'}" },
		{ "invalid", "either", "POST", "/v1/copy", "{'to': 'nowhere', 'all': true, 'refs': ['a']}" },
		{ "invalid", "only with follow", "POST", "/v1/copy",
		  "{'to': 'nowhere', 'all': true, 'interval_seconds': 1}" },
		{ "invalid", "unknown field", "POST", "/v1/gc?async=true", "{'dryrun': true}" },
		{ "invalid", "not a valid volume name", "GET", "/v1/volumes/.." },
		{ "invalid", "not a valid volume name", "DELETE", "/v1/volumes/a%00b" },
		{ "invalid", "not a valid volume name", "DELETE", "/v1/volumes/a%2Fattachment" },
		{ "invalid", "not a valid volume name", "GET", "/v1/volumes/%FF%0A" },
		{ "invalid", "not a valid volume name", "PUT", "/v1/volumes/a@b", "{'size_bytes': 512}" },
		{ "invalid", "not UTF-8", "GET", "/v1/volumes?prefix=%FF" },
		{ "invalid", "given twice", "GET", "/v1/volumes?limit=1&limit=2" },
		{ "invalid", "from 1 to 10000", "GET", "/v1/volumes?limit=0" },
		{ "invalid", "not a time", "GET", "/v1/status?timeout=5" },
		{ "invalid", "true or false", "DELETE", "/v1/volumes/a?force=perhaps" },
		{ "invalid", "line 1, column", "PUT", "/v1/volumes/b", "{'size_bytes': " },
		{ "invalid", "duplicate", "PUT", "/v1/volumes/b", "{'size_bytes': 512, 'size_bytes': 1024}" },
		{ "invalid", "JSON object", "PUT", "/v1/volumes/b", "[]" },
		{ "invalid", "size_bytes: this field is required", "PUT", "/v1/volumes/b" },
		{ "invalid", "whole number", "PUT", "/v1/volumes/b", "{'size_bytes': -512}" },
		{ "invalid", "not a size", "PUT", "/v1/volumes/b", "{'size_bytes': 'big'}" },
		{ "invalid", "512", "PUT", "/v1/volumes/b", "{'size_bytes': 1000}" },
		{ "invalid", "64", "PUT", "/v1/volumes/b", "{'size_bytes': '65T'}" },
		{ "invalid", "local or store", "PATCH", "/v1/volumes/a", "{'durability': 'high'}" },
		{ "invalid", "control characters", "PATCH", "/v1/volumes/a", "{'labels': {'a': 'b\\nc=d'}}" },
		{ "invalid", "not a valid key", "PATCH", "/v1/volumes/a", "{'labels': {'a=b': 'c'}}" },
		{ "invalid", "century", "PATCH", "/v1/volumes/a", "{'expires_in_seconds': 1e30}" },
		{ "invalid", "16 hex digits", "PATCH", "/v1/volumes/a", "{'key_id': 'abc'}" },
		{ "wrong_key", "0123456789abcdef", "PATCH", "/v1/volumes/a",
		  "{'key_id': '0123456789abcdef'}" },
		{ "invalid", "absolute", "PUT", "/v1/volumes/a/attachment", "{'path': 'here.sock'}" },
		{ "invalid", "octal", "PUT", "/v1/volumes/a/attachment", "{'mode': '0999'}" },
		{ "fenced", "epoch", "PUT", "/v1/volumes/a/attachment", "{'force': true, 'if_epoch': 99}" },
		{ "invalid", "either", "POST", "/v1/volumes/a/forks", "{'names': ['x'], 'count': 1}" },
		{ "invalid", "named twice", "POST", "/v1/volumes/a/forks", "{'names': ['x', 'x']}" },
		{ "invalid", "from 1 to 10000", "POST", "/v1/volumes/a/forks", "{'count': 10001}" },
		{ "invalid", "VOLUME@NAME", "POST", "/v1/snapshots", "{'refs': ['a']}" },
		{ "invalid", "1 to 32 parts", "POST", "/v1/sandboxes/s", "{'parts': []}" },
		{ "invalid", "an object", "POST", "/v1/sandboxes/s", "{'parts': ['a']}" },
		{ "invalid", "either", "POST", "/v1/sandboxes/s", "{'parts': [{'name': 'd'}]}" },
		{ "invalid", "a letter", "POST", "/v1/sandboxes/s",
		  "{'parts': [{'name': '1', 'ref': 'a'}]}" },
		{ "invalid", "named twice", "POST", "/v1/sandboxes/s",
		  "{'parts': [{'name': 'd', 'ref': 'a'}, {'name': 'd', 'ref': 'a'}]}" },
		{ "not_found", "no disk at /x", "POST", "/v1/sandboxes/s",
		  "{'parts': [{'name': 'd', 'socket': '/x'}]}" },
		{ "not_found", "no disk at /x", "POST", "/v1/sandboxes/s/reservation",
		  "{'parts': [{'name': 'd', 'socket': '/x'}]}" },
		{ "invalid", "keep", "POST", "/v1/sandboxes/s/reservation", "{'writer': 'w'}" },
		{ "superseded", "removed", "POST", "/v1/sandboxes/s/reservation",
		  "{'writer': 'w', 'keep': 1}" },
		{ "invalid", "need it", "POST", "/v1/sandboxes/s",
		  "{'parts': [{'name': 'd', 'ref': 'a'}], 'writer': 'w', 'keep': 1, 'state': 'offered'}" },
		{ "not_found", "no series", "GET", "/v1/sandboxes/s/writer" },
		{ "invalid", "a disk, not a series", "PUT", "/v1/sandboxes/a/writer", "{'writer': 'w'}" },
		{ "invalid", "letters", "PUT", "/v1/sandboxes/s/writer", "{'writer': 'w to=x'}" },
		{ "invalid", "if_latest", "PUT", "/v1/sandboxes/s/writer",
		  "{'writer': 'w', 'incoming': true}" },
		{ "invalid", "the id of", "PATCH", "/v1/sandboxes/s/writer",
		  "{'state': 'ready', 'if_latest': '7'}" },
		{ "invalid", "only a snapshot", "PATCH", "/v1/sandboxes/s/writer",
		  "{'writer': 'w', 'state': 'offered'}" },
		{ "invalid", "not a pack's key", "POST", "/v1/pack", "{'key': '../heads/a'}" },
		{ "exists", "volume a", "POST", "/v1/sandboxes/a/reservation" },
		{ "invalid", "is a disk", "POST", "/v1/sandboxes/a/forks" },
		{ "invalid", "not a part", "POST", "/v1/volumes/a/hot" },
		{ "invalid", "pairs", "POST", "/v1/volumes/a/hot", "{'ranges': [[-1, 1]]}" },
	};
	struct node *node = NODE();

	EXPECT(node, 201, "PUT", "/v1/volumes/a", "\xef\xbb\xbf{'size_bytes': 512}\r\n");
	for (size_t i = 0; i < ARRAY_LEN(cases); i++)
		EXPECT_ERROR(node, cases[i][0], cases[i][1], cases[i][2], cases[i][3], cases[i][4]);
	EXPECT_ERROR(node, "invalid", "limit of 767", "PATCH", "/v1/volumes/a",
		     rig_format("{'labels': {'a': '%0765d'}}", 0));
	EXPECT(node, 200, "PATCH", "/v1/volumes/a", rig_format("{'labels': {'a': '%0764d'}}", 0));
	assert_int_equal(json_array_size(json_at(EXPECT(node, 200, "GET", "/v1/volumes"), "items")), 1);
}

/* The names of all pages, each followed by a space. */
static const char *names_by_pages(struct node *node, const char *query, size_t page_len)
{
	const char *names = "", *after = "";

	do {
		json_t *page = EXPECT(node, 200, "GET",
				      rig_format("/v1/volumes%s%slimit=%zu%s%s", query,
						 strchr(query, '?') ? "&" : "?", page_len,
						 *after ? "&after=" : "", after));
		json_t *item;
		size_t i;

		assert_true(json_array_size(json_at(page, "items")) <= page_len);
		json_array_foreach(json_at(page, "items"), i, item)
			names = rig_format("%s%s ", names, json_text_at(item, "ref"));
		after = reply_text(page, "next");
	} while (*after);
	return names;
}

static void pages_join_up_to_the_whole_list(void)
{
	struct node *node = NODE(.store = store_dir_url()), *other = NODE(.store = node->spec.store);

	EXPECT(other, 201, "PUT", "/v1/volumes/m", "{'size_bytes': 512}");
	EXPECT(other, 201, "POST", "/v1/volumes/m/forks", "{'names': ['a', 'a.b', 'x2'], 'wait': true}");
	EXPECT(node, 201, "POST", "/v1/volumes/m/forks",
	       "{'names': ['a-b', 'x1', 'Z'], 'labels': {'k': 'v w'}}");
	for (const char *name = "rpq"; *name; name++)
		EXPECT(node, 201, "PUT", rig_format("/v1/volumes/Z/snapshots/%c", *name));
	for (size_t page_len = 1; page_len <= 8; page_len *= 2) {
		assert_string_equal(names_by_pages(node, "", page_len), "Z a a-b a.b m x1 x2 ");
		assert_string_equal(names_by_pages(node, "?prefix=a", page_len), "a a-b a.b ");
		assert_string_equal(names_by_pages(node, "?label=k", page_len), "Z a-b x1 ");
		assert_string_equal(names_by_pages(node, "?label=k%3Dv+w&prefix=x", page_len), "x1 ");
		assert_string_equal(names_by_pages(node, "?label=k%3Dv", page_len), "");
		assert_string_equal(names_by_pages(node, "/Z/snapshots", page_len), "Z@p Z@q Z@r ");
	}
	assert_string_equal(names_by_pages(node, "?prefix=..%2F%20", 8), "");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(every_route_answers_as_documented),
		rig_test(routes_take_exactly_the_documented_fields),
		rig_test(a_repeated_put_succeeds_and_a_conflicting_one_does_not),
		rig_test(mistakes_are_named),
		rig_test(pages_join_up_to_the_whole_list),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
