/*
 * Fetches credentials from each kind of source, on a fiber of the S3 thread. Files are read again for every
 * fetch, since their keys and tokens are rotated.
 */
#include "objstore/s3/provider.h"

#include <string.h>
#include <time.h>

#include "base/file.h"
#include "base/net.h"
#include "objstore/s3/classify.h"
#include "objstore/s3/command.h"
#include "objstore/s3/identity.h"
#include "objstore/s3/sigv4.h"

/* Several times the largest credentials that struct credentials can hold. */
#define ANSWER_MAX (64 * KIB)
/* A metadata service is local and should answer at once. STS is remote, and gets longer. */
#define AGENT_TIMEOUT_MS 5000L
#define STS_TIMEOUT_MS 15000L
#define INSTANCE_ROLES_PATH "/latest/meta-data/iam/security-credentials/"

struct fetch {
	const struct provider *provider;
	struct http *http;
	struct credentials *keys;
	struct err *err;
	struct profile profile;
	struct buf token;
	int file_result;
};

static void load_profile(void *arg)
{
	struct fetch *fetch = arg;

	fetch->file_result = profile_load(&fetch->provider->location, &fetch->profile, fetch->err);
}

static void load_token(void *arg)
{
	struct fetch *fetch = arg;

	fetch->file_result =
		file_read_text(fetch->provider->token_path, ANSWER_MAX, &fetch->token, fetch->err);
}

/* Returns the body as a trimmed string, which is made in place. */
static char *text_of(struct buf *body)
{
	*buf_reserve(body, 1) = '\0';
	return str_trim((char *)body->data);
}

static int ask_service(struct fetch *fetch, const char *method, const char *path,
		       struct http_exchange *exchange)
{
	const struct endpoint *service = &fetch->provider->service;
	AUTO_FREE char *url = endpoint_url(service, path);
	int rc;

	exchange->method = method;
	exchange->url = url;
	exchange->body_max = ANSWER_MAX;
	exchange->timeout_ms = AGENT_TIMEOUT_MS;
	exchange->no_proxy = true;
	rc = http_perform(fetch->http, exchange, fetch->err);
	if (rc < 0 || exchange->status == 200)
		return rc;
	return err_set(fetch->err, exchange->status >= 500 || exchange->status == 429 ? -EAGAIN : -EACCES,
		       "%s answered HTTP %ld", service->authority, exchange->status);
}

static void add_field(struct buf *form, const char *name, const char *value)
{
	if (!value)
		return;
	buf_printf(form, "&%s=", name);
	percent_encode(form, value, "");
}

static void sign_for_sts(const struct fetch *fetch, struct http_exchange *exchange)
{
	const struct endpoint *sts = &fetch->provider->sts;
	AUTO_FREE char *path = str_format("%s/", sts->path);
	char now[SIGV4_TIME_SIZE], hash[SIGV4_HASH_SIZE];
	const struct sigv4_header headers[] = {
		{ "content-type", "application/x-www-form-urlencoded" },
		{ "host", sts->authority },
		{ "x-amz-date", now },
		{ "x-amz-security-token", *fetch->keys->token ? fetch->keys->token : NULL },
	};

	sigv4_time(now, time(NULL));
	sigv4_hash(hash, exchange->data, exchange->len);
	sigv4_add_headers(exchange,
			  &(struct sigv4_request){ "POST", path, "", headers, ARRAY_LEN(headers), hash, now,
						   fetch->provider->sts_region, "sts" },
			  fetch->keys);
}

/* Replaces fetch->keys with the role's. If there is no web token, the old keys sign the request. */
static int assume_role(struct fetch *fetch, const struct role *role, const char *web_token)
{
	const struct endpoint *sts = &fetch->provider->sts;
	AUTO_FREE char *url = endpoint_url(sts, "/");
	AUTO_BUF struct buf form = { 0 };
	AUTO_EXCHANGE struct http_exchange exchange = { .method = "POST",
							.url = url,
							.body_max = ANSWER_MAX,
							.timeout_ms = STS_TIMEOUT_MS,
							.no_proxy = sts->loopback };
	struct s3_fault fault;
	int rc;

	buf_printf(&form, "Action=AssumeRole%s&Version=2011-06-15", web_token ? "WithWebIdentity" : "");
	add_field(&form, "RoleArn", role->arn);
	add_field(&form, "RoleSessionName", role->session_name ? role->session_name : "blkd");
	add_field(&form, "ExternalId", role->external_id);
	add_field(&form, "DurationSeconds", role->duration_s);
	add_field(&form, "WebIdentityToken", web_token);
	exchange.data = form.data;
	exchange.len = form.len;
	if (!web_token)
		sign_for_sts(fetch, &exchange);
	rc = http_perform(fetch->http, &exchange, fetch->err);
	if (rc < 0)
		return rc;
	if (exchange.status == 200) {
		*fetch->keys = (struct credentials){ 0 };
		return xml_read_credentials(&exchange.body, fetch->keys, fetch->err);
	}
	fault_read(&exchange, web_token ? web_token : fetch->keys->token, &fault);
	err_format(fetch->err, fault_is_transient(exchange.status, &fault) ? -EAGAIN : -EACCES,
		   "STS at %s did not grant %.200s", sts->authority, role->arn);
	return fault_append(exchange.status, &fault, fetch->err);
}

