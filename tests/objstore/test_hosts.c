/* A store whose name has several addresses, all on loopback. This program is its own resolver. */
#include <dlfcn.h>
#include <fnmatch.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>

#include "tests/objstore/client.h"
#include "tests/objstore/proxy.h"

enum {
	HOSTS = 3,
	CROWD = 60, /* one address then goes unused once in 10^10 runs */
};

static struct proxy *proxies[HOSTS];
static struct client *client;

/*
 * Replaces the C library's resolver, for libcurl too. The test domain resolves to the proxies' addresses,
 * always in the same order.
 */
int getaddrinfo(const char *name, const char *service, const struct addrinfo *req, struct addrinfo **pai)
{
	typeof(getaddrinfo) *real = dlsym(RTLD_NEXT, "getaddrinfo");
	struct addrinfo numeric = { .ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM };

	(void)req;
	if (fnmatch("*" S3_TEST_DOMAIN, name, 0) != 0)
		return real(name, service, &numeric, pai);
	for (int host = 1; host <= HOSTS; host++, pai = &(*pai)->ai_next) {
		char address[24];

		snprintf(address, sizeof(address), "127.0.0.%d", host);
		if (real(address, service, &numeric, pai) != 0)
			abort();
	}
	return 0;
}

static void begin(const char *const *env)
{
	struct s3_site site = minio_site("site");
	uint16_t port = 0;

	for (int i = 0; i < HOSTS; i++) {
		proxies[i] = proxy_start_at(site, i + 1, port);
		port = proxy_site(proxies[i]).port;
	}
	env = list_join(LIST(rig_format("AWS_ENDPOINT_URL=http://" S3_TEST_DOMAIN ":%u", port)), env);
	client = client_open(site.url, list_join(site.env, env));
}

static void end(void)
{
	client_close(client);
	for (int i = 0; i < HOSTS; i++)
		proxy_stop(proxies[i]);
}

static void add_everywhere(struct proxy_rule rule)
{
	for (int i = 0; i < HOSTS; i++)
		proxy_add(proxies[i], rule);
}

static void remove_everywhere(void)
{
	for (int i = 0; i < HOSTS; i++)
		proxy_remove_all(proxies[i]);
}

static unsigned requests(void)
{
	unsigned sum = 0;

	for (int i = 0; i < HOSTS; i++)
		sum += proxy_count(proxies[i], 0, NULL).requests;
	return sum;
}

static unsigned connections(void)
{
	unsigned sum = 0;

	for (int i = 0; i < HOSTS; i++)
		sum += proxy_connections(proxies[i]);
	return sum;
}

/*
 * Leaves a kept connection for each request. The first is sent alone, so that the others find its look-up
 * done.
 */
static void send_a_crowd(void)
{
	static struct client_call calls[CROWD];

	client_put(client, "packs/1", "data");
	add_everywhere((struct proxy_rule){ PROXY_HOLD });
	for (size_t i = 0; i < CROWD; i++) {
		calls[i] = (struct client_call){ .request = PUT_OF(rig_format("packs/x%zu", i), "x") };
		client_start(client, &calls[i]);
	}
	CLIENT_WAIT(client, requests() > CROWD);
	remove_everywhere();
	for (size_t i = 0; i < CROWD; i++) {
		CLIENT_WAIT(client, calls[i].finished);
		store_reply_free(&calls[i].reply);
	}
}

static void connections_spread_over_the_addresses(void)
{
	begin(NULL);
	send_a_crowd();
	for (int i = 0; i < HOSTS; i++)
		assert_true(proxy_connections(proxies[i]) > 0);
	end();
}

static void a_hedge_opens_a_new_connection(void)
{
	struct client_call call = { .request = GET_OF("packs/1") };
	unsigned kept, sent;

	begin(NULL);
	send_a_crowd();
	kept = connections();
	sent = requests();
	add_everywhere((struct proxy_rule){ PROXY_HOLD });
	client_start(client, &call);
	CLIENT_WAIT(client, requests() >= sent + 2);
	assert_true(connections() > kept);
	remove_everywhere();
	CLIENT_WAIT(client, call.finished);
	store_reply_free(&call.reply);
	end();
}

static void retries_leave_an_address_that_fails(void)
{
	struct deadline once = { .tries_once = true };
	struct client_call call;
	unsigned kept;

	begin(NULL);
	client_put(client, "packs/1", "data");
	for (int i = 0; i < HOSTS; i++) {
		if (proxy_connections(proxies[i]))
			PROXY_RULE(proxies[i], PROXY_FAIL);
	}
	/* A guest's read is retried by its caller, one try at a time. */
	for (int tries = 0; tries == 0 || call.result < 0; tries++) {
		assert_true(tries < 30);
		call = (struct client_call){ .request = GET_OF("packs/1"), .deadline = &once };
		client_start(client, &call);
		CLIENT_WAIT(client, call.finished);
		store_reply_free(&call.reply);
	}
	kept = connections();
	for (int i = 0; i < 5; i++)
		assert_int_equal(client_try(client, PUT_OF("packs/1", "data")), 0);
	assert_int_equal(connections(), kept);
	end();
}

static bool refuse_path_style(void *arg, const struct message *request, struct message *reply)
{
	(void)arg;
	message_fault(reply, 403, "SecondLevelDomainForbidden");
	return str_starts(message_header(request, "Host").text, S3_TEST_DOMAIN);
}

static void a_server_that_wants_the_bucket_in_the_host_keeps_the_contract(void)
{
	begin(LIST("AWS_S3_ADDRESSING_STYLE=virtual"));
	add_everywhere((struct proxy_rule){ PROXY_SCRIPT, .script = refuse_path_style });
	client_check_contract(client, 6);
	end();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(connections_spread_over_the_addresses),
		rig_test(a_hedge_opens_a_new_connection),
		rig_test(retries_leave_an_address_that_fails),
		rig_test(a_server_that_wants_the_bucket_in_the_host_keeps_the_contract),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
