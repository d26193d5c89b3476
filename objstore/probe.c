/*
 * Proves that the store honours conditional writes, on the caller's fiber. Some stores accept the
 * conditions and ignore them, and then two nodes could both own a volume.
 */
#include <string.h>

#include "objstore/bucket.h"

#define WRONG_ETAG "0123456789abcdef0123456789abcdef"

struct probe {
	struct bucket *bucket;
	char *key;
	char etag[STORE_ETAG_MAX];
};

static int unfit(struct err *err, const char *fault)
{
	return err_set(
		err, -ENOTSUP,
		"the store does not support conditional writes (%s), so two nodes could overwrite each "
		"other's disks; use one that does, such as AWS S3 or MinIO",
		fault);
}

static int put(struct probe *probe, const char *text, const char *etag, struct err *err)
{
	struct store_request request = { .verb = STORE_PUT,
					 .key = probe->key,
					 .data = text,
					 .len = strlen(text),
					 .condition = etag ? STORE_IF_MATCH : STORE_IF_ABSENT,
					 .etag = etag };

	return bucket_call(probe->bucket, &request, BUCKET_DEMAND, NULL, err);
}

static int expect_content(struct probe *probe, const char *text, struct err *err)
{
	struct store_request request = { .verb = STORE_GET, .key = probe->key };
	AUTO_REPLY struct store_reply reply = { 0 };
	int rc = bucket_call(probe->bucket, &request, BUCKET_DEMAND, &reply, err);

	if (rc < 0 && rc != -ENOENT)
		return rc;
	if (rc < 0 || reply.body.len != strlen(text) || memcmp(reply.body.data, text, reply.body.len) != 0)
		return unfit(err, "a write whose condition held did not take effect");
	STR_SET(probe->etag, reply.etag);
	return 0;
}

/* A refusal may come from our own attempt whose reply was lost, so reading back has the last word. */
static int expect_written(struct probe *probe, const char *text, const char *etag, struct err *err)
{
	int rc = put(probe, text, etag, err);

	return rc == 0 || rc == -ESTALE ? expect_content(probe, text, err) : rc;
}

static int expect_refused(struct probe *probe, const char *etag, const char *fault, struct err *err)
{
	int rc = put(probe, "must be refused", etag, err);

	if (rc == 0)
		return unfit(err, fault);
	return rc == -ESTALE ? 0 : rc;
}

int bucket_probe(struct bucket *bucket, struct err *err)
{
	AUTO_FREE char *key =
		str_format(STORE_PROBE_PREFIX "%016llx", (unsigned long long)loop_random_u64(fiber_loop()));
	struct probe probe = { .bucket = bucket, .key = key };
	int rc = expect_written(&probe, "first", NULL, err);

	if (rc == 0)
		rc = expect_refused(&probe, NULL, "it ignores If-None-Match", err);
	if (rc == 0)
		rc = expect_refused(&probe, WRONG_ETAG, "it ignores If-Match", err);
	if (rc == 0)
		rc = expect_written(&probe, "second", probe.etag, err);
	/* A scratch object that stays behind does no harm. */
	if (rc == 0 || rc == -ENOTSUP)
		bucket_call(bucket, &(struct store_request){ .verb = STORE_DELETE, .key = key },
			    BUCKET_DEMAND, NULL, NULL);
	return rc;
}
