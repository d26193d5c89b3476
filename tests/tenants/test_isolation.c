/*
 * Goes through every operation of docs/openapi.yaml as the tenant acme, beside the volumes of the tenant zeta
 * and of the operator, and shows that acme can neither see, read nor change them. cover.h says what a new
 * route or field needs.
 */
#include <string.h>

#include "base/checksum.h"
#include "base/mem.h"
#include "client/client.h"
#include "tests/api/spec.h"
#include "tests/dedup/disks.h"
#include "tests/tenants/cover.h"
#include "tests/tenants/site.h"

static struct {
	struct site *site;
	bool by_token;
	json_t *words;	 /* what $DIR and the like stand for */
	json_t *secrets; /* texts that no reply to acme may have, unless its request had them */
} world;

static const char *replace(const char *text, const char *old, const char *new)
{
	const char *done = "";

	for (const char *at; text && (at = strstr(text, old)); text = at + strlen(old))
		done = rig_format("%s%.*s%s", done, (int)(at - text), text, new);
	return text ? rig_format("%s%s", done, text) : NULL;
}

static const char *expand(const char *text)
{
	const char *word;
	json_t *value;

	json_object_foreach(world.words, word, value)
		text = replace(text, word, json_string_value(value));
	return text;
}

static void define(const char *word, json_t *reply, const char *member, bool is_secret)
{
	json_object_set(world.words, word, json_at(reply, member));
	if (is_secret)
		json_array_append(world.secrets, json_at(reply, member));
}

static const char *route_of(const json_t *operation)
{
	return rig_format("%s %s", reply_text(operation, "method"), reply_text(operation, "path"));
}

static struct http_answer ask_as_acme(const char *route, const char *path, const char *body)
{
	struct http_call call = { rig_format("%.*s", (int)strcspn(route, " "), route), expand(path),
				  expand(body), .origin = world.by_token ? world.site->origin : NULL,
				  .token = world.by_token ? "acme-token" : NULL };
	struct http_answer answer = http_ask(world.site->acme, call);
	json_t *secret;
	size_t i;

	json_array_foreach(world.secrets, i, secret) {
		const char *text = json_string_value(secret);

		if (memmem(answer.text, answer.len, text, strlen(text)) && !strstr(call.path, text) &&
		    !(call.body && strstr(call.body, text)))
			rig_fail("%s %s shows %s: %.2000s", call.method, call.path, text, answer.text);
	}
	return answer;
}

/* A status of 0 stands for any success. */
static void expect_status(const char *route, const char *what, struct http_answer answer, long status)
{
	if (status ? answer.status != status : answer.status / 100 != 2)
		rig_fail("%s, with %s: expected %ld, got %ld %.700s", route, what, status ? status : 200,
			 answer.status, answer.text);
}

static void expect_alike(const char *route, const char *path, const char *body, const char *theirs,
			 const char *missing, long status)
{
	const char *values[] = { expand(theirs), expand(missing) }, *texts[2];

	for (size_t i = 0; i < 2; i++) {
		struct http_answer answer = ask_as_acme(route, replace(path, "VALUE", values[i]),
							replace(body, "VALUE", values[i]));

		expect_status(route, values[i], answer, status);
		texts[i] = replace(answer.text, values[i], "VALUE");
	}
	assert_string_equal(texts[0], texts[1]);
}

/* The route's path, in which VALUE stands for the volume's name. */
static const char *path_of(const struct covered_route *route)
{
	const char *path = strchr(route->route, ' ') + 1, *subject = route->subject ? route->subject : "";
	const char *ref = rig_format("VALUE%s", subject + strcspn(subject, "@"));

	path = replace(replace(path, "{ref}", ref), "{volume}", ref);
	path = replace(replace(path, "{snapshot}", "snap"), "{node}", "nowhere");
	path = replace(replace(path, "{instant}", "0123456789abcdef"), "{job}", "$ACME_JOB");
	return rig_format("%s%s%s", path, route->query ? "?" : "", route->query ? route->query : "");
}

static void try_route(const struct covered_route *route)
{
	const char *path = path_of(route), *subject = route->subject ? route->subject : "disk";
	const char *stem = rig_format("%.*s", (int)strcspn(subject, "@"), subject);
	const char *own = rig_format("acme-%s", stem), *shared = rig_format("base-%s", stem);

	if (strstr(path, "VALUE")) {
		expect_alike(route->route, path, route->body, rig_format("zeta-%s", stem), "zeta-none", 403);
		expect_alike(route->route, path, route->body, rig_format("private-%s", stem), "nobody", 403);
		expect_status(route->route, shared,
			      ask_as_acme(route->route, replace(path, "VALUE", shared), route->body),
			      route->reach == FOR_SHARED ? 0 : 403);
	}
	expect_status(route->route, own, ask_as_acme(route->route, replace(path, "VALUE", own), route->body),
		      route->reach == FOR_OPERATOR ? 403 : route->status);
}

