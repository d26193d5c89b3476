/* A disk that moves between two daemons under a running guest, and moves that do not go through. */
#include "blkd/schema/heads.h"
#include "tests/fleet/scene.h"
#include "tests/objstore/client.h"
#include "tests/promises/cluster.h"

struct move {
	struct cluster *cluster;
	struct node *from, *to;
	struct sandbox *guest;
	const char *socket; /* at the destination */
	struct process *command;
};

static json_t *info(struct node *node)
{
	return node_ask(node, "GET", "/v1/volumes/disk", NULL);
}

static const char *standby_on(struct node *node)
{
	json_t *standby = json_object_get(json_object_get(info(node), "attachment"), "standby");

	return json_is_string(standby) ? json_string_value(standby) : "";
}

static bool is_offered(const struct move *move)
{
	return strcmp(json_text_at(info(move->from), "owner"), move->to->spec.name) == 0;
}

static void begin(struct move *move)
{
	move->socket = node_attach(move->to, "disk", LIST("--incoming"));
	move->command = node_begin(move->from, LIST("handover", "disk", "--to", move->to->spec.name));
	WAIT_UNTIL(json_integer_at(info(move->from), "unsent_bytes") == 0);
}

static struct move begin_on(struct cluster *cluster)
{
	struct move move = { cluster, cluster_node(cluster, NULL), cluster_node(cluster, NULL) };

	move.guest = sandbox_create(move.from, "disk", 4 * MIB, 2 * MIB);
	begin(&move);
	return move;
}

/* Each stop follows a write that only the source has. */
static void stop(struct move *move)
{
	sandbox_write(move->guest, MIB, 64 * KIB);
	sandbox_stop_ring(move->guest);
}

static struct sandbox *start_at_destination(const struct move *move)
{
	return sandbox_connect(move->socket, move->guest->replica, (struct vhost_driver_options){ 0 });
}

static void finish(struct move *move)
{
	struct sandbox *moved = start_at_destination(move);

	sandbox_verify(moved);
	WAIT_UNTIL(json_is_null(json_at(info(move->from), "attachment")));
	sandbox_close(move->guest);
	*move = (struct move){ move->cluster, move->to, move->from, moved };
}

static void a_volume_moves_with_its_snapshots_labels_and_limits_and_arrives_warm(void)
{
	struct move move = begin_on(cluster_on_dir());
	struct process *command = move.command;
	json_t *item;

	assert_string_equal(standby_on(move.to), "incoming");
	CTL_OK(move.from, "snapshot", "disk@s");
	CTL_OK(move.from, "set", "disk", "--label", "team=blue");
	CTL_OK(move.from, "limit", "disk", "--iops", "50000");
	sandbox_write(move.guest, 2 * MIB, 2 * MIB);
	WAIT_UNTIL(residency_of(move.to, "disk", "cached_bytes") == 4 * MIB);
	stop(&move);
	finish(&move);
	assert_int_equal(process_wait(command), 0);
	item = info(move.from);
	assert_string_equal(json_text_at(item, "state"), "attached");
	assert_string_equal(json_text_at(item, "labels.team"), "blue");
	assert_int_equal(json_integer_at(item, "iops_limit"), 50000);
	assert_int_equal(node_snapshot_count(move.from, "disk"), 1);
	assert_in_range(json_integer_at(item, "attachment.blocks_read.store"), 0, 64 * KIB / REPLICA_BLOCK);
	CTL_OK(move.to, "handover", "disk", "--to", move.from->spec.name);

	/* And back, with a restart of each daemon on the way. */
	begin(&move);
	node_crash_and_restart(move.to);
	stop(&move);
	WAIT_UNTIL(is_offered(&move));
	node_crash_and_restart(move.from);
	assert_string_equal(standby_on(move.from), "outgoing");
	finish(&move);
	node_crash_and_restart(move.from);
	sandbox_verify(move.guest);
	assert_int_equal(node_count(move.from, "fenced_volumes") + node_count(move.to, "fenced_volumes"), 0);
	assert_int_equal(cluster_count(move.cluster, "holds/"), 0);
}

