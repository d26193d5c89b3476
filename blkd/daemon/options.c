/* Each option names its member of struct config. Keep the table in step with docs/man/blkd.8.scd. */
#include "blkd/daemon/options.h"

#include <string.h>

#define OPTION(name, kind, member, ...)                                                     \
	{                                                                                   \
		name, OPTION_##kind, .offset = offsetof(struct config, member), __VA_ARGS__ \
	}

const struct option_spec daemon_options[] = {
	OPTION("config", PATH, file, "FILE", "read options from this INI file"),
	OPTION("data-dir", PATH, data_dir, "DIR",
	       "where the write log, the read cache and RocksDB are kept\n"
	       "(default: /var/lib/blkd for root, else $XDG_DATA_HOME/blkd)"),
	OPTION("store", TEXT, store_url, "URL",
	       "the object store, as file:///DIR or s3://BUCKET/PREFIX\n"
	       "(default: a folder in the data directory)"),
	OPTION("socket", PATH, socket, "PATH",
	       "the unix socket of the control API\n"
	       "(default: $BLKD_SOCKET, else in the runtime directory)"),
	OPTION("socket-dir", PATH, socket_dir, "DIR",
	       "the folder for disks' sockets (default: beside the control socket)"),
	OPTION("node", TEXT, node, "NAME", "this node's name (default: the host name)"),
	OPTION("zone", TEXT, zone, "NAME", "this node's zone, for peers and `blkctl place`"),
	OPTION("region", TEXT, region, "NAME", "this node's region, for `blkctl place`"),
	OPTION("cache-size", SIZE, cache_bytes, "SIZE",
	       "the size of the file that holds the log and the read cache\n"
	       "(default: its present size, or up to 10G for a new file)",
	       CACHE_BYTES_MIN),
	OPTION("cache-device", PATHS, cache_devices, "PATH",
	       "add a blank block device or file to the read cache; repeatable"),
	OPTION("memory", SIZE, memory_bytes, "SIZE",
	       "the limit on the heap (default: depends on the RAM and the cgroup)", MIB),
	OPTION("map-memory", SIZE, map_memory_bytes, "SIZE",
	       "the part of --memory for the maps that locate blocks\n"
	       "(default: what the other parts leave)",
	       MIB),
	OPTION("hot-size", SIZE, hot_bytes, "SIZE",
	       "the most start-up data to prefetch for a disk (default: 256M; up to 512M)", 4 * KIB),
	OPTION("checkpoint-interval", TIME, checkpoint_interval_ns, "TIME",
	       "how often changed volumes are uploaded (default: 10s; 0: on demand)"),
	OPTION("stop-timeout", TIME, stop_timeout_ns, "TIME",
	       "how long a stop may spend on its last checkpoint (default: 20s)"),
	OPTION("gc-interval", TIME, gc_interval_ns, "TIME",
	       "how often to delete unused data from the store (default: 0, on demand)"),
	OPTION("gc-grace", TIME, gc_grace_ns, "TIME",
	       "garbage collection spares objects younger than this (default: 10m)"),
	OPTION("io-engine", CHOICE, io_engine, "auto|uring|aio",
	       "how the cache file is read and written (default: auto)"),
	OPTION("io-threads", COUNT, io_threads, "N",
	       "how many threads serve guests' requests\n"
	       "(default: 1 on up to 3 cores, else a quarter of them, from 2 to 16)",
	       1, 64),
	OPTION("direct", FLAG, direct, NULL, "bypass the page cache with O_DIRECT"),
	OPTION("key-file", PATHS, key_files, "FILE",
	       "encrypt the store with this key; repeat it to add older keys"),
	OPTION("instance-metadata", FLAG, instance_metadata, NULL,
	       "ask the cloud's metadata service for credentials"),
	OPTION("read-only", FLAG, read_only, NULL,
	       "only read the store, and refuse commands that change anything"),
	OPTION("listen", TEXT, listen, "HOST:PORT", "serve the API over TCP too"),
	OPTION("token-file", PATH, token_file, "FILE", "the file with the token that TCP clients must send"),
	OPTION("read-token-file", PATH, read_token_file, "FILE",
	       "the file with a second token, which allows no changes or exports"),
	OPTION("tenants", PATH, tenants_file, "FILE",
	       "an INI file of tenants, each with a socket or a token that reaches\n"
	       "only its own names; read again on SIGHUP"),
	OPTION("tls-cert", PATH, tls_cert, "FILE", "the certificate chain for --listen, in PEM"),
	OPTION("tls-key", PATH, tls_key, "FILE", "the certificate's private key, in PEM"),
	OPTION("tls-ca", PATH, tls_ca, "FILE", "the authority that signs the nodes' certificates"),
	OPTION("tls-name", TEXT, tls_name, "NAME", "the name that the peers' certificate has"),
	OPTION("peer", TEXTS, peers, "URL", "a node to ask for blocks; or dns+URL, or store; repeatable"),
	OPTION("advertise", TEXT, advertise, "URL", "where peers reach this node (default: from --listen)"),
	OPTION("peer-token-file", PATH, peer_token_file, "FILE",
	       "the file with the token to send to peers (default: --token-file)"),
	OPTION("peer-timeout", TIME, peer_timeout_ns, "TIME",
	       "how long a peer may take to answer from its cache (default: 1s)"),
	OPTION("copy-to", TEXTS, copy_urls, "URL", "let TCP clients copy volumes to this store; repeatable"),
	OPTION("no-seccomp", FLAG, no_seccomp, NULL, "do not restrict the daemon's system calls"),
	OPTION("log-level", CHOICE, log_level, "debug|info|warning|error",
	       "log messages of this level and above (default: info)"),
	OPTION("log-json", FLAG, log_json, NULL, "log each message as a line of JSON"),
	OPTION("check", FLAG, check, NULL, "test this host and the store, say what to change, and exit"),
	OPTION("json", FLAG, json, NULL, "print the findings of --check as JSON"),
	OPTION("print-capabilities", FLAG, capabilities, NULL,
	       "print the type of this vhost-user back end, as JSON"),
	OPTION("version", FLAG, version, NULL, "print the version"),
	OPTION("help", FLAG, help, NULL, "print this help"),
	{ 0 },
};

