/*
 * Hosts copy the actors' volumes to a second store, where a node of its own collects, removes replicas and
 * retires the copies' records. One more copier only reads the first store, and is killed as its writes land.
 *
 * Every replica must be whole whenever it is looked at. At the end, one more copy must build on whatever is
 * there and yield what the source has, and no pack may outlive the replicas.
 */
#include "tests/sim/replica.h"

#include <stdio.h>
#include <string.h>

#include "base/checksum.h"
#include "blkd/ops/copy.h"
#include "blkd/ops/retire.h"
#include "blkd/schema/heads.h"
#include "blkd/volume/node.h"
#include "tests/sim/audit.h"
#include "tests/sim/model.h"

#define PREFIX "replica/"
/* Well below the time after which a command counts as stuck. */
#define COPY_TIMEOUT_NS (20 * NS_PER_S)

enum {
	ODDS = 60, /* in thousandths, of a history having copies */
	PASSES_MAX = 4
};

struct node_copies {
	const struct node *node;
	struct list destinations;
};

struct sent_pack {
	struct table_link by_key;
	uint64_t sum;
};

static const struct ref_name master = { "master" }, twig = { "twig" }, fleeting = { "fleeting" };
/* The first is the other store's node. */
static struct host keeper = { "keeper" }, reader = { "reader" };
static struct store_observer others;
static VEC(struct node_copies *) copies;
static struct table sent_packs;
static bool is_active, is_calm;
static unsigned copiers;
/* Opened when a write under the prefix lands, after writes_to_skip such writes. */
static struct {
	struct latch latch;
	const char *prefix;
	uint64_t writes_to_skip;
} trap;

int store_open(struct loop *loop, const struct store_config *config, struct store **out, struct err *err)
{
	(void)err;
	*out = fake_store_new_under(loop, &copies, config->url);
	return 0;
}

void store_close(struct store *store)
{
	(void)store;
}

static void see_sent(const struct store_request *request)
{
	struct sent_pack *pack;

	others.sent(request);
	if (request->verb != STORE_PUT || !str_starts(request->key, PREFIX PACKS_PREFIX))
		return;
	table_each(earlier, &sent_packs, hash_str(request->key), struct sent_pack, by_key) {
		if (earlier->sum != checksum(request->data, request->len))
			violation("the key %s was used for different bytes", request->key);
		return;
	}
	pack = mem_dup(&(struct sent_pack){ .sum = checksum(request->data, request->len) }, sizeof(*pack));
	table_add(&sent_packs, &pack->by_key, hash_str(request->key));
}

static void see_landed(const char *key, const void *user)
{
	others.landed(key, user);
	if (user == &copies && trap.prefix && str_starts(key, trap.prefix) && trap.writes_to_skip-- == 0) {
		trap.prefix = NULL;
		latch_open(&trap.latch, 1);
	}
}

static void open_node(void *arg)
{
	struct host *host = arg;
	struct node *node;
	struct err err;

	if (node_open(&host->config, &node, &err) == 0)
		host->node = node;
	else
		host_crash(host, FAULT_KILL);
	waitq_wake(&host->changed);
}

/* Starts the keeper or the reader on a new data directory. No fault but those of this file strikes them. */
static void start(struct host *host)
{
	while (!host->node) {
		host_format(host);
		host->loop = fake_loop_new();
		host->config.peer_link = NULL;
		host->config.read_only = host == &reader;
		host->config.store = fake_store_new_under(host->loop, host, host == &keeper ? PREFIX : "");
		fake_disk_connect(host->config.disk, host->loop);
		fiber_start(host->loop, open_node, host);
		while (host->loop && !host->node)
			fiber_wait(&host->changed);
		if (!host->node)
			fiber_sleep(NS_PER_S);
	}
}

static struct list *destinations_of(const struct node *node)
{
	for (size_t i = 0; i < copies.len; i++) {
		if (copies.items[i]->node == node)
			return &copies.items[i]->destinations;
	}
	vec_push(&copies, mem_dup(&(struct node_copies){ node }, sizeof(struct node_copies)));
	return &copies.items[copies.len - 1]->destinations;
}

static int call_copy(struct node *node, struct command *command)
{
	struct copy_options options = { destinations_of(node),
					{ PREFIX },
					&command->ref,
					*command->ref.volume != '\0',
					.memory_bytes = chance(400) ? 64 * KIB : 64 * MIB };
	struct copy_report report;

	if (!is_calm)
		fiber_deadline()->at_ns =
			world_now_ns() + (command->force ? chance_below(2 * NS_PER_S) : COPY_TIMEOUT_NS);
	return ops_copy(node, &options, &report, NULL, &command->err);
}

