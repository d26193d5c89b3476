/* The event stream, through GET /v1/events and `blkctl events`, from real daemons. */
#include <string.h>
#include <unistd.h>

#include "client/client.h"
#include "tests/rig/front_end.h"
#include "tests/tenants/site.h"

enum {
	/* With SMALL_MEMORY, the events of this many forks overflow the ring, and the buffers of a socket. */
	FLOOD_FORKS = 1000,
	FLOOD_ROUNDS = 4,
	FOLLOWERS_TRIED = 40
};
#define SMALL_MEMORY "--memory", "114M"

static json_t *events_after(const struct node *node, const char *id)
{
	return EXPECT(node, 200, "GET", rig_format("/v1/events?follow=false&after=%s", id));
}

static const char *last_id(const struct node *node)
{
	return json_text_at(EXPECT(node, 200, "GET", "/v1/status"), "last_event_id");
}

/* The events as "TYPE REF;" each, without heartbeats. */
static const char *story(const struct node *node, const char *after)
{
	json_t *events = events_after(node, after), *event;
	const char *text = "";
	size_t i;

	json_array_foreach(events, i, event) {
		if (strcmp(reply_text(event, "type"), "heartbeat") != 0)
			text = rig_format("%s%s %s;", text, reply_text(event, "type"),
					  reply_text(event, "ref"));
	}
	return text;
}

/* Waits for the first event of this type and REF, which is "" for the node. */
static json_t *await_event(const struct node *node, const char *type, const char *ref)
{
	for (uint64_t since_ns = rig_now_ns();; rig_wait_more(since_ns, rig_format("%s %s", type, ref))) {
		json_t *events = events_after(node, "0"), *event;
		size_t i;

		json_array_foreach(events, i, event) {
			if (strcmp(reply_text(event, "type"), type) == 0 &&
			    strcmp(reply_text(event, "ref"), ref) == 0)
				return event;
		}
	}
}

static void expect_order(const char *text, const char *const *parts)
{
	for (; *parts; parts++) {
		assert_contains(text, *parts);
		text = strstr(text, *parts) + strlen(*parts);
	}
}

static int follow_raw(const struct node *node)
{
	return http_open_raw(node, "GET /v1/events HTTP/1.1\r\nHost: blkd\r\n\r\n");
}

static void a_volumes_life_is_told_in_order(void)
{
	struct node *node = NODE(.options = LIST("--checkpoint-interval", "0"));
	const char *start = last_id(node), *path;

	CTL_OK(node, "create", "disk", "--size", "1M");
	path = node_attach(node, "disk", NULL);
	vhost_driver_close(front_end_connect(path));
	await_event(node, "disconnected", "disk");
	CTL_OK(node, "snapshot", "disk@s", "--wait");
	CTL_OK(node, "fork", "disk@s", "child", "--expires", "1s");
	CTL_OK(node, "resize", "disk", "2M");
	CTL_OK(node, "detach", "disk");
	CTL_OK(node, "rm", "disk@s");
	CTL_OK(node, "rm", "disk");
	CTL_OK(node, "cordon");
	CTL_OK(node, "uncordon");
	await_event(node, "expired", "child");
	expect_order(story(node, start),
		     LIST("created disk;durable disk;attached disk;", "connected disk;", "disconnected disk;",
			  "snapshot disk@s;", "durable disk@s;", "created child;", "changed disk;",
			  "durable disk;", "detached disk;", "removed disk@s;", "removed disk;", "cordoned ;",
			  "uncordoned ;"));
	expect_order(story(node, start), LIST("removed child;", "expired child;"));
	assert_string_equal(json_text_at(await_event(node, "attached", "disk"), "path"), path);
	assert_string_equal(json_text_at(await_event(node, "created", "child"), "parent"), "disk@s");
	assert_int_equal(json_integer_at(await_event(node, "connected", "disk"), "connections"), 1);
}

static void what_did_not_happen_has_no_event(void)
{
	const char *store = store_dir_url(), *start;
	struct node *node = NODE(.store = store), *other = NODE(.store = store);

	CTL_OK(other, "create", "taken", "--size", "1M");
	start = last_id(node);
	CTL_REFUSED(node, "exists already", "fork", "taken", "taken");
	EXPECT(node, 409, "POST", "/v1/volumes/taken/forks", "{'names': ['free', 'taken']}");
	WAIT_UNTIL(node_count(node, "local_volumes") == 0);
	assert_string_equal(story(node, start), "");

	EXPECT(node, 201, "POST", "/v1/sandboxes/box",
	       "{'wait': true, 'parts': [{'name': 'disk0', 'ref': 'taken'}]}");
	assert_string_equal(story(node, start), "created box;snapshot box@1;durable box@1;durable box;");
}

