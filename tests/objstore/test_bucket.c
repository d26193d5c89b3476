/* Priorities, retries, hedging and outages, over MinIO behind the proxy. */
#include <string.h>

#include "tests/objstore/client.h"
#include "tests/objstore/proxy.h"

enum {
	CROWD = 500
};

static struct proxy *proxy;
static struct client *client;
static const struct bucket_stats *stats;

static void begin(void)
{
	proxy = proxy_start(minio_site("site"));
	client = client_open(proxy_site(proxy).url, proxy_site(proxy).env);
	stats = bucket_stats(client->bucket);
	client_put(client, "packs/1", "data");
	proxy_reset_counts(proxy);
}

static void end(void)
{
	client_close(client);
	proxy_stop(proxy);
}

static struct client_call *start_calls(size_t count, struct store_request request,
				       enum bucket_priority priority)
{
	struct client_call *calls = rig_keep(mem_zalloc(count, sizeof(*calls)));

	for (size_t i = 0; i < count; i++) {
		calls[i] = (struct client_call){ .request = request, .priority = priority };
		client_start(client, &calls[i]);
	}
	return calls;
}

static void finish_calls(struct client_call *calls, size_t count, int result)
{
	for (size_t i = 0; i < count; i++) {
		CLIENT_WAIT(client, calls[i].finished);
		assert_int_equal(calls[i].result, result);
		store_reply_free(&calls[i].reply);
	}
}

static void transient_failures_are_retried_and_are_no_outage(void)
{
	const enum proxy_action actions[] = { PROXY_FAIL, PROXY_TRUNCATE_REPLY, PROXY_RESET,
					      PROXY_DROP_REPLY };

	begin();
	for (size_t i = 0; i < ARRAY_LEN(actions); i++) {
		struct proxy_rule *rule = PROXY_RULE(proxy, actions[i], .times = 2);

		client_expect(client, "packs/1", "data");
		assert_int_equal(proxy_hits(rule), 2);
		assert_int_equal(stats->failing_since_ns, 0);
	}
	assert_true(stats->errors >= 4);
	assert_int_equal(stats->bytes_up, strlen("data"));
	end();
}

static void background_work_leaves_slots_for_demand(void)
{
	struct client_call *uploads, *prefetches;
	struct proxy_rule *held_uploads, *held_prefetches;

	begin();
	held_uploads = PROXY_RULE(proxy, PROXY_HOLD, .prefix = "bulk");
	held_prefetches = PROXY_RULE(proxy, PROXY_HOLD, .prefix = "ahead");
	uploads =
		start_calls(100, (struct store_request){ .verb = STORE_DELETE, .key = "bulk" }, BUCKET_BULK);
	prefetches = start_calls(200, GET_OF("ahead"), BUCKET_PREFETCH);
	CLIENT_WAIT(client, proxy_hits(held_uploads) >= 64 && proxy_hits(held_prefetches) >= 24);
	client_expect(client, "packs/1", "data");
	assert_int_equal(stats->requests[STORE_DELETE], 64);
	assert_in_range(proxy_hits(held_prefetches), 24, 28);
	proxy_remove_all(proxy);
	finish_calls(uploads, 100, 0);
	finish_calls(prefetches, 200, -ENOENT);
	end();
}

static void a_flood_of_reads_is_bounded_and_spares_uploads(void)
{
	struct client_call *reads;
	struct proxy_rule *held;

	begin();
	held = PROXY_RULE(proxy, PROXY_HOLD_REPLY, .verbs = PROXY_GET);
	reads = start_calls(CROWD, GET_OF("packs/1"), BUCKET_DEMAND);
	CLIENT_WAIT(client, proxy_hits(held) >= 120);
	finish_calls(start_calls(10, PUT_OF("packs/2", "more"), BUCKET_BULK), 10, 0);
	assert_int_equal(stats->requests[STORE_GET], 120);
	proxy_remove(held);
	finish_calls(reads, CROWD, 0);
	end();
}

