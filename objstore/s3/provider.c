/* The sources of credentials, on a fiber of the store's thread. Files are read afresh each time, as they
 * rotate. */
#include "objstore/s3/provider.h"

#include <string.h>

#include "base/file.h"
#include "objstore/s3/command.h"
#include "objstore/s3/xml.h"

#define ANSWER_MAX (64 * KIB)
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

	fetch->file_result = profile_load(&fetch->provider->place, &fetch->profile, fetch->err);
}

static void load_token(void *arg)
{
	struct fetch *fetch = arg;

	fetch->file_result =
		file_read_text(fetch->provider->token_path, ANSWER_MAX, &fetch->token, fetch->err);
}

/* The body as one trimmed string. */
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
	bool is_sts = fetch->provider->source == SOURCE_WEB_IDENTITY;
	struct s3_fault fault;
	int rc;

	exchange->method = method;
	exchange->url = url;
	exchange->body_max = ANSWER_MAX;
	exchange->timeout_ms = is_sts ? STS_TIMEOUT_MS : AGENT_TIMEOUT_MS;
	exchange->no_proxy = !is_sts || service->loopback;
	rc = http_perform(fetch->http, exchange, fetch->err);
	if (rc < 0 || exchange->status == 200)
		return rc;
	xml_read_fault(&exchange->body, &fault);
	return err_set(fetch->err, exchange->status >= 500 || exchange->status == 429 ? -EAGAIN : -EACCES,
		       "%s answered HTTP %ld %s", service->authority, exchange->status, fault.code);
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
	const struct provider *provider = fetch->provider;
	AUTO_EXCHANGE struct http_exchange exchange = { 0 };
	AUTO_BUF struct buf form = { 0 };
	int rc;

	buf_printf(&form, "Action=AssumeRoleWithWebIdentity&Version=2011-06-15&RoleArn=");
	percent_encode(&form, provider->role_arn, "");
	buf_printf(&form, "&RoleSessionName=");
	percent_encode(&form, provider->session_name ? provider->session_name : "blkd", "");
	buf_printf(&form, "&WebIdentityToken=");
	percent_encode(&form, text_of(&fetch->token), "");
	exchange.data = form.data;
	exchange.len = form.len;
	rc = ask_service(fetch, "POST", "/", &exchange);
	return rc < 0 ? rc : xml_read_credentials(&exchange.body, fetch->keys, fetch->err);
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

static const struct {
	const char *name;
	int (*fetch)(struct fetch *fetch);
} sources[] = {
	[SOURCE_ENVIRONMENT] = { "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY", fetch_from_environment },
	[SOURCE_WEB_IDENTITY] = { "the web identity role", fetch_by_web_identity },
	[SOURCE_PROFILE] = { "the AWS profile", fetch_from_profile },
	[SOURCE_CONTAINER] = { "the container's endpoint", fetch_from_container },
	[SOURCE_INSTANCE] = { "the instance metadata service", fetch_from_instance },
};

const char *provider_name(const struct provider *provider)
{
	return sources[provider->source].name;
}

int provider_fetch(const struct provider *provider, struct http *http, struct credentials *out,
		   struct err *err)
{
	struct fetch fetch = { .provider = provider, .http = http, .keys = out, .err = err };
	int rc;

	if (provider->token_path)
		fiber_offload(WORK_BLOCKING, load_token, &fetch);
	rc = fetch.file_result < 0 ? fetch.file_result : sources[provider->source].fetch(&fetch);
	profile_free(&fetch.profile);
	buf_free(&fetch.token);
	if (rc < 0)
		return err_set(err, rc == -EAGAIN ? rc : -EACCES, "cannot get credentials from %s: %s",
			       provider_name(provider), err->text);
	return 0;
}
