/* Neither one volume's refused objects nor many busy guests may take away other volumes' share. */
#include <signal.h>
#include <string.h>

#include "tests/promises/cluster.h"

enum {
	FORKS = 5,
	READS_PER_FORK = 24, /* together more than there are slots for fetches */
	BUSY_FORKS = 50	     /* more than there are slots for commits by the interval */
};
#define FRAME_BYTES (64 * KIB)

struct seed {
	struct replica *replica;
	const char *packs; /* the prefix of all its packs, and of no others */
};

static struct seed seed(const struct cluster *cluster, const char *name, uint64_t size_bytes)
{
	struct node *node = cluster_direct_node(cluster);
	struct seed made = { sandbox_close(sandbox_create(node, name, size_bytes, size_bytes)) };

	made.packs = rig_format("packs/%s/", json_text_at(CTL_JSON(node, "status"), "node_id"));
	CTL_OK(node, "detach", name);
	node_wipe(node);
	return made;
}

static struct proxy_rule *refuse(const struct cluster *cluster, unsigned verbs, const char *prefix)
{
	return PROXY_RULE(cluster->proxy, PROXY_ANSWER, .verbs = verbs, .prefix = prefix, .status = 403,
			  .body = "<Error><Code>AccessDenied</Code></Error>");
}

static struct sandbox *open_fork(struct node *node, const char *parent, const char *name,
				 const struct replica *replica)
{
	CTL_OK(node, "fork", parent, name);
	return sandbox_open(node, name, replica_copy(replica));
}

static void refused_packs_stop_no_other_read_and_are_no_outage(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct seed sick = seed(cluster, "sick", FORKS * READS_PER_FORK * 2 * FRAME_BYTES);
	struct replica *replica = cluster_seed(cluster, "healthy", MIB);
	struct node *node = cluster_node(cluster, NULL);
	struct sandbox *healthy = sandbox_open(node, "healthy", replica), *forks[FORKS];
	struct proxy_rule *refused;

	for (size_t i = 0; i < FORKS; i++)
		forks[i] = open_fork(node, "sick", rig_format("fork%zu", i), sick.replica);
	/* Load the map first, so that only data is refused below. */
	for (uint64_t at = FRAME_BYTES; at < sick.replica->size_bytes; at += MIB)
		sandbox_read(forks[0], at, REPLICA_BLOCK);
	refused = refuse(cluster, PROXY_GET, sick.packs);
	for (uint64_t i = 0; i < FORKS * READS_PER_FORK; i++)
		sandbox_begin(forks[i % FORKS], VIRTIO_BLK_T_IN, i * 2 * FRAME_BYTES, REPLICA_BLOCK);
	WAIT_UNTIL(proxy_hits(refused) >= FORKS * READS_PER_FORK);

	sandbox_verify(healthy);
	assert_null(strstr(node_log(node), "the store is failing"));
	proxy_remove(refused);
	for (size_t i = 0; i < FORKS; i++)
		sandbox_drain(forks[i]);
}

static void a_refused_map_page_is_reported_and_is_retried_only_while_it_is_wanted(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct seed sick = seed(cluster, "sick", MIB);
	struct node *node = cluster_node(cluster, NULL);
	struct proxy_rule *refused = refuse(cluster, PROXY_GET, sick.packs);
	struct process *export = node_begin(node, LIST("export", "sick", temp_path("image")));

	WAIT_UNTIL(proxy_hits(refused) >= 5);
	assert_true(node_is_healthy(node));
	WAIT_UNTIL(strstr(node_log(node), "some requests keep failing"));
	assert_contains(CTL_OK(node, "status"), "some requests keep failing");
	process_stop(export, SIGKILL);
	WAIT_UNTIL(node_count(node, "store.stuck_requests") == 0);
}

static void a_refused_head_is_no_outage(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct node *node = cluster_node(cluster, NULL);

	sandbox_create(node, "sick", MIB, REPLICA_BLOCK);
	refuse(cluster, PROXY_PUT, "heads/sick");
	CTL_REFUSED(node, "heads/sick", "checkpoint", "sick");
	assert_true(json_is_null(json_at(CTL_JSON(node, "status"), "store.problem")));
}