static void an_incoming_attachment_fetches_the_hot_set_only_if_it_is_wanted(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *from = cluster_node(cluster, NULL), *to = cluster_node(cluster, NULL);
	struct sandbox *guest = sandbox_create(from, "disk", 64 * MIB, 0);
	int64_t gets;

	/* The data is spread so widely that the node does not simply fetch all of it. */
	for (uint64_t at = 0; at < 64 * MIB; at += MIB)
		sandbox_write(guest, at, REPLICA_BLOCK);
	sandbox_close(guest);
	CTL_OK(from, "detach", "disk");
	guest = sandbox_open(from, "disk", guest->replica);
	for (uint64_t at = 0; at < 64 * MIB; at += MIB)
		sandbox_read(guest, at, REPLICA_BLOCK);
	sandbox_close(guest);
	CTL_OK(from, "detach", "disk");
	node_ask(to, "PUT", "/v1/volumes/disk/attachment", "{\"incoming\": true, \"hot_set\": false}");
	/* It has looked at the head several times by then. */
	gets = node_count(to, "store.gets");
	WAIT_UNTIL(node_count(to, "store.gets") > gets + 3);
	assert_true(residency_of(to, "disk", "hot_bytes") > 0);
	assert_int_equal(residency_of(to, "disk", "hot_cached_bytes"), 0);
	CTL_OK(to, "detach", "disk");
	CTL_OK(to, "attach", "disk", "--incoming");
	WAIT_UNTIL(residency_of(to, "disk", "hot_cached_bytes") > 0);
}

static void a_volume_whose_guest_hangs_up_is_claimed_at_once(void)
{
	struct move move = begin_on(cluster_on_dir());

	sandbox_write(move.guest, 0, 64 * KIB);
	sandbox_close(move.guest);
	assert_int_equal(process_wait(move.command), 0);
	WAIT_UNTIL(json_is_true(json_at(info(move.to), "local")) && !*standby_on(move.to));
	assert_true(json_is_null(json_at(info(move.from), "attachment")));
	sandbox_verify(start_at_destination(&move));
}

static void a_failed_migration_leaves_the_guest_running_and_lets_no_third_node_in(void)
{
	struct move move = begin_on(cluster_on_dir());
	struct node *third = cluster_node(move.cluster, NULL);

	stop(&move);
	WAIT_UNTIL(is_offered(&move));
	CTL_REFUSED(third, "is being handed to", "attach", "disk");
	CTL_REFUSED(move.to, "is being handed to", "snapshot", "disk@s");
	CTL_REFUSED(move.from, "waiting for a handover", "attach", "disk");
	CTL_OK(move.to, "detach", "disk");
	CTL_REFUSED(move.to, "is being handed to", "rm", "disk");
	CTL_OK(third, "gc", "--grace", "0");
	node_kill(move.to);
	CTL_OK(third, "retire", move.to->spec.name);
	sandbox_start_ring(move.guest);
	sandbox_verify(move.guest);
	sandbox_write(move.guest, 0, MIB);
	CTL_OK(move.from, "checkpoint", "disk");
	cluster_check_cold(move.cluster, "disk", move.guest->replica);
}

static void a_cancelled_handover_hands_nothing_over(void)
{
	struct move move = begin_on(cluster_on_dir());

	CTL_REFUSED(move.from, "under way already", "handover", "disk", "--to", move.to->spec.name);
	assert_int_not_equal(process_stop(move.command, SIGINT), 0);
	stop(&move);
	CTL_OK(move.from, "checkpoint", "disk");
	assert_string_equal(json_text_at(info(move.to), "owner"), move.from->spec.name);
	sandbox_start_ring(move.guest);
	sandbox_verify(move.guest);
}

/* The source's guest would write over what the destination's has written. */
static void after_the_claim_the_source_cannot_take_the_volume_back(void)
{
	struct move move = begin_on(cluster_on_dir());
	struct sandbox *moved;

	stop(&move);
	WAIT_UNTIL(is_offered(&move));
	process_signal(move.from->process, SIGSTOP);
	moved = start_at_destination(&move);
	sandbox_write(moved, 0, 4 * MIB);
	CTL_OK(move.to, "checkpoint", "disk");
	process_signal(move.from->process, SIGCONT);
	WAIT_UNTIL(json_is_null(json_at(info(move.from), "attachment")));
	CTL_REFUSED(move.from, "is attached on", "attach", "disk");
	sandbox_verify(moved);
}

