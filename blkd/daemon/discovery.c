/*
 * The store and each DNS name have a fiber, so that a source which hangs holds up no other. Whenever one has
 * an answer, the node gets the sum of all. Another fiber probes the peers.
 */
#include "blkd/daemon/discovery.h"

#include <string.h>

#include "base/diag.h"
#include "blkd/api/peer_url.h"
#include "blkd/daemon/peer_dns.h"
#include "blkd/daemon/peer_http.h"
#include "blkd/daemon/peer_records.h"
#include "client/node_url.h"

/* Nodes often start together, so the pause is short after a change, and then doubles. */
#define PAUSE_MIN_NS (500 * NS_PER_MS)
#define PAUSE_MAX_NS (5 * NS_PER_S)
/* A fleet of any size then lists its records at most 33 times a second. */
#define PAUSE_PER_NODE_NS (30 * NS_PER_MS)
#define REFRESH_TIMEOUT_NS (60 * NS_PER_S)
#define CHECK_PAUSE_NS NS_PER_S

/* One value of --peer. */
struct source {
	const char *value;
	enum peer_source kind;
	struct peer_records records;
	struct peer_name name;
	bool is_failing;
};

static struct {
	const struct config *config;
	struct node *node;
	VEC(struct source) sources;
} self;

struct addresses {
	VEC(struct peer_address) list;
	VEC(char *) texts; /* that were made for the list */
};

static bool is_own(const char *url)
{
	return self.config->advertise && strcmp(url, self.config->advertise) == 0;
}

static int compare_newest_first(const void *a, const void *b)
{
	return compare_u64(((const struct peer_record *)b)->written_unix_ns,
			   ((const struct peer_record *)a)->written_unix_ns);
}

/* A host that was rebuilt has two records with one URL, of which the later counts. */
static void add_records(struct addresses *out, const struct peer_records *records)
{
	VEC(struct peer_record) usable = { 0 };

	for (size_t i = 0; i < records->list.len; i++) {
		if (records->list.items[i].url && !is_own(records->list.items[i].url))
			vec_push(&usable, records->list.items[i]);
	}
	vec_sort(&usable, compare_newest_first);
	for (size_t i = 0; i < usable.len; i++)
		vec_push(&out->list, peer_record_address(&usable.items[i]));
	free(usable.items);
}

/* DNS can be forged, so a certificate must have the name that the user gave, and not just the address. */
static void add_name(struct addresses *out, const struct peer_name *name)
{
	AUTO_FREE char *host = node_url_host(name->url, NULL);

	for (size_t i = 0; i < name->found.len; i++) {
		const char *url = name->found.items[i];

		if (is_own(url))
			continue;
		if (!self.config->tls_name && !strchr(host, ':')) {
			char *named = str_format("%s" PEER_TLS_NAME_MARK "%s", url, host);

			vec_push(&out->texts, named);
			url = named;
		}
		vec_push(&out->list, (struct peer_address){ url });
	}
}

/* The records go first, as they say the most about a peer that several sources name. */
static void publish(void)
{
	struct addresses all = { 0 };

	for (size_t i = 0; i < self.sources.len; i++)
		add_records(&all, &self.sources.items[i].records);
	for (size_t i = 0; i < self.sources.len; i++) {
		const struct source *source = &self.sources.items[i];

		if (source->kind == PEER_DNS)
			add_name(&all, &source->name);
		else if (source->kind == PEER_FIXED)
			vec_push(&all.list, (struct peer_address){ source->value });
	}
	peers_set(self.node->layers.peers, all.list.items, all.list.len);
	for (size_t i = 0; i < all.texts.len; i++)
		free(all.texts.items[i]);
	free(all.texts.items);
	free(all.list.items);
}

static void refresh(struct source *source)
{
	struct deadline deadline = { loop_now_ns(self.node->loop) + REFRESH_TIMEOUT_NS };
	struct err err;
	int rc;

	fiber_set_deadline(&deadline);
	rc = source->kind == PEER_STORE ? peer_records_refresh(&source->records, &err)
					: peer_name_resolve(&source->name, &err);
	fiber_set_deadline(NULL);
	if (rc < 0 && !source->is_failing)
		diag_warn("--peer %s: %s; going on with the peers that are known", source->value, err.text);
	source->is_failing = rc < 0;
	publish();
}

static void follow(void *arg)
{
	struct source *source = arg;
	uint64_t pause_ns = PAUSE_MIN_NS;

	fiber_set_background(true);
	while (!self.node->stopping) {
		size_t count = source->records.list.len + source->name.found.len;
		uint64_t ns;

		refresh(source);
		pause_ns = count != source->records.list.len + source->name.found.len
				   ? PAUSE_MIN_NS
				   : MIN(2 * pause_ns, PAUSE_MAX_NS);
		ns = MAX(pause_ns, source->records.list.len * PAUSE_PER_NODE_NS);
		/* The random part keeps nodes that started together from asking together for ever. */
		fiber_sleep(ns + loop_random_u64(self.node->loop) % (ns / 8));
	}
}

static void check_peers(void *arg)
{
	(void)arg;
	while (!self.node->stopping) {
		peers_check(self.node->layers.peers);
		fiber_sleep(CHECK_PAUSE_NS);
	}
}

void discovery_start(const struct config *config, struct node *node)
{
	/* Each miss asks all peers of a short, fixed list, so nothing need be sent between misses. */
	bool needs_checks = config->peers.list.len > PEERS_POLLED_MAX;

	if (!node->layers.peers)
		return;
	self.config = config;
	self.node = node;
	for (size_t i = 0; i < config->peers.list.len; i++) {
		const char *value = config->peers.list.items[i];
		struct source source = { value,
					 peer_source_of(value),
					 { node, config->tls_ca || config->tls_name } };

		if (source.kind == PEER_DNS)
			source.name.url = value + strlen(DNS_PREFIX);
		vec_push(&self.sources, source);
	}
	for (size_t i = 0; i < self.sources.len; i++) {
		if (self.sources.items[i].kind == PEER_FIXED)
			continue;
		fiber_start(node->loop, follow, &self.sources.items[i]);
		needs_checks = true;
	}
	publish();
	if (needs_checks)
		fiber_start(node->loop, check_peers, NULL);
}
