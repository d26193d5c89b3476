/* Replies that are lost, damaged or odd, from the proxy in front of MinIO. */
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "client/control.h"
#include "tests/objstore/client.h"
#include "tests/objstore/proxy.h"

#define FAULT(code) "<Error><Code>" code "</Code></Error>"
#define REASON(code, message) "<Error><Code>" code "</Code><Message>" message "</Message></Error>"
#define PAGE(inside) "<ListBucketResult>" inside "</ListBucketResult>"
#define OBJECT(key)           \
	"<Contents><Key>" key \
	"</Key><Size>1</Size><LastModified>2024-02-29T01:00:00.25+01:00</LastModified></Contents>"
#define LAST "<IsTruncated>false</IsTruncated>"
#define MORE(token) "<IsTruncated>true</IsTruncated><NextContinuationToken>" token "</NextContinuationToken>"

static struct proxy *proxy;
static struct client *client;

static void begin(void)
{
	proxy = proxy_start(minio_site("site"));
	client = client_open(proxy_site(proxy).url, proxy_site(proxy).env);
}

static void end(void)
{
	client_close(client);
	proxy_stop(proxy);
}

static void answer_once(int status, const char *headers, const char *body)
{
	PROXY_RULE(proxy, PROXY_ANSWER, .times = 1, .status = status, .headers = headers, .body = body);
}

static void each_reply_is_classified(void)
{
	const struct store_request whole = GET_OF("k"), range = GET_OF("k", .offset = 2, .len = 3);
	const struct store_request put = PUT_OF("k", "x", .condition = STORE_IF_MATCH, .etag = "e");
	const struct store_request list = { .verb = STORE_LIST, .key = "" };
	const struct {
		struct store_request request;
		int status;
		const char *headers, *body;
		int result;
	} cases[] = {
		{ range, 206, "Content-Range: bytes 2-4/9\r\n", "234", 0 },
		{ range, 206, "Content-Range: bytes 2-3/4\r\n", "23", -ERANGE },
		{ range, 206, "Content-Range: bytes 2-3/9\r\n", "23", -EAGAIN },
		{ range, 206, "Content-Range: bytes 3-5/9\r\n", "345", -EAGAIN },
		{ range, 206, NULL, "234", -EAGAIN },
		{ range, 200, NULL, "012", -EAGAIN },
		{ range, 200, NULL, rig_format("%0100000d", 0), -EAGAIN },
		{ whole, 200, "ETag: bare\r\n", FAULT("NoSuchKey"), 0 },
		{ whole, 206, "ETag: \"e\"\r\n", "part", -EAGAIN },
		{ whole, 200, NULL, "a login page", -EREMOTEIO },
		{ whole, 404, NULL, "", -EREMOTEIO },
		{ whole, 403, NULL, FAULT("AccessDenied"), -EACCES },
		{ whole, 400, NULL, FAULT("RequestTimeout"), -EAGAIN },
		{ whole, 400, NULL, FAULT("ExpiredToken"), -EACCES },
		{ put, 200, "ETag: \"e\"\r\n", FAULT("InternalError"), -EAGAIN },
		{ put, 404, NULL, FAULT("NoSuchKey"), -ESTALE },
		{ put, 409, NULL, FAULT("ConditionalRequestConflict"), -EAGAIN },
		{ put, 429, NULL, "", -EAGAIN },
		{ put, 400, NULL, FAULT("Throttling"), -EAGAIN },
		{ put, 400, NULL, FAULT("ThrottlingException"), -EAGAIN },
		{ put, 400, NULL, FAULT("KMS.ThrottlingException"), -EAGAIN },
		{ put, 400, NULL, FAULT("XAmzContentChecksumMismatch"), -EAGAIN },
		{ put, 501, NULL, FAULT("NotImplemented"), -ENOTSUP },
		{ list, 200, NULL, PAGE(OBJECT("site/k") LAST), 0 },
		{ list, 200, NULL, "<ListBucketResult>" LAST, -EAGAIN },
		{ list, 200, NULL, FAULT("InternalError"), -EAGAIN },
		{ list, 200, NULL, PAGE(OBJECT("site/k")), -EAGAIN },
		{ list, 200, NULL, PAGE(MORE("")), -EAGAIN },
		{ list, 200, NULL, PAGE(OBJECT("elsewhere/k") LAST), -EAGAIN },
		{ list, 200, NULL, PAGE("<Contents><Key>site/k</Key></Contents>" LAST), -EAGAIN },
		{ list, 200, NULL, "<!DOCTYPE a [<!ENTITY b \"c\">]>" PAGE(LAST), -EAGAIN },
		{ list, 404, NULL, FAULT("NoSuchKey"), -ENXIO },
	};

	begin();
	for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
		answer_once(cases[i].status, cases[i].headers, cases[i].body);
		if (client_try(client, cases[i].request) != cases[i].result)
			rig_fail("case %zu gave %d: %s", i, client->err.code, client->err.text);
	}
	end();
}