static void lost_replies_to_the_offer_and_the_claim_lose_nothing(void)
{
	struct move move = begin_on(cluster_on_s3());
	struct proxy_rule loss = { PROXY_DROP_REPLY, PROXY_PUT, "heads/", .times = 1 }, *rule;

	CTL_OK(move.from, "checkpoint", "disk");
	rule = proxy_add(move.cluster->proxy, loss);
	stop(&move);
	WAIT_UNTIL(is_offered(&move));
	assert_int_equal(proxy_hits(rule), 1);
	rule = proxy_add(move.cluster->proxy, loss);
	finish(&move);
	assert_int_equal(proxy_hits(rule), 1);
	sandbox_write(move.guest, 0, MIB);
	CTL_OK(move.from, "checkpoint", "disk");
	cluster_check_cold(move.cluster, "disk", move.guest->replica);
}

static void a_guest_goes_on_in_an_outage_that_keeps_the_offer_from_being_sent(void)
{
	struct move move = begin_on(cluster_on_s3());

	CTL_OK(move.from, "checkpoint", "disk");
	PROXY_RULE(move.cluster->proxy, PROXY_HOLD, .verbs = PROXY_PUT, .prefix = "packs/");
	stop(&move);
	WAIT_UNTIL(strcmp(standby_on(move.from), "outgoing") == 0);
	sandbox_start_ring(move.guest);
	sandbox_verify(move.guest);
	proxy_remove_all(move.cluster->proxy);
	assert_int_equal(process_wait(move.command), 1);
	assert_contains(process_log(move.command), "its guest has gone on running");
	begin(&move);
	stop(&move);
	finish(&move);
}

/* The offer is late, and the VMM at the destination is killed with a write waiting. */
static void a_dead_guest_at_the_destination_claims_and_writes_nothing(void)
{
	struct move move = begin_on(cluster_on_dir());
	struct sandbox *dead = sandbox_connect(move.socket, replica_copy(move.guest->replica),
					       (struct vhost_driver_options){ 0 });

	sandbox_begin(dead, VIRTIO_BLK_T_OUT, 0, 64 * KIB);
	WAIT_UNTIL(json_integer_at(info(move.to), "attachment.writes") == 1);
	sandbox_close(dead);
	WAIT_UNTIL(json_integer_at(info(move.to), "attachment.connections") == 0);
	stop(&move);
	WAIT_UNTIL(is_offered(&move));
	assert_string_equal(standby_on(move.to), "incoming");
	finish(&move);
}

/* The destination reaches the store through the proxy, which holds its claim's read until the offer is there.
 */
static void a_claim_that_outlasts_its_guest_leaves_a_later_offer_alone(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct move move = { cluster,
			     NODE(.name = "source", .store = cluster->site.url, .env = cluster->site.env),
			     cluster_node(cluster, NULL) };
	struct sandbox *dead;
	struct proxy_rule *read;
	uint64_t reads;

	move.guest = sandbox_create(move.from, "disk", 4 * MIB, 2 * MIB);
	begin(&move);
	dead = start_at_destination(&move);
	/* The second of these reads began after the guest ran, and so is a claim's. */
	reads = proxy_count(cluster->proxy, PROXY_GET, "heads/disk").requests;
	WAIT_UNTIL(proxy_count(cluster->proxy, PROXY_GET, "heads/disk").requests > reads + 1);
	read = PROXY_RULE(cluster->proxy, PROXY_HOLD, .verbs = PROXY_GET, .prefix = "heads/disk");
	WAIT_UNTIL(proxy_hits(read));
	sandbox_close(dead);
	stop(&move);
	WAIT_UNTIL(is_offered(&move));
	proxy_remove(read);
	assert_int_equal(process_wait(move.command), 0);
	sandbox_start_ring(move.guest);
	sandbox_verify(move.guest);
	assert_string_equal(json_text_at(info(move.from), "owner"), "source");
}

static void a_guest_at_the_destination_is_disconnected_if_another_node_takes_the_volume(void)
{
	struct move move = begin_on(cluster_on_dir());
	struct sandbox *late;

	WAIT_UNTIL(residency_of(move.to, "disk", "cached_bytes") == 2 * MIB);
	late = start_at_destination(&move);
	sandbox_begin(late, VIRTIO_BLK_T_IN, 0, REPLICA_BLOCK);
	WAIT_UNTIL(json_integer_at(info(move.to), "attachment.reads") == 1);
	node_attach(cluster_node(move.cluster, NULL), "disk", LIST("--force"));
	assert_int_equal(sandbox_finish(late, late->ios), -EIO);
	WAIT_UNTIL(json_is_null(json_at(info(move.to), "attachment")));
}

