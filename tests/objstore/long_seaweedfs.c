/* A second real server: the store's contract, and nodes that take a volume from each other, on SeaweedFS. */
#include "tests/objstore/client.h"
#include "tests/promises/cluster.h"

static void keeps_the_contract(void)
{
	struct s3_site site = seaweedfs_site("some/prefix");
	struct client *client = client_open(site.url, site.env);

	client->timeout_ns *= 10; /* writers that race for a key take turns, a second apart */
	client_check_contract(client, 1010);
	client_close(client);
}

static void passes_the_probe_with_either_checksum(void)
{
	const char *const checksums[] = { "AWS_REQUEST_CHECKSUM_CALCULATION=when_supported",
					  "AWS_REQUEST_CHECKSUM_CALCULATION=when_required" };
	struct s3_site site = seaweedfs_site("");

	for (size_t i = 0; i < ARRAY_LEN(checksums); i++) {
		struct client *client = client_open(site.url, list_join(site.env, LIST(checksums[i])));

		assert_int_equal(client_probe(client), 0);
		client_close(client);
	}
}

static void a_takeover_fences_an_owner_whose_commit_is_under_way(void)
{
	struct s3_site site = seaweedfs_site("");
	struct cluster cluster = { .url = site.url, .proxy = proxy_start(site), .site = site };
	struct replica *seeded = cluster_seed(&cluster, "disk", 8 * MIB);
	struct node *old = cluster_node(&cluster, NULL), *new = cluster_direct_node(&cluster);
	struct sandbox *loser = sandbox_open(old, "disk", replica_copy(seeded)), *winner;
	struct process *checkpoint;
	struct proxy_rule *held;

	CTL_OK(old, "checkpoint", "disk");
	CTL_REFUSED(new, old->spec.name, "attach", "disk");
	sandbox_write(loser, 0, MIB);
	held = PROXY_RULE(cluster.proxy, PROXY_HOLD, .verbs = PROXY_PUT, .prefix = "heads/");
	checkpoint = node_begin(old, LIST("checkpoint", "disk"));
	WAIT_UNTIL(proxy_hits(held) > 0);
	winner = sandbox_connect(node_attach(new, "disk", LIST("--force")), replica_copy(seeded),
				 (struct vhost_driver_options){ 0 });
	sandbox_verify(winner);
	sandbox_write(winner, 0, 4 * MIB);
	CTL_OK(new, "checkpoint", "disk");
	CTL_OK(new, "gc", "--grace", "0");
	proxy_remove(held);

	assert_int_equal(process_wait(checkpoint), 1);
	assert_contains(process_log(checkpoint), "fenced");
	assert_int_equal(sandbox_try(loser, VIRTIO_BLK_T_OUT, 0, REPLICA_BLOCK), -EIO);
	replica_check_export(loser->replica, old,
			     json_text_at(CTL_JSON(old, "list", "--local"), "items.0.volume"));
	cluster_check_cold(&cluster, "disk", winner->replica);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(keeps_the_contract),
		rig_test(passes_the_probe_with_either_checksum),
		rig_test(a_takeover_fences_an_owner_whose_commit_is_under_way),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
