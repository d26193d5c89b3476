/* A vhost-user front end with the default options, for tests that need no reference copy of the disk. */
#pragma once

#include "vhost/driver.h"

/* Fails the test if it cannot connect. */
struct vhost_driver *front_end_connect(const char *socket);
