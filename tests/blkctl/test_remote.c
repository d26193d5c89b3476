/* blkctl --url: every command of the table over TLS, and what must be refused. No command finds a socket. */
#include <string.h>

#include "tests/blkctl/expect.h"
#include "tests/rig/host.h"
#include "tools/blkctl/cli.h"

#define TOKEN "0123456789abcdef0123456789abcdef"
#define TLS_NAME "nodes.blkd.test"

struct remote {
	struct node *node;
	const char *url, *token_file, *cert;
};

static const char *certificate(const char *key)
{
	const char *cert = temp_path("cert.pem");

	RUN_OK("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
	       "-subj", "/CN=blkd", "-addext", rig_format("subjectAltName=DNS:%s", TLS_NAME), "-out", cert,
	       "-keyout", key);
	return cert;
}

static struct remote remote_start(const char *const *options)
{
	const char *address = rig_format("127.0.0.1:%u", port_free()), *key = temp_path("key.pem");
	struct remote remote = { NULL, rig_format("https://%s", address),
				 temp_file("\xef\xbb\xbf" TOKEN " \r\n"), certificate(key) };

	remote.node = NODE(.store = store_dir_url(),
			   .options = list_join(LIST("--listen", address, "--token-file", remote.token_file,
						     "--tls-cert", remote.cert, "--tls-key", key),
						options));
	return remote;
}

static struct process_spec bare(const char *const *args)
{
	return (struct process_spec){
		.argv = list_join(LIST("blkctl"), args),
		.env = list_join(LIST(rig_format("BLKD_SOCKET=%s", temp_path("absent.sock"))), NULL)
	};
}

static struct process_spec at(const struct remote *remote, const char *const *args)
{
	return bare(list_join(LIST("--url", remote->url, "--token-file", remote->token_file, "--tls-ca",
				   remote->cert, "--tls-name", TLS_NAME),
			      args));
}

#define AT(remote, ...) command_run(at(remote, LIST(__VA_ARGS__)))

struct use {
	const char *prints; /* a part of its output */
	const char *const *args;
	bool stays; /* until it is stopped */
};

static void try_use(const struct remote *remote, const struct use *use)
{
	struct process *process;

	if (!use->stays) {
		assert_contains(command_check(at(remote, use->args)), use->prints);
		return;
	}
	process = process_start(at(remote, use->args));
	WAIT_UNTIL((process_check(process), strstr(process_log(process), use->prints)));
	process_stop(process, SIGTERM);
}

static void every_command_works_at_a_url(void)
{
	const char *replica = store_dir_url(), *folder = temp_dir(), *copied = temp_path("copied"),
		   *image = temp_path("image");
	struct remote remote = remote_start(LIST("--copy-to", replica));
	struct node *other = NODE(.store = remote.node->spec.store, .name = "other");
	char pack[64] = "";
	const struct use uses[] = {
		{ remote.node->spec.name, LIST("status") },
		{ "", LIST("create", "a", "--size", "1M") },
		{ "", LIST("import", "root", folder, "--size", "16M") },
		{ "", LIST("export", "root", image) },
		{ "", LIST("import", "again", image) },
		{ "note", LIST("ls", "again:/") },
		{ "from afar", LIST("cat", "again:/note") },
		{ "", LIST("cp", "again:/note", copied) },
		{ ".sock", LIST("attach", "a") },
		{ "NAME", LIST("top") },
		{ "", LIST("checkpoint", "a") },
		{ "", LIST("resize", "a", "2M") },
		{ "500", LIST("limit", "a", "--iops", "500") },
		{ "", LIST("set", "a", "--label", "k=v") },
		{ "", LIST("snapshot", "a@s") },
		{ "", LIST("detach", "a") },
		{ "", LIST("rollback", "a@s") },
		{ "f", LIST("fork", "a@s", "f", "--wait") },
		{ "k=v", LIST("list") },
		{ "2 MiB", LIST("info", "a") },
		{ "a@s", LIST("tree") },
		{ "packs/", LIST("extents", "root") },
		{ "", LIST("pack", pack) },
		{ "data", LIST("diff", "a", "root") },
		{ "again", LIST("usage") },
		{ "is sound", LIST("verify", "root") },
		{ "Freed", LIST("gc") },
		{ "1 volumes", LIST("copy", "root", "--to", replica) },
		{ "Evicted", LIST("evict", "root") },
		{ "Cached", LIST("warm", "root") },
		{ "cached", LIST("residency", "root") },
		{ remote.url, LIST("place", "root", "--node", remote.url, "--patience", "60s") },
		{ "127.0.0.1", LIST("extender", "--port", rig_format("%u", port_free())), true },
		{ "nbd+unix", LIST("nbd", "a", "--path", temp_path("nbd.sock")), true },
		{ "\"type\"", LIST("events", "--after", "0"), true },
		{ "", LIST("rm", "again") },
		{ "other", LIST("nodes") },
		{ "", LIST("handover", "f", "--to", "other") },
		{ "", LIST("recover", "other", "--prefix", "none") },
		{ "Retired other", LIST("retire", "other") },
		{ "not retired", LIST("rejoin") },
		{ "", LIST("cordon") },
		{ "", LIST("uncordon") },
		{ "", LIST("drain", "--wait") },
		{ "_blkctl", LIST("completion", "bash") },
	};

	for (const struct command *command = commands; command->name; command++) {
		bool is_used = false;

		for (size_t i = 0; i < ARRAY_LEN(uses); i++)
			is_used |= strcmp(uses[i].args[0], command->name) == 0;
		if (!is_used)
			rig_fail("this test does not use `blkctl %s` with --url", command->name);
	}
	temp_write(rig_format("%s/note", folder), "from afar", strlen("from afar"));
	for (const struct use *use = uses; use < uses + ARRAY_LEN(uses); use++) {
		if (strcmp(use->args[0], "pack") == 0)
			STR_SET(pack,
				json_text_at(CTL_JSON(remote.node, "extents", "root"), "extents.0.pack"));
		if (strcmp(use->args[0], "handover") == 0)
			CTL_OK(other, "attach", "f", "--incoming");
		try_use(&remote, use);
	}
	assert_string_equal(temp_read(copied, NULL), "from afar");
}

