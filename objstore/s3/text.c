/* Parses timestamps and endpoint URLs. All input is untrusted. */
#include "objstore/s3/text.h"

#include <ctype.h>
#include <curl/curl.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "base/file.h"
#include "base/mem.h"
#include "base/net.h"

#define DIGITS "0123456789"
#define YEAR_MAX 2500 /* 64 bits of nanoseconds since 1970 overflow in 2554 */

bool timestamp_parse(const char *text, uint64_t *unix_ns)
{
	struct tm date = { 0 }, zone = { 0 };
	const char *rest = strptime(text, "%Y-%m-%dT%H:%M:%S", &date);
	uint64_t fraction_ns = 0;
	time_t seconds;

	if (rest && *rest == '.') {
		rest++;
		for (uint64_t unit_ns = NS_PER_S / 10; *rest && strchr(DIGITS, *rest); unit_ns /= 10)
			fraction_ns += unit_ns * (uint64_t)(*rest++ - '0');
	}
	if (rest)
		rest = strptime(rest, "%z", &zone);
	if (!rest || *rest)
		return false;
	date.tm_year = MIN(date.tm_year, YEAR_MAX - 1900);
	seconds = timegm(&date) - zone.tm_gmtoff;
	*unix_ns = (uint64_t)MAX(seconds, 0) * NS_PER_S + fraction_ns;
	return true;
}

bool is_header_word(const char *text)
{
	for (; *text; text++) {
		if (!isascii(*text) || !isgraph(*text))
			return false;
	}
	return true;
}

bool is_region_name(const char *text)
{
	size_t len = strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ-_" DIGITS);

	return len > 0 && len < 64 && !text[len];
}

char *setting_from_env(const char *name)
{
	const char *value = getenv(name);
	AUTO_FREE char *copy = str_dup(value ? value : "");
	const char *trimmed = str_trim(copy);

	return *trimmed ? str_dup(trimmed) : NULL;
}

static bool url_part(CURLU *url, CURLUPart part, char *out, size_t size)
{
	char *text = NULL;
	bool found = curl_url_get(url, part, &text, CURLU_NO_DEFAULT_PORT) == CURLUE_OK &&
		     str_copy(out, size, text);

	curl_free(text);
	return found;
}

int endpoint_parse(const char *url, const char *source, struct endpoint *out, struct err *err)
{
	CURLU *parsed = curl_url();
	char scheme[8] = "", port[7] = "";
	bool valid = !strpbrk(url, "@?#") && is_header_word(url) &&
		     curl_url_set(parsed, CURLUPART_URL, url, 0) == CURLUE_OK &&
		     url_part(parsed, CURLUPART_SCHEME, scheme, sizeof(scheme)) &&
		     url_part(parsed, CURLUPART_HOST, out->host, sizeof(out->host)) &&
		     url_part(parsed, CURLUPART_PATH, out->path, sizeof(out->path));

	url_part(parsed, CURLUPART_PORT, port, sizeof(port));
	curl_url_cleanup(parsed);
	out->tls = strcmp(scheme, "https") == 0;
	if (!valid || !(out->tls || strcmp(scheme, "http") == 0))
		return err_set(err, -EINVAL,
			       "%s is not a URL of the form https://HOST[:PORT] or http://HOST[:PORT]",
			       source);
	for (size_t len = strlen(out->path); len > 0 && out->path[len - 1] == '/';)
		out->path[--len] = '\0';
	snprintf(out->authority, sizeof(out->authority), "%s%s%s", out->host, *port ? ":" : "", port);
	out->loopback = host_is_loopback(out->host);
	return 0;
}

char *endpoint_url(const struct endpoint *endpoint, const char *path)
{
	return str_format("%s://%s%s%s", endpoint->tls ? "https" : "http", endpoint->authority,
			  endpoint->path, path);
}

char *etag_unquote(const char *text)
{
	size_t len = strlen(text);
	bool is_quoted = len >= 2 && text[0] == '"' && text[len - 1] == '"';

	return is_quoted ? str_format("%.*s", (int)len - 2, text + 1) : str_dup(text);
}