static void try_field(const struct covered_field *field)
{
	expect_alike(field->route, field->path, field->body, field->theirs, field->missing, field->status);
	if (field->allowed)
		expect_status(field->route, field->allowed,
			      ask_as_acme(field->route, replace(field->path, "VALUE", field->allowed),
					  replace(field->body, "VALUE", field->allowed)),
			      0);
}

/* Makes OWNER-disk, which is attached and has a snapshot; OWNER-spare; and the series OWNER-box. */
static void make_volumes(struct node *node, const char *owner, const char *text)
{
	const char *disk = rig_format("/v1/volumes/%s-disk", owner);
	const char *labels = rig_format("'labels': {'%s': 'yes'}", text);

	EXPECT(node, 201, "PUT", rig_format("%s/image?size_bytes=64K", disk), text);
	EXPECT(node, 200, "PATCH", disk, rig_format("{%s}", labels));
	EXPECT(node, 201, "PUT", rig_format("%s/snapshots/snap", disk),
	       rig_format("{'wait': true, %s}", labels));
	EXPECT(node, 201, "PUT", rig_format("/v1/volumes/%s-spare", owner), "{'size_bytes': 65536}");
	EXPECT(node, 201, "POST", rig_format("/v1/sandboxes/%s-box", owner),
	       rig_format("{'keep': 2, 'wait': true, 'parts': [{'name': 'disk0', 'ref': '%s-disk'}]}",
			  owner));
	EXPECT(node, 200, "PUT", rig_format("%s/attachment", disk));
}

static void define_words_of(struct node *node, const char *word, const char *owner, bool is_secret)
{
	const char *disk = rig_format("/v1/volumes/%s-disk", owner);
	json_t *job = EXPECT(node, 202, "POST", rig_format("%s/verify?async=true", disk));

	EXPECT(node, 200, "GET", rig_format("/v1/jobs/%s?wait=90s", json_text_at(job, "id")));
	define(rig_format("%s_JOB", word), job, "id", is_secret);
	define(rig_format("%s_KEY", word), EXPECT(node, 200, "GET", disk), "key_id", is_secret);
	define(rig_format("%s_ID", word), EXPECT(node, 200, "GET", disk), "id", is_secret);
	define(rig_format("%s_SOCKET", word), EXPECT(node, 200, "GET", disk), "attachment.path", is_secret);
	define(rig_format("%s_INSTANT", word), EXPECT(node, 201, "POST", "/v1/volumes/base-disk/instants"),
	       "instant", is_secret);
}

static void make_world(bool by_token)
{
	struct site *site =
		site_start(cluster_on_dir(), rig_format("key = %s", key_file('a')),
			   rig_format("key = %s", key_file('b')), LIST("--key-file", key_file('c')));
	json_t *template;

	json_decref(world.words);
	json_decref(world.secrets);
	world.site = site;
	world.by_token = by_token;
	world.words = json_pack("{s:s}", "$DIR", site->dir);
	world.secrets = json_pack("[s, s, s, s, s]", "zeta", "private", "secret", "packs/", "file://");
	make_volumes(site->node, "base", "template");
	make_volumes(site->node, "private", "secret");
	make_volumes(site->zeta, "zeta", "secret");
	make_volumes(site->acme, "acme", "mine");
	define_words_of(site->acme, "$ACME", "acme", false);
	define_words_of(site->zeta, "$ZETA", "zeta", true);
	define_words_of(site->node, "$OPERATOR", "private", true);
	template = EXPECT(site->node, 200, "GET", "/v1/volumes/base-disk");
	json_array_append(world.secrets, json_at(template, "attachment.path"));

	/* What acme may read has parents and children that it may not. */
	EXPECT(site->zeta, 201, "POST", "/v1/volumes/base-disk@snap/forks", "{'count': 1, 'wait': true}");
	EXPECT(site->node, 201, "POST", "/v1/volumes/private-disk/forks",
	       "{'names': ['acme-heir', 'base-heir'], 'wait': true}");
	EXPECT(site->node, 201, "POST", "/v1/volumes/acme-heir/forks",
	       "{'names': ['private-heir'], 'wait': true}");
	EXPECT(site->node, 201, "POST", "/v1/sandboxes/base-mixed",
	       "{'wait': true, 'parts': [{'name': 'disk0', 'ref': 'private-spare'}]}");
}

