/* Real daemons that find each other through the store and through DNS. */
#include <sched.h>
#include <string.h>
#include <sys/mount.h>
#include <unistd.h>

#include "base/poll.h"
#include "blkd/pack/peers.h"
#include "blkd/schema/node_record.h"
#include "tests/fleet/scene.h"
#include "tests/promises/cluster.h"
#include "tests/rig/front_end.h"
#include "tests/rig/host.h"

#define DISK_BYTES (8 * MIB)
enum {
	DEAD_NODES = 60,
	EMPTY_PEERS = 30,
	REREADS_MAX = 16
};

static struct member joiner(const char *store, const char *name, const char *const *options)
{
	struct member member = member_new((struct node_spec){
		.name = name, .store = store, .options = list_join(LIST("--peer", "store"), options) });

	node_start(member.node);
	return member;
}

static void wait_for_peers(struct node *node, uint64_t count, uint64_t failing)
{
	WAIT_UNTIL(status_of(node, "peers.count") == count && status_of(node, "peers.failing") == failing);
}

static void make_base(struct node *node)
{
	scene_import(node, "base", DISK_BYTES);
	CTL_OK(node, "snapshot", "base@s", "--wait");
}

static void expect_base_from_peers(struct node *node)
{
	uint64_t before = status_of(node, "peers.downloaded_bytes");

	scene_scan(node, "base@s", DISK_BYTES);
	assert_true(status_of(node, "peers.downloaded_bytes") - before > DISK_BYTES * 9 / 10);
}

static bool is_helped_by(struct node *node, struct node *peer)
{
	CTL_OK(node, "evict", "base@s");
	scene_boot(node, "base@s", (uint64_t[]){ 0 }, 1);
	return status_of(peer, "peers.shared_bytes") > 0;
}

static void nodes_come_move_and_go(void)
{
	const char *store = store_dir_url();
	struct member first = joiner(store, "first", NULL), second = joiner(store, "second", NULL), moved;

	make_base(second.node);
	wait_for_peers(first.node, 1, 0);
	wait_for_peers(second.node, 1, 0);

	node_stop(second.node);
	moved = member_new((struct node_spec){
		.name = "second", .store = store, .data_dir = second.node->spec.data_dir });
	node_start(moved.node);
	WAIT_UNTIL(is_helped_by(first.node, moved.node));
	wait_for_peers(first.node, 1, 0);

	CTL_OK(first.node, "retire", "second");
	wait_for_peers(first.node, 0, 0);
}

static void an_outage_keeps_the_list(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct member other =
		member_new((struct node_spec){ .store = cluster->site.url, .env = cluster->site.env });
	struct node *node = cluster_node(
		cluster, LIST("--peer", "store", "--peer-token-file", token_file(FLEET_READ_TOKEN)));
	struct proxy_rule *refusal;

	node_start(other.node);
	wait_for_peers(node, 1, 0);
	refusal = PROXY_RULE(cluster->proxy, PROXY_ANSWER, .status = 403);
	WAIT_UNTIL(strstr(node_log(node), "going on with the peers that are known"));
	assert_int_equal(status_of(node, "peers.count"), 1);
	proxy_remove(refusal);
}

struct dead_nodes {
	const char *store;
	uint16_t port;
	struct node_record records[DEAD_NODES];
	int result;
};

static void write_records(void *arg)
{
	struct dead_nodes *dead = arg;
	struct store *store;
	struct bucket *bucket;
	struct err err;

	dead->result = store_open(fiber_loop(), &(struct store_config){ .url = dead->store }, &store, &err);
	bucket = bucket_new(fiber_loop(), store, 0);
	for (size_t i = 0; i < DEAD_NODES && dead->result == 0; i++) {
		dead->records[i].id = 100 + i;
		snprintf(dead->records[i].name, NAME_SIZE, "dead%zu", i);
		snprintf(dead->records[i].profile.url, NODE_URL_SIZE, "http://127.0.1.%zu:%u", 1 + i,
			 dead->port);
		dead->result = node_record_swap(bucket, &dead->records[i], &err);
	}
	bucket_free(bucket);
	store_close(store);
	loop_stop(fiber_loop());
}

static void write_dead_nodes(struct dead_nodes *dead)
{
	struct loop *loop;

	assert_int_equal(loop_new(&loop, NULL), 0);
	fiber_start(loop, write_records, dead);
	loop_run(loop);
	loop_free(loop);
	assert_int_equal(dead->result, 0);
}

static void wait_for_refreshes(struct node *node, uint64_t count)
{
	uint64_t lists = status_of(node, "store.lists");

	WAIT_UNTIL(status_of(node, "store.lists") >= lists + count);
}

