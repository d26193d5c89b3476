/*
 * Signs and sends one request, on a fiber of the S3 thread. If a refusal shows what to correct (the keys, the
 * clock, the region, or the form of the ETag or checksum), the request is sent again at once. All other
 * retries are left to the bucket, which paces them.
 */
#include "objstore/s3/session.h"

#include <inttypes.h>
#include <string.h>
#include <time.h>

#include "base/diag.h"
#include "base/net.h"
#include "objstore/s3/address.h"
#include "objstore/s3/checksum.h"
#include "objstore/s3/classify.h"
#include "objstore/s3/sigv4.h"

enum {
	/* Allows four corrections in one attempt. They are remembered, so a further one waits for a retry. */
	SENDS_MAX = 5,
	/* A smaller change in the clocks' difference is ignored, as it cannot explain a refusal for skew. */
	CLOCK_SLACK_S = 60
};
/* A larger body is hashed on a worker, so that it does not hold up the S3 thread's other transfers. */
#define INLINE_HASH_MAX (128 * KIB)
/* Generous bounds on an error document, and on a page of 1000 keys of up to 1 KiB each. */
#define FAULT_BODY_MAX (64 * KIB)
#define LIST_BODY_MAX (8 * MIB)
/* A last resort, as http.c ends stalled transfers sooner. It lets the largest object move at 220 KiB/s. */
#define REQUEST_TIMEOUT_MS (300 * 1000L)

struct sending {
	struct s3_session *session;
	const struct store_request *request;
	struct http_exchange *exchange;
	char payload_hash[SIGV4_HASH_SIZE];
	char checksum[CHECKSUM_TEXT_SIZE]; /* empty unless it is a PUT */
	bool bare_etag, sends_md5;
	/* The session's values when the request was signed. Other requests may correct them meanwhile. */
	struct endpoint endpoint;
	char region[64];
	int64_t clock_offset_s;
	uint64_t generation;
};

/*
 * The checksum lets the server detect damage. A large body is also hashed for the signature only when there
 * is no TLS to protect it.
 */
static void hash_payload(void *arg)
{
	struct sending *sending = arg;
	const struct store_request *request = sending->request;
	size_t len = request->verb == STORE_PUT ? request->len : 0;

	if (request->verb == STORE_PUT)
		(sending->sends_md5 ? checksum_md5 : checksum_crc32)(sending->checksum, request->data, len);
	if (len > INLINE_HASH_MAX && sending->endpoint.tls)
		STR_SET(sending->payload_hash, SIGV4_UNSIGNED_PAYLOAD);
	else
		sigv4_hash(sending->payload_hash, request->data, len);
}

static void prepare_payload(struct sending *sending)
{
	sending->sends_md5 = sending->session->sends_md5;
	if (sending->request->verb == STORE_PUT && sending->request->len > INLINE_HASH_MAX)
		fiber_offload(WORK_BACKGROUND, hash_payload, sending);
	else
		hash_payload(sending);
}

static void format_target(const struct sending *sending, struct buf *path, struct buf *query)
{
	const struct store_request *request = sending->request;
	AUTO_FREE char *key = str_format("%s%s", sending->session->settings.prefix, request->key);

	buf_printf(path, "%s/", sending->endpoint.path);
	*buf_reserve(query, 1) = '\0';
	if (request->verb != STORE_LIST) {
		percent_encode(path, key, "/");
		return;
	}
	if (request->token) {
		buf_printf(query, "continuation-token=");
		percent_encode(query, request->token, "");
		buf_printf(query, "&");
	}
	if (*sending->session->settings.express_zone)
		*(strrchr(key, '/') ? strrchr(key, '/') + 1 : key) = '\0';
	buf_printf(query, "list-type=2&prefix=");
	percent_encode(query, key, "");
	if (request->after && !request->token && !*sending->session->settings.express_zone) {
		buf_printf(query, "&start-after=");
		percent_encode(query, sending->session->settings.prefix, "");
		percent_encode(query, request->after, "");
	}
}

static char *format_range(const struct store_request *request)
{
	if (request->verb != STORE_GET || !request->len)
		return NULL;
	return str_format("bytes=%" PRIu64 "-%" PRIu64, request->offset, request->offset + request->len - 1);
}

static bool has_condition(const struct store_request *request, enum store_condition condition)
{
	return (request->verb == STORE_PUT || request->verb == STORE_DELETE) &&
	       request->condition == condition;
}

static char *format_if_match(const struct sending *sending)
{
	if (!has_condition(sending->request, STORE_IF_MATCH))
		return NULL;
	return str_format(sending->bare_etag ? "%s" : "\"%s\"", sending->request->etag);
}

