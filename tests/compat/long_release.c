/*
 * Tests compatibility with the first release: each version opens the other's data directories and buckets,
 * and the two work side by side on one bucket. Every scenario runs on a directory store and on MinIO.
 */
#include <sys/socket.h>
#include <unistd.h>

#include "tests/compat/release.h"
#include "tests/daemon/supervisor.h"
#include "tests/promises/cluster.h"
#include "tests/vhost/bed.h"

#define THIS_BUILD NULL

/* One store. The one on MinIO is encrypted, so that both plain and encrypted frames are covered. */
struct site {
	struct cluster *cluster;
	const char *const *options;
};

static struct site site_on_dir(void)
{
	return (struct site){ cluster_on_dir(), list_join(LIST("--checkpoint-interval", "0"), NULL) };
}

static struct site site_on_s3(void)
{
	const char *key = temp_path("key");

	temp_write(key, rig_format("%064d", 7), 64);
	return (struct site){ cluster_on_s3(),
			      list_join(LIST("--checkpoint-interval", "0", "--key-file", key), NULL) };
}

static struct node *node_of(const struct site *site, const char *bin_dir)
{
	const struct cluster *cluster = site->cluster;

	return NODE(.bin_dir = bin_dir, .store = cluster->url, .options = site->options,
		    .env = cluster->proxy ? proxy_site(cluster->proxy).env : NULL);
}

static const char *id_of(struct node *node)
{
	return json_text_at(CTL_JSON(node, "status"), "node_id");
}

static void start_as(struct node *node, const char *bin_dir)
{
	node->spec.bin_dir = bin_dir;
	node_start(node);
}

static json_t *collect(struct node *node)
{
	return CTL_JSON(node, "gc", "--grace", "0");
}

static struct sandbox *take_over(struct node *node, const char *name, const struct replica *checkpointed)
{
	return sandbox_connect(node_attach(node, name, LIST("--force")), replica_copy(checkpointed),
			       (struct vhost_driver_options){ 0 });
}

static const char *fenced_name(struct node *node)
{
	json_t *items = json_at(CTL_JSON(node, "list", "--local"), "items"), *item;
	size_t i;

	json_array_foreach(items, i, item) {
		if (strcmp(json_text_at(item, "state"), "fenced") == 0)
			return json_text_at(item, "volume");
	}
	rig_fail("node %s has no fenced volume", node->spec.name);
}

struct expected {
	const char *ref;
	const struct replica *replica;
};

/*
 * Checks that a node of each version, with an empty cache, finds these disks in the store. The list ends with
 * a zeroed entry.
 */
static void check_cold(const struct site *site, const struct expected *list)
{
	const char *versions[] = { release(), THIS_BUILD };

	for (size_t i = 0; i < ARRAY_LEN(versions); i++) {
		struct node *node = node_of(site, versions[i]);

		for (const struct expected *item = list; item->ref; item++) {
			CTL_OK(node, "verify", item->ref);
			replica_check_export(item->replica, node, item->ref);
		}
		CTL_OK(node, "drain"); /* so that it leaves no GC root behind */
		node_wipe(node);
	}
}

#define CHECK_COLD(site, ...) check_cold(site, (struct expected[]){ __VA_ARGS__, { NULL } })

/* `first` and `second` are the folders of two versions. */
typedef void scenario(const struct site *site, const char *first, const char *second);

static void tell_on_both_stores(scenario *tell, const char *first, const char *second)
{
	struct site sites[] = { site_on_dir(), site_on_s3() };

	for (size_t i = 0; i < ARRAY_LEN(sites); i++) {
		print_message("%s first, on %s\n", first ? "the release" : "this build",
			      sites[i].cluster->url);
		tell(&sites[i], first, second);
	}
}

static void tell_both_ways(scenario *tell)
{
	tell_on_both_stores(tell, release(), THIS_BUILD);
	tell_on_both_stores(tell, THIS_BUILD, release());
}

/* Data directories */