static void nothing_is_durable_while_the_store_fails(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct node *node = cluster_node(cluster, NULL);
	struct proxy_rule *refusal;
	struct process *detach;
	const char *start;

	sandbox_close(sandbox_create(node, "disk", MIB, 64 * KIB));
	start = last_id(node);
	proxy_refuse(cluster->proxy, true);
	CTL_OK(node, "snapshot", "disk@s");
	detach = node_begin(node, LIST("detach", "disk"));
	await_event(node, "outage", "");
	WAIT_UNTIL(node_shows_state(node, "disk", "detaching"));
	refusal = PROXY_RULE(cluster->proxy, PROXY_ANSWER, .verbs = PROXY_PUT, .status = 403);
	proxy_refuse(cluster->proxy, false);
	await_event(node, "cannot_commit", "disk");
	await_event(node, "cannot_commit", "");
	CTL_REFUSED(node, "", "fork", "disk@s", "unborn");
	assert_null(strstr(story(node, start), "durable"));
	assert_null(strstr(story(node, start), "detached"));
	proxy_remove(refusal);
	await_event(node, "durable", "disk@s");
	await_event(node, "detached", "disk");
	await_event(node, "outage_ended", "");
	await_event(node, "can_commit", "");
	process_wait(detach);
	assert_null(strstr(story(node, start), "unborn"));
}

static void a_volume_is_handed_over_fenced_and_its_node_retired(void)
{
	const char *store = store_dir_url();
	struct node *one = NODE(.name = "one", .store = store), *two = NODE(.name = "two", .store = store);

	CTL_OK(one, "create", "disk", "--size", "1M");
	node_attach(one, "disk", NULL);
	node_attach(two, "disk", LIST("--incoming"));
	CTL_OK(one, "handover", "disk", "--to", "two");
	await_event(two, "attached", "disk");
	expect_order(story(one, "0"), LIST("durable disk;offered disk;", "handed_over disk;"));
	expect_order(story(two, "0"), LIST("incoming disk;", "handed_over disk;attached disk;"));
	assert_string_equal(json_text_at(await_event(one, "handed_over", "disk"), "to"), "two");

	node_attach(one, "disk", LIST("--force"));
	CTL_REFUSED(two, "fenced", "checkpoint", "disk");
	assert_true(
		node_shows_state(two, json_text_at(await_event(two, "fenced", "disk"), "kept_as"), "fenced"));
	CTL_OK(one, "retire", "two");
	CTL_REFUSED(two, "retired", "create", "more", "--size", "1M");
	CTL_OK(two, "rejoin");
	expect_order(story(two, "0"), LIST("retired ;", "new_id ;"));
}

static void an_id_that_the_node_does_not_know_is_a_gap(void)
{
	struct node *node = NODE(), *other = NODE();
	const char *start = last_id(node);
	const char *const unknown[] = { last_id(other), rig_format("%.17s9", start), "7",
					"99999999999999999999999" };

	CTL_OK(node, "create", "disk", "--size", "1M");
	assert_string_equal(story(node, last_id(node)), "");
	assert_string_equal(story(node, json_text_at(await_event(node, "created", "disk"), "id")),
			    "durable disk;");
	for (size_t i = 0; i < ARRAY_LEN(unknown); i++)
		assert_string_equal(story(node, unknown[i]), "missed ;started ;created disk;durable disk;");
	assert_string_equal(story(node, json_text_at(events_after(node, "7"), "0.id")), story(node, "0"));
	EXPECT_ERROR(node, "invalid", "not the id of an event", "GET", "/v1/events?after=yesterday");
	CTL_REFUSED(node, "not the id of an event", "events", "--after", "");
	assert_int_equal(count_lines(CTL_OK(node, "events", "--no-follow")), 3);
	assert_int_equal(count_lines(CTL_OK(node, "events", "--after", start, "--timeout", "1s")), 2);
}

static void blkctl_resumes_across_a_restart(void)
{
	struct node *node = NODE();
	struct process *follower = node_begin(node, LIST("events", "--after", last_id(node)));

	CTL_OK(node, "create", "before", "--size", "1M");
	WAIT_UNTIL(strstr(process_log(follower), "\"durable\",\"ref\":\"before\""));
	node_crash_and_restart(node);
	CTL_OK(node, "create", "after", "--size", "1M");
	WAIT_UNTIL(strstr(process_log(follower), "\"durable\",\"ref\":\"after\""));
	expect_order(process_log(follower), LIST("trying again", "\"missed\"", "\"started\"", "\"created\""));
	assert_null(strstr(process_log(follower), "heartbeat"));
	process_stop(follower, SIGTERM);
	node_stop(node);
	CTL_REFUSED(node, "cannot reach the daemon", "events");
}

