/* Downloads a container image from a registry. */
#pragma once

#include "base/err.h"

#define PULL_PREFIX "docker://"

/* url starts with PULL_PREFIX. The image goes into a new folder, as manifest.h can read it. */
int pull_image(const char *url, const char *folder, struct err *err);
/* Whether the registry of such a URL is on this machine. */
bool registry_is_loopback(const char *url);
