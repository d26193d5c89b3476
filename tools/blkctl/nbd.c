/*
 * `nbd`: takes hold of a disk, runs nbdkit on it, watches both, and lets go of the disk however that ends. A
 * volume that may be written is attached. Anything else is read as an instant, which disturbs nobody.
 */
#include <inttypes.h>
#include <signal.h>
#include <unistd.h>

#include "base/listen.h"
#include "base/net.h"
#include "base/poll.h"
#include "client/attachment.h"
#include "client/disk.h"
#include "tools/blkctl/nbd/nbdkit.h"
#include "tools/blkctl/print.h"
#include "tools/blkctl/run.h"
#include "tools/blkctl/teardown.h"
#include "tools/blkctl/tool.h"
#include "tools/nbd/backend.h"

/* How long the daemon may be away, unless --timeout says. It is ample for a restart. */
#define AWAY_NS_DEFAULT (60 * NS_PER_S)
/* Bounds how long a daemon that hangs can delay the answer to a signal. */
#define CHECK_TIMEOUT_NS (2 * NS_PER_S)
/* Programs such as timeout(1) send one signal twice, so a repeat counts only after this long. */
#define REPEAT_NS NS_PER_S
enum {
	CHECK_INTERVAL_US = 500000 /* a signal cuts it short */
};

struct server {
	struct cli *cli;
	struct ref_name ref;
	char *path;	     /* of the NBD socket; absolute */
	uint64_t timeout_ns; /* from --timeout, or 0 */
	/* Once the disk is held, one of these two is set. */
	char *attachment;
	struct disk_reader *reader;
	struct nbdkit nbdkit;
};

static _Atomic uint64_t stop_asked_ns;

/* The first signal asks for an orderly stop. A later one ends blkctl at once, as in any other command. */
static void on_stop_signal(int number)
{
	if (!stop_asked_ns) {
		stop_asked_ns = clock_now_ns();
	} else if (clock_now_ns() - stop_asked_ns > REPEAT_NS) {
		teardown_install(0);
		raise(number);
	}
}

static void catch_signals(void)
{
	const struct sigaction action = { .sa_handler = on_stop_signal, .sa_flags = SA_RESTART };

	sigaction(SIGINT, &action, NULL);
	sigaction(SIGTERM, &action, NULL);
	/* nohup ignores it, and that stays so. */
	if (signal(SIGHUP, SIG_IGN) != SIG_IGN)
		sigaction(SIGHUP, &action, NULL);
	signal(SIGPIPE, SIG_IGN);
	/* From here on, --timeout bounds each wait for the daemon, and not the whole command. */
	alarm(0);
}

static int attach(struct server *server)
{
	struct cli *cli = server->cli;
	AUTO_JSON json_t *reply = NULL;
	/* If the store is down, this is the call that waits, while one Ctrl-C can still end it. */
	int rc = client_call(cli->client, "GET", NULL, NULL, &cli->err, "/v1/volumes/%s", server->ref.volume);

	if (rc < 0)
		return rc;
	catch_signals();
	rc = client_call(cli->client, "PUT", json_pack("{s:b, s:b}", "exclusive", true, "hot_set", false),
			 &reply, &cli->err, "/v1/volumes/%s/attachment", server->ref.volume);
	if (rc == 0)
		server->attachment = str_dup(reply_text(reply, "path"));
	/* The name of an exclusive socket is random, so one that is here is the daemon's. */
	if (rc == 0 && cli_is_remote(cli) && access(server->attachment, F_OK) < 0)
		rc = err_set(&cli->err, -EREMOTE,
			     "writing needs the disk's socket, which is on the host of %s",
			     client_socket_path(cli->client));
	if (rc == -EBUSY || rc == -EKEYREVOKED || rc == -EREMOTE || rc == -EHOSTDOWN)
		return err_prefix(&cli->err, "can serve %s only with --read-only", server->ref.volume);
	return rc;
}

static int hold_disk(struct server *server)
{
	struct cli *cli = server->cli;
	int rc;

	if (!*server->ref.snapshot && !cli_has(cli, "read_only"))
		return attach(server);
	rc = disk_reader_open(cli->client, &server->ref, &server->reader, &cli->err);
	catch_signals();
	return rc;
}

struct parameters {
	VEC(char *) list;
};

static void add_parameter(struct parameters *parameters, const char *key, const char *value)
{
	if (value)
		vec_push(&parameters->list, str_format("%s=%s", key, value));
}

