/* Quotas: on each command that adds to them, side by side, across nodes and in an outage. */
#include <string.h>
#include <unistd.h>

#include "tests/tenants/site.h"

#define OVER(node, part, ...) EXPECT_ERROR(node, "over_quota", part, __VA_ARGS__)
#define PART(ref) "'parts': [{'name': 'disk0', 'ref': '" ref "'}]"

static size_t count_own(const struct site *site)
{
	return json_array_size(json_at(EXPECT(site->node, 200, "GET", "/v1/volumes?prefix=acme-"), "items"));
}

static void every_new_name_counts(void)
{
	struct site *site = site_start(cluster_on_dir(), "max-volumes = 3", "", NULL);
	const char *once = "{'count': 1, 'request_id': 'once'}";
	struct node *acme = site->acme;

	EXPECT(site->node, 201, "PUT", "/v1/volumes/base-a", "{'size_bytes': 4096}");
	EXPECT(acme, 201, "PUT", "/v1/volumes/acme-a", "{'size_bytes': 4096}");
	OVER(acme, "3 more would exceed its max-volumes of 3", "POST", "/v1/volumes/base-a/forks",
	     "{'count': 3}");
	EXPECT(acme, 201, "POST", "/v1/volumes/base-a/forks", once);
	EXPECT(acme, 201, "POST", "/v1/sandboxes/acme-box", "{'keep': 2, " PART("base-a") "}");

	OVER(acme, "max-volumes", "PUT", "/v1/volumes/acme-b", "{'size_bytes': 4096}");
	OVER(acme, "max-volumes", "PUT", "/v1/volumes/acme-b", "{'size_bytes': 4096, 'ephemeral': true}");
	OVER(acme, "max-volumes", "PUT", "/v1/volumes/acme-a", "{'size_bytes': 4096, 'ephemeral': true}");
	OVER(acme, "max-volumes", "PUT", "/v1/volumes/acme-b/image", "an image");
	OVER(acme, "max-volumes", "POST", "/v1/volumes/acme-a/forks", "{'count': 1, 'ephemeral': true}");
	OVER(acme, "max-volumes", "POST", "/v1/volumes/acme-a/forks", "{'names': ['acme-b']}");
	OVER(acme, "max-volumes", "POST", "/v1/sandboxes/acme-b/reservation");
	OVER(acme, "max-volumes", "POST", "/v1/sandboxes/acme-b", "{" PART("acme-a") "}");
	OVER(acme, "max-volumes", "POST", "/v1/sandboxes/acme-box/forks");
	OVER(site->node, "max-volumes", "POST", "/v1/volumes/base-a/forks",
	     "{'names': ['zeta-a', 'acme-b']}");
	CTL_REFUSED(acme, "max-volumes", "fork", "base-a", "acme-b");
	assert_int_equal(count_own(site), 3);

	/* Whatever adds no name still works. */
	EXPECT(acme, 200, "PUT", "/v1/volumes/acme-a", "{'size_bytes': 4096}");
	EXPECT(acme, 201, "POST", "/v1/volumes/base-a/forks", once);
	EXPECT(acme, 201, "POST", "/v1/sandboxes/acme-box", "{'keep': 2, " PART("base-a") "}");
	EXPECT(site->zeta, 201, "POST", "/v1/volumes/base-a/forks", "{'count': 5}");

	node_crash_and_restart(site->node);
	OVER(acme, "max-volumes", "POST", "/v1/volumes/base-a/forks", "{'count': 1}");
	EXPECT(acme, 200, "DELETE", "/v1/volumes/acme-a");
	EXPECT(acme, 201, "POST", "/v1/volumes/base-a/forks", "{'count': 1}");
	assert_int_equal(count_own(site), 3);
}

