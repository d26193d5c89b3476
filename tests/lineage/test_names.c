/* What is left in the store of removed volumes, and what `list`, `tree` and `gc` read. */
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "blkd/schema/heads.h"
#include "tests/objstore/client.h"
#include "tests/promises/cluster.h"

#define GENERATED "box-0123456789abcdef"

static const char *listed_names(struct node *node, const char *query)
{
	json_t *item, *page = node_ask(node, "GET", rig_format("/v1/volumes?%s", query), NULL);
	const char *names = "";
	size_t i;

	json_array_foreach(json_at(page, "items"), i, item)
		names = rig_format("%s%s%s", names, i ? " " : "", json_text_at(item, "volume"));
	return json_is_null(json_at(page, "next")) ? names : rig_format("%s ...", names);
}

/* Returns the body of a request that removes them. */
static const char *fork_many(struct node *node, const char *options)
{
	json_t *reply =
		node_ask(node, "POST", "/v1/volumes/base/forks", rig_format("{\"wait\": true, %s}", options));

	return rig_format("{\"refs\": %s}", (char *)rig_keep(json_dumps(json_at(reply, "names"), 0)));
}

static const char *chosen_names(const char *stem, int count)
{
	const char *names = "";

	for (int i = 0; i < count; i++)
		names = rig_format("%s%s\"%s%03d\"", names, i ? "," : "", stem, i);
	return rig_format("\"names\": [%s]", names);
}

static struct node *node_with_base(const struct cluster *cluster)
{
	struct node *node = cluster_node(cluster, NULL);

	CTL_OK(node, "create", "base", "--size", "1M");
	return node;
}

static void generated_names_leave_nothing(void)
{
	struct cluster *clusters[] = { cluster_on_dir(), cluster_on_s3() };

	for (size_t i = 0; i < ARRAY_LEN(clusters); i++) {
		struct node *node = node_with_base(clusters[i]), *other = cluster_node(clusters[i], NULL);

		node_ask(other, "POST", "/v1/remove", fork_many(node, "\"count\": 30"));
		CTL_OK(node, "fork", "base", GENERATED, "--wait");
		sandbox_close(sandbox_open(other, GENERATED, replica_new(MIB)));
		CTL_OK(other, "rm", GENERATED, "--force");
		CTL_OK(other, "gc");
		WAIT_UNTIL(cluster_count(clusters[i], "heads/") == 1);
		assert_int_equal(cluster_count(clusters[i], "guards/") + cluster_count(clusters[i], "probe/"),
				 0);
		CTL_OK(node, "create", GENERATED, "--size", "2M");
		assert_string_equal(listed_names(other, ""), "base " GENERATED);
	}
}

static void chosen_names_go_after_the_grace_period_if_deletes_have_conditions(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *node = node_with_base(cluster);

	node_ask(node, "POST", "/v1/remove", fork_many(node, chosen_names("job", 20)));
	CTL_OK(node, "gc", "--grace", "0", "--dry-run");
	CTL_OK(node, "gc");
	assert_int_equal(cluster_count(cluster, "heads/"), 21);
	CTL_OK(node, "create", "job007", "--size", "1M");
	assert_int_equal(json_integer_at(CTL_JSON(node, "info", "job007"), "epoch"), 2);
	CTL_OK(node, "gc", "--grace", "0");
	assert_int_equal(cluster_count(cluster, "heads/"), 2);
	CTL_OK(node, "create", "job008", "--size", "1M");
	assert_string_equal(listed_names(node, ""), "base job007 job008");
}

static uint64_t heads_read_by(struct cluster *cluster, struct node *node, const char *const *args)
{
	proxy_reset_counts(cluster->proxy);
	command_check(node_command(node, args));
	return proxy_count(cluster->proxy, PROXY_GET, "heads/").requests;
}