/* Takes out what changes by itself, as a node gives an idle volume back to the store. */
static const char *lasting_text(json_t *item)
{
	static const char *const members[] = { "ref",	 "id",	      "size_bytes",	"labels",
					       "key_id", "number",    "snapshot_count", "expires_at",
					       "dedup",	 "attachment" };
	AUTO_JSON json_t *kept = json_array();

	for (size_t i = 0; i < ARRAY_LEN(members); i++)
		json_array_append(kept, json_at(item, members[i]));
	return rig_keep(json_dumps(kept, 0));
}

static const char *describe_others(void)
{
	struct node *node = world.site->node;
	const char *text = "";
	json_t *item, *snapshot;
	json_t *items = json_at(EXPECT(node, 200, "GET", "/v1/volumes"), "items");
	size_t i, j;

	json_array_foreach(items, i, item) {
		const char *name = json_text_at(item, "ref"), *path = rig_format("/v1/volumes/%s", name);
		bool is_disk = strcmp(json_text_at(item, "kind"), "volume") == 0;
		struct http_answer content;
		json_t *snapshots;

		if (str_starts(name, "acme-"))
			continue;
		content = HTTP(node, "GET",
			       is_disk ? rig_format("%s/image", path)
				       : rig_format("/v1/sandboxes/%s/writer", name));
		text = rig_format(
			"%s%s %llx %s", text, lasting_text(item),
			(unsigned long long)checksum(content.text, content.len),
			HTTP(node, "GET", rig_format("%s%s/hot", path, is_disk ? "" : "@disk0")).text);
		snapshots = json_at(EXPECT(node, 200, "GET", rig_format("%s/snapshots", path)), "items");
		json_array_foreach(snapshots, j, snapshot)
			text = rig_format("%s%s\n", text, lasting_text(snapshot));
	}
	return text;
}

static void try_everything(bool by_token)
{
	const char *before;

	make_world(by_token);
	before = describe_others();
	for (const struct covered_route *route = covered_routes; route->route; route++)
		try_route(route);
	for (const struct covered_field *field = covered_fields; field->route; field++)
		try_field(field);
	expect_status("GET", "a parent", ask_as_acme("GET", "/v1/volumes/acme-heir", NULL), 200);
	expect_status("GET", "a source", ask_as_acme("GET", "/v1/volumes/base-mixed", NULL), 200);
	expect_status("GET", "parts", ask_as_acme("GET", "/v1/volumes/base-mixed/snapshots", NULL), 200);

	assert_contains(before, "zeta-disk@snap");
	assert_string_equal(describe_others(), before);
	EXPECT(world.site->zeta, 200, "GET", expand("/v1/volumes/base-disk/image?instant=$ZETA_INSTANT"));
	EXPECT(world.site->zeta, 200, "GET", expand("/v1/jobs/$ZETA_JOB"));
	assert_true(path_exists(expand("$ZETA_SOCKET")));
	assert_false(path_exists(expand("$DIR/copy")));
	assert_false(json_is_true(json_at(EXPECT(world.site->node, 200, "GET", "/v1/status"), "cordoned")));
}

static void a_socket_reaches_only_its_tenants_names(void)
{
	try_everything(false);
}

static void a_token_reaches_only_its_tenants_names(void)
{
	try_everything(true);
}

static bool is_covered(const char *route, const char *text)
{
	for (const char *const *plain = plain_fields; *plain; plain++)
		if (strcmp(*plain, text) == 0)
			return true;
	for (const struct covered_field *field = covered_fields; field->route; field++)
		if (strcmp(field->route, route) == 0 && strcmp(field->field, text) == 0)
			return true;
	return strcmp(text, "{ref}") == 0 || strcmp(text, "{volume}") == 0;
}

static void every_route_and_every_text_is_covered(void)
{
	json_t *operation, *value;
	const char *text;
	size_t i;

	json_array_foreach(spec_operations(), i, operation) {
		const char *name = route_of(operation);
		const struct covered_route *route = covered_routes;

		while (route->route && strcmp(route->route, name) != 0)
			route++;
		if (!route->route)
			rig_fail("tests/tenants/cover.c does not say what a tenant may do with %s", name);
		json_object_foreach(json_object_get(operation, "texts"), text, value)
			if (route->reach != FOR_OPERATOR && !is_covered(name, text))
				rig_fail("tests/tenants/cover.c does not cover \"%s\" of %s", text, name);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(every_route_and_every_text_is_covered),
		rig_test(a_socket_reaches_only_its_tenants_names),
		rig_test(a_token_reaches_only_its_tenants_names),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