/* Writes the head as its owner does when it claims the volume, or claims it again after a restart. */
static int claim_as_owner(struct client *client, void *arg)
{
	struct head head;
	struct etag etag;

	(void)arg;
	assert_int_equal(head_get(client->bucket, "disk", &head, &etag, &client->err), 0);
	head.epoch++;
	head.offered_by = head.owner_id;
	return head_swap(client->bucket, "disk", &head, &etag, &client->err);
}

static void a_guest_at_the_destination_waits_on_if_the_source_repeats_its_own_claim(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *from = cluster_node(cluster, NULL), *to = cluster_node(cluster, NULL);
	struct client *client = cluster_client(cluster);
	struct sandbox *waiting;

	CTL_OK(from, "create", "disk", "--size", "1M");
	node_attach(from, "disk", NULL);
	node_kill(from);
	assert_int_equal(client_run(client, claim_as_owner, NULL), 0);
	waiting = sandbox_connect(node_attach(to, "disk", LIST("--incoming")), replica_new(MIB),
				  (struct vhost_driver_options){ 0 });
	sandbox_begin(waiting, VIRTIO_BLK_T_IN, 0, REPLICA_BLOCK);
	WAIT_UNTIL(json_integer_at(info(to), "attachment.reads") == 1);
	assert_int_equal(client_run(client, claim_as_owner, NULL), 0);
	client_close(client);
	assert_false(sandbox_finishes(waiting, waiting->ios, 1500));
	sandbox_close(waiting);
}

static void a_vmm_that_has_yet_to_reconnect_keeps_its_disk(void)
{
	struct move move = begin_on(cluster_on_dir());

	node_crash_and_restart(move.from);
	move.command = node_begin(move.from, LIST("handover", "disk", "--to", move.to->spec.name));
	WAIT_UNTIL(is_offered(&move));
	sandbox_verify(move.guest);
	assert_string_equal(json_text_at(info(move.to), "owner"), move.from->spec.name);
}

static void the_destination_follows_a_resize(void)
{
	struct move move = begin_on(cluster_on_dir());
	struct vhost_driver *driver = start_at_destination(&move)->driver;

	CTL_OK(move.from, "resize", "disk", "8M");
	WAIT_UNTIL(vhost_driver_read_config(driver, NULL) == 0 && driver->size_bytes == 8 * MIB);
}

static void wrong_requests_name_their_cause(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *a = cluster_node(cluster, NULL), *b = cluster_node(cluster, NULL);

	sandbox_create(a, "disk", MIB, 0);
	CTL_REFUSED(a, "no active node nowhere", "handover", "disk", "--to", "nowhere");
	CTL_REFUSED(a, "is this node", "handover", "disk", "--to", a->spec.name);
	CTL_REFUSED(a, "there is no volume", "handover", "other", "--to", b->spec.name);
	CTL_REFUSED(a, "attached here already", "attach", "disk", "--incoming");
	CTL_REFUSED(b, "has no volume other", "attach", "other", "--incoming");
	CTL_REFUSED(b, "--incoming takes a volume for writing", "attach", "disk", "--incoming", "--force");
	CTL_REFUSED(b, "--incoming takes a volume for writing", "attach", "disk@s", "--incoming");
	assert_int_equal(CTL(a, "handover", "disk").status, 2);
	CTL_TIMES_OUT(a, "the guest to stop", "handover", "disk", "--to", b->spec.name);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_volume_moves_with_its_snapshots_labels_and_limits_and_arrives_warm),
		rig_test(an_incoming_attachment_fetches_the_hot_set_only_if_it_is_wanted),
		rig_test(a_volume_whose_guest_hangs_up_is_claimed_at_once),
		rig_test(a_failed_migration_leaves_the_guest_running_and_lets_no_third_node_in),
		rig_test(a_cancelled_handover_hands_nothing_over),
		rig_test(after_the_claim_the_source_cannot_take_the_volume_back),
		rig_test(lost_replies_to_the_offer_and_the_claim_lose_nothing),
		rig_test(a_guest_goes_on_in_an_outage_that_keeps_the_offer_from_being_sent),
		rig_test(a_dead_guest_at_the_destination_claims_and_writes_nothing),
		rig_test(a_claim_that_outlasts_its_guest_leaves_a_later_offer_alone),
		rig_test(a_guest_at_the_destination_is_disconnected_if_another_node_takes_the_volume),
		rig_test(a_guest_at_the_destination_waits_on_if_the_source_repeats_its_own_claim),
		rig_test(a_vmm_that_has_yet_to_reconnect_keeps_its_disk),
		rig_test(the_destination_follows_a_resize),
		rig_test(wrong_requests_name_their_cause),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
