/*
 * Classifies responses cautiously, since a proxy or a wrong endpoint can send any status. A key is absent
 * only if the response says NoSuchKey, and a range is accepted only if the headers show that it is the right
 * one.
 */
#include "objstore/s3/classify.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "objstore/s3/identity.h"
#include "objstore/s3/text.h"

#define CODE_IS(fault, ...) code_is_among(fault, (const char *const[]){ __VA_ARGS__, NULL })
/* Only the token's start is looked for, since a message may quote it truncated. */
#define TOKEN_SAMPLE_LEN 16
#define NOT_S3 "check that AWS_ENDPOINT_URL is the address of an S3 API"

static bool code_is_among(const struct s3_fault *fault, const char *const *codes)
{
	while (*codes && strcmp(*codes, fault->code) != 0)
		codes++;
	return *codes != NULL;
}

bool fault_blames_clock(const struct s3_fault *fault)
{
	return CODE_IS(fault, "RequestTimeTooSkewed");
}

static bool keys_expired(const struct s3_fault *fault)
{
	return CODE_IS(fault, "ExpiredToken", "TokenRefreshRequired");
}

static bool keys_are_bad(const struct s3_fault *fault)
{
	return keys_expired(fault) || CODE_IS(fault, "InvalidAccessKeyId", "SignatureDoesNotMatch",
					      "InvalidToken", "InvalidTokenId");
}

bool fault_blames_keys(const struct s3_fault *fault)
{
	return keys_are_bad(fault) || CODE_IS(fault, "AccessDenied");
}

static bool blames_kms(const struct s3_fault *fault)
{
	return str_starts(fault->code, "KMS.") ||
	       (CODE_IS(fault, "AccessDenied") &&
		(strstr(fault->message, " kms:") || strstr(fault->message, ":kms:") ||
		 str_starts(fault->message, "KMS ") || strstr(fault->message, " KMS ")));
}

/* A server that does not know x-amz-checksum-crc32 either refuses that header, or demands Content-MD5. */
bool fault_blames_crc(long status, const struct s3_fault *fault)
{
	return (status == 400 || status == 501) &&
	       !CODE_IS(fault, "BadDigest", "XAmzContentChecksumMismatch") &&
	       (CODE_IS(fault, "MissingContentMD5") || strcasestr(fault->message, "Content-MD5") ||
		strcasestr(fault->message, "x-amz-checksum") ||
		strcasestr(fault->message, "x-amz-sdk-checksum"));
}

bool fault_is_throttling(long status, const struct s3_fault *fault)
{
	return status == 429 || (status < 500 && (strstr(fault->code, "Throttl") ||
						  CODE_IS(fault, "SlowDown", "TooManyRequests",
							  "TooManyRequestsException", "RequestLimitExceeded",
							  "BandwidthLimitExceeded", "LimitExceededException",
							  "ProvisionedThroughputExceededException")));
}

bool fault_is_transient(long status, const struct s3_fault *fault)
{
	return (status >= 500 && status != 501) || status == 408 || status == 409 ||
	       fault_is_throttling(status, fault) ||
	       CODE_IS(fault, "RequestTimeout", "RequestTimeoutException", "PriorRequestNotComplete",
		       "IncompleteBody", "BadDigest", "XAmzContentSHA256Mismatch",
		       "XAmzContentChecksumMismatch", "KMS.KMSInternalException", "IDPCommunicationError");
}

void fault_read(const struct http_exchange *exchange, const char *token, struct s3_fault *out)
{
	AUTO_FREE char *sample = str_format("%.*s", TOKEN_SAMPLE_LEN, token);

	xml_read_fault(&exchange->body, out);
	if (*sample && strstr(out->message, sample))
		*out->message = '\0';
}

int fault_append(long status, const struct s3_fault *fault, struct err *err)
{
	return err_set(err, err->code, "%s (HTTP %ld%s%s%s%s)", err->text, status, *fault->code ? " " : "",
		       fault->code, *fault->message ? ": " : "", fault->message);
}