static int fetch_from_environment(struct fetch *fetch)
{
	const struct provider *provider = fetch->provider;

	return credentials_set(fetch->keys, provider->key_id, provider->secret, provider->token, fetch->err);
}

static int fetch_from_profile(struct fetch *fetch)
{
	char *const *values = fetch->profile.values;
	AUTO_BUF struct buf output = { 0 };

	fiber_offload(WORK_BLOCKING, load_profile, fetch);
	if (fetch->file_result < 0)
		return fetch->file_result;
	if (values[PROFILE_KEY_ID] || !values[PROFILE_PROCESS])
		return credentials_set(fetch->keys, values[PROFILE_KEY_ID], values[PROFILE_SECRET],
				       values[PROFILE_TOKEN], fetch->err);
	if (command_capture(values[PROFILE_PROCESS], &output, fetch->err) < 0 ||
	    credentials_from_json(&output, true, fetch->keys, fetch->err) < 0)
		return err_prefix(fetch->err, "credential_process");
	return 0;
}

static int fetch_by_web_identity(struct fetch *fetch)
{
	return assume_role(fetch, &fetch->provider->web_role, text_of(&fetch->token));
}

static int fetch_from_container(struct fetch *fetch)
{
	const char *token = fetch->provider->token_path ? text_of(&fetch->token) : fetch->provider->token;
	AUTO_EXCHANGE struct http_exchange exchange = { 0 };
	int rc;

	if (token && strpbrk(token, "\r\n"))
		return err_set(fetch->err, -EACCES, "the authorization token has more than one line");
	if (token)
		http_add_header(&exchange, "Authorization", token);
	rc = ask_service(fetch, "GET", "", &exchange);
	return rc < 0 ? rc : credentials_from_json(&exchange.body, false, fetch->keys, fetch->err);
}

static int ask_instance(struct fetch *fetch, const char *session, const char *role,
			struct http_exchange *exchange)
{
	AUTO_BUF struct buf path = { 0 };

	buf_printf(&path, INSTANCE_ROLES_PATH);
	percent_encode(&path, role, "+=,@");
	http_add_header(exchange, "x-aws-ec2-metadata-token", session);
	return ask_service(fetch, "GET", (const char *)path.data, exchange);
}

static int fetch_from_instance(struct fetch *fetch)
{
	AUTO_EXCHANGE struct http_exchange session = { 0 };
	AUTO_EXCHANGE struct http_exchange role = { 0 };
	AUTO_EXCHANGE struct http_exchange keys = { 0 };
	int rc;

	http_add_header(&session, "x-aws-ec2-metadata-token-ttl-seconds", "300");
	rc = ask_service(fetch, "PUT", "/latest/api/token", &session);
	if (rc == 0 && !is_header_word(text_of(&session.body)))
		rc = err_set(fetch->err, -EACCES, "its session token is malformed");
	if (rc == 0)
		rc = ask_instance(fetch, text_of(&session.body), "", &role);
	if (rc == 0)
		rc = ask_instance(fetch, text_of(&session.body), text_of(&role.body), &keys);
	return rc < 0 ? rc : credentials_from_json(&keys.body, false, fetch->keys, fetch->err);
}

static int (*const sources[])(struct fetch *fetch) = {
	[SOURCE_ENVIRONMENT] = fetch_from_environment, [SOURCE_WEB_IDENTITY] = fetch_by_web_identity,
	[SOURCE_PROFILE] = fetch_from_profile,	       [SOURCE_CONTAINER] = fetch_from_container,
	[SOURCE_INSTANCE] = fetch_from_instance,
};

int provider_fetch(const struct provider *provider, struct http *http, struct credentials *out,
		   struct err *err)
{
	struct fetch fetch = { .provider = provider, .http = http, .keys = out, .err = err };
	const char *asked = provider_source_name(provider);
	int rc;

	if (provider->token_path)
		fiber_offload(WORK_BLOCKING, load_token, &fetch);
	rc = fetch.file_result < 0 ? fetch.file_result : sources[provider->source](&fetch);
	profile_free(&fetch.profile);
	buf_free(&fetch.token);
	for (size_t left = provider->roles.len; rc == 0 && left > 0; left--) {
		asked = provider_name(provider);
		rc = assume_role(&fetch, &provider->roles.items[left - 1], NULL);
	}
	if (rc < 0)
		return err_set(err, rc == -EAGAIN ? rc : -EACCES, "cannot get credentials from %s: %s", asked,
			       err->text);
	return 0;
}
