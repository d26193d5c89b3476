/*
 * Tests that a store is fit for use, with a scratch object, on the caller's fiber. Some stores accept
 * conditional writes and ignore the conditions, and then two nodes could both own a volume. Listings are
 * tested too, because with a wrong endpoint they may be all that fails.
 */
#include <stdio.h>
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

/* A refusal may be caused by our own earlier attempt, whose reply was lost. So reading back decides. */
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

static int check_conditions(struct probe *probe, struct err *err)
{
	int rc = expect_refused(probe, NULL, "it ignores If-None-Match", err);

	if (rc == 0)
		rc = expect_refused(probe, WRONG_ETAG, "it ignores If-Match", err);
	return rc < 0 ? rc : expect_written(probe, "second", probe->etag, err);
}

static int check_listing(struct probe *probe, struct err *err)
{
	AUTO_REPLY struct store_reply reply = { 0 };
	int rc = bucket_list(probe->bucket, STORE_PROBE_PREFIX, &reply, err);

	if (rc < 0)
		return rc;
	for (size_t i = 0; i < reply.objects.len; i++) {
		if (strcmp(reply.objects.items[i].key, probe->key) == 0)
			return 0;
	}
	return err_set(
		err, -ENOTSUP,
		"the store's listing lacks an object that was just written, so `blkctl gc` could delete "
		"data that is in use; use a store whose listings are strongly consistent");
}

static int check_write(struct probe *probe, struct err *err)
{
	return expect_written(probe, "first", NULL, err);
}

static int delete_scratch(struct probe *probe, struct err *err)
{
	struct store_request request = { .verb = STORE_DELETE, .key = probe->key };

	return bucket_call(probe->bucket, &request, BUCKET_DEMAND, NULL, err);
}

static void name_scratch(char *key, size_t size)
{
	snprintf(key, size, STORE_PROBE_PREFIX "%016llx", (unsigned long long)loop_random_u64(fiber_loop()));
}

int bucket_examine(struct bucket *bucket, struct probe_result *out, struct err *err)
{
	static int (*const steps[PROBE_STEPS])(struct probe *, struct err *) = {
		[PROBE_WRITE] = check_write,
		[PROBE_CONDITIONS] = check_conditions,
		[PROBE_LISTING] = check_listing,
		[PROBE_DELETE] = delete_scratch,
	};
	struct probe probe = { .bucket = bucket, .key = out->key };
	int rc = 0;

	name_scratch(out->key, sizeof(out->key));
	for (out->failed = PROBE_WRITE; out->failed < PROBE_STEPS; out->failed++) {
		rc = steps[out->failed](&probe, err);
		if (rc < 0)
			break;
	}
	if (out->failed < PROBE_DELETE && (out->failed > PROBE_WRITE || rc == -ENOTSUP))
		delete_scratch(&probe, NULL);
	return rc;
}

int bucket_probe(struct bucket *bucket, struct err *err)
{
	struct probe_result result;
	struct err cause;
	int rc = bucket_examine(bucket, &result, &cause);

	/* A scratch object that stays behind does no harm. */
	return result.failed < PROBE_DELETE ? err_set(err, rc, "%s", cause.text) : 0;
}

static int delete_if_match(struct probe *probe, const char *etag, struct err *err)
{
	struct store_request request = {
		.verb = STORE_DELETE, .key = probe->key, .condition = STORE_IF_MATCH, .etag = etag
	};

	return bucket_call(probe->bucket, &request, BUCKET_DEMAND, NULL, err);
}

/* A store may also refuse the header outright, which is an answer and no failure. */
static int try_conditional_delete(struct probe *probe, bool *works, struct err *err)
{
	int rc = check_write(probe, err);

	if (rc == 0)
		rc = delete_if_match(probe, WRONG_ETAG, err);
	*works = rc == -ESTALE;
	return rc == -ESTALE || rc == -ENOTSUP || rc == -EREMOTEIO ? 0 : rc;
}

/*
 * A store that creates the key could refuse a retry of that same write, so the refusal counts only if the key
 * is still absent.
 */
static int try_missing_key(struct probe *probe, bool *refuses, struct err *err)
{
	struct store_request request = { .verb = STORE_GET, .key = probe->key };
	int rc = put(probe, "must be refused", WRONG_ETAG, err);

	if (rc == -ESTALE)
		rc = bucket_call(probe->bucket, &request, BUCKET_DEMAND, NULL, err);
	*refuses = rc == -ENOENT;
	return *refuses ? 0 : rc;
}

int bucket_find_traits(struct bucket *bucket, struct store_traits *out, struct err *err)
{
	char key[sizeof((struct probe_result){ 0 }.key)];
	struct probe probe = { .bucket = bucket, .key = key };
	int rc;

	*out = (struct store_traits){ 0 };
	name_scratch(key, sizeof(key));
	rc = try_missing_key(&probe, &out->refuses_missing, err);
	if (rc == 0 && out->refuses_missing)
		rc = try_conditional_delete(&probe, &out->deletes_if_match, err);
	out->deletes = delete_scratch(&probe, NULL) == 0 && rc == 0;
	/* Credentials that may not delete leave it open what other nodes' DELETEs do. */
	if (rc == -EACCES && out->refuses_missing)
		rc = 0;
	return rc;
}