static void many_dead_nodes_cost_little(void)
{
	static struct dead_nodes dead;
	struct member warm, cold;
	uint64_t gets, lists;

	dead = (struct dead_nodes){ store_dir_url(), port_free() };
	warm = member_new((struct node_spec){ .store = dead.store, .options = LIST("--zone", "far") });
	make_base(node_start(warm.node));
	write_dead_nodes(&dead);
	cold = joiner(dead.store, "cold", NULL);
	wait_for_peers(cold.node, DEAD_NODES + 1, DEAD_NODES);

	gets = status_of(cold.node, "store.gets");
	wait_for_refreshes(cold.node, 2);
	assert_int_equal(status_of(cold.node, "store.gets"), gets);
	lists = status_of(cold.node, "store.lists");
	write_dead_nodes(&dead);
	WAIT_UNTIL(status_of(cold.node, "store.gets") >= gets + REREADS_MAX);
	gets = status_of(cold.node, "store.gets") - gets;
	assert_true(gets <= (status_of(cold.node, "store.lists") - lists + 1) * REREADS_MAX);
	expect_base_from_peers(cold.node);
}

static bool answer_nothing(void *id, const struct message *request, struct message *reply)
{
	const char *digits = strchr((const char *)request->headers.data, '=') + 1;
	size_t len = strcspn(digits, " ") / 2;
	AUTO_FREE uint8_t *bytes = mem_alloc(len);
	struct peer_question question;

	hex_decode(bytes, len, digits);
	question_decode(reader_of(bytes, len), &question, NULL);
	message_answer(reply, 200, NULL, "");
	answer_begin(&reply->body, (uintptr_t)id);
	for (size_t i = 0; i < question.wants.len; i++)
		answer_add(&reply->body, "", 0);
	free(question.wants.items);
	return true;
}

static uint64_t count_requests(struct proxy *const *mocks)
{
	uint64_t count = 0;

	for (size_t i = 0; i < EMPTY_PEERS; i++)
		count += proxy_count(mocks[i], 0, NULL).requests;
	return count;
}

static void a_miss_asks_few_of_many_peers(void)
{
	struct node *maker = NODE(.store = store_dir_url()), *cold;
	const char *const *options = list_join(LIST("--peer-token-file", token_file(FLEET_TOKEN)), NULL);
	struct proxy *mocks[EMPTY_PEERS];
	struct vhost_driver *guest;
	uint64_t gets, requests;

	make_base(maker);
	for (size_t i = 0; i < EMPTY_PEERS; i++) {
		mocks[i] = proxy_start((struct s3_site){ 0 });
		PROXY_RULE(mocks[i], PROXY_SCRIPT, .script = answer_nothing, .arg = mocks[i]);
		options = list_join(options, LIST("--peer", proxy_url(mocks[i])));
	}
	cold = NODE(.store = maker->spec.store, .options = options);
	WAIT_UNTIL(count_requests(mocks) >= EMPTY_PEERS);
	gets = status_of(cold, "store.gets");
	guest = front_end_connect(json_text_at(
		node_ask(cold, "PUT", "/v1/volumes/base@s/attachment", "{\"hot_set\": false}"), "path"));
	visit_read(guest, scene_scatter(20, BLOCKS_IN(DISK_BYTES), 1), 20);
	visit_end(cold, "base@s", guest);
	requests = count_requests(mocks) - EMPTY_PEERS;
	gets = status_of(cold, "store.gets") - gets;
	print_message("%u requests to peers for %u to the store\n", (unsigned)requests, (unsigned)gets);
	/* On a loaded machine, a late peer is probed again. */
	assert_in_range(requests, PEERS_POLLED_MAX,
			gets * (PEERS_POLLED_MAX + 1) + status_of(cold, "peers.errors"));
	node_stop(cold);
	for (size_t i = 0; i < EMPTY_PEERS; i++)
		proxy_stop(mocks[i]);
}

struct certificate {
	const char *cert, *key;
};

static struct certificate certificate_for(const char *name)
{
	struct certificate made = { temp_path("cert.pem"), temp_path("key.pem") };

	RUN_OK("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
	       "-subj", "/CN=node", "-addext", rig_format("subjectAltName=DNS:%s", name), "-keyout", made.key,
	       "-out", made.cert);
	return made;
}

static struct node *tls_node(const char *store, struct certificate certificate, const char *address)
{
	return NODE(.store = store,
		    .options = LIST("--listen", address, "--token-file", token_file(FLEET_TOKEN),
				    "--tls-cert", certificate.cert, "--tls-key", certificate.key));
}

static struct node *asker(const char *store, const char *const *options, struct process_hook prepare)
{
	return NODE(.store = store, .prepare = prepare,
		    .options = list_join(LIST("--peer-token-file", token_file(FLEET_TOKEN)), options));
}