static void a_lost_reply_leaves_our_own_write_to_read_back(void)
{
	begin();
	PROXY_RULE(proxy, PROXY_DROP_REPLY, .times = 1);
	assert_int_equal(client_do(client, PUT_OF("heads/a", "ours", .condition = STORE_IF_ABSENT)), -ESTALE);
	client_expect(client, "heads/a", "ours");

	PROXY_RULE(proxy, PROXY_DROP_REPLY, .verbs = PROXY_PUT, .prefix = "probe/", .times = 1);
	assert_int_equal(client_probe(client), 0);
	end();
}

static void an_upload_damaged_in_transit_is_sent_again(void)
{
	const char *text = rig_format("%01000000d", 7);

	begin();
	PROXY_RULE(proxy, PROXY_CORRUPT_REQUEST, .times = 1);
	client_put(client, "packs/1", text);
	assert_int_equal(proxy_count(proxy, PROXY_PUT, NULL).requests, 2);
	client_expect(client, "packs/1", text);

	/* Only the caller's checksums can notice this one. */
	PROXY_RULE(proxy, PROXY_CORRUPT_REPLY, .times = 1);
	assert_int_equal(client_try(client, GET_OF("packs/1")), 0);
	assert_memory_not_equal(client->reply.body.data, text, strlen(text));
	end();
}

static void a_listing_is_complete_or_fails(void)
{
	begin();
	client_put(client, "heads/a", "x");
	PROXY_RULE(proxy, PROXY_EMPTY_PAGE, .times = 1);
	PROXY_RULE(proxy, PROXY_FAIL, .times = 1);
	assert_int_equal(client_list(client, "heads/"), 0);
	assert_int_equal(client->reply.objects.len, 1);
	assert_int_equal(proxy_count(proxy, PROXY_LIST, "heads/").requests, 3);

	answer_once(200, NULL, PAGE(OBJECT("site/c") OBJECT("site/a b") OBJECT("site/b") MORE("1+/=&amp;")));
	answer_once(200, NULL, PAGE(OBJECT("site/b") OBJECT("site/a") LAST));
	assert_int_equal(client_list(client, ""), 0);
	assert_int_equal(client->reply.objects.len, 3);
	for (int i = 0; i < 3; i++)
		assert_string_equal(client->reply.objects.items[i].key, rig_format("%c", 'a' + i));
	assert_int_equal(client->reply.objects.items[0].modified_unix_ns, UINT64_C(1709164800250000000));

	answer_once(200, NULL, PAGE(OBJECT("site/a") MORE("1")));
	answer_once(200, NULL, PAGE(OBJECT("site/b") MORE("2")));
	answer_once(200, NULL, PAGE(OBJECT("site/a") MORE("1")));
	assert_int_equal(client_list(client, ""), -EREMOTEIO);
	assert_int_equal(client->reply.objects.len, 0);
	end();
}

static bool refuse_quoted_etags(void *arg, const struct message *request, struct message *reply)
{
	(void)arg;
	message_fault(reply, 412, "PreconditionFailed");
	return message_header(request, "If-Match").text[0] == '"';
}

static void learns_that_a_server_wants_bare_etags(void)
{
	const char *etag;

	begin();
	PROXY_RULE(proxy, PROXY_SCRIPT, .script = refuse_quoted_etags);
	assert_int_equal(client_probe(client), 0);
	client_put(client, "gc", "one");
	etag = rig_format("%s", client->reply.etag);
	proxy_reset_counts(proxy);
	assert_int_equal(client_try(client, PUT_OF("gc", "two", .condition = STORE_IF_MATCH, .etag = etag)),
			 0);
	assert_int_equal(client_try(client, PUT_OF("gc", "six", .condition = STORE_IF_MATCH, .etag = etag)),
			 -ESTALE);
	assert_int_equal(client_try(client, PUT_OF("gc", "ten", .condition = STORE_IF_MATCH, .etag = "")),
			 -ESTALE);
	assert_int_equal(proxy_count(proxy, 0, NULL).requests, 2);
	end();
}