static void a_slow_read_is_hedged(void)
{
	begin();
	PROXY_RULE(proxy, PROXY_HOLD, .times = 1);
	client_expect(client, "packs/1", "data");
	assert_int_equal(stats->hedges, 1);
	assert_int_equal(stats->errors, 0);
	end();
}

static void one_bad_key_stalls_no_other(void)
{
	struct client_call *stuck;
	struct proxy_rule *bad;
	uint64_t errors;

	begin();
	bad = PROXY_RULE(proxy, PROXY_FAIL, .prefix = "bad");
	stuck = start_calls(1, GET_OF("bad"), BUCKET_DEMAND);
	CLIENT_WAIT(client, stats->errors >= 1);
	finish_calls(start_calls(100, GET_OF("packs/1"), BUCKET_DEMAND), 100, 0);
	errors = stats->errors;
	CLIENT_WAIT(client, stats->errors >= errors + 3);
	assert_int_equal(stats->failing_since_ns, 0);
	assert_false(stuck->finished);
	proxy_remove(bad);
	finish_calls(stuck, 1, -ENOENT);
	end();
}

static void refused_writes_show_as_an_outage_while_reads_go_on(void)
{
	struct client_call *upload;

	begin();
	PROXY_RULE(proxy, PROXY_ANSWER, .verbs = PROXY_PUT, .status = 507);
	assert_int_equal(client_do(client, PUT_OF("packs/2", "more")), -ENOSPC);
	assert_int_equal(proxy_count(proxy, PROXY_PUT, NULL).requests, 3);
	upload = start_calls(1, PUT_OF("packs/2", "more"), BUCKET_BULK);
	CLIENT_WAIT(client, stats->errors >= 3 + 4);
	client_expect(client, "packs/1", "data");
	assert_int_not_equal(stats->failing_since_ns, 0);
	assert_contains(stats->last_error.text, "the store is full");
	proxy_remove_all(proxy);
	finish_calls(upload, 1, 0);
	assert_int_equal(stats->failing_since_ns, 0);
	end();
}

/* The bound grows with the time that has really passed, so a slow machine cannot break it. */
static void expect_paced_retries(uint64_t since_ns)
{
	uint64_t errors = stats->errors;

	CLIENT_WAIT(client, stats->errors >= errors + 6 && rig_now_ns() - since_ns > NS_PER_S);
	assert_true(stats->errors <= CROWD + 40 + 5 * div_round_up(rig_now_ns() - since_ns, NS_PER_S));
	assert_int_not_equal(stats->failing_since_ns, 0);
}

static void a_long_outage_is_paced_and_ends_unaided(void)
{
	uint64_t since_ns = rig_now_ns();
	struct client_call *reads;

	begin();
	PROXY_RULE(proxy, PROXY_FAIL);
	reads = start_calls(CROWD, GET_OF("packs/1"), BUCKET_DEMAND);
	CLIENT_WAIT(client, stats->errors >= CROWD + 8);
	expect_paced_retries(since_ns);
	assert_contains(stats->last_error.text, "SlowDown");
	proxy_refuse(proxy, true);
	proxy_remove_all(proxy);
	/* Any number of the earlier answers may still be unread. */
	CLIENT_WAIT(client, strstr(stats->last_error.text, "cannot reach"));
	expect_paced_retries(since_ns);
	for (size_t i = 0; i < CROWD; i++)
		assert_false(reads[i].finished);
	proxy_refuse(proxy, false);
	finish_calls(reads, CROWD, 0);
	assert_int_equal(stats->failing_since_ns, 0);
	end();
}

/* The silent connection is never closed, so only the store's own limit on a stall can end the wait. */
static void silence_counts_as_an_outage_and_ends_unaided(void)
{
	struct client_call *upload;

	begin();
	PROXY_RULE(proxy, PROXY_SILENCE, .times = 1);
	upload = start_calls(1, PUT_OF("packs/2", "more"), BUCKET_BULK);
	CLIENT_WAIT(client, stats->failing_since_ns);
	assert_contains(stats->last_error.text, "has not answered");
	finish_calls(upload, 1, 0);
	assert_int_equal(stats->failing_since_ns, 0);
	end();
}

