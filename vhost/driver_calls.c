/* The driver's blocking calls: one request at a time on queue 0, with data copied through guest memory. */
#include "vhost/driver.h"

#include <inttypes.h>
#include <string.h>

int vhost_driver_run(struct vhost_driver *driver, struct vhost_request *request, struct err *err)
{
	struct vhost_request *finished = NULL;
	int rc;

	if ((request->offset_bytes | (request->type == VIRTIO_BLK_T_GET_ID ? 0 : request->len_bytes)) %
	    VHOST_SECTOR_BYTES)
		return err_set(err, -EINVAL, "offset and length must be multiples of %d", VHOST_SECTOR_BYTES);
	if (driver->rings[0].inflight_count || vhost_driver_submit(driver, 0, request) < 0)
		return err_set(err, -EBUSY, "a blocking call needs an idle queue");
	vhost_driver_kick(driver, 0);
	while ((rc = vhost_driver_reap(driver, 0, &finished)) == 0) {
		rc = vhost_driver_wait(driver, driver->options.timeout_ns, err);
		if (rc < 0)
			return rc;
	}
	if (rc < 0)
		return err_set(err, rc, "%s finished a request that was not in flight", driver->path);
	if (request->res < 0)
		return err_set(err, request->res,
			       "request of type %u for %" PRIu64 " bytes at %" PRIu64 ": %s", request->type,
			       request->len_bytes, request->offset_bytes, strerror(-request->res));
	return 0;
}

static int run_one(struct vhost_driver *driver, uint32_t type, uint64_t offset_bytes, uint64_t len,
		   struct err *err)
{
	struct vhost_request request = {
		.type = type, .offset_bytes = offset_bytes, .len_bytes = len, .data = driver->bounce
	};

	return vhost_driver_run(driver, &request, err);
}

int vhost_driver_read(struct vhost_driver *driver, uint64_t offset_bytes, void *out, size_t len,
		      struct err *err)
{
	for (size_t done = 0, step; done < len; done += step) {
		int rc;

		step = MIN(len - done, VHOST_DRIVER_BOUNCE_BYTES);
		rc = run_one(driver, VIRTIO_BLK_T_IN, offset_bytes + done, step, err);
		if (rc < 0)
			return rc;
		memcpy((uint8_t *)out + done, driver->bounce, step);
	}
	return 0;
}

int vhost_driver_write(struct vhost_driver *driver, uint64_t offset_bytes, const void *data, size_t len,
		       struct err *err)
{
	int rc = 0;

	for (size_t done = 0, step; done < len && rc == 0; done += step) {
		step = MIN(len - done, VHOST_DRIVER_BOUNCE_BYTES);
		memcpy(driver->bounce, (const uint8_t *)data + done, step);
		rc = run_one(driver, VIRTIO_BLK_T_OUT, offset_bytes + done, step, err);
	}
	return rc;
}

int vhost_driver_flush(struct vhost_driver *driver, struct err *err)
{
	return run_one(driver, VIRTIO_BLK_T_FLUSH, 0, 0, err);
}

static int run_ranges(struct vhost_driver *driver, uint32_t type, uint32_t max_sectors, uint64_t offset_bytes,
		      uint64_t len, struct err *err)
{
	uint64_t step_max = max_sectors ? (uint64_t)max_sectors * VHOST_SECTOR_BYTES : GIB;
	int rc = 0;

	for (uint64_t done = 0; done < len && rc == 0; done += step_max)
		rc = run_one(driver, type, offset_bytes + done, MIN(len - done, step_max), err);
	return rc;
}

int vhost_driver_discard(struct vhost_driver *driver, uint64_t offset_bytes, uint64_t len, struct err *err)
{
	return run_ranges(driver, VIRTIO_BLK_T_DISCARD, driver->config.max_discard_sectors, offset_bytes, len,
			  err);
}

int vhost_driver_zero(struct vhost_driver *driver, uint64_t offset_bytes, uint64_t len, struct err *err)
{
	return run_ranges(driver, VIRTIO_BLK_T_WRITE_ZEROES, driver->config.max_write_zeroes_sectors,
			  offset_bytes, len, err);
}

int vhost_driver_get_id(struct vhost_driver *driver, char id[VIRTIO_BLK_ID_BYTES + 1], struct err *err)
{
	int rc;

	memset(driver->bounce, 0, VIRTIO_BLK_ID_BYTES + 1);
	rc = run_one(driver, VIRTIO_BLK_T_GET_ID, 0, VIRTIO_BLK_ID_BYTES, err);
	memcpy(id, driver->bounce, VIRTIO_BLK_ID_BYTES + 1);
	return rc;
}