static void sizes_add_up(void)
{
	struct site *site = site_start(cluster_on_dir(), "max-size = 10M", "", NULL);
	struct node *acme = site->acme;

	EXPECT(acme, 201, "PUT", "/v1/volumes/acme-a", "{'size_bytes': '2M'}");
	EXPECT(acme, 201, "PUT", "/v1/volumes/acme-a/snapshots/small");
	EXPECT(acme, 201, "POST", "/v1/sandboxes/acme-box", "{'keep': 2, " PART("acme-a") "}");
	OVER(acme, "add up to 4 MiB, and 7 MiB more", "POST", "/v1/volumes/acme-a/resize",
	     "{'size_bytes': '9M'}");
	EXPECT(acme, 200, "POST", "/v1/volumes/acme-a/resize", "{'size_bytes': '6M'}");
	EXPECT(acme, 201, "PUT", "/v1/volumes/acme-a/snapshots/large");

	OVER(acme, "max-size", "PUT", "/v1/volumes/acme-b", "{'size_bytes': '3M'}");
	OVER(acme, "max-size", "POST", "/v1/volumes/acme-a/forks", "{'count': 1}");
	OVER(acme, "max-size", "POST", "/v1/sandboxes/acme-box", "{'keep': 2, " PART("acme-a") "}");
	OVER(acme, "max-size", "PUT", "/v1/volumes/acme-b/image?size_bytes=3M", "an image");
	OVER(acme, "max-size", "PUT", "/v1/volumes/acme-b/image", rig_format("%*s", 3 * (int)MIB, "x"));

	EXPECT(acme, 200, "POST", "/v1/volumes/acme-a/snapshots/small/rollback");
	EXPECT(acme, 200, "POST", "/v1/volumes/acme-a/checkpoint");
	EXPECT(acme, 201, "PUT", "/v1/volumes/acme-b", "{'size_bytes': '6M'}");
	OVER(acme, "max-size", "POST", "/v1/volumes/acme-a/snapshots/large/rollback");
	assert_int_equal(count_own(site), 3);
}

static void snapshots_are_limited_for_each_volume(void)
{
	struct site *site = site_start(cluster_on_dir(), "max-snapshots = 2", "", NULL);
	struct node *acme = site->acme;

	EXPECT(acme, 201, "PUT", "/v1/volumes/acme-a", "{'size_bytes': 4096}");
	EXPECT(acme, 201, "PUT", "/v1/volumes/acme-a/snapshots/1", "{'wait': true}");
	OVER(acme, "max-snapshots of 2", "POST", "/v1/snapshots", "{'refs': ['acme-a@2', 'acme-a@3']}");
	EXPECT(acme, 201, "PUT", "/v1/volumes/acme-a/snapshots/2");
	EXPECT(acme, 200, "PUT", "/v1/volumes/acme-a/snapshots/2");
	OVER(acme, "max-snapshots", "PUT", "/v1/volumes/acme-a/snapshots/3");
	EXPECT(acme, 200, "DELETE", "/v1/volumes/acme-a/snapshots/1");
	EXPECT(acme, 201, "PUT", "/v1/volumes/acme-a/snapshots/3");

	OVER(acme, "max-snapshots", "POST", "/v1/sandboxes/acme-large", "{'keep': 3, " PART("acme-a") "}");
	EXPECT(acme, 201, "POST", "/v1/sandboxes/acme-box", "{'keep': 2, " PART("acme-a") "}");
	OVER(acme, "max-snapshots", "POST", "/v1/sandboxes/acme-box", "{'keep': 3, " PART("acme-a") "}");
	site_reload(site, site_section(site, "acme", "max-snapshots = 1"));
	EXPECT(acme, 201, "POST", "/v1/sandboxes/acme-box", "{'keep': 2, " PART("acme-a") "}");
	assert_int_equal(count_own(site), 2);
}