static void one_certificate_serves_every_node(void)
{
	const struct process_hook none = { 0 };
	struct certificate certificate = certificate_for("fleet.test");
	const char *store = store_dir_url();
	struct node *node;

	make_base(tls_node(store, certificate, rig_format("127.0.0.1:%u", port_free())));
	node = asker(store, LIST("--peer", "store", "--tls-ca", certificate.cert, "--tls-name", "fleet.test"),
		     none);
	wait_for_peers(node, 1, 0);
	expect_base_from_peers(node);

	node = asker(store, LIST("--peer", "store", "--tls-ca", certificate.cert, "--tls-name", "other.test"),
		     none);
	wait_for_peers(node, 1, 1);
	assert_contains(node_log(node), "check --tls-name");

	node = asker(store, LIST("--peer", "store"), none);
	WAIT_UNTIL(strstr(node_log(node), "is not used as a peer"));
	assert_int_equal(status_of(node, "peers.count"), 0);
}

static void write_map(const char *path, unsigned id)
{
	FILE *file = fopen(path, "we");

	if (!file || (id == UINT32_MAX ? fputs("deny", file) : fprintf(file, "%u %u 1", id, id)) < 0 ||
	    fclose(file))
		_exit(77);
}

/* In the child: gives it a hosts file of its own. */
static void mount_hosts(void *path)
{
	unsigned user = geteuid(), group = getegid();

	if (unshare(CLONE_NEWUSER | CLONE_NEWNS) < 0)
		_exit(77);
	write_map("/proc/self/setgroups", UINT32_MAX);
	write_map("/proc/self/uid_map", user);
	write_map("/proc/self/gid_map", group);
	if (mount(path, "/etc/hosts", NULL, MS_BIND, NULL) < 0)
		_exit(77);
}

/* The file is never empty nor shorter, so the resolver never goes on to a name server. */
static void set_hosts(const char *path, const char *text)
{
	FILE *file = fopen(path, "r+e");

	assert_true(file && fprintf(file, "%-99s\n", text) > 0 && fclose(file) == 0);
}

static void every_address_of_a_name_is_a_peer(void)
{
	const char *hosts = temp_file("127.0.0.2 fleet.test\n"), *store = store_dir_url();
	const struct process_hook own_hosts = { mount_hosts, (void *)hosts };
	struct certificate certificate = certificate_for("fleet.test");
	uint16_t port = port_free();
	struct node *node;

	if (command_run((struct process_spec){ LIST("true"), .prepare = own_hosts }).status)
		rig_skip("this machine allows no user namespace");
	tls_node(store, certificate, rig_format("127.0.0.2:%u", port));
	make_base(tls_node(store, certificate, rig_format("127.0.0.3:%u", port)));
	node = asker(
		store,
		LIST("--peer", rig_format("dns+https://fleet.test:%u", port), "--tls-ca", certificate.cert),
		own_hosts);
	wait_for_peers(node, 1, 0);
	set_hosts(hosts, "127.0.0.2 fleet.test\n127.0.0.3 fleet.test");
	wait_for_peers(node, 2, 0);
	expect_base_from_peers(node);
	set_hosts(hosts, "127.0.0.3 fleet.test");
	wait_for_peers(node, 1, 0);
}

static void mistaken_options_are_refused_at_the_start(void)
{
	struct certificate certificate = certificate_for("fleet.test");
	const char *const *tls = LIST("--tls-cert", certificate.cert, "--tls-key", certificate.key);
	const char *local = rig_format("127.0.0.1:%u", port_free());
	const struct {
		const char *message, *const *options;
	} cases[] = {
		{ "dns+https://NAME:PORT or store", LIST("--peer", "stor") },
		{ "unencrypted", LIST("--peer", "dns+http://fleet.test:1") },
		{ "no effect without --listen", LIST("--advertise", "https://fleet.test") },
		{ "--advertise: ", LIST("--listen", local, "--advertise", "fleet.test:1") },
		{ "from 1ms to 20s", LIST("--peer-timeout", "0") },
		{ "takes a host name", LIST("--tls-name", "https://fleet.test") },
		{ "needs --advertise", LIST("--peer", "store", "--listen", ":1") },
		{ "needs --tls-ca or --tls-name",
		  list_join(tls, LIST("--peer", "store", "--listen", local)) },
	};

	for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
		struct output run = node_run(node_new((struct node_spec){
			.options = list_join(LIST("--token-file", token_file(FLEET_TOKEN)),
					     cases[i].options) }));

		assert_int_equal(run.status, 2);
		assert_contains(run.err, cases[i].message);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(nodes_come_move_and_go),
		rig_test(an_outage_keeps_the_list),
		rig_test(many_dead_nodes_cost_little),
		rig_test(a_miss_asks_few_of_many_peers),
		rig_test(one_certificate_serves_every_node),
		rig_test(every_address_of_a_name_is_a_peer),
		rig_test(mistaken_options_are_refused_at_the_start),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
