/* Each source of credentials, against one loopback mock that plays S3, STS and both metadata services. */
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/units.h"
#include "objstore/s3/identity.h"
#include "tests/objstore/client.h"
#include "tests/objstore/proxy.h"
#include "tests/rig/temp.h"

#define ROLES "GET /latest/meta-data/iam/security-credentials/"

static struct proxy *proxy;
static struct client *client;
/* The mock issues the keys "id1", "id2" and so on, and its S3 refuses those below oldest_valid. */
static atomic_int issued, oldest_valid, lifetime_s;

static void issue(struct message *reply, bool as_xml)
{
	struct short_text expiry = time_text((time(NULL) + lifetime_s) * NS_PER_S);
	int serial = ++issued;

	message_answer(reply, 200, NULL, NULL);
	buf_printf(
		&reply->body,
		as_xml ? "<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>"
			 "<AccessKeyId>id%d</AccessKeyId><SecretAccessKey>hunter2</SecretAccessKey>"
			 "<SessionToken>hunter2-%d</SessionToken><Expiration>%s</Expiration></Credentials>"
			 "</AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>"
		       : "{\"AccessKeyId\": \"id%d\", \"SecretAccessKey\": \"hunter2\", "
			 "\"Token\": \"hunter2-%d\", \"Expiration\": \"%s\"}",
		serial, serial, expiry.text);
}

/* Plays S3. Each object's content is the key id and the token of the request that reads it. */
static void serve_s3(const struct message *request, struct message *reply)
{
	const char *head = (const char *)request->headers.data;
	struct header_value token = message_header(request, "x-amz-security-token");
	char key_id[64] = "";
	int serial = 0;

	sscanf(message_header(request, "authorization").text, "AWS4-HMAC-SHA256 Credential=%63[^/]", key_id);
	sscanf(key_id, "id%d", &serial);
	message_answer(reply, 200, "ETag: \"e\"\r\n", NULL);
	if (serial < oldest_valid) {
		message_answer(reply, 400, NULL, NULL);
		buf_printf(&reply->body, "<Error><Code>ExpiredToken</Code><Message>%s</Message></Error>",
			   token.text);
	} else if (strstr(head, "continuation-token=")) {
		buf_printf(&reply->body,
			   "<ListBucketResult><IsTruncated>false</IsTruncated></ListBucketResult>");
	} else if (strstr(head, "list-type=2")) {
		buf_printf(&reply->body,
			   "<ListBucketResult><IsTruncated>true</IsTruncated>"
			   "<NextContinuationToken>2</NextContinuationToken></ListBucketResult>");
		oldest_valid = serial + 1;
	} else if (str_starts(head, "GET")) {
		buf_printf(&reply->body, "%s %s", key_id, token.text);
	}
}

/*
 * Plays STS. A role's keys are named "ROLE<SIGNER", so that they show the chain of roles. Their token is the
 * rest of the request's form.
 */
static void assume_role(const struct message *request, struct message *reply)
{
	struct header_value authorization = message_header(request, "authorization");
	char signer[64] = "", role[64] = "", rest[200] = "";

	sscanf(authorization.text, "AWS4-HMAC-SHA256 Credential=%63[^/]", signer);
	sscanf((const char *)request->body.data, "Action=AssumeRole&Version=2011-06-15&RoleArn=%63[^&]&%199s",
	       role, rest);
	if (!strstr(authorization.text, "/us-east-1/sts/aws4_request") || strcmp(role, "denied") == 0 ||
	    (strchr(signer, '<') && !*message_header(request, "x-amz-security-token").text)) {
		message_answer(reply, 403, NULL,
			       "<ErrorResponse><Error><Code>AccessDenied</Code><Message>not "
			       "trusted</Message></Error>"
			       "</ErrorResponse>");
		return;
	}
	message_answer(reply, 200, NULL, NULL);
	buf_printf(&reply->body,
		   "<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId><![CDATA[%s<%s]]></"
		   "AccessKeyId>"
		   "<SecretAccessKey>hunter2</SecretAccessKey><SessionToken><![CDATA[%s]]></SessionToken>"
		   "</Credentials></AssumeRoleResult></AssumeRoleResponse>",
		   role, signer, rest);
}

static bool has_header(const struct message *request, const char *name, const char *value)
{
	return strcmp(message_header(request, name).text, value) == 0;
}

