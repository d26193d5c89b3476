/* A manifest cannot spell this URL for every cluster, since only an IPv6 address needs brackets. */
#include "client/in_cluster.h"

#include <stdlib.h>
#include <string.h>

#include "base/mem.h"

int in_cluster_url(char **out, struct err *err)
{
	const char *host = getenv("KUBERNETES_SERVICE_HOST"), *port = getenv("KUBERNETES_SERVICE_PORT");

	if (!host || !port)
		return err_set(err, -ENOENT, "KUBERNETES_SERVICE_HOST or KUBERNETES_SERVICE_PORT is not set");
	*out = str_format(strchr(host, ':') ? "https://[%s]:%s" : "https://%s:%s", host, port);
	return 0;
}
