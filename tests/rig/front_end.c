/* Connects vhost/driver.h to a disk's socket for a test. */
#include "tests/rig/front_end.h"

#include "tests/rig/rig.h"

struct vhost_driver *front_end_connect(const char *socket)
{
	struct vhost_driver *driver;
	struct err err;

	if (vhost_driver_open(socket, NULL, &driver, &err) < 0)
		rig_fail("%s", err.text);
	return driver;
}