static void tombstones_that_stay_are_never_read(void)
{
	const char *const *commands[] = { LIST("list"), LIST("tree", "base"), LIST("usage"),
					  LIST("gc", "--grace", "0") };
	struct cluster *cluster = cluster_on_s3();
	struct node *node = node_with_base(cluster);

	fork_many(node, chosen_names("live", 4));
	node_ask(node, "POST", "/v1/remove", fork_many(node, chosen_names("dead", 40)));
	for (size_t i = 0; i < ARRAY_LEN(commands); i++) {
		struct node *cold = cluster_node(cluster, NULL);

		assert_int_equal(heads_read_by(cluster, cold, commands[i]), 5);
		assert_int_equal(heads_read_by(cluster, cold, commands[i]), 0);
		node_stop(cold);
	}
	assert_int_equal(cluster_count(cluster, "heads/"), 45);
}

static void list_reads_its_page_and_then_only_what_changed(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct node *node = node_with_base(cluster), *reader = cluster_node(cluster, NULL);
	const char *page;

	fork_many(node, chosen_names("v", 120));
	proxy_reset_counts(cluster->proxy);
	page = listed_names(reader, "limit=20&after=v049");
	assert_true(str_starts(page, "v050 v051") && strstr(page, "v069 ..."));
	assert_int_equal(proxy_count(cluster->proxy, PROXY_GET, "heads/").requests, 21);
	assert_int_equal(proxy_count(cluster->proxy, PROXY_LIST, "heads/").requests, 1);

	assert_int_equal(heads_read_by(cluster, reader, LIST("list")), 100);
	CTL_OK(node, "set", "v100", "--label", "state=done");
	node_stop(reader);
	node_start(reader);
	assert_int_equal(heads_read_by(cluster, reader, LIST("list")), 1);
	assert_string_equal(listed_names(reader, "label=state"), "v100");
}

static void pages_merge_local_volumes_with_stored_ones(void)
{
	struct node *node = node_with_base(cluster_on_dir());

	fork_many(node, "\"names\": [\"c\", \"e\", \"f\", \"h\"]");
	CTL_OK(node, "fork", "base", "a", "d", "g", "i", "j", "k", "--ephemeral");
	node_attach(node, "e", NULL);
	assert_string_equal(listed_names(node, "limit=1"), "a ...");
	assert_string_equal(listed_names(node, "limit=4"), "a base c d ...");
	assert_string_equal(listed_names(node, "limit=4&after=d"), "e f g h ...");
	assert_string_equal(listed_names(node, "limit=3&after=h"), "i j k");
	assert_string_equal(listed_names(node, "limit=2&after=e%20x"), "f g ...");
}

/* A request that the proxy has answered with a failure, and that the test lets land later. */
struct late {
	pthread_mutex_t lock;
	struct buf body;
	struct header_value if_match;
};

static bool keep_for_later(void *arg, const struct message *request, struct message *reply)
{
	struct late *late = arg;

	pthread_mutex_lock(&late->lock);
	buf_put(&late->body, request->body.data, request->body.len);
	late->if_match = message_header(request, "If-Match");
	pthread_mutex_unlock(&late->lock);
	message_fault(reply, 500, "InternalError");
	return true;
}

static struct late *hold_back(struct cluster *cluster, unsigned verb, unsigned skip)
{
	struct late *late = rig_keep(NEW(struct late));

	PROXY_RULE(cluster->proxy, PROXY_SCRIPT, verb, "heads/" GENERATED, skip, 1, .script = keep_for_later,
		   .arg = late);
	return late;
}

static int land(const struct cluster *cluster, struct late *late, enum store_verb verb)
{
	struct client *client = cluster_client(cluster);
	struct store_request request = { verb, "heads/" GENERATED };
	int rc;

	pthread_mutex_lock(&late->lock);
	request.data = rig_keep(late->body.data);
	request.len = late->body.len;
	if (*late->if_match.text)
		request.etag = rig_format("%.32s", late->if_match.text + 1);
	pthread_mutex_unlock(&late->lock);
	if (verb == STORE_PUT)
		request.condition = request.etag ? STORE_IF_MATCH : STORE_IF_ABSENT;
	rc = client_try(client, request);
	client_close(client);
	return rc;
}

