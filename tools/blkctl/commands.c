/* Every command and option. Parsing, --help and shell completion all read these tables. */
#include "tools/blkctl/run.h"

#define OPTIONS(...) ((const struct option_spec[]){ __VA_ARGS__, { 0 } })
#define OPTION(name, kind, field, value_name, help)             \
	{                                                       \
		name, OPTION_##kind, field, 0, value_name, help \
	}
#define FLAG(name, field, help) OPTION(name, FLAG, field, NULL, help)

#define LABEL OPTION("label", LABELS, "labels", "KEY=VALUE", "add a label; repeatable")
#define EXPIRES                                               \
	OPTION("expires", TIME, "expires_in_seconds", "TIME", \
	       "remove it and its snapshots after this long; 0 for never")
#define WAIT FLAG("wait", "wait", "return when durable")
#define SETTINGS                                                                                         \
	OPTION("durability", CHOICE, "durability", "local|store",                                        \
	       "with store, a FLUSH waits for the store"),                                               \
		OPTION("key", TEXT, "key_id", "ID", "seal new data with this one of the daemon's keys"), \
		LABEL, EXPIRES,                                                                          \
		OPTION("snapshot-every", TIME, "snapshot_every_seconds", "TIME",                         \
		       "take snapshots while it changes; 0 for none"),                                   \
		OPTION("snapshot-keep", COUNT, "snapshot_keep", "N", "how many of those to keep")

#define RANKING                                                                                            \
	OPTION("token-file", TEXT, "token_file", "FILE", "the nodes' token; their read-only one will do"), \
		OPTION("tls-ca", TEXT, "tls_ca", "FILE",                                                   \
		       "the authority that signs the nodes' certificates"),                                \
		OPTION("zone", TEXT, "zone", "NAME", "prefer nodes in this zone"),                         \
		OPTION("region", TEXT, "region", "NAME", "and then those in this region"),                 \
		OPTION("patience", TIME, "patience", "TIME", "skip a node that takes longer; 2s")

const struct option_spec global_options[] = {
	OPTION("socket", TEXT, "socket", "PATH",
	       "the daemon's socket; else $BLKD_SOCKET, else blkd's default"),
	OPTION("store", TEXT, "store", "URL", "look at this store with no daemon; nothing is written to it"),
	OPTION("key-file", TEXTS, "key_files", "FILE", "with --store: a key of that store; repeatable"),
	FLAG("instance-metadata", "instance_metadata",
	     "with --store: ask the cloud's metadata service for credentials"),
	FLAG("json", "json", "print the result as JSON"),
	OPTION("timeout", TIME, "timeout", "TIME", "give up after this long; 0 for never, the default"),
	FLAG("version", "version", "print the version"),
	FLAG("help", "help", "print this"),
	{ 0 },
};

