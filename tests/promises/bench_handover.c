/*
 * A disk's pause in a live migration, with the store 40 ms away and no peers. The pause runs from the guest's
 * last completed request on the source until, on the destination, it has read that last write back. For
 * comparison, the same guest is moved by `detach` and `attach`.
 */
#include <stdio.h>

#include "tests/lineage/gauge.h"

enum {
	MOVES = 10,
	LATENCY_MS = 40,
	PAUSE_MAX_MS = 400,
	/* The guest's data lies in this many runs of SANDBOX_IO_BYTES_MAX, spread over the whole disk. */
	RUNS = 1024,
	WORK_MS = 2000
};

struct load {
	const char *name;
	uint64_t write_bytes;
	unsigned gap_ms;
};

static struct prng prng = { 1 };

static uint64_t run_offset(const struct sandbox *guest, uint64_t run)
{
	return guest->replica->size_bytes / RUNS * run;
}

/* Returns the offset of the last write. */
static uint64_t work(struct sandbox *guest, const struct load *load, uint64_t for_ms)
{
	uint64_t until_ns = rig_now_ns() + for_ms * NS_PER_MS, offset;

	do {
		rig_sleep_ms(load->gap_ms);
		offset = run_offset(guest, prng_below(&prng, RUNS)) +
			 prng_below(&prng, SANDBOX_IO_BYTES_MAX / load->write_bytes) * load->write_bytes;
		sandbox_write(guest, offset, load->write_bytes);
	} while (rig_now_ns() < until_ns);
	return offset;
}

/* Starts the handover, and keeps the guest at work until little is left to copy. Returns the job's route. */
static const char *copy_ahead(struct sandbox *guest, const char *name, struct node *from, struct node *to,
			      const struct load *load)
{
	json_t *job = node_ask(from, "POST", rig_format("/v1/volumes/%s/handover?async=true", name),
			       rig_format("{\"to\": \"%s\"}", to->spec.name));
	const char *route = rig_format("/v1/jobs/%s", json_text_at(job, "id"));

	WAIT_UNTIL((work(guest, load, 100), job = json_at(node_ask(from, "GET", route, NULL), "progress"),
		    json_is_object(job) && str_starts(json_text_at(job, "phase"), "waiting")));
	return route;
}

static double move(struct sandbox **guest, const char *name, struct node *from, struct node *to,
		   const struct load *load, bool is_live)
{
	const char *socket = is_live ? node_attach(to, name, LIST("--incoming")) : NULL;
	const char *job = is_live ? copy_ahead(*guest, name, from, to, load) : NULL;
	struct sandbox *old = *guest;
	/* The time varies, so that the stop meets checkpoints at any stage. */
	uint64_t offset = work(old, load, WORK_MS + prng_below(&prng, 1000)), since_ns = rig_now_ns();
	double pause_ms;

	sandbox_stop_ring(old);
	if (!is_live) {
		CTL_OK(from, "detach", name);
		socket = node_attach(to, name, NULL);
	}
	*guest = sandbox_connect(socket, old->replica, (struct vhost_driver_options){ 0 });
	sandbox_read(*guest, offset, REPLICA_BLOCK);
	pause_ms = gauge_ms_since(since_ns);
	if (job)
		assert_string_equal(
			json_text_at(node_ask(from, "GET", rig_format("%s?wait=30s", job), NULL), "state"),
			"done");
	sandbox_close(old);
	return pause_ms;
}

static void measure(struct node *nodes[2], const char *name, uint64_t size_bytes, const struct load *load)
{
	struct sandbox *guest = sandbox_create(nodes[0], name, size_bytes, 0);
	struct samples live = { 0 }, cold = { 0 };

	for (uint64_t run = 0; run < RUNS; run++)
		sandbox_write(guest, run_offset(guest, run), SANDBOX_IO_BYTES_MAX);
	CTL_OK(nodes[0], "checkpoint", name);
	for (int i = 0; i < MOVES; i++)
		vec_push(&live.values, move(&guest, name, nodes[i % 2], nodes[1 - i % 2], load, true));
	for (int i = 0; i < MOVES / 2; i++)
		vec_push(&cold.values, move(&guest, name, nodes[i % 2], nodes[1 - i % 2], load, false));
	printf("%s, %s: median pause %.0f ms, which is %.2f of detach and attach (%.0f ms)\n", name,
	       load->name, samples_at(&live, 0.5), samples_at(&live, 0.5) / samples_at(&cold, 0.5),
	       samples_at(&cold, 0.5));
	gauge_check(rig_format("%s, %s: the longest of %d pauses, ms", name, load->name, MOVES),
		    samples_at(&live, 1), "<", PAUSE_MAX_MS);
	sandbox_close(guest);
	CTL_OK(nodes[MOVES / 2 % 2], "rm", "--force", name);
}

int main(void)
{
	const struct load loads[] = { { "4 KiB every 2 ms", 4 * KIB, 2 },
				      { "256 KiB without a gap", 256 * KIB, 0 } };
	struct cluster *cluster = cluster_on_s3();
	struct node_spec spec = { .store = cluster->url,
				  .env = proxy_site(cluster->proxy).env,
				  .cache_size = "8G" };
	struct node *nodes[2] = { node_start(node_new(spec)), node_start(node_new(spec)) };

	proxy_set_latency(cluster->proxy, LATENCY_MS);
	for (const struct load *load = loads; load < loads + ARRAY_LEN(loads); load++) {
		measure(nodes, rig_format("1GiB-%td", load - loads), GIB, load);
		measure(nodes, rig_format("1TiB-%td", load - loads), TIB, load);
	}
	node_stop(nodes[0]);
	node_stop(nodes[1]);
	return 0;
}