bool fault_blames_region(long status, const struct s3_fault *fault)
{
	return status == 301 || status == 307 ||
	       CODE_IS(fault, "AuthorizationHeaderMalformed", "IllegalLocationConstraintException",
		       "InvalidRegion");
}

static int take_etag(const struct http_exchange *exchange, struct store_reply *reply)
{
	AUTO_FREE char *etag = etag_unquote(http_header(exchange, "ETag"));

	if (!*etag || !is_header_word(etag) || strchr(etag, '"') || !STR_SET(reply->etag, etag))
		return err_set(&reply->err, -EREMOTEIO, "the reply has no usable ETag; " NOT_S3);
	return 0;
}

static int check_range(const struct store_request *request, const struct http_exchange *exchange,
		       struct err *err)
{
	uint64_t got = exchange->body.len, end = request->offset + got;
	AUTO_FREE char *expected = str_format("bytes %" PRIu64 "-%" PRIu64 "/", request->offset, end - 1);
	AUTO_FREE char *at_end = str_format("%s%" PRIu64, expected, end);
	const char *range = http_header(exchange, "Content-Range");
	bool partial = exchange->status == 206;
	bool whole =
		exchange->status == 200 && request->offset == 0 && *http_header(exchange, "Content-Length");

	if (got == request->len && (partial ? str_starts(range, expected) : whole))
		return 0;
	if (got < request->len && (partial ? strcmp(range, at_end) == 0 : whole))
		return err_set(err, -ERANGE, "the object is shorter than the range");
	return err_set(err, -EAGAIN,
		       "the reply is not the range that was asked for; a proxy may ignore Range");
}

static int take_object(const struct store_request *request, struct http_exchange *exchange,
		       struct store_reply *reply)
{
	int rc;

	if (request->len)
		rc = check_range(request, exchange, &reply->err);
	else if (exchange->status != 200)
		rc = err_set(&reply->err, -EAGAIN, "the reply is not the whole object");
	else
		rc = take_etag(exchange, reply);
	if (rc == 0) {
		reply->body = exchange->body;
		exchange->body = (struct buf){ 0 };
	}
	return rc;
}

/* S3 Express lists only whole folders, so it may have been asked for more than the request wants. */
static int take_listing(const struct s3_settings *settings, const struct store_request *request,
			const struct http_exchange *exchange, struct store_reply *reply)
{
	int rc = xml_read_listing(&exchange->body, settings->prefix, reply);
	size_t kept = 0;

	for (size_t i = 0; i < reply->objects.len; i++) {
		if (!*settings->express_zone || str_starts(reply->objects.items[i].key, request->key))
			reply->objects.items[kept++] = reply->objects.items[i];
		else
			free(reply->objects.items[i].key);
	}
	reply->objects.len = kept;
	reply->is_unordered = *settings->express_zone != '\0';
	return rc;
}

int classify_success(const struct s3_settings *settings, const struct store_request *request,
		     struct http_exchange *exchange, struct store_reply *reply)
{
	struct s3_fault fault = { 0 };

	if (request->verb == STORE_GET)
		return take_object(request, exchange, reply);
	if (request->verb == STORE_LIST)
		return take_listing(settings, request, exchange, reply);
	if (exchange->body.len)
		xml_read_fault(&exchange->body, &fault);
	if (*fault.code)
		return err_set(&reply->err, -EAGAIN, "the store sent a success status, but then the error %s",
			       fault.code);
	return request->verb == STORE_PUT ? take_etag(exchange, reply) : 0;
}

