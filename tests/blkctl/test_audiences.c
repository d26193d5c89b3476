/* What a user of blkctl and a client of the API are each told when a command fails, or does only a part. */
#include <string.h>

#include "blkd/api/wording.h"
#include "tests/api/http.h"
#include "tests/blkctl/expect.h"
#include "tests/promises/cluster.h"

static void the_api_names_fields_and_blkctl_names_flags(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *node = cluster_node(cluster, NULL), *other = cluster_node(cluster, NULL);
	json_t *job;

	CTL_OK(node, "create", "a--force", "--size", "1M");
	node_attach(node, "a--force", NULL);
	CTL_OK(node, "snapshot", "a--force@s", "--wait");
	EXPECT_ERROR(node, "busy", "a--force is attached; detach it first, or use force=true to", "DELETE",
		     "/v1/volumes/a--force");
	CTL_FAILS(node, "or use --force to", "rm", "a--force");
	EXPECT_ERROR(node, "has_snapshots", "use recursive=true", "DELETE", "/v1/volumes/a--force?force");
	CTL_FAILS(node, "use --recursive", "rm", "a--force", "--force");
	EXPECT_ERROR(other, "busy", "force=true", "PUT", "/v1/volumes/a--force/attachment");
	CTL_FAILS(other, "--force", "attach", "a--force");

	job = EXPECT(node, 202, "POST", "/v1/volumes/none/verify?async=true");
	job = EXPECT(node, 200, "GET", rig_format("/v1/jobs/%s?wait=60s", json_text_at(job, "id")));
	assert_contains(json_text_at(job, "error.message"), "GET /v1/volumes shows");
	CTL_FAILS(node, "`blkctl list` shows", "verify", "none");
	assert_string_equal(rig_keep(wording_for_api("run `blkctl retire 12ab`, or `blkctl gc --grace 0`")),
			    "run POST /v1/nodes/12ab/retire, or POST /v1/gc with grace_seconds=0");
}

static void a_listing_without_the_store_prints_what_it_has_and_fails(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct node *node = cluster_node(cluster, NULL);
	struct output listing;

	sandbox_close(sandbox_create(node, "here", MIB, 0));
	proxy_refuse(cluster->proxy, true);
	listing = CTL(node, "list", "--timeout", "2s");
	assert_int_equal(listing.status, 1);
	assert_contains(listing.out, "here");
	assert_contains(listing.err, "only what this node holds");
	listing = CTL(node, "list", "--json");
	assert_int_equal(listing.status, 1);
	assert_contains(listing.out, "\"local_only\": true");
	assert_contains(CTL_OK(node, "list", "--local"), "here");
	proxy_refuse(cluster->proxy, false);
}

static void blkctl_names_what_drain_cuts_off_and_what_retire_deletes(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *node = cluster_node(cluster, NULL),
		    *dead = cluster_node(cluster, LIST("--node", "dead"));
	const char *status = CTL_OK(node, "status");
	struct output drained;

	assert_contains(status, "member");
	assert_contains(status, "Memory:");
	assert_contains(status, "maps");
	sandbox_create(node, "busy", MIB, MIB);
	drained = CTL(node, "drain");
	assert_int_equal(drained.status, 0);
	assert_contains(drained.err, "cut off the running guest of busy");

	CTL_OK(dead, "fork", "busy", "unsent");
	node_kill(dead);
	assert_contains(CTL_OK(node, "retire", "dead"), "Deleted unsent,");
	assert_contains(CTL_OK(node, "retire", "dead"), "dead was retired already");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(the_api_names_fields_and_blkctl_names_flags),
		rig_test(a_listing_without_the_store_prints_what_it_has_and_fails),
		rig_test(blkctl_names_what_drain_cuts_off_and_what_retire_deletes),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
