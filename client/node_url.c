/* Checks a node's URL with libcurl's parser, so that it is read just as it will be when it is used. */
#include "client/node_url.h"

#include <ctype.h>
#include <string.h>
#include <unistd.h>

#include "base/mem.h"
#include "base/net.h"

struct node_target {
	char *base; /* the URL without a path, and with the TLS name as its host */
	char *token, *ca_path;
	struct curl_slist *connect_to; /* the real host, if there is a TLS name */
};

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

char *node_url_host(const char *url, unsigned *port)
{
	CURLU *parsed = curl_url();
	AUTO_FREE char *host = NULL;
	char *digits = NULL;

	curl_url_set(parsed, CURLUPART_URL, url, 0);
	host = part_of(parsed, CURLUPART_HOST);
	curl_url_get(parsed, CURLUPART_PORT, &digits, CURLU_DEFAULT_PORT);
	if (port)
		*port = digits ? (unsigned)strtoul(digits, NULL, 10) : 0;
	curl_free(digits);
	curl_url_cleanup(parsed);
	return str_format("%.*s", (int)strcspn(host + (*host == '['), "]"), host + (*host == '['));
}

int node_access_check(const struct node_access *access, struct err *err)
{
	const char *name = access->tls_name, *end = name;

	while (end && (isalnum((unsigned char)*end) || *end == '-' || *end == '.' || *end == '_'))
		end++;
	if (name && (end == name || *end))
		return err_set(err, -EINVAL,
			       "--tls-name takes a host name, such as blkd.example.com, not \"%.200s\"",
			       name);
	if (access->ca_path && eaccess(access->ca_path, R_OK) < 0)
		return err_sys(err, "cannot read the certificate authority %s", access->ca_path);
	return 0;
}

/* libcurl checks a certificate against the URL's host. So that becomes the name, and the address moves out.
 */
static void set_address(struct node_target *target, const char *url, const char *tls_name)
{
	CURLU *parsed = curl_url();
	AUTO_FREE char *scheme = NULL, *host = NULL, *port = NULL, *route = NULL;

	curl_url_set(parsed, CURLUPART_URL, url, 0);
	scheme = part_of(parsed, CURLUPART_SCHEME);
	host = part_of(parsed, CURLUPART_HOST);
	port = part_of(parsed, CURLUPART_PORT);
	curl_url_cleanup(parsed);
	if (tls_name && strcmp(scheme, "https") == 0) {
		route = str_format("::%s:", host);
		target->connect_to = curl_slist_append(NULL, route);
	}
	target->base = str_format("%s://%s%s%s", scheme, route ? tls_name : host, *port ? ":" : "", port);
}

int node_target_new(const char *url, const struct node_access *access, struct node_target **out,
		    struct err *err)
{
	int rc = node_url_check(url, err);

	*out = NULL;
	if (rc < 0)
		return rc;
	*out = NEW(struct node_target);
	(*out)->token = access->token ? str_dup(access->token) : NULL;
	(*out)->ca_path = access->ca_path ? str_dup(access->ca_path) : NULL;
	set_address(*out, url, access->tls_name);
	return 0;
}

void node_target_free(struct node_target *target)
{
	if (!target)
		return;
	curl_slist_free_all(target->connect_to);
	free(target->base);
	free(target->token);
	free(target->ca_path);
	free(target);
}

void node_target_apply(const struct node_target *target, CURL *curl, const char *path)
{
	AUTO_FREE char *url = str_format("%s%s", target->base, path);

	curl_easy_setopt(curl, CURLOPT_URL, url);
	curl_easy_setopt(curl, CURLOPT_CONNECT_TO, target->connect_to);
	curl_easy_setopt(curl, CURLOPT_PROXY, "");
	curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
	curl_easy_setopt(curl, CURLOPT_HTTPAUTH, target->token ? CURLAUTH_BEARER : CURLAUTH_BASIC);
	curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, target->token);
	if (!target->ca_path)
		return;
	curl_easy_setopt(curl, CURLOPT_CAINFO, target->ca_path);
	/* Otherwise the system's folder of certificate authorities would be trusted as well. */
	curl_easy_setopt(curl, CURLOPT_CAPATH, NULL);
}
