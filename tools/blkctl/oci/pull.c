/* Runs skopeo, which finds its own credentials, mirrors, certificates and signature policy. */
#include "tools/blkctl/oci/pull.h"

#include <regex.h>

#include "base/check.h"
#include "tools/blkctl/print.h"
#include "tools/blkctl/tool.h"

/* With no leading zeroes, or a resolver might take the address for a name. */
#define OCTET "\\.(25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
#define LOOPBACK_URL "^" PULL_PREFIX "(localhost|127(" OCTET "){3}|\\[::1])(:[0-9]+)?/"

bool registry_is_loopback(const char *url)
{
	regex_t pattern;
	int rc = regcomp(&pattern, LOOPBACK_URL, REG_EXTENDED | REG_NOSUB);

	ASSERT(rc == 0);
	rc = regexec(&pattern, url, 0, NULL, 0);
	regfree(&pattern);
	return rc == 0;
}

/* Unlike `oci:`, the transport `dir:` takes any path, and leaves layers as they are. */
int pull_image(const char *url, const char *folder, struct err *err)
{
	AUTO_FREE char *destination = str_format("dir:%s", folder);
	const char *argv[16] = { "skopeo",	 "--override-os=linux", "--override-arch=amd64", "copy",
				 "--format=oci", "--remove-signatures", "--retry-times=2" };
	size_t count = 0;

	while (argv[count])
		count++;
	if (!is_terminal(stderr))
		argv[count++] = "--quiet";
	if (registry_is_loopback(url))
		argv[count++] = "--src-tls-verify=false";
	argv[count++] = url;
	argv[count++] = destination;
	return tool_run(argv, "skopeo", -1, NULL, err);
}
