/*
 * The nbdkit plugin that `blkctl nbd` runs. That command attaches the volume or opens the instant, and names
 * it in the parameters. nbdkit checks that each request lies within the disk, and turns FUA into a flush.
 */
#define NBDKIT_API_VERSION 2
#define THREAD_MODEL NBDKIT_THREAD_MODEL_PARALLEL

#include <nbdkit-plugin.h>
#include <string.h>

#include "base/mem.h"
#include "base/units.h"
#include "base/version.h"
#include "client/node_url.h"
#include "tools/nbd/backend.h"

/* One reply to block status covers at most this, because nbdkit mishandles an extent of 4 GiB. */
#define STATUS_BYTES_MAX (2 * GIB)
enum {
	/* The daemon splits data by where it is kept, so one extent of NBD may be several of its own. */
	EXTENTS_FOR_ONE = 16,
	EXTENTS_MAX = 4096
};

static struct {
	const char *api_socket, *url, *attachment;
	struct node_access access;
	struct node_target *target;
	struct client *api;
	struct ref_name ref;
	struct disk_instant instant;
} config;

static struct backend *backend;

/* Turns a result into nbdkit's. The causes that the API tells apart mean nothing to an NBD client. */
static int report(int rc, const struct err *err)
{
	if (rc == 0)
		return 0;
	nbdkit_error("%s", err->text);
	nbdkit_set_error(EIO);
	return -1;
}

static int blkd_config(const char *key, const char *value)
{
	struct err err;
	int rc = 0;

	if (strcmp(key, "socket") == 0)
		config.api_socket = value;
	else if (strcmp(key, "url") == 0)
		config.url = value;
	else if (strcmp(key, "tls-ca") == 0)
		config.access.ca_path = value;
	else if (strcmp(key, "tls-name") == 0)
		config.access.tls_name = value;
	else if (strcmp(key, "ref") == 0)
		rc = ref_parse(value, &config.ref, &err);
	else if (strcmp(key, "attachment") == 0)
		config.attachment = value;
	else if (strcmp(key, "instant") == 0)
		STR_SET(config.instant.id, value);
	else if (strcmp(key, "etag") == 0)
		STR_SET(config.instant.etag, value);
	else if (strcmp(key, "size") == 0)
		rc = size_parse(value, &config.instant.size_bytes, &err);
	else
		rc = err_set(&err, -EINVAL, "there is no parameter %s", key);
	return report(rc, &err);
}

static int blkd_get_ready(void)
{
	struct err err;
	int rc;

	config.access.token = getenv(BACKEND_TOKEN_VARIABLE);
	if (config.url && (rc = node_target_new(config.url, &config.access, &config.target, &err)) < 0)
		return report(rc, &err);
	config.api =
		config.url ? client_new_remote(config.url, config.target) : client_new(config.api_socket);
	if (!*config.ref.volume || !config.attachment == !*config.instant.id)
		rc = err_set(&err, -EINVAL, "run this plugin through `blkctl nbd`");
	else if (config.attachment)
		rc = volume_backend_open(config.api, &config.ref, config.attachment, &backend, &err);
	else
		rc = instant_backend_open(config.api, &config.ref, &config.instant, &backend, &err);
	return report(rc, &err);
}

static void *blkd_open(int is_read_only)
{
	(void)is_read_only;
	return backend;
}

static int64_t blkd_get_size(void *handle)
{
	const struct backend *disk = handle;

	return (int64_t)disk->size_bytes;
}

static int is_writable(void *handle)
{
	const struct backend *disk = handle;

	return disk->write != NULL;
}

/* All connections share one backend, which caches nothing. */
static int blkd_can_multi_conn(void *handle)
{
	(void)handle;
	return true;
}

static int blkd_pread(void *handle, void *out, uint32_t len, uint64_t offset_bytes, uint32_t flags)
{
	struct backend *disk = handle;
	struct err err;
	int rc = 0;

	(void)flags;
	for (size_t done = 0; rc == 0 && done < len; done += BACKEND_DATA_BYTES_MAX)
		rc = disk->read(disk, offset_bytes + done, (uint8_t *)out + done,
				MIN(len - done, BACKEND_DATA_BYTES_MAX), &err);
	return report(rc, &err);
}

static int blkd_pwrite(void *handle, const void *data, uint32_t len, uint64_t offset_bytes, uint32_t flags)
{
	struct backend *disk = handle;
	struct err err;
	int rc = 0;

	(void)flags;
	for (size_t done = 0; rc == 0 && done < len; done += BACKEND_DATA_BYTES_MAX)
		rc = disk->write(disk, offset_bytes + done, (const uint8_t *)data + done,
				 MIN(len - done, BACKEND_DATA_BYTES_MAX), &err);
	return report(rc, &err);
}

/* It serves trim too. Volumes are thin, so both leave a hole, and both are fast. */
static int blkd_zero(void *handle, uint32_t len, uint64_t offset_bytes, uint32_t flags)
{
	struct backend *disk = handle;
	struct err err;

	(void)flags;
	return report(disk->write(disk, offset_bytes, NULL, len, &err), &err);
}

static int blkd_flush(void *handle, uint32_t flags)
{
	struct backend *disk = handle;
	struct err err;

	(void)flags;
	return report(disk->flush(disk, &err), &err);
}

struct status {
	struct nbdkit_extents *extents;
	bool has_failed;
};

static void add_extent(void *arg, uint64_t offset_bytes, uint64_t len_bytes, bool is_hole)
{
	struct status *status = arg;

	status->has_failed |= nbdkit_add_extent(status->extents, offset_bytes, len_bytes,
						is_hole ? NBDKIT_EXTENT_HOLE | NBDKIT_EXTENT_ZERO : 0) < 0;
}

static int blkd_extents(void *handle, uint32_t len, uint64_t offset_bytes, uint32_t flags,
			struct nbdkit_extents *extents)
{
	struct backend *disk = handle;
	struct status status = { extents };
	const struct extent_query query = {
		.offset_bytes = offset_bytes,
		.end_bytes = offset_bytes + MIN(len, STATUS_BYTES_MAX),
		.limit = flags & NBDKIT_FLAG_REQ_ONE ? EXTENTS_FOR_ONE : EXTENTS_MAX,
		.visit = add_extent,
		.arg = &status,
	};
	struct err err;
	int rc = disk->extents(disk, &query, &err);

	return status.has_failed ? -1 : report(rc, &err);
}

static struct nbdkit_plugin plugin = {
	.name = "blkd",
	.version = BLKD_VERSION,
	.description = "A disk of blkd. Run it through `blkctl nbd`.",
	.config = blkd_config,
	.get_ready = blkd_get_ready,
	.open = blkd_open,
	.get_size = blkd_get_size,
	.can_write = is_writable,
	.can_flush = is_writable,
	.can_trim = is_writable,
	.can_zero = is_writable,
	.can_fast_zero = is_writable,
	.can_multi_conn = blkd_can_multi_conn,
	.pread = blkd_pread,
	.pwrite = blkd_pwrite,
	.zero = blkd_zero,
	.trim = blkd_zero,
	.flush = blkd_flush,
	.extents = blkd_extents,
};

__attribute__((visibility("default"))) struct nbdkit_plugin *plugin_init(void);
NBDKIT_REGISTER_PLUGIN(plugin)