static int explain_denial(const struct s3_settings *settings, const struct s3_fault *fault, struct err *err)
{
	const char *source = provider_name(&settings->provider);
	bool are_fixed = settings->provider.source == SOURCE_ENVIRONMENT && !settings->provider.roles.len;

	if (keys_expired(fault))
		return err_set(err, are_fixed ? -EACCES : -EAGAIN,
			       "the credentials from %s have expired; renew them", source);
	if (blames_kms(fault))
		return err_set(err, -EACCES,
			       "the bucket's KMS key cannot be used; it must be enabled, and allow "
			       "kms:GenerateDataKey and kms:Decrypt");
	if (CODE_IS(fault, "AccessDenied"))
		return err_set(err, -EACCES, "access denied; the credentials from %s need %s", source,
			       *settings->express_zone
				       ? "s3express:CreateSession"
				       : "s3:GetObject, PutObject, DeleteObject and ListBucket");
	if (keys_are_bad(fault) || !*fault->message)
		return err_set(err, -EACCES, "the store refuses the credentials; check those from %s",
			       source);
	return err_set(err, -EACCES, "the store denies this to the credentials from %s", source);
}

static int explain_trouble(const struct s3_settings *settings, long status, const struct s3_fault *fault,
			   struct err *err)
{
	if (CODE_IS(fault, "NoSuchBucket", "InvalidBucketName"))
		return err_set(err, -ENXIO,
			       "the bucket \"%s\" does not exist; create it, or correct the store URL",
			       settings->bucket);
	if (status == 507 || CODE_IS(fault, "QuotaExceeded", "XMinioAdminBucketQuotaExceeded"))
		return err_set(err, -ENOSPC, "the store is full; run `blkctl gc`, or raise its quota");
	if (fault_is_throttling(status, fault))
		return err_set(err, -EAGAIN, "the store limits the rate of requests");
	if (fault_is_transient(status, fault))
		return err_set(err, -EAGAIN, "the store cannot serve this now");
	if (fault_blames_clock(fault))
		return err_set(err, -EAGAIN, "this machine's clock differs from the store's; set it right");
	if (CODE_IS(fault, "InvalidObjectState"))
		return err_set(
			err, -ENOMEDIUM,
			"the object is archived; restore it, and remove the lifecycle rule or tiering that "
			"archives objects under this prefix");
	if (fault_blames_region(status, fault))
		return err_set(err, -ENXIO,
			       "the bucket is in another region or at another endpoint; check AWS_REGION and "
			       "AWS_ENDPOINT_URL");
	if (fault_blames_keys(fault) || blames_kms(fault) || status == 401 || status == 403)
		return explain_denial(settings, fault, err);
	if (status == 501)
		return err_set(err, -ENOTSUP,
			       "the store does not implement this request; it may lack conditional writes");
	return err_set(err, -EREMOTEIO,
		       *fault->code ? "the store refuses the request" : "unexpected reply; " NOT_S3);
}

int classify_fault(const struct s3_settings *settings, const struct store_request *request, long status,
		   const struct s3_fault *fault, struct err *err)
{
	bool absent = status == 404 && CODE_IS(fault, "NoSuchKey");

	if (absent && request->verb == STORE_DELETE)
		return 0;
	if (absent && request->verb == STORE_GET)
		return err_set(err, -ENOENT, "no such object");
	if ((status == 412 && request->condition != STORE_ALWAYS) ||
	    (absent && request->condition == STORE_IF_MATCH))
		return err_set(err, -ESTALE,
			       request->condition == STORE_IF_MATCH ? "the object has changed"
								    : "the object exists already");
	if (status == 416 && request->verb == STORE_GET && request->len)
		return err_set(err, -ERANGE, "the object is shorter than the range");
	/* The server took the bucket's name in the path for a key. */
	if (absent && request->verb == STORE_LIST)
		return err_set(err, -ENXIO,
			       "the endpoint names a bucket itself, so listings fail; take the bucket out of "
			       "AWS_ENDPOINT_URL, and name it only in the store URL");
	explain_trouble(settings, status, fault, err);
	/* A complaint about keys or a signature may quote them. */
	if (keys_are_bad(fault))
		return err_set(err, err->code, "%s (HTTP %ld %s)", err->text, status, fault->code);
	return fault_append(status, fault, err);
}