/* Stands for a server whose clock is this many seconds ahead. */
static bool enforce_clock(void *ahead_s, const struct message *request, struct message *reply)
{
	time_t now = time(NULL) + *(int *)ahead_s;
	struct tm signed_at = { 0 }, date;
	char header[64];

	strptime(message_header(request, "x-amz-date").text, "%Y%m%dT%H%M%SZ", &signed_at);
	strftime(header, sizeof(header), "ETag: e\r\nDate: %a, %d %b %Y %H:%M:%S GMT\r\n",
		 gmtime_r(&now, &date));
	if (labs(timegm(&signed_at) - now) > 15 * 60)
		message_answer(reply, 403, header, FAULT("RequestTimeTooSkewed"));
	else
		message_answer(reply, 200, header, "on time");
	return true;
}

static void signs_with_the_servers_time_when_the_clocks_differ(void)
{
	static int ahead_s = 20 * 60;

	begin();
	PROXY_RULE(proxy, PROXY_SCRIPT, .script = enforce_clock, .arg = &ahead_s);
	assert_int_equal(client_try(client, GET_OF("gc")), 0);
	assert_int_equal(client_try(client, GET_OF("gc")), 0);
	assert_int_equal(proxy_count(proxy, 0, NULL).requests, 3);

	/* MinIO's own clock is right, so now the correction is the error. */
	proxy_remove_all(proxy);
	assert_int_equal(client_try(client, GET_OF("gc")), -ENOENT);
	assert_int_equal(proxy_count(proxy, 0, NULL).requests, 5);
	end();
}

static void the_stores_clock_is_known_from_any_reply(void)
{
	static int ahead_s = -10 * 60;
	const struct store_clock *clock;

	begin();
	clock = &bucket_stats(client->bucket)->clock;
	answer_once(200, "ETag: e\r\n", "undated");
	client_expect(client, "gc", "undated");
	assert_false(clock->is_known);
	PROXY_RULE(proxy, PROXY_SCRIPT, .script = enforce_clock, .arg = &ahead_s);
	client_expect(client, "gc", "on time");
	assert_true(clock->is_known);
	assert_in_range(ahead_s - clock->ahead_s, 0, RIG_TIMEOUT_S);
	end();
}

static int examine(struct client *examined, void *result)
{
	return bucket_examine(examined->bucket, result, &examined->err);
}

static void the_probe_names_the_step_that_fails_and_tidies_up(void)
{
	const struct {
		struct proxy_rule rule;
		enum probe_step step;
		int result;
	} cases[] = {
		{ { .verbs = PROXY_PUT, .status = 403 }, PROBE_WRITE, -EACCES },
		{ { .verbs = PROXY_PUT, .skip = 1, .status = 200, .headers = "ETag: e\r\n" },
		  PROBE_CONDITIONS,
		  -ENOTSUP },
		{ { .verbs = PROXY_LIST, .status = 403 }, PROBE_LISTING, -EACCES },
		{ { .verbs = PROXY_LIST, .status = 200, .body = PAGE(LAST) }, PROBE_LISTING, -ENOTSUP },
		{ { .prefix = "elsewhere/" }, PROBE_STEPS, 0 },
		{ { .verbs = PROXY_DELETE, .status = 403 }, PROBE_DELETE, -EACCES },
	};

	for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
		struct proxy_rule rule = cases[i].rule;
		struct probe_result probe;

		begin();
		rule.action = PROXY_ANSWER;
		proxy_add(proxy, rule);
		assert_int_equal(client_run(client, examine, &probe), cases[i].result);
		assert_int_equal(probe.failed, cases[i].step);
		if (probe.failed == PROBE_DELETE)
			assert_int_equal(client_probe(client), 0);
		proxy_remove_all(proxy);
		assert_int_equal(client_list(client, ""), 0);
		assert_int_equal(client->reply.objects.len, probe.failed == PROBE_DELETE ? 2 : 0);
		end();
	}
}

static void a_refusal_keeps_the_stores_reason_under_its_own_api_code(void)
{
	const struct {
		int status;
		const char *code, *message, *api_code, *remedy;
	} cases[] = {
		{ 400, "Unheard", "of", "store_error", "refuses the request" },
		{ 403, "AccessDenied", "explicit deny in a service control policy", "access_denied",
		  "s3:GetObject" },
		{ 403, "AccessDenied",
		  rig_format("User: %0250d is not authorized to perform: kms:Decrypt", 0), "access_denied",
		  "KMS key" },
		{ 403, "AccessDenied", "User: role/BlkdKMSRole is not authorized", "access_denied",
		  "s3:GetObject" },
		{ 400, "KMS.DisabledException", "key/1 is disabled.", "access_denied", "KMS key" },
		{ 403, "InvalidObjectState", "not valid for the object's storage class", "archived",
		  "restore it" },
		{ 403, "AccountProblem", "There is a problem with your account", "access_denied", "denies" },
		{ 400, "Throttling", "Rate exceeded", "unavailable", "limits the rate" },
	};

	begin();
	for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
		answer_once(cases[i].status, NULL,
			    rig_format(REASON("%s", "%s"), cases[i].code, cases[i].message));
		assert_string_equal(control_error_of_errno(client_try(client, GET_OF("k")))->code,
				    cases[i].api_code);
		assert_contains(client->err.text, rig_format("%s: %s)", cases[i].code, cases[i].message));
		assert_contains(client->err.text, cases[i].remedy);
	}
	client_close(client);
	client = client_open(proxy_site(proxy).url,
			     list_join(proxy_site(proxy).env, LIST("AWS_SESSION_TOKEN=hunter2")));
	answer_once(403, NULL, REASON("Forbidden", "the token hunter2 is unknown"));
	assert_int_equal(client_try(client, GET_OF("k")), -EACCES);
	assert_null(strstr(client->err.text, "hunter2"));
	end();
}