/* Changes the node to the other version and back, while its guests stay connected. */
static void change_version_twice(const struct site *site, const char *first, const char *second,
				 void (*end)(struct node *node))
{
	struct node *node = node_of(site, first), *other = node_of(site, first);
	struct sandbox *disk = sandbox_create(node, "disk", 2 * MIB, 2 * MIB), *fork;
	struct replica *snapshot = replica_copy(disk->replica), *leftover;
	const char *id = id_of(node), *versions[] = { second, first };

	CTL_OK(node, "snapshot", "disk@s", "--wait");
	leftover = sandbox_close(sandbox_create(node, "lost", MIB, MIB));
	take_over(other, "lost", replica_new(MIB));
	CTL_REFUSED(node, "fenced", "checkpoint", "lost");
	CTL_OK(node, "fork", "disk@s", "fork");
	fork = sandbox_open(node, "fork", replica_copy(snapshot));

	for (size_t i = 0; i < ARRAY_LEN(versions); i++) {
		sandbox_scatter(disk, &(struct prng){ i }, 30);
		sandbox_write(fork, i * MIB, 256 * KIB);
		assert_true(node_count(node, "unsent_bytes") > 0);
		end(node);
		collect(other);
		start_as(node, versions[i]);
		sandbox_verify(disk);
		sandbox_verify(fork);
		replica_check_export(leftover, node, fenced_name(node));
		CTL_OK(node, "checkpoint", "disk");
		CTL_OK(node, "checkpoint", "fork");
		assert_string_equal(id_of(node), id);
		assert_int_equal(node_count(node, "fenced_volumes"), 1);
		assert_true(node_is_healthy(node));
		collect(node);
		CHECK_COLD(site, { "disk", disk->replica }, { "disk@s", snapshot },
			   { "fork", fork->replica });
	}
}

static void change_version_after_stops(const struct site *site, const char *first, const char *second)
{
	change_version_twice(site, first, second, node_stop);
}

static void change_version_after_kills(const struct site *site, const char *first, const char *second)
{
	change_version_twice(site, first, second, node_kill);
}

static void a_stopped_data_directory_opens_in_the_other_version(void)
{
	tell_both_ways(change_version_after_stops);
}

static void a_killed_data_directory_keeps_its_unsent_writes_in_the_other_version(void)
{
	tell_both_ways(change_version_after_kills);
}

/* The release's log does not say which commit it sent, and this build must not take that one for a twin's. */
static void a_commit_of_the_release_that_was_under_way_is_settled(void)
{
	const enum proxy_action actions[] = { PROXY_HOLD, PROXY_HOLD_REPLY };

	for (size_t i = 0; i < ARRAY_LEN(actions); i++) {
		struct site site = site_on_s3();
		struct node *node = node_of(&site, release());
		struct sandbox *disk = sandbox_create(node, "disk", MIB, MIB);
		const char *id = id_of(node);
		struct proxy_rule *held;

		CTL_OK(node, "checkpoint", "disk");
		sandbox_write(disk, 0, 256 * KIB);
		held = PROXY_RULE(site.cluster->proxy, actions[i], .verbs = PROXY_PUT, .prefix = "heads/",
				  .times = 1);
		node_begin(node, LIST("checkpoint", "disk"));
		WAIT_UNTIL(proxy_hits(held) > 0);
		node_kill(node);
		start_as(node, THIS_BUILD);
		sandbox_write(disk, 512 * KIB, 256 * KIB);
		CTL_OK(node, "checkpoint", "disk");
		proxy_remove(held);
		assert_string_equal(id_of(node), id);
		collect(node);
		CHECK_COLD(&site, { "disk", disk->replica });
	}
}

static void a_data_directory_with_the_store_inside_opens(void)
{
	struct node *node = NODE(.bin_dir = release(), .options = LIST("--checkpoint-interval", "0"));
	struct sandbox *disk = sandbox_create(node, "disk", MIB, MIB);
	struct replica *snapshot = replica_copy(disk->replica);

	CTL_OK(node, "snapshot", "disk@s", "--wait");
	sandbox_write(disk, 0, 256 * KIB);
	node_stop(node);
	start_as(node, THIS_BUILD);
	sandbox_verify(disk);
	CTL_OK(node, "checkpoint", "disk");
	CTL_OK(node, "verify", "disk");
	replica_check_export(snapshot, node, "disk@s");
}