static bool serve(void *arg, const struct message *request, struct message *reply)
{
	const char *head = (const char *)request->headers.data;
	bool in_session = has_header(request, "x-aws-ec2-metadata-token", "session");

	(void)arg;
	if (strstr(head, " /bucket/"))
		serve_s3(request, reply);
	else if (str_starts(head, "POST /sts/ ") &&
		 strcmp((const char *)request->body.data,
			"Action=AssumeRoleWithWebIdentity&Version=2011-06-15&RoleArn=arn%3Arole%2Fa%2Bb"
			"&RoleSessionName=blkd&WebIdentityToken=j.w%26t") == 0)
		issue(reply, true);
	else if (str_starts(head, "POST /sts/ ") &&
		 str_starts((const char *)request->body.data, "Action=AssumeRole&"))
		assume_role(request, reply);
	else if (str_starts(head, "PUT /latest/api/token ") &&
		 *message_header(request, "x-aws-ec2-metadata-token-ttl-seconds").text)
		message_answer(reply, 200, NULL, "session");
	else if (in_session && str_starts(head, ROLES " "))
		message_answer(reply, 200, NULL, "role\n");
	else if ((in_session && str_starts(head, ROLES "role ")) ||
		 (str_starts(head, "GET /container ") && has_header(request, "Authorization", "Bearer pod")))
		issue(reply, false);
	else
		message_fault(reply, 403, "InvalidIdentityToken");
	return true;
}

static void begin(void)
{
	issued = oldest_valid = 0;
	lifetime_s = 3600;
	proxy = proxy_start((struct s3_site){ 0 });
	PROXY_RULE(proxy, PROXY_SCRIPT, .script = serve);
}

static void close_store(void)
{
	if (client)
		client_close(client);
	client = NULL;
}

static void end(void)
{
	close_store();
	proxy_stop(proxy);
}

static const char *at_mock(const char *variable, const char *path)
{
	return rig_format("%s=%s%s", variable, proxy_url(proxy), path);
}

static const char *file_in(const char *variable, const char *text)
{
	const char *path = temp_path("file");

	temp_write(path, text, strlen(text));
	return rig_format("%s=%s", variable, path);
}

static void rewrite(const char *entry, const char *text)
{
	temp_write(strchr(entry, '=') + 1, text, strlen(text));
}

/* Returns the complaint, or NULL. */
static const char *try_open(bool instance_metadata, const char *const *env)
{
	struct store_config config = { .url = "s3://bucket", .instance_metadata = instance_metadata };
	struct err err;

	close_store();
	client_set_environment(
		list_join(LIST(at_mock("AWS_ENDPOINT_URL", ""), at_mock("AWS_ENDPOINT_URL_STS", "/sts"),
			       at_mock("AWS_EC2_METADATA_SERVICE_ENDPOINT", "/")),
			  env));
	return client_try_open(config, &client, &err) < 0 ? rig_format("%s", err.text) : NULL;
}

static void expect_identity(const char *const *env, const char *identity)
{
	assert_null(try_open(true, env));
	client_expect(client, "k", identity);
}

static void expect_complaint(const char *const *env, const char *part)
{
	const char *complaint = try_open(false, env);

	if (!complaint) {
		assert_int_equal(client_try(client, GET_OF("k")), -EACCES);
		complaint = client->err.text;
	}
	assert_contains(complaint, part);
	assert_null(strstr(complaint, "hunter2"));
}

static const char *const *container(void)
{
	return list_join(LIST(at_mock("AWS_CONTAINER_CREDENTIALS_FULL_URI", "/container")),
			 LIST("AWS_CONTAINER_AUTHORIZATION_TOKEN=Bearer pod"));
}

static void sources_are_tried_in_order(void)
{
	const char *const *env;

	begin();
	expect_identity(NULL, "id1 hunter2-1");
	assert_int_equal(proxy_count(proxy, 0, "/latest/").requests, 3);
	env = container();
	expect_identity(env, "id2 hunter2-2");
	assert_int_equal(proxy_count(proxy, 0, "/container").requests, 1);
	env = list_join(env, LIST(file_in("AWS_CONFIG_FILE",
					  "[default]\naws_access_key_id=config\naws_secret_access_key=s")));
	expect_identity(env, "config ");
	env = list_join(env, LIST(file_in("AWS_SHARED_CREDENTIALS_FILE",
					  "[default]\naws_access_key_id=shared\naws_secret_access_key=s")));
	expect_identity(env, "shared ");
	env = list_join(env,
			LIST(file_in("AWS_WEB_IDENTITY_TOKEN_FILE", "j.w&t\n"), "AWS_ROLE_ARN=arn:role/a+b"));
	expect_identity(env, "id3 hunter2-3");
	assert_int_equal(proxy_count(proxy, 0, "/sts").requests, 1);
	env = list_join(env,
			LIST("AWS_ACCESS_KEY_ID= env\r", "AWS_SECRET_ACCESS_KEY=s", "AWS_SESSION_TOKEN=t"));
	expect_identity(env, "env t");
	end();
}

