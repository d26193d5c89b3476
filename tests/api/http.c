/* Sends requests with libcurl, and checks each reply with spec.h. */
#include "tests/api/http.h"

#include <curl/curl.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/mem.h"
#include "base/wire.h"
#include "tests/api/spec.h"

static size_t collect(char *data, size_t one, size_t len, void *out)
{
	(void)one;
	buf_put(out, data, len);
	return len;
}

static void set_body(CURL *curl, struct http_call call)
{
	char *text = call.body_len ? NULL : rig_format("%s", call.body);

	for (char *c = text; c && *c; c++)
		*c = (char)(*c == '\'' ? '"' : *c);
	curl_easy_setopt(curl, CURLOPT_POSTFIELDS, text ? text : call.body);
	curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE, (long)(text ? strlen(text) : call.body_len));
}

static CURL *prepare(const struct node *node, struct http_call call, struct buf *out)
{
	CURL *curl = curl_easy_init();

	curl_easy_setopt(curl, CURLOPT_URL,
			 rig_format("%s%s", call.origin ? call.origin : "http://blkd", call.path));
	curl_easy_setopt(curl, CURLOPT_UNIX_SOCKET_PATH, call.origin ? NULL : node->socket);
	curl_easy_setopt(curl, CURLOPT_PROXY, "");
	curl_easy_setopt(curl, CURLOPT_PATH_AS_IS, 1L);
	curl_easy_setopt(curl, CURLOPT_TIMEOUT,
			 (long)(getenv(RIG_NESTED_MARK) ? RIG_NESTED_TIMEOUT_S : RIG_TIMEOUT_S));
	curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, call.method);
	curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, collect);
	curl_easy_setopt(curl, CURLOPT_WRITEDATA, out);
	curl_easy_setopt(curl, CURLOPT_NOBODY, (long)(strcmp(call.method, "HEAD") == 0));
	if (call.ca_path)
		curl_easy_setopt(curl, CURLOPT_CAINFO, call.ca_path);
	if (call.token) {
		curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
		curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, call.token);
	}
	if (call.body)
		set_body(curl, call);
	return curl;
}

static json_t *parse_lines(const char *text)
{
	json_t *lines = json_array();

	for (const char *end; (end = strchr(text, '\n')); text = end + 1)
		assert_return_code(
			json_array_append_new(lines, json_loadb(text, end - text, JSON_ALLOW_NUL, NULL)), 0);
	assert_string_equal(text, "");
	return lines;
}

struct http_answer http_ask(const struct node *node, struct http_call call)
{
	static json_t *kept;
	struct http_answer answer = { 0 };
	struct buf out = { 0 }, headers = { 0 };
	struct curl_slist *lines = NULL;
	CURL *curl = prepare(node, call, &out);
	json_t *operation = spec_find(call.method, call.path);
	const char *type = NULL;

	for (const char *const *line = call.headers; line && *line; line++)
		lines = curl_slist_append(lines, *line);
	curl_easy_setopt(curl, CURLOPT_HTTPHEADER, lines);
	curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, collect);
	curl_easy_setopt(curl, CURLOPT_HEADERDATA, &headers);
	if (curl_easy_perform(curl) == CURLE_OK)
		curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &answer.status);
	curl_easy_getinfo(curl, CURLINFO_CONTENT_TYPE, &type);
	type = rig_format("%s", type ? type : "");
	curl_easy_cleanup(curl);
	curl_slist_free_all(lines);
	*buf_reserve(&headers, 1) = '\0';
	answer.headers = rig_keep(headers.data);
	*buf_reserve(&out, 1) = '\0';
	answer.text = rig_keep(out.data);
	answer.len = out.len;
	answer.json = strcmp(type, "application/x-ndjson") == 0
			      ? parse_lines(answer.text)
			      : json_loadb(answer.text, answer.len, JSON_ALLOW_NUL, NULL);
	kept = kept ? kept : json_array();
	json_array_append_new(kept, answer.json);
	if (operation && answer.status)
		spec_check_reply(operation, answer.status, type, answer.json);
	return answer;
}

json_t *http_expect(const struct node *node, long status, struct http_call call)
{
	struct http_answer answer = http_ask(node, call);

	if (answer.status != status)
		rig_fail("%s %s: expected %ld, got %ld %.700s", call.method, call.path, status, answer.status,
			 answer.text);
	return answer.json;
}

void http_expect_error(const struct node *node, const char *code, const char *part, struct http_call call)
{
	struct http_answer answer = http_ask(node, call);

	if (answer.status < 400 || !answer.json || strcmp(json_text_at(answer.json, "code"), code) != 0 ||
	    !strstr(json_text_at(answer.json, "message"), part))
		rig_fail("%s %s: expected %s with \"%s\", got %ld %.700s", call.method, call.path, code, part,
			 answer.status, answer.text);
}

int http_open_raw(const struct node *node, const char *text)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	struct timeval deadline = { .tv_sec = RIG_TIMEOUT_S };
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

	STR_SET(address.sun_path, node->socket);
	assert_int_equal(connect(fd, (struct sockaddr *)&address, sizeof(address)), 0);
	setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &deadline, sizeof(deadline));
	send(fd, text, strlen(text), MSG_NOSIGNAL);
	return fd;
}

const char *http_read_raw(int fd, const char *part)
{
	char *text = rig_keep(mem_zalloc(4 * KIB, 1));
	size_t len = 0;
	ssize_t got;

	while (!strstr(text, part) && (got = read(fd, text + len, 4 * KIB - 1 - len)) > 0)
		len += got;
	return text;
}