static void add_signed_headers(const struct sending *sending, const char *path, const char *query)
{
	const struct credentials *keys = &sending->session->credentials.keys;
	AUTO_FREE char *range = format_range(sending->request);
	AUTO_FREE char *if_match = format_if_match(sending);
	bool has_crc = *sending->checksum && !sending->sends_md5;
	char now[SIGV4_TIME_SIZE];
	const struct sigv4_header headers[] = {
		{ "content-md5", *sending->checksum && !has_crc ? sending->checksum : NULL },
		{ "content-type", sending->request->verb == STORE_PUT ? "application/octet-stream" : NULL },
		{ "host", sending->endpoint.authority },
		{ "if-match", if_match },
		{ "if-none-match", has_condition(sending->request, STORE_IF_ABSENT) ? "*" : NULL },
		{ "range", range },
		{ "x-amz-checksum-crc32", has_crc ? sending->checksum : NULL },
		{ "x-amz-content-sha256", sending->payload_hash },
		{ "x-amz-date", now },
		{ "x-amz-sdk-checksum-algorithm", has_crc ? "CRC32" : NULL },
		{ "x-amz-security-token", *keys->token ? keys->token : NULL },
	};
	const struct sigv4_request signable = { .method = sending->exchange->method,
						.path = path,
						.query = query,
						.headers = headers,
						.header_count = ARRAY_LEN(headers),
						.payload_hash = sending->payload_hash,
						.time = now,
						.region = sending->region,
						.service = *sending->session->settings.express_zone
								   ? "s3express"
								   : "s3" };

	sigv4_time(now, time(NULL) + sending->clock_offset_s);
	sigv4_add_headers(sending->exchange, &signable, keys);
}

static size_t body_limit(const struct store_request *request)
{
	if (request->verb == STORE_GET)
		return request->len ? MAX(request->len, FAULT_BODY_MAX) : STORE_OBJECT_MAX;
	return request->verb == STORE_LIST ? LIST_BODY_MAX : FAULT_BODY_MAX;
}

static void copy_session_state(struct sending *sending)
{
	const struct s3_session *session = sending->session;

	STR_SET(sending->region, session->region);
	sending->endpoint = s3_bucket_endpoint(&session->settings, session->region);
	sending->clock_offset_s = session->clock_offset_s;
	sending->generation = session->credentials.generation;
}

static int send_once(struct sending *sending, struct err *err)
{
	const struct store_request *request = sending->request;
	AUTO_BUF struct buf path = { 0 };
	AUTO_BUF struct buf query = { 0 };
	AUTO_FREE char *url = NULL;

	copy_session_state(sending);
	format_target(sending, &path, &query);
	url = str_format("%s://%s%s%s%s", sending->endpoint.tls ? "https" : "http",
			 sending->endpoint.authority, (const char *)path.data, query.len ? "?" : "",
			 (const char *)query.data);
	http_exchange_clear(sending->exchange);
	*sending->exchange = (struct http_exchange){
		.method = store_verb_name(request->verb == STORE_LIST ? STORE_GET : request->verb),
		.url = url,
		.data = request->data,
		.len = request->len,
		.body_max = body_limit(request),
		.timeout_ms = REQUEST_TIMEOUT_MS,
		.no_proxy = sending->endpoint.loopback,
		.new_connection = request->new_connection,
		.at_most_once = request->at_most_once,
	};
	add_signed_headers(sending, (const char *)path.data, (const char *)query.data);
	return http_perform(sending->session->http, sending->exchange, err);
}

static struct store_clock read_clock(const struct http_exchange *exchange)
{
	time_t theirs = curl_getdate(http_header(exchange, "Date"), NULL);

	return (struct store_clock){ .is_known = theirs >= 0, .ahead_s = theirs - time(NULL) };
}

static bool correct_clock(const struct sending *sending)
{
	struct store_clock clock = read_clock(sending->exchange);
	int64_t offset_s = clock.ahead_s;

	if (!clock.is_known)
		return false;
	if (llabs(offset_s - sending->session->clock_offset_s) > CLOCK_SLACK_S) {
		diag_warn("signing with the store's time, which is %+" PRId64 " s from this machine's",
			  offset_s);
		sending->session->clock_offset_s = offset_s;
	}
	return sending->clock_offset_s != sending->session->clock_offset_s;
}