/*
 * The first write of the head is the claim, and the second the commit. This MinIO would let either create it.
 */
static void a_late_write_brings_no_volume_back(void)
{
	for (unsigned write = 0; write < 2; write++) {
		struct cluster *cluster = cluster_on_s3();
		struct node *node = node_with_base(cluster);
		struct late *late = hold_back(cluster, PROXY_PUT, write);

		CTL_OK(node, "fork", "base", GENERATED, "--wait");
		CTL_OK(node, "rm", GENERATED);
		CTL_OK(node, "gc", "--grace", "0");
		assert_int_equal(land(cluster, late, STORE_PUT), -ESTALE);
		assert_string_equal(listed_names(node, ""), "base");
	}
}

static void a_late_delete_hits_no_new_volume(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct node *node = node_with_base(cluster);
	struct late *late = hold_back(cluster, PROXY_DELETE, 0);

	CTL_OK(node, "fork", "base", GENERATED, "--wait");
	CTL_OK(node, "rm", GENERATED);
	WAIT_UNTIL(proxy_count(cluster->proxy, PROXY_DELETE, "heads/").requests == 1);
	CTL_OK(node, "gc", "--grace", "0");
	assert_string_equal(listed_names(node, ""), "base");
	CTL_REFUSED(node, "cannot be used again", "fork", "base", GENERATED);
	assert_int_equal(proxy_count(cluster->proxy, PROXY_DELETE, "heads/").requests, 1);
	assert_int_equal(land(cluster, late, STORE_DELETE), 0);
	CTL_OK(node, "fork", "base", GENERATED, "--wait");
	assert_string_equal(listed_names(node, ""), "base " GENERATED);
}

/* On the directory store the name is deleted meanwhile. On MinIO its tombstone has to stay. */
static void a_former_owner_is_fenced_and_keeps_its_id(void)
{
	struct cluster *clusters[] = { cluster_on_dir(), cluster_on_s3() };

	for (size_t i = 0; i < 2 * ARRAY_LEN(clusters); i++) {
		struct cluster *cluster = clusters[i / 2];
		struct node *former = cluster_node(cluster, NULL), *taker = cluster_node(cluster, NULL);
		const char *name = rig_format("v%zu-0123456789abcdef", i);
		const char *id = json_text_at(CTL_JSON(former, "status"), "node_id");
		struct sandbox *sandbox = sandbox_create(former, name, MIB, MIB);

		CTL_OK(former, "checkpoint", name);
		node_attach(taker, name, LIST("--force"));
		CTL_OK(taker, "rm", name, "--force");
		CTL_OK(taker, "gc", "--grace", "0");
		assert_int_equal(cluster_count(cluster, rig_format("heads/%s", name)),
				 cluster->proxy != NULL);
		if (i % 2)
			CTL_OK(taker, "create", name, "--size", "1M");
		sandbox_write(sandbox, 0, 64 * KIB);
		sandbox_flush(sandbox);
		CTL_REFUSED(former, "fenced", "checkpoint", name);
		assert_string_equal(json_text_at(CTL_JSON(former, "status"), "node_id"), id);
		replica_check_export(sandbox_close(sandbox), former,
				     json_text_at(CTL_JSON(former, "list", "--local"), "items.0.volume"));
		node_wipe(former);
	}
}

static void a_lost_head_is_not_taken_for_a_release(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *node = cluster_node(cluster, NULL);
	struct sandbox *sandbox = sandbox_create(node, "disk", MIB, MIB);
	struct replica *replica;

	CTL_OK(node, "checkpoint", "disk");
	assert_int_equal(unlink(rig_format("%s/heads/disk", cluster->dir)), 0);
	sandbox_write(sandbox, 0, 64 * KIB);
	replica = sandbox_close(sandbox);
	CTL_REFUSED(node, "is missing", "detach", "disk");
	replica_check_export(replica, node, "disk");
	node_kill(node);
}

