/*
 * What the S3 client costs in CPU for each byte, and how much the test proxy takes from MinIO's own rate,
 * which bounds every benchmark that goes through it.
 */
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "tests/objstore/client.h"
#include "tests/objstore/proxy.h"

enum {
	OBJECTS = 48,
	RUNS = 3
};
#define OBJECT_BYTES (4 * MIB)

struct load {
	const char *name;
	enum store_verb verb;
	uint64_t len;
	size_t count;
};

struct run {
	struct client *client;
	const struct load *load;
};

struct figures {
	double per_s, cpu_ms_per_gib;
};

static uint8_t payload[OBJECT_BYTES];

static double cpu_ms(void)
{
	return (double)clock() * 1000 / CLOCKS_PER_SEC;
}

static int one_request(void *arg, size_t index, struct err *err)
{
	const struct run *run = arg;
	AUTO_FREE char *key = str_format("packs/%zu", index % OBJECTS);
	struct store_request request = {
		.verb = run->load->verb, .key = key, .data = payload, .len = run->load->len
	};

	return bucket_call(run->client->bucket, &request,
			   request.verb == STORE_PUT ? BUCKET_BULK : BUCKET_DEMAND, NULL, err);
}

static int all_requests(struct client *client, void *load)
{
	struct run run = { client, load };

	return fiber_each(run.load->count, 128, one_request, &run, &client->err);
}

static struct figures measure(struct client *client, const struct load *load)
{
	uint64_t start_ns = rig_now_ns();
	double start_cpu_ms = cpu_ms();

	if (client_run(client, all_requests, (void *)load) < 0)
		rig_fail("%s", client->err.text);
	return (struct figures){ (double)load->count * NS_PER_S / (double)(rig_now_ns() - start_ns),
				 (cpu_ms() - start_cpu_ms) * GIB / (double)(load->count * load->len) };
}

static int compare_rates(const void *a, const void *b)
{
	double x = ((const struct figures *)a)->per_s, y = ((const struct figures *)b)->per_s;

	return (x > y) - (x < y);
}

static void compare_routes(const struct load *load, struct client *const clients[3])
{
	struct figures runs[3][RUNS], median[3];

	for (size_t run = 0; run < RUNS; run++) {
		for (size_t route = 0; route < 3; route++)
			runs[route][run] = measure(clients[route], load);
	}
	for (size_t route = 0; route < 3; route++) {
		qsort(runs[route], RUNS, sizeof(struct figures), compare_rates);
		median[route] = runs[route][RUNS / 2];
	}
	printf("%-11s %10.0f %7.2fx %7.2fx %12.0f %12.0f\n", load->name, median[0].per_s,
	       median[1].per_s / median[0].per_s, median[2].per_s / median[0].per_s, median[0].cpu_ms_per_gib,
	       median[2].cpu_ms_per_gib);
}

int main(void)
{
	const struct load loads[] = { { "PUT 4 MiB", STORE_PUT, OBJECT_BYTES, OBJECTS },
				      { "GET 1 MiB", STORE_GET, MIB, 400 },
				      { "GET 64 KiB", STORE_GET, 64 * KIB, 2000 } };
	struct proxy *proxy = proxy_start(minio_site(""));
	const struct s3_site sites[] = { minio_site(""), proxy_site(proxy), minio_tls_site() };
	struct client *clients[3];

	memset(payload, 1, sizeof(payload));
	for (size_t route = 0; route < 3; route++)
		clients[route] = client_open(sites[route].url, sites[route].env);
	printf("%-11s %10s %8s %8s %12s %12s\n", "", "requests/s", "proxy", "TLS", "CPU ms/GiB", "with TLS");
	for (size_t i = 0; i < ARRAY_LEN(loads); i++)
		compare_routes(&loads[i], clients);
	for (size_t route = 0; route < 3; route++)
		client_close(clients[route]);
	proxy_stop(proxy);
	return 0;
}