_Static_assert(ARRAY_LEN(daemon_options) <= 64, "each option has a bit in a uint64_t");

char *config_absolute_path(const char *text, const char *base_dir)
{
	const char *home = getenv("HOME");

	if (home && str_starts(text, "~/"))
		return str_format("%s%s", home, text + 1);
	return *text == '/' ? str_dup(text)
			    : str_format("%s/%s", strcmp(base_dir, "/") ? base_dir : "", text);
}

int daemon_option_set(const struct option_spec *option, const char *text, const char *base_dir,
		      struct config *config, struct err *err)
{
	void *member = (char *)config + option->offset;

	if (!*text)
		return err_set(err, -EINVAL, "the value is empty");
	switch (option->kind) {
	case OPTION_PATHS:
		vec_push(&((struct paths *)member)->list, config_absolute_path(text, base_dir));
		break;
	case OPTION_TEXTS:
		vec_push(&((struct paths *)member)->list, str_dup(text));
		break;
	case OPTION_TEXT:
	case OPTION_PATH:
		free(*(char **)member);
		*(char **)member =
			option->kind == OPTION_PATH ? config_absolute_path(text, base_dir) : str_dup(text);
		break;
	default:
		return option_parse_value(option, text, member, err);
	}
	return 0;
}

void config_print_help(void)
{
	fputs("Usage: blkd [OPTION]...\n"
	      "Serves disks to virtual machines over vhost-user, from a local cache above an object "
	      "store.\n\n",
	      stdout);
	help_print_options(daemon_options);
	fputs("\nSizes are binary (512M, 1.5T); times are like 500ms, 10s, 2h.\n"
	      "S3 settings come from AWS_ENDPOINT_URL, AWS_REGION, AWS_ACCESS_KEY_ID and the like. See "
	      "blkd(8).\n",
	      stdout);
}