/* The head is as small as one can be, as if the clock stood at 1970. */
static int create_head(struct client *client, void *name)
{
	return head_swap(client->bucket, name, &(struct head){ .state = HEAD_PENDING, .epoch = 1 },
			 &(struct etag){ 0 }, &client->err);
}

static void no_other_head_has_the_size_of_a_tombstone(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct client *client = cluster_client(cluster);

	assert_int_equal(client_run(client, create_head, "small"), 0);
	client_close(client);
	assert_string_equal(listed_names(cluster_node(cluster, NULL), ""), "small");
}

struct renaming {
	struct timer timer;
	char name[NAME_SIZE];
};

static void rename_as_fenced(struct timer *timer)
{
	STR_SET(container_of(timer, struct renaming, timer)->name, GENERATED ".fenced");
}

static int create_while_renamed(struct client *client, void *arg)
{
	struct renaming *renaming = arg;

	timer_start(client->loop, &renaming->timer, 0);
	return create_head(client, renaming->name);
}

static void a_volume_that_is_fenced_during_a_write_guards_its_former_name(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct client *client = client_open(cluster->url, proxy_site(cluster->proxy).env);
	struct renaming renaming = { { .fire = rename_as_fenced }, GENERATED };

	PROXY_RULE(cluster->proxy, PROXY_ANSWER, PROXY_PUT, "heads/", .times = 1, .status = 500);
	assert_int_equal(client_run(client, create_while_renamed, &renaming), 0);
	client_close(client);
	assert_string_equal(renaming.name, GENERATED ".fenced");
	assert_int_equal(cluster_count(cluster, "guards/" GENERATED ".0"), 1);
}

static void a_store_that_refuses_deletes_keeps_its_names_usable(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct node *node = node_with_base(cluster);

	PROXY_RULE(cluster->proxy, PROXY_ANSWER, PROXY_DELETE, .status = 403,
		   .body = "<Error><Code>AccessDenied</Code></Error>");
	CTL_OK(node, "fork", "base", GENERATED, "--wait");
	CTL_OK(node, "rm", GENERATED);
	node_stop(node);
	assert_int_equal(proxy_count(cluster->proxy, PROXY_DELETE, "heads/").requests, 0);
	CTL_OK(node_start(node), "fork", "base", GENERATED, "--wait");
}

static void many_volumes_expire_together(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *node = node_with_base(cluster);

	fork_many(node, "\"count\": 150, \"expires_in_seconds\": 1");
	node_ask(node, "POST", "/v1/volumes/base/forks",
		 "{\"count\": 1200, \"ephemeral\": true, \"expires_in_seconds\": 1}");
	WAIT_UNTIL(node_count(node, "local_volumes") == 0);
	WAIT_UNTIL(CTL_OK(node, "gc") && cluster_count(cluster, "heads/") == 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(generated_names_leave_nothing),
		rig_test(chosen_names_go_after_the_grace_period_if_deletes_have_conditions),
		rig_test(tombstones_that_stay_are_never_read),
		rig_test(list_reads_its_page_and_then_only_what_changed),
		rig_test(pages_merge_local_volumes_with_stored_ones),
		rig_test(a_late_write_brings_no_volume_back),
		rig_test(a_late_delete_hits_no_new_volume),
		rig_test(a_former_owner_is_fenced_and_keeps_its_id),
		rig_test(a_lost_head_is_not_taken_for_a_release),
		rig_test(no_other_head_has_the_size_of_a_tombstone),
		rig_test(a_volume_that_is_fenced_during_a_write_guards_its_former_name),
		rig_test(a_store_that_refuses_deletes_keeps_its_names_usable),
		rig_test(many_volumes_expire_together),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