static void instance_metadata_is_asked_only_if_allowed(void)
{
	begin();
	assert_contains(try_open(false, NULL), "found no credentials");
	assert_contains(try_open(true, LIST("AWS_EC2_METADATA_DISABLED=True")), "found no credentials");
	assert_int_equal(proxy_connections(proxy), 0);
	end();
}

static void untidy_profile_files_read_like_clean_ones(void)
{
	const char *name = rig_format("%070d", 1), *token = rig_format("%02000d==", 2);
	const char *text =
		rig_format("\xef\xbb\xbf# mine\r\n[profile %s2]\r\naws_access_key_id = other\r\n\r\n"
			   " [ Profile  %s ] \r\n  AWS_Access_Key_ID\xc2\xa0=  \"mine\" # a note\r\ns3 =\r\n "
			   " max_queue_size = 1\r\n"
			   "\taws_secret_access_key: s\r\n; aws_access_key_id = old\r\naws_session_token=%s",
			   name, name, token);

	begin();
	expect_identity(LIST(file_in("AWS_CONFIG_FILE", text), rig_format("AWS_PROFILE=%s", name)),
			rig_format("mine %s", token));
	expect_complaint(LIST(file_in("AWS_CONFIG_FILE", text), "AWS_PROFILE=absent"), "no such profile");
	expect_complaint(LIST(file_in("AWS_CONFIG_FILE", "[default]\nhunter2\n")), "line 2 of");
	expect_complaint(LIST(file_in("AWS_CONFIG_FILE", "[default]\nsso_account_id=1\n")), "not supported");
	expect_complaint(LIST(file_in("AWS_CONFIG_FILE", "[default]\naws_secret_access_key=hunter2\n")),
			 "key id is missing");
	end();
}

static const char *const *process(const char *command)
{
	return list_join(
		LIST(file_in("AWS_CONFIG_FILE", rig_format("[default]\ncredential_process = %s\n", command))),
		NULL);
}

static void credential_process_runs_without_a_shell(void)
{
	begin();
	expect_identity(
		process("printf '{\"Version\": 1, \"AccessKeyId\": \"%s\", \"SecretAccessKey\": \"%s\", "
			"\"SessionToken\": \"%s\"}' $HOME \"a \\\\\\\"b\" `id`;\\*"),
		"$HOME `id`;*");
	expect_complaint(process("false hunter2"), "status 1");
	expect_complaint(process("/absent hunter2"), "cannot run /absent");
	expect_complaint(process("echo hunter2"), "not a JSON object");
	expect_complaint(process("echo '{\"Version\": 2}'"), "Version");
	expect_complaint(process("echo 'hunter2"), "closing quote");
	expect_complaint(process("yes"), "printed too much");
	end();
}

static void closing_ends_a_process_that_hangs(void)
{
	const char *started = temp_path("started");
	struct deadline deadline = { 0 };
	struct client_call call = { .request = GET_OF("k"), .deadline = &deadline };

	begin();
	assert_null(
		try_open(false, process(rig_format("sh -c 'echo $$ >%s.new; mv %s.new %s; exec sleep 600'",
						   started, started, started))));
	client_start(client, &call);
	CLIENT_WAIT(client, path_exists(started));
	deadline.cancelled = true;
	CLIENT_WAIT(client, call.finished);
	end();
	assert_false(path_exists(rig_format("/proc/%d", atoi(temp_read(started, NULL)))));
}

static void a_refused_identity_is_explained(void)
{
	begin();
	expect_complaint(LIST(file_in("AWS_WEB_IDENTITY_TOKEN_FILE", "hunter2"), "AWS_ROLE_ARN=a"),
			 "InvalidIdentityToken");
	expect_complaint(LIST(file_in("AWS_WEB_IDENTITY_TOKEN_FILE", "hunter2")), "AWS_ROLE_ARN");
	expect_complaint(LIST("AWS_WEB_IDENTITY_TOKEN_FILE=/absent", "AWS_ROLE_ARN=a"),
			 "cannot open /absent");
	expect_complaint(list_join(container(),
				   LIST(file_in("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", "hunter2\nx: y"))),
			 "more than one line");
	end();
}

