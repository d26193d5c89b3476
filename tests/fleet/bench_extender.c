/*
 * How many pods a second the extender places over 50 simulated nodes, of which two are silent. Pods come one
 * after another, as from kube-scheduler. A wrong placement ends the run. The argument is the seconds of a
 * row.
 */
#include <curl/curl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/mem.h"
#include "tests/bench/cpu_time.h"
#include "tests/fleet/fake_fleet.h"
#include "tests/fleet/scene.h"
#include "tests/rig/host.h"

#define FIRST_RELEASE "build/first-release/build/bin/blkctl"
enum {
	NODES = 50,
	SILENT = 2,
	LIVE = NODES - SILENT,
	STORE_MS = 20,	 /* what a daemon's reads of S3 add to an answer */
	EARLY_PODS = 100 /* the warm nodes have room for these */
};

enum pods {
	SHARED_REF,
	OWN_REF,
	NEW_SANDBOX
};

struct row {
	const char *label;
	enum pods pods;
	unsigned latency_ms;
	bool is_first_release, sends_objects, omits_silent;
};

static uint64_t row_ns = 5 * NS_PER_S;

static int place(const struct fake_scheduler *scheduler, const struct row *row, unsigned pod)
{
	AUTO_FREE char *annotations =
		row->pods == SHARED_REF ? str_dup("\"blkd/ref\":\"base\"")
		: row->pods == OWN_REF	? str_format("\"blkd/ref\":\"own-%u\"", pod)
				       : str_format("\"blkd/ref\":\"base\",\"blkd/sandbox\":\"new-%u\"", pod);
	int node = fake_schedule(scheduler, annotations);

	if (node < 0 || node >= LIVE ||
	    (row->pods == OWN_REF ? node != (int)(pod % LIVE) : pod < EARLY_PODS && node >= FAKE_WARM))
		rig_fail("%s: pod %u went to node %d", row->label, pod, node);
	return node;
}

static struct process *start_extender(const struct row *row, uint16_t port)
{
	struct process *extender = process_start((struct process_spec){
		.argv = list_join(LIST(row->is_first_release ? FIRST_RELEASE : "blkctl", "extender", "--port",
				       rig_format("%u", port), "--token-file", token_file(FLEET_READ_TOKEN)),
				  fake_fleet_options(row->is_first_release)) });

	WAIT_UNTIL((process_check(extender), port_is_listening(port)));
	return extender;
}

/* The first pod is timed apart, since it makes the connections and finds the silent nodes. */
static double measure(struct row row)
{
	struct fake_scheduler scheduler = fake_scheduler_as_shipped(port_free());
	struct process *extender = start_extender(&row, scheduler.port);
	unsigned pods = 0, placed[NODES] = { 0 }, most = 0;
	uint64_t since_ns = rig_now_ns(), first_ns, requests;
	double cpu_us, rate;

	scheduler.by_name &= !row.sends_objects;
	scheduler.filter_verb = row.is_first_release ? "filter" : scheduler.filter_verb;
	scheduler.count = row.omits_silent ? LIVE : NODES;
	fake_fleet_set_latency(row.latency_ms);
	place(&scheduler, &row, 0);
	first_ns = rig_now_ns() - since_ns;
	requests = fake_fleet_counts().requests;
	cpu_us = cpu_time_of(extender).all_us;
	for (since_ns = rig_now_ns(); rig_now_ns() - since_ns < row_ns;) {
		int node = place(&scheduler, &row, ++pods);

		placed[node]++;
		most = MAX(most, placed[node]);
	}
	rate = pods * 1e9 / (double)(rig_now_ns() - since_ns);
	printf("%-44s %8.1f %9.1f %8.2f %8.0f%% %9.2f\n", row.label, rate,
	       (double)(fake_fleet_counts().requests - requests) / pods,
	       (cpu_time_of(extender).all_us - cpu_us) / 1e3 / pods, 100.0 * most / pods,
	       (double)first_ns / 1e9);
	fflush(stdout);
	process_stop(extender, SIGTERM);
	return rate;
}

