/* The API over TCP, on loopback: tokens, TLS, and the options that must go together. */
#include <string.h>

#include "client/client.h"
#include "tests/api/http.h"
#include "tests/api/spec.h"
#include "tests/rig/host.h"
#include "tests/rig/temp.h"

struct identity {
	const char *cert, *key;
};

static struct identity make_identity(void)
{
	struct identity made = { temp_path("cert.pem"), temp_path("key.pem") };

	RUN_OK("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
	       "-subj", "/CN=blkd", "-addext", "subjectAltName=IP:127.0.0.1", "-out", made.cert, "-keyout",
	       made.key);
	return made;
}

static void tokens_decide_what_a_client_may_do(void)
{
	const char *address = rig_format("127.0.0.1:%u", port_free()),
		   *origin = rig_format("http://%s", address);
	struct node *node = NODE(.options = LIST("--listen", address, "--log-level", "debug", "--token-file",
						 temp_file("\xef\xbb\xbf  s3cret-full \r\n\r\n"),
						 "--read-token-file", temp_file("s3cret-read\n")));
	json_t *operation;
	size_t i;

	EXPECT(node, 201, "PUT", "/v1/volumes/a/image", "data", .origin = origin, .token = "s3cret-full");
	json_array_foreach(spec_operations(), i, operation) {
		const char *method = reply_text(operation, "method");
		char *path = rig_format("%s", reply_text(operation, "path"));
		bool looks =
			(strcmp(method, "GET") == 0 && !strstr(path, "/image")) || strstr(path, "/usage");

		for (char *c = path; *c; c++)
			*c = (char)(*c == '{' || *c == '}' ? 'x' : *c);
		if (strcmp(path, "/v1/events") == 0)
			path = rig_format("%s?follow=false", path);
		EXPECT(node, 401, method, path, .origin = origin);
		EXPECT(node, 401, method, path, .origin = origin, .token = "s3cret-ful");
		assert_int_equal(HTTP(node, method, path, .origin = origin, .token = "s3cret-read").status ==
					 403,
				 !looks);
	}
	EXPECT(node, 401, "GET", "/no/such/route", .origin = origin);
	EXPECT(node, 200, "GET", "/v1/volumes/a", .origin = origin, .token = "s3cret-read");
	assert_null(strstr(node_log(node), "s3cret"));
}

static void a_remote_client_copies_only_to_the_stores_that_are_allowed(void)
{
	const char *address = rig_format("127.0.0.1:%u", port_free()),
		   *origin = rig_format("http://%s", address);
	const char *allowed = store_dir_url(), *other = temp_path("other");
	struct node *node = NODE(.options = LIST("--listen", address, "--token-file", temp_file("t"),
						 "--copy-to", allowed));

	EXPECT(node, 403, "POST", "/v1/copy?async=true",
	       rig_format("{'all': true, 'to': 'file://%s'}", other), .origin = origin, .token = "t");
	assert_false(path_exists(other));
	EXPECT(node, 200, "POST", "/v1/copy", rig_format("{'all': true, 'to': '%s'}", allowed),
	       .origin = origin, .token = "t");
}

static void tls_carries_the_same_api(void)
{
	struct identity identity = make_identity();
	const char *address = rig_format("127.0.0.1:%u", port_free()),
		   *origin = rig_format("https://%s", address);
	struct node *node =
		NODE(.options = LIST("--listen", address, "--token-file", temp_file("t"), "--tls-cert",
				     identity.cert, "--tls-key", identity.key, "--tls-ca", identity.cert));
	struct http_call call = { "PUT",
				  "/v1/volumes/a/image?size_bytes=512",
				  rig_format("%0200000d", 7),
				  .origin = origin,
				  .token = "t",
				  .ca_path = identity.cert };

	http_expect_error(node, "invalid", "larger than the size", call);
	call.path = "/v1/volumes/a/image";
	http_expect(node, 201, call);
	assert_string_equal(
		HTTP(node, "GET", call.path, .origin = origin, .token = "t", .ca_path = identity.cert).text,
		call.body);
	EXPECT(node, 401, "GET", "/v1/status", .origin = origin, .ca_path = identity.cert);
	EXPECT(node, 0, "GET", "/v1/status", .origin = rig_format("http://%s", address), .token = "t");
	assert_null(strstr(node_log(node), "warning"));

	node_stop(node);
	node->spec.options = list_join(node->spec.options, LIST("--tls-ca", make_identity().cert));
	assert_contains(node_log(node_start(node)), "will refuse this node's certificate");
}

static void expect_refusal(const char *part, const char *const *options)
{
	struct output output = node_run(node_new((struct node_spec){ .options = options }));

	assert_int_not_equal(output.status, 0);
	assert_contains(output.err, part);
}

static void unsafe_or_broken_options_are_refused(void)
{
	const char *port = rig_format("%u", port_free()), *address = rig_format("127.0.0.1:%s", port);
	const char *token = temp_file("token");
	const char *const *base = LIST("--listen", address, "--token-file", token);
	struct identity one = make_identity(), other = make_identity();

	expect_refusal("needs --token-file", LIST("--listen", address));
	expect_refusal("not loopback",
		       LIST("--listen", rig_format("0.0.0.0:%s", port), "--token-file", token));
	expect_refusal("not HOST:PORT", LIST("--listen", port, "--token-file", token));
	expect_refusal("one word", LIST("--listen", address, "--token-file", temp_file(" \r\n")));
	expect_refusal("same token", list_join(base, LIST("--read-token-file", token)));
	expect_refusal("go together", list_join(base, LIST("--tls-cert", one.cert)));
	expect_refusal("no PEM certificate",
		       list_join(base, LIST("--tls-cert", token, "--tls-key", one.key)));
	expect_refusal("not the key of",
		       list_join(base, LIST("--tls-cert", one.cert, "--tls-key", other.key)));
	NODE(.options = base);
	expect_refusal("Address already in use", base);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(tokens_decide_what_a_client_may_do),
		rig_test(a_remote_client_copies_only_to_the_stores_that_are_allowed),
		rig_test(tls_carries_the_same_api),
		rig_test(unsafe_or_broken_options_are_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