/* An empty name stands for every volume. */
static int copy(struct host *host, struct ref_name ref, bool is_impatient)
{
	struct command command = { DO_CALL, ref, .force = is_impatient, .call = call_copy };
	int rc = host_do(host, &command);

	if (is_calm && rc != 0 && rc != -EEXIST)
		violation("a copy failed with no faults: %s", command.err.text);
	return rc;
}

static int keeper_do(struct command *command)
{
	int rc = host_do(&keeper, command);

	if (rc == -EBADMSG || (is_calm && rc != 0))
		violation("command %d on %s failed in the other store: %s", command->verb,
			  ref_text(&command->ref).text, command->err.text);
	return rc;
}

static int retire_id(struct node *node, uint64_t id, struct err *err)
{
	AUTO_FREE char *digits = str_format("%016llx", (unsigned long long)id);
	struct retire_report report;
	int rc = ops_retire_node(node, digits, &report, err);

	retire_report_free(&report);
	return rc;
}

/* A copy's write that makes it the owner may land after its record has been retired. */
static int call_retire_owner(struct node *node, struct command *command)
{
	struct head head;
	int rc = head_get(node->bucket, command->ref.volume, &head, NULL, &command->err);

	return rc < 0 || !head.owner_id ? rc : retire_id(node, head.owner_id, &command->err);
}

static int call_retire_copiers(struct node *node, struct command *command)
{
	struct node_records records = { 0 };
	int rc = node_records_read(node->bucket, NULL, &records, &command->err);

	for (size_t i = 0; i < records.list.len && rc == 0; i++) {
		if (records.list.items[i].id != node->id && records.list.items[i].state != RECORD_RETIRED)
			rc = retire_id(node, records.list.items[i].id, &command->err);
	}
	node_records_free(&records);
	return rc;
}

static void retire_copiers(void)
{
	keeper_do(&(struct command){ DO_CALL, .call = call_retire_copiers });
}

static void collect(void)
{
	keeper_do(&(struct command){ DO_GC });
}

static void remove_replica(struct ref_name ref)
{
	keeper_do(&(struct command){ DO_REMOVE, ref, .recursive = true });
}

static void disarm_trap(void)
{
	trap.prefix = NULL;
	latch_open(&trap.latch, 0);
}

static void copy_and_verify(struct ref_name ref)
{
	if (copy(&reader, ref, false) == 0)
		keeper_do(&(struct command){ DO_VERIFY, ref });
	disarm_trap();
}

/*
 * Copies a fork, which needs only a commit. Its host stalls just before, while its base's replica is
 * collected.
 */
static int lose_lender(void *arg, size_t index, struct err *err)
{
	(void)arg;
	(void)err;
	if (index == 0) {
		copy_and_verify(twig);
	} else if (latch_wait(&trap.latch)) {
		fake_loop_pause(reader.loop, 4 * NS_PER_S);
		remove_replica(master);
		if (chance(200))
			retire_copiers();
		collect();
	}
	return 0;
}

/* The copier stalls once it has read the source's head, while that volume is removed and collected. */
static int lose_source(void *host, size_t index, struct err *err)
{
	(void)err;
	if (index == 0) {
		copy_and_verify(fleeting);
	} else if (latch_wait(&trap.latch)) {
		fake_loop_pause(reader.loop, 4 * NS_PER_S);
		host_do(host, &(struct command){ DO_REMOVE, fleeting });
		host_do(host, &(struct command){ DO_GC });
	}
	return 0;
}

static void copy_a_lineage(void)
{
	struct host *host = any_host();
	struct image image = { { 0 } };
	uint32_t pattern = pattern_new();

	for (size_t sector = 0; sector < SECTORS; sector++)
		image.patterns[sector] = pattern;
	host_wait_up(host);
	if (host_do(host, &(struct command){ DO_IMPORT, master, .image = &image }) != 0 ||
	    host_do(host, &(struct command){ DO_FORK, master, twig, .wait = true }) != 0 ||
	    copy(&reader, master, false) != 0)
		return;
	if (chance(300) && host_do(host, &(struct command){ DO_IMPORT, fleeting, .image = &image }) == 0) {
		trap = (typeof(trap)){ .prefix = PREFIX NODES_PREFIX };
		fiber_each(2, 2, lose_source, host, NULL);
	}
	trap = (typeof(trap)){ .prefix = PREFIX "heads/twig" };
	fiber_each(2, 2, lose_lender, NULL, NULL);
	if (keeper_do(&(struct command){ DO_ATTACH, twig }) == 0 && copy(&reader, twig, false) == 0)
		violation("a copy has replaced an attached replica");
	keeper_do(&(struct command){ DO_DETACH, twig });
}