/* Saved connections */

/* The command's round trip shows that the daemon is done with the message that it has answered. */
static void hand_over_to(struct supervisor *supervisor, struct node *node, const char *bin_dir)
{
	CTL_OK(node, "status");
	node->spec.bin_dir = bin_dir;
	supervisor_restart(supervisor, SIGTERM);
}

/* The second change of version comes amid a transfer of device state, which the release does not know. */
static void a_saved_connection_opens_in_the_other_version(void)
{
	struct node *node = node_new((struct node_spec){ .bin_dir = release() });
	struct supervisor *supervisor = supervisor_start(node);
	struct vhost_driver *driver;
	struct vhost_front_ring ring;
	int channel[2];

	CTL_OK(node, "create", "disk", "--size", "8M");
	driver = bed_driver(node_attach(node, "disk", NULL), (struct vhost_driver_options){ 0 }, true);
	hand_over_to(supervisor, node, THIS_BUILD);
	bed_check_io(driver, 0);

	ring = vhost_driver_describe_ring(driver, 0);
	MUST(vhost_front_set_number(&driver->front, VHOST_USER_SET_PROTOCOL_FEATURES,
				    driver->front.protocol | VHOST_BIT(VHOST_PROTOCOL_DEVICE_STATE), &why));
	MUST(vhost_front_stop_ring(&driver->front, 0, &ring.base, &why));
	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, channel), 0);
	assert_int_equal(bed_begin_transfer(driver, VHOST_STATE_LOAD, 0, channel[0]), VHOST_STATE_NO_FD);
	hand_over_to(supervisor, node, release());
	close(channel[1]);
	MUST(vhost_front_start_ring(&driver->front, &ring, &why));
	bed_check_io(driver, 0);

	hand_over_to(supervisor, node, THIS_BUILD);
	assert_false(bed_check_transfer(driver));
	bed_check_io(driver, 0);
}

/* Buckets */

static const char *sums_of_volumes_and_packs(const struct site *site)
{
	return site->cluster->dir
		       ? RUN_OK("env", "-C", site->cluster->dir, "bash", "-ec",
				"set -o pipefail; find heads packs moved -type f | sort | xargs sha256sum")
		       : "";
}

static void read_a_bucket(const struct site *site, const char *first, const char *second)
{
	struct node *writer = node_of(site, first), *reader;
	struct sandbox *disk = sandbox_create(writer, "disk", 2 * MIB, 2 * MIB);
	struct replica *snapshot;
	const char *sums;

	CTL_OK(writer, "checkpoint", "disk");
	sandbox_scatter(disk, &(struct prng){ 1 }, 75);
	snapshot = replica_copy(disk->replica);
	CTL_OK(writer, "snapshot", "disk@s", "--wait", "--label", "step=one");
	CTL_OK(writer, "fork", "disk@s", "fork", "--wait");
	sandbox_write(disk, 0, 64 * KIB);
	sandbox_close(disk);
	CTL_OK(writer, "drain");
	assert_true(json_integer_at(collect(writer), "compacted_packs") > 0);
	node_wipe(writer);

	sums = sums_of_volumes_and_packs(site);
	reader = node_of(site, second);
	assert_int_equal(json_array_size(json_at(CTL_JSON(reader, "list", "--all"), "items")), 3);
	assert_string_equal(json_text_at(CTL_JSON(reader, "info", "disk@s"), "labels.step"), "one");
	assert_string_equal(json_text_at(CTL_JSON(reader, "info", "fork"), "parent"), "disk@s");
	replica_check_export(snapshot, reader, "disk@s");
	replica_check_export(snapshot, reader, "fork");
	replica_check_export(disk->replica, reader, "disk");
	assert_string_equal(sums_of_volumes_and_packs(site), sums);

	disk = sandbox_open(reader, "disk", disk->replica);
	sandbox_scatter(disk, &(struct prng){ 2 }, 50);
	CTL_OK(reader, "checkpoint", "disk");
	collect(reader);
	CHECK_COLD(site, { "disk", disk->replica }, { "disk@s", snapshot }, { "fork", snapshot });
}

