/* The small text formats of S3 and its credential services. Pure functions, for any thread. */
#pragma once

#include "base/err.h"
#include "base/wire.h"

/* Parses an RFC 3339 time, with or without a fraction of a second. */
bool timestamp_parse(const char *text, uint64_t *unix_ns);
/* Whether the text has only visible ASCII characters, and so cannot break out of a header. */
bool is_header_word(const char *text);
bool is_region_name(const char *text);
/* A trimmed copy of the variable; NULL if it is unset or blank. */
char *setting_from_env(const char *name);

struct endpoint {
	bool tls, loopback;
	char host[256];	     /* an IPv6 address is in brackets */
	char authority[264]; /* with the port, unless that is the default */
	char path[512];	     /* with no slash at the end */
};

/* `source` names the setting in messages, which never repeat the URL, as it may hold a password. */
int endpoint_parse(const char *url, const char *source, struct endpoint *out, struct err *err);
/* Returns the endpoint's URL with path appended. The caller frees it. */
char *endpoint_url(const struct endpoint *endpoint, const char *path);
/* Returns a copy without the quotes around it, which the caller frees. */
char *etag_unquote(const char *text);