static int start_nbdkit(struct server *server)
{
	const struct disk_instant *instant = server->reader ? disk_reader_instant(server->reader) : NULL;
	AUTO_FREE char *size = instant ? str_format("%" PRIu64, instant->size_bytes) : NULL;
	struct parameters parameters = { 0 };
	struct cli *cli = server->cli;
	int rc;

	add_parameter(&parameters, cli_is_remote(cli) ? "url" : "socket", client_socket_path(cli->client));
	add_parameter(&parameters, "tls-ca", cli_global(cli, "tls_ca"));
	add_parameter(&parameters, "tls-name", cli_global(cli, "tls_name"));
	add_parameter(&parameters, "ref", ref_text(&server->ref).text);
	add_parameter(&parameters, "attachment", server->attachment);
	add_parameter(&parameters, "instant", instant ? instant->id : NULL);
	add_parameter(&parameters, "etag", instant ? instant->etag : NULL);
	add_parameter(&parameters, "size", size);
	vec_push(&parameters.list, NULL);
	if (cli->token)
		setenv(BACKEND_TOKEN_VARIABLE, cli->token, 1);
	rc = nbdkit_start(&server->nbdkit, server->path, (const char *const *)parameters.list.items,
			  &cli->err);
	for (size_t i = 0; i < parameters.list.len; i++)
		free(parameters.list.items[i]);
	free(parameters.list.items);
	return rc;
}

static void announce(const struct server *server)
{
	AUTO_BUF struct buf uri = { 0 };
	AUTO_JSON json_t *result = NULL;

	buf_printf(&uri, "nbd+unix:///?socket=");
	percent_encode(&uri, server->path, "/");
	result = json_pack("{s:s, s:s, s:b}", "ref", ref_text(&server->ref).text, "uri", (char *)uri.data,
			   "read_only", server->reader != NULL);
	if (server->cli->json)
		print_json(result);
	else
		print_line("%s", (char *)uri.data);
	fflush(stdout);
}

/* Fails with -ESTALE if the disk is no longer held. Asking also keeps an instant from ending. */
static int check_disk(const struct server *server, struct err *err)
{
	client_set_timeout(server->cli->client, CHECK_TIMEOUT_NS);
	return server->reader ? disk_reader_check(server->reader, err)
			      : attachment_check(server->cli->client, &server->ref, server->attachment, err);
}

/* Returns 0 when a signal asks for a stop. */
static int watch(struct server *server)
{
	uint64_t away_ns_max = server->timeout_ns ? server->timeout_ns : AWAY_NS_DEFAULT;
	uint64_t answered_ns = clock_now_ns();
	struct err *err = &server->cli->err;

	for (; !stop_asked_ns; usleep(CHECK_INTERVAL_US)) {
		int rc = check_disk(server, err);

		if (rc == -ESTALE)
			return rc;
		if (rc == 0)
			answered_ns = clock_now_ns();
		else if (clock_now_ns() - answered_ns > away_ns_max)
			return err_prefix(err, "gave up after %s", duration_text(away_ns_max).text);
		rc = nbdkit_check_running(&server->nbdkit, err);
		/* A supervisor may have sent its signal to both processes. */
		if (rc < 0 && !stop_asked_ns)
			return rc;
	}
	return 0;
}

/* The path keeps this from ending an attachment that somebody else has made since. */
static int detach(const struct server *server, struct err *err)
{
	AUTO_BUF struct buf route = { 0 };
	int rc;

	buf_printf(&route, "/v1/volumes/%s/attachment", server->ref.volume);
	client_add_query(&route, "path", server->attachment);
	client_set_timeout(server->cli->client, server->timeout_ns);
	rc = client_call(server->cli->client, "DELETE", NULL, NULL, err, "%s", (char *)route.data);
	if (rc == 0 || rc == -ESTALE)
		return rc;
	return err_prefix(err, "the last writes may not be in the store; finish with `blkctl detach %s`",
			  server->ref.volume);
}

/* Returns the result of the whole command. */
static int release_disk(struct server *server, int result)
{
	struct err err;

	client_set_timeout(server->cli->client, CHECK_TIMEOUT_NS);
	disk_reader_close(server->reader);
	if (!server->attachment || detach(server, &err) == 0)
		return result;
	if (result < 0)
		print_notice("%s", server->cli->err.text);
	server->cli->err = err;
	return err.code;
}

int run_nbd(struct cli *cli)
{
	const char *given = reply_text(cli->options, "path");
	AUTO_FREE char *work_dir = *given == '/' ? NULL : getcwd(NULL, 0);
	struct server server = { cli, cli_ref(cli, 0), .timeout_ns = cli_timeout_ns(cli) };
	int rc;

	if (!*given)
		cli_misuse(cli, "nbd needs --path, such as --path disk.sock");
	server.path = work_dir ? str_format("%s/%s", work_dir, given) : str_dup(given);
	rc = listen_try_path(server.path, "--path", &cli->err);
	if (rc >= 0)
		rc = nbdkit_check_installed(&cli->err);
	if (rc == 0)
		rc = hold_disk(&server);
	if (rc == 0)
		rc = start_nbdkit(&server);
	if (rc == 0) {
		announce(&server);
		rc = watch(&server);
	}
	nbdkit_stop(&server.nbdkit);
	rc = release_disk(&server, rc);
	free(server.attachment);
	free(server.path);
	return rc;
}