/* Long names make few events take much room. */
static void flood(struct node *node)
{
	const char *parent = rig_format("%0120d", 0);

	CTL_OK(node, "create", parent, "--size", "1M");
	for (int i = 0; i < FLOOD_ROUNDS; i++)
		node_ask(node, "POST", rig_format("/v1/volumes/%s/forks", parent),
			 rig_format("{\"count\": %d, \"ephemeral\": true}", FLOOD_FORKS));
}

static const char *read_until(int fd, const char *part)
{
	struct buf text = { 0 };
	ssize_t len;

	do {
		len = read(fd, buf_reserve(&text, 64 * KIB + 1), 64 * KIB);
		assert_true(len > 0);
		text.len += (size_t)len;
		text.data[text.len] = '\0';
	} while (!strstr((const char *)text.data, part));
	return rig_keep(text.data);
}

static void a_stuck_follower_holds_up_nothing_and_learns_of_its_gap(void)
{
	struct node *node = NODE(.options = LIST(SMALL_MEMORY));
	int stuck = follow_raw(node), ever_stuck = follow_raw(node);
	const char *start = last_id(node);
	struct process *follower = node_begin(node, LIST("events", "--after", start));

	http_read_raw(stuck, "heartbeat");
	flood(node);
	CTL_OK(node, "create", "last", "--size", "1M");
	WAIT_UNTIL(strstr(process_log(follower), "\"last\""));
	assert_contains(json_text_at(events_after(node, start), "0.reason"), "no longer keeps");
	assert_non_null(strstr(read_until(stuck, "\"last\""), "\"missed\""));
	process_stop(follower, SIGTERM);
	node_stop(node);
	close(stuck);
	close(ever_stuck);
}

static void followers_leave_room_for_commands_and_for_their_successors(void)
{
	struct node *node = NODE(.options = LIST(SMALL_MEMORY));
	int fds[FOLLOWERS_TRIED];
	size_t count = 0;

	while (strstr(http_read_raw(fds[count] = follow_raw(node), "}\n"), "heartbeat"))
		assert_true(++count < FOLLOWERS_TRIED);
	assert_true(count > 1);
	EXPECT_ERROR(node, "too_many", "too many clients follow", "GET", "/v1/events");
	CTL_OK(node, "create", "disk", "--size", "1M");
	assert_contains(http_read_raw(fds[0], "durable"), "created");
	close(fds[0]);
	WAIT_UNTIL(HTTP(node, "GET", "/v1/events?follow=false").status == 200);
	while (count)
		close(fds[count--]);
}

static void a_tenant_follows_its_own_names_until_it_is_removed(void)
{
	struct site *site = site_start(cluster_on_dir(), "", "", NULL);
	struct process *by_token = process_start(
		(struct process_spec){ LIST("blkctl", "events", "--after", "0", "--url", site->origin,
					    "--token-file", site_path(site, "acme.token")) });
	int fd = follow_raw(site->acme);
	json_t *job;

	CTL_OK(site->zeta, "create", "zeta-disk", "--size", "1M");
	CTL_OK(site->zeta, "verify", "zeta-disk");
	CTL_OK(site->node, "create", "base-disk", "--size", "1M");
	CTL_OK(site->node, "verify", "base-disk");
	CTL_OK(site->acme, "create", "acme-disk", "--size", "1M");
	job = EXPECT(site->acme, 202, "POST", "/v1/volumes/acme-disk/verify?async=true");
	assert_string_equal(json_text_at(await_event(site->acme, "job_ended", ""), "job"),
			    json_text_at(job, "id"));
	CTL_OK(site->node, "cordon");
	assert_string_equal(story(site->acme, "0"),
			    "started ;created acme-disk;durable acme-disk;job_ended ;cordoned ;");
	assert_contains(HTTP(site->node, "GET", "/v1/events?follow=false", .origin = site->origin,
			     .token = READ_TOKEN)
				.text,
			"zeta-disk");

	WAIT_UNTIL(strstr(process_log(by_token), "cordoned"));
	site_reload(site, site_section(site, "zeta", ""));
	CTL_OK(site->node, "rm", "acme-disk");
	assert_null(strstr(http_read_raw(fd, "removed"), "removed"));
	assert_int_equal(process_wait(by_token), 1);
	assert_null(strstr(process_log(by_token), "\"removed\""));
	close(fd);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_volumes_life_is_told_in_order),
		rig_test(what_did_not_happen_has_no_event),
		rig_test(nothing_is_durable_while_the_store_fails),
		rig_test(a_volume_is_handed_over_fenced_and_its_node_retired),
		rig_test(an_id_that_the_node_does_not_know_is_a_gap),
		rig_test(blkctl_resumes_across_a_restart),
		rig_test(a_stuck_follower_holds_up_nothing_and_learns_of_its_gap),
		rig_test(followers_leave_room_for_commands_and_for_their_successors),
		rig_test(a_tenant_follows_its_own_names_until_it_is_removed),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