/* Judges names only, and opens nothing. */
static void a_containers_token_never_travels_in_the_clear(void)
{
	struct endpoint endpoint;

	assert_int_equal(endpoint_parse("http://127.0.0.1.invalid/keys", "", &endpoint, NULL), 0);
	assert_false(container_endpoint_is_safe(&endpoint));
	assert_int_equal(endpoint_parse("https://127.0.0.1.invalid/keys", "", &endpoint, NULL), 0);
	assert_true(container_endpoint_is_safe(&endpoint));
}

static void keys_are_renewed_unasked_and_kept_while_that_fails(void)
{
	struct proxy_rule *down;

	begin();
	proxy_remove_all(proxy);
	down = PROXY_RULE(proxy, PROXY_FAIL, .prefix = "/container", .skip = 1);
	PROXY_RULE(proxy, PROXY_SCRIPT, .script = serve);
	lifetime_s = 4;
	expect_identity(container(), "id1 hunter2-1");
	lifetime_s = 3600;
	WAIT_UNTIL(proxy_hits(down) > 0);
	client_expect(client, "k", "id1 hunter2-1");
	proxy_remove(down);
	WAIT_UNTIL(client_do(client, GET_OF("k")) == 0 && memcmp(client->reply.body.data, "id2", 3) == 0);
	assert_int_equal(bucket_stats(client->bucket)->errors, 0);
	end();
}