static void requests_side_by_side_share_one_quota(void)
{
	struct site *site = site_start(cluster_on_dir(), "max-volumes = 7", "", LIST("--memory", "2G"));
	size_t made = 0;
	int fds[24];

	EXPECT(site->node, 201, "PUT", "/v1/volumes/base-a", "{'size_bytes': 4096}");
	for (size_t i = 0; i < ARRAY_LEN(fds); i++) {
		const char *requests[] = {
			raw_request("POST /v1/volumes/base-a/forks", "{\"count\": 1}"),
			raw_request(rig_format("PUT /v1/volumes/acme-%zu", i), "{\"size_bytes\": 512}"),
			raw_request(rig_format("PUT /v1/volumes/acme-%zu/image", i), "an image"),
		};

		fds[i] = http_open_raw(site->acme, requests[i % ARRAY_LEN(requests)]);
	}
	for (size_t i = 0; i < ARRAY_LEN(fds); i++) {
		const char *answer = http_read_raw(fds[i], "}\n");

		made += strstr(answer, " 201 ") != NULL;
		assert_contains(answer, strstr(answer, " 201 ") ? "acme-" : "over_quota");
		close(fds[i]);
	}
	assert_int_equal(made, 7);
	assert_int_equal(count_own(site), 7);
}

static void a_node_counts_what_others_have_stored_and_goes_on_in_an_outage(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct site *site = site_start(cluster, "max-volumes = 4", "", NULL);
	struct node *other = cluster_direct_node(cluster), *acme = site->acme;
	const char *fork = "/v1/volumes/acme-local/forks", *name;

	for (int i = 0; i < 20; i++)
		EXPECT(other, 201, "PUT", rig_format("/v1/volumes/%s-%d", i < 2 ? "acme" : "zeta", i),
		       "{'size_bytes': 512}");
	proxy_reset_counts(cluster->proxy);
	EXPECT(acme, 201, "PUT", "/v1/volumes/acme-local", "{'size_bytes': 512, 'ephemeral': true}");
	OVER(acme, "has 3 volumes", "POST", fork, "{'count': 2}");
	assert_int_equal(json_array_size(json_at(EXPECT(acme, 200, "GET", "/v1/volumes"), "items")), 3);
	EXPECT(acme, 200, "GET", "/v1/tree");
	assert_int_equal(proxy_count(cluster->proxy, PROXY_GET, "heads/zeta-").requests, 0);
	assert_int_equal(proxy_count(cluster->proxy, PROXY_LIST, "heads/").requests,
			 proxy_count(cluster->proxy, PROXY_LIST, "heads/acme-").requests +
				 proxy_count(cluster->proxy, PROXY_LIST, "heads/base-").requests);

	/* A fork that fits waits for no request. */
	PROXY_RULE(cluster->proxy, PROXY_SILENCE, .verbs = PROXY_LIST);
	name = json_text_at(EXPECT(acme, 201, "POST", fork, "{'count': 1}"), "names.0");
	PROXY_RULE(cluster->proxy, PROXY_FAIL, .verbs = PROXY_GET | PROXY_PUT);
	CTL_TIMES_OUT(site->zeta, "SlowDown", "info", "zeta-5");
	OVER(acme, "has 4 volumes", "POST", fork, "{'count': 1}");
	EXPECT(acme, 200, "DELETE", rig_format("/v1/volumes/%s", name));
	EXPECT(acme, 201, "POST", fork, "{'count': 1}");

	/* The store's errors are about anybody's objects. */
	assert_contains(HTTP(site->node, "GET", "/v1/volumes/zeta-5?timeout=300ms").text, "heads/");
	assert_null(strstr(HTTP(acme, "GET", "/v1/volumes/acme-0?timeout=300ms").text, "heads/"));
	proxy_remove_all(cluster->proxy);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(every_new_name_counts),
		rig_test(sizes_add_up),
		rig_test(snapshots_are_limited_for_each_volume),
		rig_test(requests_side_by_side_share_one_quota),
		rig_test(a_node_counts_what_others_have_stored_and_goes_on_in_an_outage),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
