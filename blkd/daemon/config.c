/* Reads the command line and then the file, fills in the defaults, and checks the combination. */
#include "blkd/daemon/config.h"

#include <ctype.h>
#include <string.h>
#include <unistd.h>

#include "base/diag.h"
#include "blkd/api/peer_url.h"
#include "blkd/daemon/options.h"
#include "blkd/daemon/queue_threads.h"
#include "cache/devices.h"
#include "client/control.h"
#include "client/names.h"
#include "client/node_url.h"

/*
 * The last value of a repeated option wins, so that a wrapper script's options can be overridden. Warn all
 * the same, since the user may have expected both values to apply.
 */
static void warn_of_override(struct config *config, const struct option_spec *option, const char *before,
			     const char *value)
{
	if (!before || strcmp(before, value) == 0 || option_repeats(option))
		return;
	vec_push(&config->warnings,
		 str_format("--%s takes one value but is given again, so \"%s\" replaces \"%s\"",
			    option->name, value, before));
}

/* For each option that it finds, sets the bit in *given whose number is the option's index. */
static int read_arguments(struct config *config, char **argv, const char *work_dir, uint64_t *given,
			  struct err *err)
{
	const char *values[64] = { 0 }; /* the latest value of each option */
	struct option_parser parser = { DIALECT_BLKD, argv, { daemon_options } };
	int rc;

	while ((rc = option_next(&parser, err)) > 0) {
		const struct option_spec *option = parser.option;
		const char *value = parser.value ? parser.value : "true";

		if (!option)
			return err_set(err, -EINVAL,
				       "unexpected argument \"%.64s\"; `blkd --help` lists the options",
				       value);
		if (daemon_option_set(option, value, work_dir, config, err) < 0)
			return err_prefix(err, "--%s", option->name);
		warn_of_override(config, option, values[option - daemon_options], value);
		values[option - daemon_options] = value;
		*given |= UINT64_C(1) << (option - daemon_options);
	}
	return rc;
}

static char *host_node_name(void)
{
	char name[NAME_SIZE] = "";

	gethostname(name, sizeof(name) - 1);
	return str_dup(name_check(name, "node", NULL) == 0 ? name : "node");
}

/* A data directory is bound to its store's URL, so two spellings of one place must compare equal. */
static void normalise_url(char *url)
{
	char *place = strstr(url, "://");
	size_t len = strlen(url);

	if (!place)
		return;
	for (char *c = url; c < place; c++)
		*c = (char)tolower((unsigned char)*c);
	while (url + len > place + 4 && url[len - 1] == '/')
		url[--len] = '\0';
}

/* Named after the control socket, so that daemons whose sockets share a folder do not collide. */
static char *default_socket_dir(const char *socket)
{
	size_t len = strlen(socket), suffix_len = strlen(".sock");

	if (len > suffix_len && strcmp(socket + len - suffix_len, ".sock") == 0)
		len -= suffix_len;
	return str_format("%.*s.d", (int)len, socket);
}

static int fill_defaults(struct config *config, const char *work_dir, struct err *err)
{
	AUTO_FREE char *socket = config->socket ? NULL : control_default_socket();

	if (!config->data_dir)
		config->data_dir = geteuid() == 0 ? str_dup("/var/lib/blkd")
						  : control_user_dir("XDG_DATA_HOME", ".local/share");
	if (socket)
		config->socket = *socket == '/' ? str_dup(socket) : str_format("%s/%s", work_dir, socket);
	if (!config->socket_dir)
		config->socket_dir = default_socket_dir(config->socket);
	if (!config->node)
		config->node = host_node_name();
	if (config->store_url)
		normalise_url(config->store_url);
	/* --check reports this among its findings. */
	if (!config->check && control_check_socket_path(config->socket, err) < 0)
		return -EINVAL;
	return name_check(config->node, "node", err);
}