static void expect_checkpoint_by_the_interval(struct node *node, struct sandbox *sandbox, const char *name)
{
	const char *path = rig_format("/v1/volumes/%s", name);

	sandbox_write(sandbox, 0, REPLICA_BLOCK);
	WAIT_UNTIL(json_integer_at(node_ask(node, "GET", path, NULL), "unsent_bytes") == 0);
}

static struct node *eager_node(const struct cluster *cluster)
{
	return NODE(.store = cluster->url, .env = proxy_site(cluster->proxy).env,
		    .options = LIST("--checkpoint-interval", "100ms"));
}

static void flushes_that_wait_for_the_store_starve_no_checkpoint(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct node *node = eager_node(cluster);
	struct sandbox *quiet = sandbox_create(node, "quiet", MIB, 0), *forks[BUSY_FORKS];
	struct proxy_rule *held;

	for (size_t i = 0; i < BUSY_FORKS; i++) {
		const char *name = rig_format("busy%zu", i);

		node_ask(node, "PUT", rig_format("/v1/volumes/%s", name),
			 "{\"size_bytes\": \"1M\", \"durability\": \"store\"}");
		forks[i] = sandbox_open(node, name, replica_new(MIB));
	}
	held = PROXY_RULE(cluster->proxy, PROXY_HOLD, .verbs = PROXY_PUT, .prefix = "heads/busy");
	for (size_t i = 0; i < BUSY_FORKS; i++) {
		sandbox_write(forks[i], 0, REPLICA_BLOCK);
		sandbox_begin(forks[i], VIRTIO_BLK_T_FLUSH, 0, 0);
	}
	WAIT_UNTIL(proxy_hits(held) >= BUSY_FORKS);
	expect_checkpoint_by_the_interval(node, quiet, "quiet");
	proxy_remove(held);
	for (size_t i = 0; i < BUSY_FORKS; i++)
		sandbox_drain(forks[i]);
}

static void commits_that_need_a_refused_map_page_starve_no_checkpoint(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct seed sick = seed(cluster, "sick", MIB);
	struct node *node = eager_node(cluster);
	struct sandbox *quiet = sandbox_create(node, "quiet", MIB, 0), *forks[BUSY_FORKS];
	struct proxy_rule *refused = refuse(cluster, PROXY_GET, sick.packs);

	for (size_t i = 0; i < BUSY_FORKS; i++)
		forks[i] = open_fork(node, "sick", rig_format("fork%zu", i), sick.replica);
	for (size_t i = 0; i < BUSY_FORKS; i++)
		sandbox_write(forks[i], 0, REPLICA_BLOCK);
	/* Several are awaited, because the first checkpoint may come before the forks' commits. */
	for (int i = 0; i < 3; i++)
		expect_checkpoint_by_the_interval(node, quiet, "quiet");
	proxy_remove(refused);
	WAIT_UNTIL(node_count(node, "unsent_bytes") == 0);
}

/* The memory has room for one full pack at a time, and each of these checkpoints has one. */
static void an_upload_that_needs_a_refused_block_holds_up_no_other(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct seed sick = seed(cluster, "sick", 5 * MIB);
	struct node *node = cluster_node(cluster, LIST("--memory", "128M"));
	struct sandbox *stuck = sandbox_open(node, "sick", sick.replica);
	struct proxy_rule *refused = refuse(cluster, PROXY_GET, sick.packs);
	struct process *checkpoint;

	/* The rest of this block has to come from the store. */
	assert_int_equal(sandbox_try(stuck, VIRTIO_BLK_T_OUT, 0, 512), 0);
	sandbox_write(stuck, REPLICA_BLOCK, 4 * MIB);
	sandbox_create(node, "healthy", 5 * MIB, 4 * MIB + REPLICA_BLOCK);
	checkpoint = node_begin(node, LIST("checkpoint", "sick"));
	WAIT_UNTIL(node_count(node, "store.stuck_requests") > 0);
	CTL_OK(node, "checkpoint", "healthy");
	proxy_remove(refused);
	assert_int_equal(process_wait(checkpoint), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(refused_packs_stop_no_other_read_and_are_no_outage),
		rig_test(a_refused_map_page_is_reported_and_is_retried_only_while_it_is_wanted),
		rig_test(a_refused_head_is_no_outage),
		rig_test(flushes_that_wait_for_the_store_starve_no_checkpoint),
		rig_test(commits_that_need_a_refused_map_page_starve_no_checkpoint),
		rig_test(an_upload_that_needs_a_refused_block_holds_up_no_other),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
