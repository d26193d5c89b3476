/* The S3 store against real servers, and the messages that a wrong set-up gives. */
#include <string.h>

#include "objstore/s3/sigv4.h"
#include "tests/objstore/client.h"
#include "tests/objstore/memory_store.h"
#include "tests/objstore/proxy.h"
#include "tests/rig/temp.h"

#define SOME_KEYS "AWS_ACCESS_KEY_ID=id", "AWS_SECRET_ACCESS_KEY=secret"

static struct client *open_with(struct s3_site site, const char *const *env)
{
	return client_open(site.url, list_join(site.env, env));
}

/* The GET example of AWS's "Signature Calculations for the Authorization Header". */
static void signs_the_published_example(void)
{
	char hash[SIGV4_HASH_SIZE], time[SIGV4_TIME_SIZE];
	const struct sigv4_header headers[] = { { "host", "examplebucket.s3.amazonaws.com" },
						{ "if-match", NULL },
						{ "range", "bytes=0-9" },
						{ "x-amz-content-sha256", hash },
						{ "x-amz-date", time } };
	const struct sigv4_request request = { "GET", "/test.txt", "",		headers, ARRAY_LEN(headers),
					       hash,  time,	   "us-east-1", "s3" };

	sigv4_hash(hash, "", 0);
	sigv4_time(time, 1369353600);
	assert_string_equal(
		rig_keep(sigv4_authorize(&request, "KEYID", "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY")),
		"AWS4-HMAC-SHA256 Credential=KEYID/20130524/us-east-1/s3/aws4_request, "
		"SignedHeaders=host;range;x-amz-content-sha256;x-amz-date, "
		"Signature=f0e8bdb87c964420e857bd35b5d6ed310bd44f0170aba48dd91039c6036bdb41");
}

static void minio_keeps_the_contract_under_an_awkward_prefix(void)
{
	struct s3_site site = minio_site("a b+c/$d&é%41=<ü>?#");
	struct client *neighbour = client_open(rig_format("%sx", site.url), site.env);
	struct client *client;

	client_put(neighbour, "many/0/0", "not ours");
	client_close(neighbour);
	client = open_with(site, NULL);
	client_check_contract(client, 1010);
	assert_int_equal(client_probe(client), 0);
	client_close(client);
}

static void the_store_for_benchmarks_keeps_the_contract(void)
{
	struct memory_store *store =
		memory_store_start((struct memory_store_link){ NS_PER_MS, GIB }, 8 * MIB);
	struct client *client = open_with(memory_store_site(store), NULL);

	client_check_contract(client, 6);
	assert_int_equal(client_probe(client), 0);
	client_close(client);
	memory_store_stop(store);
}

static void tls_needs_a_trusted_certificate(void)
{
	struct s3_site site = minio_tls_site();
	struct client *client = open_with(site, NULL);

	client_check_contract(client, 6);
	client_close(client);

	client = open_with(site, LIST("AWS_CA_BUNDLE"));
	assert_int_equal(client_probe(client), -EREMOTEIO);
	assert_contains(client->err.text, "AWS_CA_BUNDLE");
	client_close(client);

	client = open_with(site, LIST(rig_format("AWS_ENDPOINT_URL=https://localhost:%u", site.port)));
	assert_int_equal(client_try(client, GET_OF("gc")), -EREMOTEIO);
	client_close(client);
}

static void the_probe_refuses_garage(void)
{
	struct client *client = open_with(garage_site(), LIST("AWS_REGION"));

	client_put(client, "gc", "plain requests work, once the region is corrected");
	assert_int_equal(client_probe(client), -ENOTSUP);
	assert_contains(client->err.text, "conditional writes");
	assert_int_equal(client_list(client, "probe/"), 0);
	assert_int_equal(client->reply.objects.len, 0);
	client_close(client);
}

static void the_probe_refuses_an_endpoint_that_names_the_bucket(void)
{
	struct s3_site site = minio_site("site");
	struct client *client = open_with(
		site, LIST(rig_format("AWS_ENDPOINT_URL=http://127.0.0.1:%u/%s/", site.port, site.bucket)));

	assert_int_equal(client_probe(client), -ENXIO);
	assert_contains(client->err.text, "take the bucket out of AWS_ENDPOINT_URL");
	client_close(client);
}

static void follows_the_server_to_the_right_region(void)
{
	struct proxy *proxy = proxy_start(minio_site(""));
	struct client *client = open_with(proxy_site(proxy), LIST("AWS_REGION=ap-south-1"));

	assert_int_equal(client_try(client, PUT_OF("gc", "x")), 0);
	assert_int_equal(client_try(client, GET_OF("gc")), 0);
	assert_int_equal(proxy_count(proxy, 0, NULL).requests, 3);
	PROXY_RULE(proxy, PROXY_ANSWER, .status = 301,
		   .body = "<Error><Code>PermanentRedirect</Code></Error>");
	assert_int_equal(client_try(client, GET_OF("gc")), -ENXIO);
	assert_contains(client->err.text, "AWS_REGION");
	client_close(client);
	proxy_stop(proxy);
}

static void expect_refusal(const char *url, const char *const *env, int code, const char *remedy)
{
	struct client *client = client_open(url, env);

	assert_int_equal(client_try(client, GET_OF("gc")), code);
	assert_contains(client->err.text, remedy);
	assert_int_equal(client_try(client, PUT_OF("gc", "x")), code);
	assert_int_equal(client_try(client, (struct store_request){ .verb = STORE_LIST, .key = "" }), code);
	assert_contains(client->err.text, remedy);
	assert_null(strstr(client->err.text, "hunter2"));
	client_close(client);
}