static void nbd_reads_a_remote_disk_and_keeps_the_token_off_the_command_line(void)
{
	struct remote remote = remote_start(NULL);
	const char *path = temp_path("nbd.sock"), *uri = rig_format("nbd+unix:///?socket=%s", path), *line;
	const char *copied = temp_path("copied");
	struct process *server;
	size_t len;

	CTL_OK(remote.node, "import", "disk", temp_file("served from afar"), "--format", "raw");
	server = process_start(at(&remote, LIST("nbd", "disk", "--read-only", "--path", path)));
	WAIT_UNTIL((process_check(server), strstr(process_log(server), uri)));
	RUN_OK("nbdcopy", uri, copied);
	assert_string_equal(temp_read(copied, NULL), "served from afar");
	line = temp_read(rig_format("/proc/%d/task/%d/children", server->pid, server->pid), NULL);
	line = temp_read(rig_format("/proc/%ld/cmdline", strtol(line, NULL, 10)), &len);
	assert_non_null(memmem(line, len, remote.url, strlen(remote.url)));
	assert_null(memmem(line, len, TOKEN, strlen(TOKEN)));
	assert_int_equal(process_stop(server, SIGTERM), 0);
}

static void only_the_named_authority_and_name_are_trusted(void)
{
	struct remote remote = remote_start(NULL), wrong = remote;
	struct process_spec by_system;

	wrong.cert = certificate(temp_path("key.pem"));
	/* The system's authorities include the node's, and still do not count. */
	by_system = at(&wrong, LIST("status"));
	by_system.env = list_join(by_system.env, LIST(rig_format("SSL_CERT_FILE=%s", remote.cert),
						      rig_format("CURL_CA_BUNDLE=%s", remote.cert)));
	expect_exit(command_run(by_system), 1, "cannot trust the node");
	expect_exit(command_run(bare(LIST("status", "--url", remote.url, "--token-file", remote.token_file,
					  "--tls-ca", remote.cert))),
		    1, "--tls-name");
	wrong.cert = temp_file("");
	expect_exit(AT(&wrong, "status"), 1, "certificates in PEM");
	wrong.cert = temp_path("absent.pem");
	expect_exit(AT(&wrong, "status"), 1, "cannot read the certificate authority");
	wrong = remote;
	wrong.token_file = temp_file("another");
	expect_exit(AT(&wrong, "status"), 1, "refuses the token");
	expect_exit(AT(&wrong, "import", "disk", temp_file("data"), "--format", "raw"), 1,
		    "refuses the token");
	CTL_OK(remote.node, "create", "disk", "--size", "1M");
	expect_exit(AT(&remote, "import", "disk", temp_file("data"), "--format", "raw"), 1, "exists already");
	CTL_FAILS(NODE(.store = remote.node->spec.store), "may be alive", "recover", remote.node->spec.name);
	node_stop(remote.node);
	expect_exit(AT(&remote, "list"), 1, rig_format("cannot reach the node at %s", remote.url));
}

/* Each of these is refused before anything is sent. */
static void wrong_usage_is_named(void)
{
	const char *token = temp_file(TOKEN), *url = rig_format("http://127.0.0.1:%u", port_free());
	const struct use cases[] = {
		{ "unencrypted", LIST("status", "--url", "http://node.invalid:7070") },
		{ "not a node's URL", LIST("status", "--url", "127.0.0.1:7070") },
		{ "not a node's URL", LIST("status", "--url", "") },
		{ "only with --url", LIST("status") },
		{ "either", LIST("status", "--url", url, "--socket", "blkd.sock") },
		{ "must be absolute", LIST("attach", "a", "--path", "a.sock", "--url", url) },
		{ "must be absolute", LIST("copy", "a", "--to", "folder", "--url", url) },
		{ "the number", LIST("attach", "a", "--group", "root", "--url", url) },
	};

	for (size_t i = 0; i < ARRAY_LEN(cases); i++)
		expect_exit(command_run(bare(list_join(cases[i].args, LIST("--token-file", token)))), 2,
			    cases[i].prints);
	expect_exit(command_run(bare(LIST("status", "--url", url))), 2, "--url needs --token-file");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(every_command_works_at_a_url),
		rig_test(nbd_reads_a_remote_disk_and_keeps_the_token_off_the_command_line),
		rig_test(only_the_named_authority_and_name_are_trusted),
		rig_test(wrong_usage_is_named),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
