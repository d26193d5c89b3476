#include "blkd/daemon/options.h"

#include <string.h>

#define OPTION(name, kind, member, ...)                                                     \
	{                                                                                   \
		name, OPTION_##kind, .offset = offsetof(struct config, member), __VA_ARGS__ \
	}

const struct option_spec daemon_options[] = {
	OPTION("config", PATH, file, "FILE", "read options from this INI file"),
	OPTION("data-dir", PATH, data_dir, "DIR", "the log, the read cache and RocksDB"),
	OPTION("store", TEXT, store_url, "URL", "file:///DIR or s3://BUCKET/PREFIX (in the data directory)"),
	OPTION("socket", PATH, socket, "PATH", "the control API ($BLKD_SOCKET, or in the runtime directory)"),
	OPTION("socket-dir", PATH, socket_dir, "DIR", "where disks' sockets go (beside the control socket)"),
	OPTION("node", TEXT, node, "NAME", "this node's name (the host name)"),
	OPTION("zone", TEXT, zone, "NAME", "this node's zone, which placement may prefer"),
	OPTION("region", TEXT, region, "NAME", "its region, likewise"),
	OPTION("cache-size", SIZE, cache_bytes, "SIZE",
	       "log plus read cache (as before; at first, up to 10G)", CACHE_BYTES_MIN),
	OPTION("memory", SIZE, memory_bytes, "SIZE",
	       "the bound on the heap (follows RAM and the cgroup's limit)", MIB),
	OPTION("map-memory", SIZE, map_memory_bytes, "SIZE",
	       "the part of it for extent maps (what the other parts leave)", MIB),
	OPTION("hot-size", SIZE, hot_bytes, "SIZE", "the most that a hot set holds (256M; up to 512M)",
	       4 * KIB),
	OPTION("checkpoint-interval", TIME, checkpoint_interval_ns, "TIME",
	       "how often a changed volume is committed (10s; 0: on demand)"),
	OPTION("stop-timeout", TIME, stop_timeout_ns, "TIME",
	       "how long SIGTERM may spend on a last checkpoint (20s)"),
	OPTION("gc-interval", TIME, gc_interval_ns, "TIME", "how often to collect garbage (0: on demand)"),
	OPTION("gc-grace", TIME, gc_grace_ns, "TIME", "the collector spares younger objects (10m)"),
	OPTION("io-engine", CHOICE, io_engine, "auto|uring|aio", "how the cache file is read and written"),
	OPTION("direct", FLAG, direct, NULL, "bypass the page cache with O_DIRECT"),
	OPTION("key-file", PATHS, key_files, "FILE",
	       "encrypt the store; repeat it to keep reading older keys"),
	OPTION("instance-metadata", FLAG, instance_metadata, NULL,
	       "ask the cloud's metadata service for credentials"),
	OPTION("read-only", FLAG, read_only, NULL, "only look at the store, and write nothing to it"),
	OPTION("listen", TEXT, listen, "HOST:PORT", "serve the API over TCP too"),
	OPTION("token-file", PATH, token_file, "FILE", "the token that TCP clients must send"),
	OPTION("read-token-file", PATH, read_token_file, "FILE", "a second token, which can only look"),
	OPTION("tls-cert", PATH, tls_cert, "FILE", "the certificate chain for --listen, in PEM"),
	OPTION("tls-key", PATH, tls_key, "FILE", "its private key"),
	OPTION("tls-ca", PATH, tls_ca, "FILE", "the authority that signs the nodes' certificates"),
	OPTION("peer", TEXTS, peers, "URL", "another node to ask before the store; repeatable"),
	OPTION("peer-token-file", PATH, peer_token_file, "FILE", "the token to send to peers (--token-file)"),
	OPTION("no-seccomp", FLAG, no_seccomp, NULL, "do not filter system calls"),
	OPTION("log-level", CHOICE, log_level, "debug|info|warning|error", "the least that is logged (info)"),
	OPTION("log-json", FLAG, log_json, NULL, "log one JSON object to a line"),
	OPTION("check", FLAG, check, NULL, "test this host and the store, say what to change, and exit"),
	OPTION("json", FLAG, json, NULL, "print the findings of --check as JSON"),
	OPTION("print-capabilities", FLAG, capabilities, NULL,
	       "print what kind of vhost-user back end this is"),
	OPTION("version", FLAG, version, NULL, "print the version"),
	OPTION("help", FLAG, help, NULL, "print this"),
	{ 0 },
};

_Static_assert(ARRAY_LEN(daemon_options) <= 64, "each option has a bit in a uint64_t");

static char *absolute_path(const char *text, const char *base_dir)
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
		vec_push(&((struct paths *)member)->list, absolute_path(text, base_dir));
		break;
	case OPTION_TEXTS:
		vec_push(&((struct paths *)member)->list, str_dup(text));
		break;
	case OPTION_TEXT:
	case OPTION_PATH:
		free(*(char **)member);
		*(char **)member =
			option->kind == OPTION_PATH ? absolute_path(text, base_dir) : str_dup(text);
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
	fputs("\nS3 settings come from AWS_ENDPOINT_URL, AWS_REGION, AWS_ACCESS_KEY_ID and the like. See "
	      "blkd(8).\n",
	      stdout);
}