static bool correct_region(const struct sending *sending, const struct s3_fault *fault)
{
	const char *region =
		*fault->region ? fault->region : http_header(sending->exchange, "x-amz-bucket-region");
	struct s3_session *session = sending->session;

	if (!is_region_name(region))
		return false;
	if (strcmp(region, session->region) != 0)
		diag_warn("the bucket is in region %s, not %s; using that, but do set AWS_REGION", region,
			  session->region);
	STR_SET(session->region, region);
	return strcmp(region, sending->region) != 0;
}

static bool correct_keys(const struct sending *sending)
{
	struct credential_cache *credentials = &sending->session->credentials;

	credential_cache_invalidate(credentials, sending->generation);
	return credential_cache_prepare(credentials, NULL) == 0 &&
	       credentials->generation != sending->generation;
}

static bool correct_checksum(struct sending *sending)
{
	if (!sending->session->sends_md5)
		diag_info("the store does not take CRC32 checksums; sending MD5, which costs more CPU time");
	sending->session->sends_md5 = true;
	prepare_payload(sending);
	return true;
}

/* Corrects whatever the fault blames, if it can. Returns whether to send the request again. */
static bool correct(struct sending *sending, const struct s3_fault *fault)
{
	long status = sending->exchange->status;

	if (status == 412 && has_condition(sending->request, STORE_IF_MATCH) && !sending->bare_etag &&
	    sending->session->etag_form != ETAG_QUOTED) {
		sending->bare_etag = true;
		return true;
	}
	if (*sending->checksum && !sending->sends_md5 && fault_blames_crc(status, fault))
		return correct_checksum(sending);
	if (fault_blames_clock(fault))
		return correct_clock(sending);
	if (fault_blames_region(status, fault))
		return correct_region(sending, fault);
	return fault_blames_keys(fault) && correct_keys(sending);
}

static int send_until_settled(struct sending *sending, struct store_reply *reply)
{
	struct s3_session *session = sending->session;
	struct http_exchange *exchange = sending->exchange;
	struct s3_fault fault;

	for (int sends = 1;; sends++) {
		int rc = send_once(sending, &reply->err);
		bool succeeded = exchange->status / 100 == 2;

		if (rc == -EFBIG && !(succeeded && sending->request->len == 0))
			return err_set(&reply->err, -EAGAIN,
				       "the reply (HTTP %ld) is longer than what was asked for",
				       exchange->status);
		if (rc < 0)
			return rc;
		if (succeeded)
			return classify_success(&session->settings, sending->request, exchange, reply);
		fault_read(exchange, session->credentials.keys.token, &fault);
		reply->is_throttled = fault_is_throttling(exchange->status, &fault);
		/* A refusal may be our own mistake, so it counts only if nothing is left to correct. */
		if (!correct(sending, &fault))
			return classify_fault(&session->settings, sending->request, exchange->status, &fault,
					      &reply->err);
		if (sends == SENDS_MAX)
			return err_set(
				&reply->err, -EAGAIN,
				"the store still refuses the request after several corrections (HTTP %ld %s)",
				exchange->status, fault.code);
	}
}

int s3_request(struct s3_session *session, const struct store_request *request,
	       struct http_exchange *exchange, struct store_reply *reply)
{
	struct sending sending = { .session = session,
				   .request = request,
				   .exchange = exchange,
				   .bare_etag = session->etag_form == ETAG_BARE };
	bool matches = has_condition(request, STORE_IF_MATCH);
	int rc;

	/* An empty If-Match header would be dropped, and the write become unconditional. */
	if (matches && (!*request->etag || !is_header_word(request->etag) || strchr(request->etag, '*')))
		return err_set(&reply->err, -ESTALE, "no object has such an ETag");
	copy_session_state(&sending);
	prepare_payload(&sending);
	rc = credential_cache_prepare(&session->credentials, &reply->err);
	reply->had_no_effect = rc < 0;
	if (rc < 0)
		return rc;
	rc = send_until_settled(&sending, reply);
	reply->clock = read_clock(exchange);
	reply->had_no_effect =
		rc < 0 && (!exchange->was_sent || exchange->status == 403 || exchange->status == 429);
	http_exchange_clear(exchange);
	if (rc == 0 && matches && request->verb == STORE_PUT)
		session->etag_form = sending.bare_etag ? ETAG_BARE : ETAG_QUOTED;
	if (rc == -EACCES && session->credentials.failure.code)
		err_format(&reply->err, rc, "%s; %s", reply->err.text, session->credentials.failure.text);
	if (rc < 0)
		err_prefix(&reply->err, "%s s3://%s/%s%s at %s", store_verb_name(request->verb),
			   session->settings.bucket, session->settings.prefix, request->key,
			   sending.endpoint.authority);
	return rc;
}
