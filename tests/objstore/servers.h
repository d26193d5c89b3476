/*
 * Real S3 servers on loopback. A test is skipped if its server is not installed. For the main thread;
 * what these calls return is kept until exit.
 *
 *     struct s3_site site = minio_site("some/prefix");
 *     struct node *node = NODE(.store = site.url, .env = site.env);
 */
#pragma once

#include "tests/rig/process.h"

#define S3_TEST_KEY_ID "GK0123456789abcdef01234567"
#define S3_TEST_SECRET "5ec2e75ec2e75ec2e75ec2e75ec2e75ec2e75ec2e75ec2e75ec2e75ec2e75ec2"
#define S3_TEST_DOMAIN "s3.test" /* MinIO takes BUCKET.s3.test for a bucket; no real resolver knows it */

/* A new, empty bucket, and all that a client needs to use it. */
struct s3_site {
	const char *url; /* s3://BUCKET/PREFIX */
	const char *const *env;
	const char *bucket, *prefix;
	uint16_t port;
};

/* On one MinIO that the whole test program shares. The prefix may be "". */
struct s3_site minio_site(const char *prefix);
/*
 * Sets the quota of a bucket on that MinIO. MinIO counts usage only minutes later, but a quota of 1 refuses
 * all writes at once. 0 lifts the quota.
 */
void minio_set_quota(struct s3_site site, unsigned bytes);
/* On that MinIO, with Object Lock and a default retention. */
struct s3_site minio_locked_site(void);

struct own_minio {
	struct process *process;
	uint16_t port;
	const char *data_dir;
};

/* On a MinIO that the test may kill. The struct starts zeroed; a second call brings the same bucket back. */
struct s3_site own_minio_start(struct own_minio *minio);
/* On a MinIO of its own, with TLS, an AWS_CA_BUNDLE in env, and the region eu-west-3. */
struct s3_site minio_tls_site(void);
/* On one SeaweedFS that the whole test program shares. Only `make test-long` installs it. */
struct s3_site seaweedfs_site(const char *prefix);
/* On a Garage of its own, which ignores conditional writes. */
struct s3_site garage_site(void);