static void a_bucket_opens_unchanged_in_the_other_version(void)
{
	tell_both_ways(read_a_bucket);
}

/* Side by side */

/* An ephemeral fork has no head, so only its node's GC root protects its data from the other node's gc. */
static void fork_and_collect(const struct site *site, const char *first, const char *second)
{
	struct node *owner = node_of(site, first), *forker = node_of(site, second);
	struct replica *origin = sandbox_close(sandbox_create(owner, "origin", 2 * MIB, 2 * MIB));
	const char *name;
	struct sandbox *fork;

	CTL_OK(owner, "checkpoint", "origin");
	name = strtok(rig_format("%s", CTL_OK(forker, "fork", "origin", "--count", "1", "--ephemeral")),
		      "\n");
	CTL_OK(owner, "rm", "--force", "origin");
	assert_int_equal(json_integer_at(collect(owner), "deleted_packs"), 0);
	fork = sandbox_open(forker, name, origin);
	sandbox_verify(fork);

	sandbox_scatter(fork, &(struct prng){ 1 }, 75);
	CTL_OK(forker, "snapshot", rig_format("%s@s", name), "--wait");
	sandbox_close(fork);
	CTL_OK(forker, "drain");
	WAIT_UNTIL(json_integer_at(collect(owner), "compacted_packs") > 0);
	CHECK_COLD(site, { rig_format("%s@s", name), fork->replica });

	CTL_OK(owner, "rm", "--recursive", name);
	WAIT_UNTIL((collect(forker), json_integer_at(collect(owner), "packs") == 0));
}

static void each_version_forks_and_collects_beside_the_other(void)
{
	tell_both_ways(fork_and_collect);
}

/* The fenced node has cached nothing, so only the takeover root keeps its data in the store. */
static void take_over_from(const struct site *site, const char *first, const char *second, bool loser_crashes)
{
	struct node *loser = node_of(site, first), *taker = node_of(site, second);
	struct replica *seeded = sandbox_close(sandbox_create(taker, "disk", 2 * MIB, 2 * MIB));
	const char *id = id_of(loser);
	struct sandbox *lost, *won;

	CTL_OK(taker, "detach", "disk");
	lost = sandbox_open(loser, "disk", replica_copy(seeded));
	sandbox_write(lost, MIB, 64 * KIB);
	sandbox_close(lost);
	CTL_REFUSED(taker, loser->spec.name, "attach", "disk");
	if (loser_crashes)
		node_kill(loser);
	won = take_over(taker, "disk", seeded);
	sandbox_verify(won);
	sandbox_write(won, 0, 2 * MIB);
	CTL_OK(taker, "checkpoint", "disk");
	collect(taker);
	if (loser_crashes)
		node_start(loser);

	assert_int_equal(CTL(loser, "checkpoint", "disk").status, 1);
	collect(loser);
	collect(taker);
	CTL_OK(loser, "fork", fenced_name(loser), "rescued", "--wait");
	assert_string_equal(id_of(loser), id);
	CHECK_COLD(site, { "disk", won->replica }, { "rescued", lost->replica });
}

static void take_over_from_a_running_node(const struct site *site, const char *first, const char *second)
{
	take_over_from(site, first, second, false);
}

static void take_over_from_a_crashed_node(const struct site *site, const char *first, const char *second)
{
	take_over_from(site, first, second, true);
}

static void each_version_takes_a_volume_from_the_other(void)
{
	tell_both_ways(take_over_from_a_running_node);
	tell_both_ways(take_over_from_a_crashed_node);
}