static void expiry_amid_reads_uploads_and_a_listing_fails_nothing(void)
{
	const char *log_path = temp_path("log");
	AUTO_CLOSE int log = open(log_path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
	AUTO_CLOSE int real_stderr = dup(STDERR_FILENO);
	static struct client_call calls[40];

	begin();
	expect_identity(container(), "id1 hunter2-1");
	oldest_valid = 2;
	dup2(log, STDERR_FILENO);
	for (size_t i = 0; i < ARRAY_LEN(calls); i++) {
		calls[i] = (struct client_call){ .request = i % 2 ? GET_OF("k") : PUT_OF("k", "x") };
		client_start(client, &calls[i]);
	}
	for (size_t i = 0; i < ARRAY_LEN(calls); i++) {
		CLIENT_WAIT(client, calls[i].finished);
		store_reply_free(&calls[i].reply);
	}
	dup2(real_stderr, STDERR_FILENO);
	for (size_t i = 0; i < ARRAY_LEN(calls); i++)
		assert_int_equal(calls[i].result, 0);
	assert_int_equal(issued, 2);
	assert_int_equal(client_list(client, ""), 0);
	assert_int_equal(issued, 3);
	assert_null(strstr(temp_read(log_path, NULL), "hunter2"));
	assert_null(strstr(bucket_stats(client->bucket)->last_error.text, "hunter2"));
	end();
}

static void a_rotated_credentials_file_is_read_again(void)
{
	const char *file = file_in("AWS_SHARED_CREDENTIALS_FILE",
				   "[default]\naws_access_key_id=id1\naws_secret_access_key=s");

	begin();
	expect_identity(LIST(file), "id1 ");
	rewrite(file, "[default]\naws_access_key_id=id2\naws_secret_access_key=s");
	oldest_valid = 2;
	client_expect(client, "k", "id2 ");
	end();
}

#define KEYS(id) "aws_access_key_id=" id "\naws_secret_access_key=hunter2\n"
#define ROLE(arn, source) "role_arn=" arn "\nsource_profile=" source "\n"
#define ROLE_FROM(source) "[default]\nrole_arn=r\ncredential_source=" source "\n"
#define SESSION " RoleSessionName=blkd"

static const char *const *with_config(const char *text, const char *const *env)
{
	return list_join(LIST(file_in("AWS_CONFIG_FILE", text)), env);
}

static void roles_are_assumed_from_each_source_and_in_chains(void)
{
	const char *const *web_identity =
		LIST(file_in("AWS_WEB_IDENTITY_TOKEN_FILE", "j.w&t"), "AWS_ROLE_ARN=arn:role/a+b");
	const char *const *keys = LIST("AWS_ACCESS_KEY_ID=env", "AWS_SECRET_ACCESS_KEY=s");
	const char *simple = "[default]\n" ROLE("r", "base") "[profile base]\n" KEYS("base");

	begin();
	expect_identity(with_config(simple, NULL), "r<base" SESSION);
	expect_identity(with_config(simple, web_identity), "r<base" SESSION);
	expect_identity(with_config(simple, keys), "env ");
	expect_identity(with_config("[default]\n" ROLE("r", "default") KEYS("own"), NULL), "r<own" SESSION);
	expect_identity(with_config("[default]\n" ROLE("a", "b") "external_id=x&y\nduration_seconds=900\n"
								 "role_session_name=me\n[profile b]\n" ROLE(
									 "b", "c") "[profile c]\n" KEYS("c")
									 ROLE("unused", "b"),
				    NULL),
			"a<b<c RoleSessionName=me&ExternalId=x%26y&DurationSeconds=900");
	expect_identity(with_config(ROLE_FROM("Environment"), keys), "env ");
	expect_identity(with_config(ROLE_FROM("Environment"), list_join(keys, LIST("AWS_PROFILE=default"))),
			"r<env" SESSION);
	expect_identity(with_config(ROLE_FROM("EcsContainer"), container()), "r<id1" SESSION);
	expect_identity(with_config(ROLE_FROM("Ec2InstanceMetadata"), NULL), "r<id2" SESSION);
	expect_identity(
		with_config(rig_format("[default]\n" ROLE("r", "pod") "[profile pod]\nrole_arn=arn:role/a+b\n"
								      "web_identity_token_file=%s",
				       strchr(web_identity[0], '=') + 1),
			    NULL),
		"r<id3" SESSION);
	expect_identity(with_config("[default]\n" ROLE("r", "p") "[profile p]\n" KEYS(
					    "last") "credential_process=echo '{\"Version\": 1, "
						    "\"AccessKeyId\": \"process\", "
						    "\"SecretAccessKey\": \"s\"}'",
				    NULL),
			"r<process" SESSION);
	end();
}

static void a_role_that_cannot_be_assumed_is_explained(void)
{
	const char *const cases[][2] = {
		{ "[default]\nrole_arn=r\n" KEYS("own"), "nothing to assume it with" },
		{ "[default]\n" ROLE("r", "default"), "in a loop" },
		{ "[default]\n" ROLE("r", "b") "[profile b]\n" ROLE("b", "default"), "in a loop" },
		{ "[default]\n" ROLE("r", "b"), "\"b\" does not exist" },
		{ "[default]\n" ROLE("r", "b") "[profile b]\nregion=x", "\"b\" has no credentials" },
		{ "[default]\n" ROLE("r", "default") KEYS("own") "mfa_serial=1", "cannot ask for a code" },
		{ "[default]\n" ROLE("r", "default") KEYS("own") "duration_seconds=1h", "from 900 to 43200" },
		{ ROLE_FROM("Environment") "source_profile=b", "remove one" },
		{ ROLE_FROM("Environment"), "set AWS_ACCESS_KEY_ID" },
		{ ROLE_FROM("Ec2InstanceMetadata"), "--instance-metadata" },
		{ ROLE_FROM("Elsewhere"), "EcsContainer or" },
		{ "[default]\n" ROLE("denied", "default") KEYS("own"),
		  "grant denied (HTTP 403 AccessDenied: not trusted)" },
	};

	begin();
	for (size_t i = 0; i < ARRAY_LEN(cases); i++)
		expect_complaint(with_config(cases[i][0], NULL), cases[i][1]);
	assert_int_equal(proxy_count(proxy, 0, NULL).requests, 1);

	proxy_remove_all(proxy);
	PROXY_RULE(proxy, PROXY_ANSWER, .status = 400,
		   .body = "<ErrorResponse><Error><Code>Throttling</Code></Error></ErrorResponse>");
	assert_null(try_open(false, with_config("[default]\n" ROLE("r", "default") KEYS("own"), NULL)));
	assert_int_equal(client_try(client, GET_OF("k")), -EAGAIN);
	end();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(sources_are_tried_in_order),
		rig_test(instance_metadata_is_asked_only_if_allowed),
		rig_test(untidy_profile_files_read_like_clean_ones),
		rig_test(credential_process_runs_without_a_shell),
		rig_test(closing_ends_a_process_that_hangs),
		rig_test(a_refused_identity_is_explained),
		rig_test(a_containers_token_never_travels_in_the_clear),
		rig_test(keys_are_renewed_unasked_and_kept_while_that_fails),
		rig_test(expiry_amid_reads_uploads_and_a_listing_fails_nothing),
		rig_test(a_rotated_credentials_file_is_read_again),
		rig_test(roles_are_assumed_from_each_source_and_in_chains),
		rig_test(a_role_that_cannot_be_assumed_is_explained),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