static int copy_until_killed(void *arg, size_t index, struct err *err)
{
	(void)arg;
	(void)err;
	if (index == 0) {
		copy(&reader, (struct ref_name){ "" }, false);
		disarm_trap();
	} else if (latch_wait(&trap.latch)) {
		fiber_sleep(chance_below(30 * NS_PER_MS));
		host_crash(&reader, FAULT_KILL);
	}
	return 0;
}

static void tend_other_store(void)
{
	struct command volumes = { DO_LIST };

	collect();
	if (chance(60))
		retire_copiers();
	if (chance(200) && keeper_do(&volumes) == 0 && volumes.items.list.len)
		remove_replica(volumes.items.list.items[chance_below(volumes.items.list.len)].name);
}

static int run_role(void *arg, size_t role, struct err *err)
{
	(void)arg;
	(void)err;
	for (uint64_t passes = 1 + chance_below(PASSES_MAX); role == 0 && passes--;) {
		fiber_sleep(chance_below(2 * NS_PER_S));
		start(&reader);
		trap = (typeof(trap)){ .prefix = chance(500) ? PREFIX "heads/" : PREFIX,
				       .writes_to_skip = chance_below(chance(500) ? 3 : 30) };
		fiber_each(2, 2, copy_until_killed, NULL, NULL);
	}
	for (uint64_t passes = chance_below(PASSES_MAX); role == 1 && passes--;) {
		fiber_sleep(chance_below(3 * NS_PER_S));
		copy(any_host(), (struct ref_name){ "" }, chance(300));
	}
	for (uint64_t pace_ns = 300 * NS_PER_MS; role == 2 && copiers; pace_ns += pace_ns / 4) {
		fiber_sleep(chance_below(pace_ns));
		tend_other_store();
	}
	copiers -= role < 2;
	return 0;
}

void replica_run(void)
{
	is_active = chance(ODDS) && !conditions.has_sick_volume;
	if (!is_active)
		return;
	others = fake_store_observer;
	fake_store_observer.sent = see_sent;
	fake_store_observer.landed = see_landed;
	start(&keeper);
	start(&reader);
	copy_a_lineage();
	copiers = 2;
	fiber_each(3, 3, run_role, NULL, NULL);
	if (reader.loop)
		host_crash(&reader, FAULT_KILL);
}

static void check_disk(const struct item *item, bool is_current)
{
	struct image found, expected;

	if (item->kind == KIND_SANDBOX || item->state == ITEM_PENDING)
		return;
	if (!is_current) {
		keeper_do(&(struct command){ DO_VERIFY, item->name });
		return;
	}
	keeper_do(&(struct command){ DO_EXPORT, item->name, .image = &found });
	if (!audit_read(&item->name, &expected))
		violation("the other store has %s, but its source does not", ref_text(&item->name).text);
	for (size_t sector = 0; sector < SECTORS; sector++) {
		if (!patterns_agree(expected.patterns[sector], found.patterns[sector]))
			violation("the replica of %s differs from its source", ref_text(&item->name).text);
	}
}

static void check_volume(struct host *host, const struct item *item, bool has_copied_all)
{
	struct command snapshots = { DO_LIST, item->name }, source = { DO_INFO, item->name };
	bool is_current =
		host_do(host, &source) == 0 && (has_copied_all || copy(host, item->name, false) == 0);

	check_disk(item, is_current);
	if (item->state == ITEM_PENDING)
		return;
	keeper_do(&snapshots);
	if (is_current && item->snapshot_count != source.item.snapshot_count)
		violation("the replica of %s has other snapshots than its source", item->name.volume);
	for (size_t i = 0; i < snapshots.items.list.len; i++)
		check_disk(&snapshots.items.list.items[i], is_current);
}

void replica_check(struct host *host)
{
	struct command replicas = { DO_LIST };
	bool has_copied_all;

	if (!is_active)
		return;
	is_calm = true;
	keeper_do(&(struct command){ DO_DRAIN });
	host_do(&keeper, &(struct command){ DO_REMOVE, twig, .recursive = true });
	has_copied_all = copy(host, (struct ref_name){ "" }, false) == 0;
	retire_copiers();
	collect();
	keeper_do(&replicas);
	for (size_t i = 0; i < replicas.items.list.len; i++) {
		const struct item *item = &replicas.items.list.items[i];

		if (*item->owner && item->state != ITEM_PENDING)
			keeper_do(&(struct command){ DO_CALL, item->name, .call = call_retire_owner });
	}
	for (size_t i = 0; i < replicas.items.list.len; i++)
		check_volume(host, &replicas.items.list.items[i], has_copied_all);
	for (size_t i = 0; i < replicas.items.list.len; i++)
		remove_replica(replicas.items.list.items[i].name);
	collect();
	if (fake_store_count(PREFIX PACKS_PREFIX))
		violation("%zu packs outlive every replica", fake_store_count(PREFIX PACKS_PREFIX));
	host_crash(&keeper, FAULT_KILL);
}