static void a_wrong_set_up_names_its_remedy(void)
{
	struct s3_site site = minio_site("");
	struct proxy *web_server = proxy_start((struct s3_site){ 0 });

	expect_refusal("s3://absent", site.env, -ENXIO, "the bucket \"absent\" does not exist");
	expect_refusal(site.url, list_join(site.env, LIST("AWS_SECRET_ACCESS_KEY=hunter2")), -EACCES,
		       "AWS_SECRET_ACCESS_KEY");
	expect_refusal(site.url, list_join(site.env, LIST("AWS_ACCESS_KEY_ID=nobody")), -EACCES,
		       "AWS_ACCESS_KEY_ID");
	expect_refusal(site.url, LIST(SOME_KEYS), -EAGAIN, "cannot reach the server");
	PROXY_RULE(web_server, PROXY_ANSWER, .status = 404, .body = "<html>Not found</html>");
	expect_refusal(site.url, list_join(LIST(SOME_KEYS), proxy_site(web_server).env), -EREMOTEIO,
		       "AWS_ENDPOINT_URL");
	proxy_stop(web_server);
}

static void bad_settings_are_refused_at_once(void)
{
	const struct {
		const char *url, *variable, *complaint;
	} cases[] = {
		{ "s3://", NULL, "s3://BUCKET/PREFIX" },
		{ "s3://id:hunter2@host/bucket", NULL, "s3://BUCKET/PREFIX" },
		{ "s3://bucket/a/../b", NULL, "\"..\"" },
		{ "s3://bucket/a\nb", NULL, "control character" },
		{ rig_format("s3://bucket/%0600d", 0), NULL, "longer than" },
		{ "s3://bucket", "AWS_ENDPOINT_URL=127.0.0.1:9000", "http://HOST" },
		{ "s3://bucket", "AWS_ENDPOINT_URL_S3=http://id:hunter2@127.0.0.1", "AWS_ENDPOINT_URL_S3" },
		{ "s3://bucket", "AWS_REGION=us/east", "not a region" },
		{ "s3://bucket", "AWS_S3_ADDRESSING_STYLE=host", "auto, path or virtual" },
		{ "s3://bucket", "AWS_USE_FIPS_ENDPOINT=maybe", "AWS_USE_FIPS_ENDPOINT is \"maybe\"" },
		{ "s3://bucket", "AWS_REQUEST_CHECKSUM_CALCULATION=never", "when_required" },
		{ "s3://bucket", "AWS_CA_BUNDLE=/absent", "AWS_CA_BUNDLE" },
		{ "s3://bucket", "AWS_SECRET_ACCESS_KEY", "secret access key is missing" },
		{ "s3://bucket", "AWS_SESSION_TOKEN=hunter2\r\nx: y", "unusual character" },
	};

	for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
		struct client *client;
		struct err err;

		client_set_environment(LIST(SOME_KEYS, cases[i].variable));
		assert_true(client_try_open((struct store_config){ .url = cases[i].url }, &client, &err) < 0);
		assert_contains(err.text, cases[i].complaint);
		assert_null(strstr(err.text, "hunter2"));
	}
}

static void a_bucket_with_object_lock_keeps_the_contract_with_either_checksum(void)
{
	const char *const checksums[] = { "when_supported", "when_required" };

	for (size_t i = 0; i < ARRAY_LEN(checksums); i++) {
		struct s3_site site = minio_locked_site();
		struct client *client = open_with(
			site, LIST(rig_format("AWS_REQUEST_CHECKSUM_CALCULATION=%s", checksums[i])));

		client_check_contract(client, 6);
		client_close(client);
	}
}

static bool record_token(void *has_token, const struct message *request, struct message *reply)
{
	(void)reply;
	*(_Atomic bool *)has_token = *message_header(request, "x-amz-security-token").text;
	return false;
}

static void minios_sts_grants_a_role(void)
{
	const char *config = temp_path("config");
	const char *text = "[default]\nrole_arn = arn:aws:iam::1:role/a\ncredential_source = Environment\n"
			   "duration_seconds = 900\n";
	struct s3_site site = minio_site("");
	struct proxy *proxy = proxy_start(site);
	static _Atomic bool has_token;
	struct client *client;

	temp_write(config, text, strlen(text));
	PROXY_RULE(proxy, PROXY_SCRIPT, .script = record_token, .arg = &has_token);
	client = open_with(proxy_site(proxy),
			   LIST(rig_format("AWS_CONFIG_FILE=%s", config), "AWS_PROFILE=default",
				rig_format("AWS_ENDPOINT_URL_STS=http://127.0.0.1:%u", site.port)));
	assert_int_equal(client_probe(client), 0);
	assert_true(has_token);
	client_close(client);
	proxy_stop(proxy);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(signs_the_published_example),
		rig_test(minio_keeps_the_contract_under_an_awkward_prefix),
		rig_test(the_store_for_benchmarks_keeps_the_contract),
		rig_test(tls_needs_a_trusted_certificate),
		rig_test(the_probe_refuses_garage),
		rig_test(the_probe_refuses_an_endpoint_that_names_the_bucket),
		rig_test(follows_the_server_to_the_right_region),
		rig_test(a_wrong_set_up_names_its_remedy),
		rig_test(bad_settings_are_refused_at_once),
		rig_test(a_bucket_with_object_lock_keeps_the_contract_with_either_checksum),
		rig_test(minios_sts_grants_a_role),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
