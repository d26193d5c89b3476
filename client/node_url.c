/* Checks a node's URL with libcurl's parser, so that it is read just as it will be when it is used. */
#include "client/node_url.h"

#include <curl/curl.h>
#include <string.h>

#include "base/mem.h"
#include "base/net.h"

/* Returns a copy of one part of the URL, or "" if the URL lacks that part. The caller frees it. */
static char *part_of(CURLU *url, CURLUPart which)
{
	char *part = NULL, *copy;

	curl_url_get(url, which, &part, 0);
	copy = str_dup(part ? part : "");
	curl_free(part);
	return copy;
}

static int check_parts(CURLU *parsed, const char *url, struct err *err)
{
	AUTO_FREE char *scheme = part_of(parsed, CURLUPART_SCHEME), *host = part_of(parsed, CURLUPART_HOST),
		       *path = part_of(parsed, CURLUPART_PATH);

	if (strchr(url, '@'))
		return err_set(err, -EINVAL,
			       "a node's URL cannot hold a user or a password; use a token file");
	if ((strcmp(scheme, "http") != 0 && strcmp(scheme, "https") != 0) || strcmp(path, "/") != 0 ||
	    strpbrk(url, "?#"))
		return err_set(err, -EINVAL, "\"%.200s\" is not a node's URL, such as https://HOST:PORT",
			       url);
	if (strcmp(scheme, "http") == 0 && !host_is_loopback(host))
		return err_set(err, -EINVAL,
			       "%.200s would get the token unencrypted; use https:// except on loopback",
			       url);
	return 0;
}

int node_url_check(const char *url, struct err *err)
{
	CURLU *parsed = curl_url();
	int rc;

	/* A URL that does not parse has no parts, so check_parts refuses it. */
	curl_url_set(parsed, CURLUPART_URL, url, 0);
	rc = check_parts(parsed, url, err);
	curl_url_cleanup(parsed);
	return rc;
}