static int settle_own_url(struct config *config, struct err *err)
{
	if (!config->advertise && config->listen)
		config->advertise = peer_url_of_listen(config->listen, config->tls_cert != NULL);
	if (!config->advertise)
		return 0;
	if (!config->listen)
		return err_set(err, -EINVAL, "--advertise has no effect without --listen");
	normalise_url(config->advertise);
	return peer_url_check(config->advertise, err) < 0 ? err_prefix(err, "--advertise") : 0;
}

static int check_store_peers(const struct config *config, struct err *err)
{
	if (config->listen && !config->advertise)
		return err_set(
			err, -EINVAL,
			"--peer store needs --advertise URL, as --listen %.100s does not say where other "
			"nodes reach this one",
			config->listen);
	if (config->tls_cert && !config->tls_ca && !config->tls_name)
		return err_set(
			err, -EINVAL,
			"--peer store needs --tls-ca or --tls-name, or else any web server that a record "
			"in the store names would be sent the token");
	return 0;
}

static int check_peers(struct config *config, struct err *err)
{
	if (settle_own_url(config, err) < 0 ||
	    node_access_check(&(struct node_access){ .tls_name = config->tls_name }, err) < 0)
		return -EINVAL;
	if (config->peer_timeout_ns < NS_PER_MS || config->peer_timeout_ns > 20 * NS_PER_S)
		return err_set(err, -EINVAL, "--peer-timeout must be from 1ms to 20s");
	for (size_t i = 0; i < config->peers.list.len; i++) {
		if (peer_value_check(config->peers.list.items[i], err) < 0)
			return err_prefix(err, "--peer");
		if (peer_source_of(config->peers.list.items[i]) == PEER_STORE &&
		    check_store_peers(config, err) < 0)
			return -EINVAL;
	}
	if (config->peers.list.len && !config->peer_token_file && !config->token_file)
		return err_set(err, -EINVAL, "--peer needs --peer-token-file or --token-file");
	return 0;
}

static int check_tcp_options(struct config *config, struct err *err)
{
	if (config->listen && !config->token_file)
		return err_set(err, -EINVAL,
			       "--listen needs --token-file; make one with `openssl rand -hex 32`");
	if (!config->tls_cert != !config->tls_key)
		return err_set(err, -EINVAL, "--tls-cert and --tls-key go together; give both");
	if (!config->listen && (config->tls_cert || config->read_token_file))
		return err_set(err, -EINVAL, "--%s has no effect without --listen",
			       config->tls_cert ? "tls-cert" : "read-token-file");
	return check_peers(config, err);
}

static int check_device_count(const struct config *config, struct err *err)
{
	if (config->cache_devices.list.len > DEVICES_MAX)
		return err_set(err, -EINVAL,
			       "--cache-device can be given %d times at most; join some devices with LVM",
			       DEVICES_MAX);
	return 0;
}

int config_load(struct config *config, int argc, char **argv, struct err *err)
{
	AUTO_FREE char *work_dir = getcwd(NULL, 0);
	const char *base_dir = work_dir ? work_dir : ".";
	uint64_t given = 0;
	int rc;

	*config = (struct config){ .checkpoint_interval_ns = 10 * NS_PER_S,
				   .gc_grace_ns = 600 * NS_PER_S,
				   .io_threads = io_threads_default(),
				   .stop_timeout_ns = 20 * NS_PER_S,
				   .peer_timeout_ns = NS_PER_S,
				   .log_level = DIAG_INFO };
	rc = read_arguments(config, argv + MIN(argc, 1), base_dir, &given, err);
	if (rc < 0 || config->help || config->version || config->capabilities)
		return rc;
	if (config->json && !config->check)
		return err_set(err, -EINVAL, "--json is for --check; for the daemon's log, use --log-json");
	if (config->file)
		rc = config_read_file(config, given, err);
	if (rc == 0)
		rc = fill_defaults(config, base_dir, err);
	if (rc == 0)
		rc = check_device_count(config, err);
	return rc < 0 ? rc : check_tcp_options(config, err);
}