static void ask_all_bare(CURLM *multi, CURL *const *handles)
{
	int running = 1, left;

	for (size_t i = 0; i < LIVE; i++)
		curl_multi_add_handle(multi, handles[i]);
	while (curl_multi_perform(multi, &running) == CURLM_OK && running)
		curl_multi_poll(multi, NULL, 0, 100, NULL);
	for (CURLMsg *message; (message = curl_multi_info_read(multi, &left));) {
		if (message->data.result != CURLE_OK)
			rig_fail("a bare request failed: %s", curl_easy_strerror(message->data.result));
	}
	for (size_t i = 0; i < LIVE; i++)
		curl_multi_remove_handle(multi, handles[i]);
}

/* One request to each live node on a kept connection, with no scheduler, and with the answers thrown away. */
static double measure_bare(void)
{
	CURLM *multi = curl_multi_init();
	CURL *handles[LIVE];
	FILE *nowhere = fopen("/dev/null", "we");
	unsigned rounds = 0;
	uint64_t since_ns;
	double rate;

	fake_fleet_set_latency(0);
	curl_multi_setopt(multi, CURLMOPT_MAXCONNECTS, (long)NODES);
	for (size_t i = 0; i < LIVE; i++) {
		CURL *easy = handles[i] = curl_easy_init();

		curl_easy_setopt(easy, CURLOPT_URL,
				 rig_format("%s/v1/volumes/base/residency", fake_node_url(i)));
		curl_easy_setopt(easy, CURLOPT_PROXY, "");
		curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
		curl_easy_setopt(easy, CURLOPT_CAINFO, fake_fleet_ca());
		curl_easy_setopt(easy, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
		curl_easy_setopt(easy, CURLOPT_XOAUTH2_BEARER, FLEET_READ_TOKEN);
		curl_easy_setopt(easy, CURLOPT_FAILONERROR, 1L);
		curl_easy_setopt(easy, CURLOPT_WRITEDATA, nowhere);
	}
	ask_all_bare(multi, handles);
	for (since_ns = rig_now_ns(); rig_now_ns() - since_ns < row_ns; rounds++)
		ask_all_bare(multi, handles);
	rate = rounds * 1e9 / (double)(rig_now_ns() - since_ns);
	printf("%-44s %8.1f %9.1f\n", "the bare requests", rate, (double)LIVE);
	for (size_t i = 0; i < LIVE; i++)
		curl_easy_cleanup(handles[i]);
	curl_multi_cleanup(multi);
	fclose(nowhere);
	return rate;
}

int main(int argc, char **argv)
{
	double shared, own, bare;

	if (argc > 1)
		row_ns = (uint64_t)(MAX(strtod(argv[1], NULL), 0.1) * 1e9);
	fake_fleet_start((struct fake_fleet_spec){ NODES, SILENT, .names_addresses = true });
	printf("%d nodes, %d of them silent; a Node object has %zu bytes\n\n", NODES, SILENT,
	       fake_node_bytes());
	printf("%-44s %8s %9s %8s %9s %9s\n", "", "pods/s", "asks/pod", "CPU ms", "busiest", "first, s");
	shared = measure((struct row){ "one REF for all", SHARED_REF });
	own = measure((struct row){ "a REF for each", OWN_REF });
	measure((struct row){ "new sandboxes of one REF", NEW_SANDBOX });
	measure((struct row){ "one REF for all, answers take 20 ms", SHARED_REF, STORE_MS });
	measure((struct row){ "a REF for each, answers take 20 ms", OWN_REF, STORE_MS });
	measure((struct row){ "new sandboxes, answers take 20 ms", NEW_SANDBOX, STORE_MS });
	measure((struct row){ "a REF for each, whole Node objects", OWN_REF, .sends_objects = true });
	bare = measure_bare();
	if (access(FIRST_RELEASE, X_OK) == 0) {
		double first = measure((struct row){ "the first release", OWN_REF, 0, true, true });
		double spared = measure((struct row){ "the first release, with no silent node", OWN_REF, 0,
						      true, true, true });

		printf("\nWith a REF for each, that is %.0f times the first release, and %.0f times with no "
		       "silent "
		       "node.",
		       own / first, own / spared);
	}
	printf("\nIt is %.2f of the bare requests. The goal of 200 pods a second is %s.\n", own / bare,
	       MIN(shared, own) >= 200 ? "met" : "MISSED");
	fake_fleet_stop();
	return 0;
}