/* 123456789 has the CRC32 cbf43926, and the MD5 25f9e794323b453885f5181f1b624d0b. */
static bool demand_crc(void *arg, const struct message *request, struct message *reply)
{
	(void)arg;
	message_fault(reply, 400, "InvalidRequest");
	return strcmp(message_header(request, "x-amz-checksum-crc32").text, "y/Q5Jg==") != 0 ||
	       strcmp(message_header(request, "x-amz-sdk-checksum-algorithm").text, "CRC32") != 0;
}

static bool demand_md5(void *refusal, const struct message *request, struct message *reply)
{
	message_answer(reply, 400, NULL, refusal);
	return strcmp(message_header(request, "Content-MD5").text, "JfnnlDI7RTiF9RgfG2JNCw==") != 0 ||
	       *message_header(request, "x-amz-checksum-crc32").text;
}

static void each_put_has_a_checksum_that_the_server_knows(void)
{
	char *const refusals[] = {
		REASON("InvalidArgument", "Unsupported header 'x-amz-checksum-crc32' received"),
		REASON("InvalidRequest", "Content-MD5 HTTP header is required with Object Lock parameters"),
	};

	for (size_t i = 0; i < ARRAY_LEN(refusals); i++) {
		begin();
		PROXY_RULE(proxy, PROXY_SCRIPT, .script = demand_crc, .times = 1);
		PROXY_RULE(proxy, PROXY_SCRIPT, .script = demand_md5, .arg = refusals[i]);
		for (int puts = 0; puts < 3; puts++)
			assert_int_equal(client_try(client, PUT_OF("k", "123456789")), 0);
		assert_int_equal(proxy_count(proxy, 0, NULL).requests, 4);
		end();
	}
}

static bool play_express(void *arg, const struct message *request, struct message *reply)
{
	(void)arg;
	if (strstr(message_header(request, "authorization").text, "/s3express/aws4_request") &&
	    strstr((const char *)request->headers.data, "prefix=site%2Fheads%2F "))
		message_answer(
			reply, 200, NULL,
			PAGE(OBJECT("site/heads/ab") OBJECT("site/heads/b") OBJECT("site/heads/aa") LAST));
	else
		message_fault(reply, 400, "InvalidRequest");
	return true;
}

static void s3_express_is_signed_for_and_listed_by_whole_folders(void)
{
	proxy = proxy_start((struct s3_site){ 0 });
	PROXY_RULE(proxy, PROXY_SCRIPT, .script = play_express);
	client = client_open(
		"s3://disks--use1-az4--x-s3/site",
		list_join(proxy_site(proxy).env, LIST("AWS_ACCESS_KEY_ID=a", "AWS_SECRET_ACCESS_KEY=b")));
	assert_int_equal(client_list(client, "heads/a"), 0);
	assert_int_equal(client->reply.objects.len, 2);
	assert_string_equal(client->reply.objects.items[0].key, "heads/aa");
	end();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(each_reply_is_classified),
		rig_test(a_lost_reply_leaves_our_own_write_to_read_back),
		rig_test(an_upload_damaged_in_transit_is_sent_again),
		rig_test(a_listing_is_complete_or_fails),
		rig_test(learns_that_a_server_wants_bare_etags),
		rig_test(signs_with_the_servers_time_when_the_clocks_differ),
		rig_test(the_stores_clock_is_known_from_any_reply),
		rig_test(the_probe_names_the_step_that_fails_and_tidies_up),
		rig_test(a_refusal_keeps_the_stores_reason_under_its_own_api_code),
		rig_test(each_put_has_a_checksum_that_the_server_knows),
		rig_test(s3_express_is_signed_for_and_listed_by_whole_folders),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
