/*
 * An attached volume. Data goes over its vhost-user socket, and block status comes from the API. virtio knows
 * only whole sectors, so part of one is written by reading it first. nbdkit's blocksize filter does that too,
 * but in 1.32 it aborts on a request for the status of 4 GiB less one byte.
 */
#include <pthread.h>
#include <string.h>

#include "base/mem.h"
#include "client/attachment.h"
#include "tools/nbd/backend.h"
#include "tools/nbd/channel.h"
#include "vhost/protocol.h"

#define SECTOR_BYTES ((size_t)VHOST_SECTOR_BYTES)
/* The daemon tells guests to zero no more at once. */
#define ZERO_BYTES_MAX (2 * GIB)
/* A slow answer about holes is no better than reading them. */
#define STATUS_TIMEOUT_NS (10 * NS_PER_S)

struct volume_backend {
	struct backend backend;
	struct channel *channel;
	/* Held alone to write part of a sector, so that no write comes between reading and writing it. */
	pthread_rwlock_t write_lock;
	const struct ref_name *ref;
	const char *attachment;
	pthread_mutex_t client_lock;
	struct client *client;
};

static struct volume_backend *volume_of(struct backend *backend)
{
	return container_of(backend, struct volume_backend, backend);
}

/* The length of a range's first piece, which is either whole sectors or a part of one sector. */
static size_t piece_len(uint64_t offset_bytes, size_t len)
{
	if (offset_bytes % SECTOR_BYTES || len < SECTOR_BYTES)
		return MIN(len, SECTOR_BYTES - offset_bytes % SECTOR_BYTES);
	return MIN(len - len % SECTOR_BYTES, ZERO_BYTES_MAX);
}

static int read_part(struct volume_backend *volume, uint64_t offset_bytes, void *out, size_t len,
		     struct err *err)
{
	size_t skip = offset_bytes % SECTOR_BYTES;
	uint8_t sector[SECTOR_BYTES];
	int rc =
		channel_run(volume->channel, VIRTIO_BLK_T_IN, offset_bytes - skip, sector, SECTOR_BYTES, err);

	if (rc == 0)
		memcpy(out, sector + skip, len);
	return rc;
}

static int volume_read(struct backend *backend, uint64_t offset_bytes, void *out, size_t len, struct err *err)
{
	struct volume_backend *volume = volume_of(backend);
	int rc = 0;

	for (size_t done = 0, step; rc == 0 && done < len; done += step) {
		uint8_t *to = (uint8_t *)out + done;

		step = piece_len(offset_bytes + done, len - done);
		rc = step < SECTOR_BYTES ? read_part(volume, offset_bytes + done, to, step, err)
					 : channel_run(volume->channel, VIRTIO_BLK_T_IN, offset_bytes + done,
						       to, step, err);
	}
	return rc;
}

static int write_part(struct volume_backend *volume, uint64_t offset_bytes, const void *data, size_t len,
		      struct err *err)
{
	static const uint8_t zeroes[SECTOR_BYTES];
	size_t skip = offset_bytes % SECTOR_BYTES;
	uint8_t sector[SECTOR_BYTES];
	int rc;

	pthread_rwlock_wrlock(&volume->write_lock);
	rc = channel_run(volume->channel, VIRTIO_BLK_T_IN, offset_bytes - skip, sector, SECTOR_BYTES, err);
	if (rc == 0) {
		memcpy(sector + skip, data ? data : zeroes, len);
		rc = channel_run(volume->channel, VIRTIO_BLK_T_OUT, offset_bytes - skip, sector, SECTOR_BYTES,
				 err);
	}
	pthread_rwlock_unlock(&volume->write_lock);
	return rc;
}

static int write_sectors(struct volume_backend *volume, uint64_t offset_bytes, const void *data, size_t len,
			 struct err *err)
{
	int rc;

	pthread_rwlock_rdlock(&volume->write_lock);
	rc = channel_run(volume->channel, data ? VIRTIO_BLK_T_OUT : VIRTIO_BLK_T_WRITE_ZEROES, offset_bytes,
			 (void *)data, len, err);
	pthread_rwlock_unlock(&volume->write_lock);
	return rc;
}

static int volume_write(struct backend *backend, uint64_t offset_bytes, const void *data, size_t len,
			struct err *err)
{
	int rc = 0;

	for (size_t done = 0, step; rc == 0 && done < len; done += step) {
		step = piece_len(offset_bytes + done, len - done);
		rc = (step < SECTOR_BYTES ? write_part : write_sectors)(
			volume_of(backend), offset_bytes + done, data ? (const uint8_t *)data + done : NULL,
			step, err);
	}
	return rc;
}

static int volume_flush(struct backend *backend, struct err *err)
{
	return channel_run(volume_of(backend)->channel, VIRTIO_BLK_T_FLUSH, 0, NULL, 0, err);
}

/*
 * The API finds a volume by its name, which may by now belong to another. An attachment that is lost never
 * comes back, so if it is still there afterwards, the answer was about this volume. In any doubt the range is
 * called data, which only makes the client read it.
 */
static int volume_extents(struct backend *backend, const struct extent_query *query, struct err *err)
{
	struct volume_backend *volume = volume_of(backend);
	AUTO_JSON json_t *page = NULL;
	int rc;

	pthread_mutex_lock(&volume->client_lock);
	client_set_timeout(volume->client, STATUS_TIMEOUT_NS);
	rc = extents_get(volume->client, volume->ref, NULL, query, &page, err);
	if (rc == 0)
		rc = attachment_check(volume->client, volume->ref, volume->attachment, err);
	pthread_mutex_unlock(&volume->client_lock);
	if (rc == 0)
		extents_visit(page, query);
	else
		query->visit(query->arg, query->offset_bytes, query->end_bytes - query->offset_bytes, false);
	return 0;
}

int volume_backend_open(const struct client *api, const struct ref_name *ref, const char *attachment,
			struct backend **out, struct err *err)
{
	struct volume_backend *volume = NEW(struct volume_backend);
	int rc;

	*volume = (struct volume_backend){
		.backend = { .read = volume_read,
			     .extents = volume_extents,
			     .write = volume_write,
			     .flush = volume_flush },
		/*
		 * With the default kind, a stream of whole writes could keep a partial one waiting for ever.
		 */
		.write_lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP,
		.ref = ref,
		.attachment = attachment,
		.client_lock = PTHREAD_MUTEX_INITIALIZER,
		.client = client_clone(api),
	};
	*out = &volume->backend;
	rc = attachment_check(volume->client, ref, attachment, err);
	return rc < 0 ? rc : channel_open(attachment, &volume->channel, &volume->backend.size_bytes, err);
}