/* The retired node still runs, which is the harder case. */
static void retire(const struct site *site, const char *first, const char *second)
{
	struct node *retired = node_of(site, first), *survivor = node_of(site, second);
	struct sandbox *disk = sandbox_create(retired, "disk", MIB, MIB);
	struct replica *checkpointed = replica_copy(disk->replica);

	CTL_OK(retired, "checkpoint", "disk");
	sandbox_write(disk, 0, 256 * KIB);
	sandbox_close(disk);
	assert_int_equal(
		json_integer_at(CTL_JSON(survivor, "retire", retired->spec.name), "released_volumes"), 1);
	assert_int_equal(CTL(retired, "checkpoint", "disk").status, 1);
	assert_int_equal(CTL(retired, "fork", fenced_name(retired), "late", "--wait").status, 1);
	collect(survivor);
	CHECK_COLD(site, { "disk", checkpointed });

	disk = sandbox_open(survivor, "disk", checkpointed);
	sandbox_verify(disk);
	sandbox_close(disk);
	node_wipe(retired);
	CTL_OK(survivor, "rm", "--force", "disk");
	WAIT_UNTIL(json_integer_at(collect(survivor), "packs") == 0);
}

static void each_version_retires_the_other(void)
{
	tell_both_ways(retire);
}

#define PARTS "\"parts\": [{\"name\": \"disk0\", \"ref\": \"disk\"}], \"keep\": 3, \"wait\": true"

static void the_release_keeps_the_writer_of_a_series_and_cannot_add_to_it(void)
{
	struct site site = site_on_dir();
	struct node *old = node_of(&site, release()), *new = node_of(&site, THIS_BUILD);

	CTL_OK(old, "create", "disk", "--size", "1M");
	node_ask(old, "POST", "/v1/sandboxes/job", "{" PARTS "}");
	node_ask(new, "PUT", "/v1/sandboxes/job/writer", "{\"writer\": \"me\"}");
	node_ask(new, "POST", "/v1/sandboxes/job", "{" PARTS ", \"writer\": \"me\"}");
	assert_contains(RUN_OK("curl", "-s", "--unix-socket", old->socket, "http://blkd/v1/sandboxes/job",
			       "-d", ("{" PARTS "}")),
			"exists already");
	node_ask(old, "POST", "/v1/sandboxes/job/forks", "{\"ephemeral\": true}");
	/* This rewrites the head. */
	CTL_OK(old, "rm", "job@1");
	CTL_OK(old, "list");
	CTL_OK(old, "tree");
	collect(old);
	assert_string_equal(json_text_at(node_ask(new, "GET", "/v1/sandboxes/job/writer", NULL), "writer"),
			    "me");
	node_ask(new, "POST", "/v1/sandboxes/job", "{" PARTS ", \"writer\": \"me\"}");
	CTL_OK(old, "rm", "job");
}

static void the_release_stays_out_of_a_handover(void)
{
	struct site site = site_on_s3();
	struct node *old = node_of(&site, release());
	struct node *from = node_of(&site, THIS_BUILD), *to = node_of(&site, THIS_BUILD);
	struct sandbox *guest = sandbox_create(from, "disk", 2 * MIB, MIB);
	const char *socket = node_attach(to, "disk", LIST("--incoming"));

	CTL_REFUSED(from, "older blkd", "handover", "disk", "--to", old->spec.name);
	sandbox_stop_ring(guest);
	CTL_OK(from, "handover", "disk", "--to", to->spec.name);
	CTL_REFUSED(old, to->spec.name, "attach", "disk");
	collect(old);
	replica_check_export(guest->replica, old, "disk");
	sandbox_verify(sandbox_connect(socket, guest->replica, (struct vhost_driver_options){ 0 }));
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_stopped_data_directory_opens_in_the_other_version),
		rig_test(a_killed_data_directory_keeps_its_unsent_writes_in_the_other_version),
		rig_test(a_commit_of_the_release_that_was_under_way_is_settled),
		rig_test(a_data_directory_with_the_store_inside_opens),
		rig_test(a_saved_connection_opens_in_the_other_version),
		rig_test(a_bucket_opens_unchanged_in_the_other_version),
		rig_test(each_version_forks_and_collects_beside_the_other),
		rig_test(each_version_takes_a_volume_from_the_other),
		rig_test(each_version_retires_the_other),
		rig_test(the_release_keeps_the_writer_of_a_series_and_cannot_add_to_it),
		rig_test(the_release_stays_out_of_a_handover),
	};

	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
