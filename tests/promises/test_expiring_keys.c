/*
 * Short-lived credentials. MinIO mints real ones, a loopback mock hands them out one by one, and a script
 * in the proxy decides when each has expired and what time it is.
 */
#include <curl/curl.h>
#include <stdatomic.h>
#include <time.h>

#include "base/units.h"
#include "objstore/s3/xml.h"
#include "tests/promises/cluster.h"

enum {
	KEYS = 4,
	TOLERANCE_S = 300
};

static struct credentials keys[KEYS];
static atomic_int issued, oldest_valid, clock_offset_s, expiries, skews;

static size_t collect(char *data, size_t size, size_t count, void *arg)
{
	buf_put(arg, data, size * count);
	return size * count;
}

static void mint(const struct cluster *cluster, struct credentials *out)
{
	AUTO_BUF struct buf reply = { 0 };
	CURL *easy = curl_easy_init();
	const char *text;

	curl_easy_setopt(easy, CURLOPT_URL, rig_format("http://127.0.0.1:%u/", cluster->site.port));
	curl_easy_setopt(easy, CURLOPT_POSTFIELDS,
			 "Action=AssumeRole&Version=2011-06-15&DurationSeconds=3600");
	curl_easy_setopt(easy, CURLOPT_AWS_SIGV4, "aws:amz:us-east-1:sts");
	curl_easy_setopt(easy, CURLOPT_USERPWD, S3_TEST_KEY_ID ":" S3_TEST_SECRET);
	curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, collect);
	curl_easy_setopt(easy, CURLOPT_WRITEDATA, &reply);
	curl_easy_setopt(easy, CURLOPT_PROXY, "");
	assert_int_equal(curl_easy_perform(easy), CURLE_OK);
	curl_easy_cleanup(easy);
	text = rig_format("%.*s", (int)reply.len, (char *)reply.data);
	assert_contains(text, "<SessionToken>");
	assert_int_equal(sscanf(strstr(text, "<AccessKeyId>"), "<AccessKeyId>%63[^<]", out->key_id), 1);
	assert_int_equal(sscanf(strstr(text, "<SecretAccessKey>"), "<SecretAccessKey>%63[^<]", out->secret),
			 1);
	assert_int_equal(sscanf(strstr(text, "<SessionToken>"), "<SessionToken>%1023[^<]", out->token), 1);
}

static bool hand_out(void *arg, const struct message *request, struct message *reply)
{
	const struct credentials *next = &keys[oldest_valid];

	(void)arg, (void)request;
	issued++;
	message_answer(reply, 200, NULL, NULL);
	buf_printf(&reply->body,
		   "{\"AccessKeyId\": \"%s\", \"SecretAccessKey\": \"%s\", \"Token\": \"%s\", "
		   "\"Expiration\": \"%s\"}",
		   next->key_id, next->secret, next->token, time_text((time(NULL) + 3600) * NS_PER_S).text);
	return true;
}

static bool refuse_skew(const struct message *request, struct message *reply)
{
	time_t now = time(NULL) + clock_offset_s;
	struct tm parts = { 0 };
	char date[64];

	strptime(message_header(request, "x-amz-date").text, "%Y%m%dT%H%M%SZ", &parts);
	if (labs(timegm(&parts) - now) <= TOLERANCE_S)
		return false;
	strftime(date, sizeof(date), "Date: %a, %d %b %Y %H:%M:%S GMT\r\n", gmtime_r(&now, &parts));
	message_answer(reply, 403, date, "<Error><Code>RequestTimeTooSkewed</Code></Error>");
	skews++;
	return true;
}

/* The key also expires between the pages of a listing, once. */
static bool enforce(void *arg, const struct message *request, struct message *reply)
{
	static bool has_cut_a_listing;

	(void)arg;
	if (strstr((char *)request->headers.data, "continuation-token=") && !has_cut_a_listing) {
		has_cut_a_listing = true;
		oldest_valid++;
	}
	if (strstr(message_header(request, "authorization").text, keys[oldest_valid].key_id))
		return refuse_skew(request, reply);
	message_fault(reply, 400, "ExpiredToken");
	expiries++;
	return true;
}

static void keys_that_expire_and_a_clock_that_jumps_cause_no_error_and_leak_no_secret(void)
{
	static struct proxy *issuer;
	struct cluster *cluster = cluster_on_s3();
	struct replica *replica = cluster_seed(cluster, "disk", 4 * MIB);
	struct proxy_rule *paged = PROXY_RULE(cluster->proxy, PROXY_EMPTY_PAGE, .verbs = PROXY_LIST,
					      .prefix = "heads/", .times = 1);
	struct sandbox *sandbox;
	struct node *node;

	for (size_t i = 0; i < KEYS; i++)
		mint(cluster, &keys[i]);
	issuer = proxy_start((struct s3_site){ 0 });
	PROXY_RULE(issuer, PROXY_SCRIPT, .script = hand_out);
	PROXY_RULE(cluster->proxy, PROXY_SCRIPT, .script = enforce);
	node = NODE(.store = cluster->url, .options = LIST("--log-level", "debug"),
		    .env = LIST(rig_format("AWS_ENDPOINT_URL=%s", proxy_url(cluster->proxy)),
				rig_format("AWS_CONTAINER_CREDENTIALS_FULL_URI=%s/keys", proxy_url(issuer))));
	sandbox = sandbox_open(node, "disk", replica);

	oldest_valid++;
	sandbox_read(sandbox, 0, MIB);
	oldest_valid++;
	sandbox_write(sandbox, 0, MIB);
	CTL_OK(node, "checkpoint", "disk");
	assert_false(json_is_true(json_at(CTL_JSON(node, "list"), "local_only")));
	assert_true(proxy_hits(paged) > 0);
	assert_int_equal(oldest_valid, 3);
	assert_true(expiries >= 3 && issued >= 4);

	/*
	 * The clock jumps by twenty minutes, from ten behind to ten ahead, since MinIO has to accept both
	 * times.
	 */
	clock_offset_s = -600;
	CTL_OK(node, "snapshot", "disk@s", "--wait");
	clock_offset_s = 600;
	sandbox_verify(sandbox);
	sandbox_write(sandbox, MIB, MIB);
	CTL_OK(node, "checkpoint", "disk");
	assert_true(skews >= 2);
	for (size_t i = 0; i < KEYS; i++)
		assert_false(strstr(node_log(node), keys[i].secret) || strstr(node_log(node), keys[i].token));
	cluster_check_cold(cluster, "disk", replica);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(keys_that_expire_and_a_clock_that_jumps_cause_no_error_and_leak_no_secret),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