const struct command commands[] = {
	{ "status", "", 0, 0, "Show the node, its store, its cache and what is not yet durable", run_status,
	  OPTIONS(FLAG("wait", "wait", "wait up to 30s for a daemon that is just starting")) },
	{ "create", "VOLUME --size SIZE", 1, 1, "Make an empty disk", run_create,
	  OPTIONS(OPTION("size", SIZE, "size_bytes", "SIZE", "such as 10G; up to 64T"), SETTINGS) },
	{ "import", "VOLUME FILE", 2, 2, "Make a disk from an image, a folder or a tar file; - is stdin",
	  run_import,
	  OPTIONS(OPTION("size", SIZE, "size_bytes", "SIZE", "make the disk larger than the image"),
		  OPTION("format", CHOICE, "format", "raw|qcow2|vmdk|vhdx|tar", "else it is told by content"),
		  SETTINGS) },
	{ "export", "REF FILE", 2, 2, "Write one instant of a disk to a sparse image; - is stdout",
	  run_export,
	  OPTIONS(OPTION("format", CHOICE, "format", "raw|qcow2", "raw, unless FILE ends in .qcow2")) },
	{ "attach", "REF", 1, 1, "Serve a disk over vhost-user, and print its socket", run_attach,
	  OPTIONS(OPTION("path", TEXT, "path", "SOCKET", "where to listen"),
		  FLAG("read-only", "read_only", "refuse writes; needs no ownership"),
		  FLAG("force", "force", "fence the node that owns it"),
		  OPTION("if-epoch", COUNT, "if_epoch", "N", "only if this is still the volume's epoch"),
		  OPTION("mode", TEXT, "mode", "OCTAL",
			 "the socket's permissions; 0600, or 0660 with --group"),
		  OPTION("group", TEXT, "group", "GROUP", "the socket's group, by name or number")) },
	{ "detach", "REF", 1, 1, "Stop serving, checkpoint and release", run_detach, NULL },
	{ "checkpoint", "VOLUME", 1, 1, "Wait until the store holds every write so far", run_checkpoint,
	  NULL },
	{ "snapshot", "VOLUME@NAME...", 1, SIZE_MAX, "Take snapshots, all at one instant", run_snapshot,
	  OPTIONS(WAIT, LABEL) },
	{ "fork", "REF [NAME...]", 1, SIZE_MAX, "Make writable copies, and print their names", run_fork,
	  OPTIONS(OPTION("count", COUNT, "count", "N", "this many, with generated names"), WAIT,
		  OPTION("request-id", TEXT, "request_id", "ID",
			 "a retry with the same id yields the same forks"),
		  FLAG("ephemeral", "ephemeral", "store nothing unless snapshotted or short of log space"),
		  LABEL, EXPIRES) },
	{ "rollback", "VOLUME@NAME", 1, 1, "Go back to a snapshot, keeping later ones", run_rollback, NULL },
	{ "resize", "VOLUME SIZE", 2, 2, "Grow a disk, also under a running guest", run_resize, NULL },
	{ "rm", "REF...", 1, SIZE_MAX, "Remove volumes or snapshots; forks are unaffected", run_rm,
	  OPTIONS(FLAG("force", "force", "disconnect guests and drop unsent data"),
		  FLAG("recursive", "recursive", "remove a volume's snapshots too")) },
	{ "list", "[VOLUME]", 0, 1, "List the volumes, or one volume's snapshots", run_list,
	  OPTIONS(FLAG("all", "all", "list each volume's snapshots too"),
		  OPTION("prefix", TEXT, "prefix", "TEXT", "only names that start so"),
		  OPTION("label", TEXT, "label", "KEY[=VALUE]", "only those with this label"),
		  FLAG("local", "local", "only what this node holds; does not ask the store"),
		  OPTION("limit", COUNT, "limit", "N", "at most this many"),
		  OPTION("after", TEXT, "after", "NAME", "start after this name")) },
	{ "info", "REF", 1, 1, "Show one volume or snapshot", run_info, NULL },
	{ "tree", "[REF]", 0, 1, "Draw the lineage, with own and shared bytes", run_tree, NULL },
	{ "extents", "REF", 1, 1, "List ranges with their tier and pack", run_extents,
	  OPTIONS(OPTION("offset", SIZE, "offset_bytes", "SIZE", "start here"),
		  OPTION("length", SIZE, "length_bytes", "SIZE", "look at this much"),
		  OPTION("tier", CHOICE, "tier", "log|cache|store|zero|damaged", "only this tier"),
		  FLAG("map", "map", "draw the disk by tier")) },
	{ "diff", "REF REF", 2, 2, "List the ranges that differ", run_diff, NULL },
	{ "usage", "", 0, 0, "Show the store's space by volume", run_usage, NULL },
	{ "pack", "KEY", 1, 1, "List and check the frames of a pack", run_pack,
	  OPTIONS(FLAG("users", "users", "find who uses each; reads every volume's maps")) },
	{ "verify", "REF", 1, 1, "Check every reachable byte in the store", run_verify, NULL },
	{ "gc", "", 0, 0, "Free and compact store space", run_gc,
	  OPTIONS(OPTION("grace", TIME, "grace_seconds", "TIME",
			 "spare younger objects; else the daemon's --gc-grace"),
		  FLAG("dry-run", "dry_run", "only report")) },
	{ "warm", "REF", 1, 1, "Fill this node's cache with a disk", run_warm,
	  OPTIONS(FLAG("hot", "hot", "only what it reads at start-up"),
		  FLAG("pin", "pin", "keep it cached until evict"),
		  OPTION("bandwidth", SIZE, "bandwidth_limit_bytes", "SIZE",
			 "fetch at most this much a second")) },
	{ "evict", "REF", 1, 1, "Drop a disk's pin and its cached data", run_evict, NULL },
	{ "residency", "REF", 1, 1, "Show how much of a disk this node holds", run_residency, NULL },
	{ "place", "REF --node URL...", 1, SIZE_MAX, "Rank nodes by how fast a disk would start there",
	  run_place, OPTIONS(OPTION("node", TEXTS, "nodes", "URL", "a node to ask; repeatable"), RANKING) },
	{ "extender", "", 0, 0, "Give Kubernetes' scheduler that ranking, until stopped", run_extender,
	  OPTIONS(OPTION("port", COUNT, "port", "N", "on 127.0.0.1; 7071"),
		  OPTION("node-url", TEXT, "node_url", "PATTERN",
			 "with {ip} or {name}; else each node's annotation blkd/url"),
		  RANKING) },
	{ "limit", "VOLUME", 1, 1, "Cap a disk's rate and its share of the log; 0 lifts a cap", run_limit,
	  OPTIONS(OPTION("iops", COUNT, "iops_limit", "N", "requests a second"),
		  OPTION("bandwidth", SIZE, "bandwidth_limit_bytes", "SIZE", "bytes a second"),
		  OPTION("dirty", SIZE, "dirty_limit_bytes", "SIZE",
			 "data in the log that the store lacks")) },
	{ "set", "VOLUME", 1, 1, "Change labels, expiry, automatic snapshots, durability or key", run_set,
	  OPTIONS(SETTINGS, OPTION("unlabel", TEXTS, "unlabel", "KEY", "remove a label; repeatable")) },
	{ "retire", "NODE", 1, 1, "Give up a dead node's volumes and pins", run_retire, NULL },
	{ "rejoin", "", 0, 0, "Let this retired node join the store again, under a new id", run_rejoin,
	  NULL },
	{ "drain", "", 0, 0, "Detach, publish and release every volume on this node", run_drain, NULL },
	{ "top", "", 0, 0, "Watch this node's disks", run_top,
	  OPTIONS(OPTION("interval", TIME, "interval", "TIME", "between views; 1s"),
		  OPTION("count", COUNT, "count", "N", "stop after this many; off a terminal, 1")) },
	{ "completion", "bash|zsh", 1, 1, "Print a script for the shell's completion", run_completion, NULL },
	{ 0 },
};