static void deadline_ends_every_kind_of_wait(void)
{
	struct deadline deadline = { 0 };
	struct client_call *calls = rig_keep(mem_zalloc(200, sizeof(*calls)));
	struct proxy_rule *silence;

	begin();
	PROXY_RULE(proxy, PROXY_FAIL, .times = 60);
	silence = PROXY_RULE(proxy, PROXY_SILENCE);
	for (size_t i = 0; i < 200; i++) {
		calls[i] = (struct client_call){ .request = GET_OF("packs/1"), .deadline = &deadline };
		client_start(client, &calls[i]);
	}
	CLIENT_WAIT(client, proxy_hits(silence) >= 120);
	deadline.cancelled = true;
	finish_calls(calls, 200, -ECANCELED);

	proxy_remove_all(proxy);
	PROXY_RULE(proxy, PROXY_FAIL);
	deadline = (struct deadline){ 0 };
	*calls = (struct client_call){ .request = GET_OF("gc"), .deadline = &deadline };
	client_start(client, calls);
	CLIENT_WAIT(client, strstr(stats->last_error.text, "site/gc"));
	deadline.at_ns = rig_now_ns();
	finish_calls(calls, 1, -ETIMEDOUT);
	assert_contains(calls->err.text, "SlowDown");
	proxy_remove_all(proxy);
	client_expect(client, "packs/1", "data");
	end();
}

static void the_proxy_counts_round_trips_and_connections_are_reused(void)
{
	struct client_call *batch;
	struct proxy_count count;
	struct proxy_rule *held;

	begin();
	proxy_set_latency(proxy, 10);
	for (int i = 0; i < 3; i++)
		client_put(client, "heads/a", "12345");
	assert_int_equal(proxy_connections(proxy), 0);
	held = PROXY_RULE(proxy, PROXY_HOLD);
	batch = start_calls(20, GET_OF("packs/1"), BUCKET_BULK);
	CLIENT_WAIT(client, proxy_hits(held) == 20);
	proxy_remove(held);
	finish_calls(batch, 20, 0);
	count = proxy_count(proxy, 0, NULL);
	assert_int_equal(count.requests, 23);
	assert_int_equal(count.round_trips, 4);
	assert_int_equal(proxy_count(proxy, 0, "heads/").bytes_up, 15);
	assert_int_equal(proxy_count(proxy, PROXY_GET, "packs/").bytes_down, 80);
	end();
}

static void throttling_is_an_outage_only_once_nothing_has_got_through_for_seconds(void)
{
	uint64_t since_ns = rig_now_ns();
	struct client_call *uploads;

	begin();
	PROXY_RULE(proxy, PROXY_ANSWER, .prefix = "heads", .status = 429);
	uploads = start_calls(3, PUT_OF("heads/a", "x"), BUCKET_DEMAND);
	CLIENT_WAIT(client, stats->errors >= 3);
	/* A write that got through early on is no excuse later. */
	finish_calls(start_calls(1, PUT_OF("packs/b", "x"), BUCKET_DEMAND), 1, 0);
	CLIENT_WAIT(client, stats->failing_since_ns);
	assert_true(rig_now_ns() - since_ns >= 5 * NS_PER_S);
	assert_contains(stats->last_error.text, "limits the rate");
	proxy_remove_all(proxy);
	finish_calls(uploads, 3, 0);
	assert_int_equal(stats->failing_since_ns, 0);
	end();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(transient_failures_are_retried_and_are_no_outage),
		rig_test(background_work_leaves_slots_for_demand),
		rig_test(a_flood_of_reads_is_bounded_and_spares_uploads),
		rig_test(a_slow_read_is_hedged),
		rig_test(one_bad_key_stalls_no_other),
		rig_test(refused_writes_show_as_an_outage_while_reads_go_on),
		rig_test(a_long_outage_is_paced_and_ends_unaided),
		rig_test(silence_counts_as_an_outage_and_ends_unaided),
		rig_test(deadline_ends_every_kind_of_wait),
		rig_test(the_proxy_counts_round_trips_and_connections_are_reused),
		rig_test(throttling_is_an_outage_only_once_nothing_has_got_through_for_seconds),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
