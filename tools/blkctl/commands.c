/* Every command and option. Parsing, --help and shell completion all read these tables. */
#include "tools/blkctl/run.h"

#define OPTIONS(...) ((const struct option_spec[]){ __VA_ARGS__, { 0 } })
#define OPTION(name, kind, field, value_name, help)             \
	{                                                       \
		name, OPTION_##kind, field, 0, value_name, help \
	}
#define FLAG(name, field, help) OPTION(name, FLAG, field, NULL, help)

#define LABEL OPTION("label", LABELS, "labels", "KEY=VALUE", "add a label; may be repeated")
#define EXPIRES                                               \
	OPTION("expires", TIME, "expires_in_seconds", "TIME", \
	       "remove the volume and its snapshots after this long; 0 means never")
#define WAIT FLAG("wait", "wait", "wait until the result is durable in the store")
#define PARTITION                                    \
	OPTION("partition", COUNT, "partition", "N", \
	       "the partition to read (default: the one with the root filesystem)")
#define SOCKET_ACCESS                                                          \
	OPTION("mode", TEXT, "mode", "OCTAL",                                  \
	       "a socket's permissions (default 0600, or 0660 with --group)"), \
		OPTION("group", TEXT, "group", "GROUP", "a socket's group, by name or number")
#define SETTINGS                                                                              \
	OPTION("durability", CHOICE, "durability", "local|store",                             \
	       "what a guest's FLUSH waits for: the local disk, or the store"),               \
		OPTION("key", TEXT, "key_id", "ID",                                           \
		       "encrypt new data with this key; `blkctl status` lists the keys"),     \
		OPTION("dedup", CHOICE, "dedup", "on|off",                                    \
		       "whether it shares equal blocks within its lineage (default on)"),     \
		LABEL, EXPIRES,                                                               \
		OPTION("snapshot-every", TIME, "snapshot_every_seconds", "TIME",              \
		       "take a snapshot this often while the volume changes; 0 means never"), \
		OPTION("snapshot-keep", COUNT, "snapshot_keep", "N", "how many automatic snapshots to keep")

#define RANKING                                                                 \
	OPTION("zone", TEXT, "zone", "NAME", "prefer nodes in this zone"),      \
		OPTION("region", TEXT, "region", "NAME",                        \
		       "prefer nodes in this region, after those in the zone"), \
		OPTION("patience", TIME, "patience", "TIME",                    \
		       "skip a node that has not answered after this long (default 2s)")

const struct option_spec global_options[] = {
	OPTION("socket", TEXT, "socket", "PATH",
	       "the daemon's socket (default: $BLKD_SOCKET, or else blkd's default)"),
	OPTION("url", TEXT, "url", "URL", "a node to talk to instead, such as https://HOST:7070"),
	OPTION("token-file", TEXT, "token_file", "FILE",
	       "the token for --url, or for the nodes of place and extender"),
	OPTION("tls-ca", TEXT, "tls_ca", "FILE", "trust only this authority for the nodes' certificates"),
	OPTION("tls-name", TEXT, "tls_name", "NAME",
	       "the name that the nodes' certificate has (default: the URL's host)"),
	OPTION("store", TEXT, "store", "URL",
	       "read this store without a running daemon; nothing is written to it"),
	OPTION("key-file", TEXTS, "key_files", "FILE",
	       "with --store: an encryption key of that store; may be repeated"),
	FLAG("instance-metadata", "instance_metadata",
	     "with --store: ask the cloud's metadata service for credentials"),
	FLAG("json", "json", "print the result as JSON"),
	OPTION("timeout", TIME, "timeout", "TIME", "give up after this long (default 0, which means never)"),
	FLAG("version", "version", "print the version"),
	FLAG("help", "help", "print this help"),
	{ 0 },
};

const struct command commands[] = {
	{ "status", "", 0, 0, "Show the node, its store, its cache and the data not yet in the store",
	  run_status, OPTIONS(FLAG("wait", "wait", "wait up to 30s for a daemon that is just starting")) },
	{ "create", "VOLUME --size SIZE", 1, 1, "Make an empty disk", run_create,
	  OPTIONS(OPTION("size", SIZE, "size_bytes", "SIZE", "the disk's size, such as 10G; at most 64T"),
		  SETTINGS) },
	{ "import", "VOLUME SOURCE", 2, 2,
	  "Make a disk from a disk image, a container image, a folder or a tar file", run_import,
	  OPTIONS(OPTION("size", SIZE, "size_bytes", "SIZE",
			 "the disk's size (default: a disk image's own, or else room to work)"),
		  OPTION("format", CHOICE, "format", "raw|qcow2|vmdk|vhdx|tar",
			 "the format of SOURCE (default: recognised from its content)"),
		  OPTION("image", TEXT, "image", "NAME",
			 "which container image to take, if SOURCE has several"),
		  OPTION("base", TEXT, "base", "REF", "upload only the blocks that this disk lacks"),
		  SETTINGS) },
	{ "export", "REF FILE", 2, 2, "Write a disk, as it is now, to a sparse image (- writes stdout)",
	  run_export,
	  OPTIONS(OPTION("format", CHOICE, "format", "raw|qcow2",
			 "the format to write (default: raw, unless FILE ends in .qcow2)")) },
	{ "attach", "REF", 1, 1, "Serve a disk over vhost-user, and print the path of its socket", run_attach,
	  OPTIONS(OPTION("path", TEXT, "path", "SOCKET",
			 "where to make the disk's socket (default: in blkd's --socket-dir)"),
		  FLAG("read-only", "read_only",
		       "refuse writes; this works even if another node owns the volume"),
		  FLAG("force", "force",
		       "take the volume from the node that owns it (fence that node),\n"
		       "and continue from the last checkpoint"),
		  FLAG("incoming", "incoming",
		       "listen at once, and serve when the volume is handed to this node"),
		  OPTION("if-epoch", COUNT, "if_epoch", "N",
			 "attach only if the volume's epoch, as `info` shows it, is still N"),
		  SOCKET_ACCESS) },
	{ "nbd", "REF --path SOCKET", 1, 1, "Serve a disk over NBD, until stopped", run_nbd,
	  OPTIONS(OPTION("path", TEXT, "path", "SOCKET", "where to make the NBD socket"),
		  FLAG("read-only", "read_only",
		       "refuse writes; this works even if the volume is attached, here or elsewhere")) },
	{ "detach", "REF", 1, 1, "Stop serving a disk, checkpoint it and give up its ownership", run_detach,
	  NULL },
	{ "handover", "VOLUME --to NODE", 1, 1,
	  "Hand a disk to another node when its guest stops running here", run_handover,
	  OPTIONS(OPTION("to", TEXT, "to", "NODE",
			 "the name or id of the node, which has run `attach --incoming`")) },
	{ "checkpoint", "VOLUME", 1, 1, "Wait until the store holds every write so far", run_checkpoint,
	  NULL },
	{ "snapshot", "VOLUME@NAME...", 1, SIZE_MAX,
	  "Take snapshots of one or more volumes, all at the same instant", run_snapshot,
	  OPTIONS(WAIT, LABEL) },
	{ "fork", "REF [NAME...]", 1, SIZE_MAX, "Make writable copies, and print their names", run_fork,
	  OPTIONS(OPTION("count", COUNT, "count", "N", "make this many forks, with generated names"), WAIT,
		  OPTION("request-id", TEXT, "request_id", "ID",
			 "make retries safe: the same ID returns the same forks"),
		  FLAG("ephemeral", "ephemeral",
		       "keep the forks on this node only; their data is uploaded only if\n"
		       "they are snapshotted, checkpointed or drained, or the log fills up"),
		  LABEL, EXPIRES) },
	{ "rollback", "VOLUME@NAME", 1, 1, "Return a volume to a snapshot, keeping the later snapshots",
	  run_rollback, NULL },
	{ "resize", "VOLUME SIZE", 2, 2, "Grow a disk, even while a guest is using it", run_resize, NULL },
	{ "rm", "REF...", 0, SIZE_MAX, "Remove volumes or snapshots; their forks are not affected", run_rm,
	  OPTIONS(FLAG("force", "force", "disconnect guests, and drop data that is not yet in the store"),
		  FLAG("recursive", "recursive", "remove a volume's snapshots too"),
		  OPTION("label", TEXTS, "label", "KEY=VALUE",
			 "in place of REFs: remove every volume that has this label"),
		  OPTION("prefix", TEXT, "prefix", "TEXT",
			 "with --label: only names that start with this text"),
		  FLAG("dry-run", "dry_run", "with --label: list the volumes, and remove nothing")) },
	{ "list", "[VOLUME]", 0, 1, "List the volumes, or one volume's snapshots", run_list,
	  OPTIONS(FLAG("all", "all", "list each volume's snapshots too"),
		  OPTION("prefix", TEXT, "prefix", "TEXT", "list only names that start with this text"),
		  OPTION("label", TEXT, "label", "KEY[=VALUE]", "list only items that have this label"),
		  OPTION("owner", TEXT, "owner", "NODE",
			 "list only volumes that the node with this name or id owns"),
		  FLAG("local", "local", "list only what this node holds, without asking the store"),
		  OPTION("limit", COUNT, "limit", "N", "list at most this many items"),
		  OPTION("after", TEXT, "after", "NAME", "start after this name")) },
	{ "info", "REF", 1, 1, "Show one volume or snapshot", run_info, NULL },
	{ "tree", "[REF]", 0, 1, "Draw the tree of forks and snapshots, with own and shared bytes", run_tree,
	  NULL },
	{ "extents", "REF", 1, 1, "List a disk's ranges, and where the data of each is kept", run_extents,
	  OPTIONS(OPTION("offset", SIZE, "offset_bytes", "SIZE", "start at this offset of the disk"),
		  OPTION("length", SIZE, "length_bytes", "SIZE", "cover this much of the disk"),
		  OPTION("tier", CHOICE, "tier", "log|cache|store|zero|damaged",
			 "list only the ranges in this tier"),
		  FLAG("map", "map", "draw a picture of the disk's tiers instead of a list")) },
	{ "diff", "REF REF", 2, 2, "List the ranges, or the files, in which two disks differ", run_diff,
	  OPTIONS(FLAG("files", "files", "list the paths that were added (A), modified (M) or deleted (D)"),
		  PARTITION) },
	{ "ls", "REF:PATH", 1, 1, "List a folder of a disk's filesystem", run_ls,
	  OPTIONS(FLAG("long", "long", "show each file's mode, owner, size and time"),
		  FLAG("recursive", "recursive", "list the folders within it too"), PARTITION) },
	{ "cat", "REF:PATH", 1, 1, "Print a file of a disk's filesystem", run_cat, OPTIONS(PARTITION) },
	{ "cp", "REF:PATH DEST", 2, 2, "Copy a file or a folder out of a disk's filesystem", run_cp,
	  OPTIONS(PARTITION) },
	{ "usage", "", 0, 0, "Show how much of the store's space each volume uses", run_usage,
	  OPTIONS(OPTION("label", TEXT, "label", "KEY[=VALUE]",
			 "show a sum for each value of this label; with a VALUE, its volumes"),
		  OPTION("sort", CHOICE, "sort", "name|cost",
			 "the order of the rows; the cost is the OWN space (default name)")) },
	{ "pack", "KEY", 1, 1, "List and check the frames of one pack (a data object in the store)", run_pack,
	  OPTIONS(FLAG("users", "users",
		       "show which volume uses each frame; this reads every volume's maps")) },
	{ "verify", "REF", 1, 1, "Check all the data that a disk has in the store", run_verify, NULL },
	{ "gc", "", 0, 0, "Collect garbage: free and compact space in the store", run_gc,
	  OPTIONS(OPTION("grace", TIME, "grace_seconds", "TIME",
			 "leave objects younger than this alone (default: blkd's --gc-grace)"),
		  FLAG("dry-run", "dry_run", "report what would be freed, and change nothing")) },
	{ "copy", "REF... --to STORE", 0, SIZE_MAX,
	  "Copy volumes and their snapshots to another store, sending what it lacks", run_copy,
	  OPTIONS(OPTION("to", TEXT, "to", "STORE",
			 "the other store: a folder, file:///DIR, or\n"
			 "s3://BUCKET/PREFIX, which may end in ?profile=AWS_PROFILE"),
		  FLAG("all", "all", "copy every volume and sandbox snapshot in the store"),
		  FLAG("follow", "follow", "keep the copies current, until stopped"),
		  OPTION("interval", TIME, "interval_seconds", "TIME",
			 "with --follow: how often to look for changes (default 10s)"),
		  OPTION("key", TEXT, "key_id", "ID",
			 "encrypt the copies with this key; `blkctl status` lists the keys")) },
	{ "warm", "REF", 1, 1, "Fetch a disk's data into this node's read cache", run_warm,
	  OPTIONS(FLAG("hot", "hot", "fetch only the hot set: the blocks that a guest reads at start-up"),
		  FLAG("pin", "pin", "keep the data cached until `blkctl evict`"),
		  OPTION("bandwidth", SIZE, "bandwidth_limit_bytes", "SIZE",
			 "fetch at most this much per second")) },
	{ "evict", "REF", 1, 1, "Unpin a disk, and drop its data from this node's read cache", run_evict,
	  NULL },
	{ "residency", "REF", 1, 1, "Show how much of a disk is cached on this node", run_residency, NULL },
	{ "place", "REF --node URL...", 1, SIZE_MAX, "Rank nodes by how fast a disk would start there",
	  run_place,
	  OPTIONS(OPTION("node", TEXTS, "nodes", "URL", "a node to ask; may be repeated"),
		  OPTION("from", TEXT, "from", "REF",
			 "rank by this REF if the sandbox or volume does not exist yet"),
		  FLAG("attach", "attach",
		       "the volume will be attached for writing, so only its owner will do"),
		  RANKING) },
	{ "extender", "", 0, 0, "Serve the ranking of `place` to Kubernetes' scheduler, until stopped",
	  run_extender,
	  OPTIONS(OPTION("port", COUNT, "port", "N", "listen on this port of 127.0.0.1 (default 7071)"),
		  OPTION("node-url", TEXT, "node_url", "PATTERN",
			 "each node's URL, in which {ip} or {name} is filled in\n"
			 "(default: the node's annotation blkd/url)"),
		  OPTION("kube-api", TEXT, "kube_api", "URL",
			 "the API server, in which to look up nodes that the scheduler only names;\n"
			 "`in-cluster` is that of this pod's own cluster"),
		  OPTION("kube-account", TEXT, "kube_account", "DIR",
			 "the folder with that server's token and ca.crt\n"
			 "(default: the pod's service account)"),
		  RANKING) },
	{ "limit", "VOLUME", 1, 1, "Limit a disk's I/O rate and its use of the log; 0 removes a limit",
	  run_limit,
	  OPTIONS(OPTION("iops", COUNT, "iops_limit", "N", "the most requests per second"),
		  OPTION("bandwidth", SIZE, "bandwidth_limit_bytes", "SIZE", "the most bytes per second"),
		  OPTION("dirty", SIZE, "dirty_limit_bytes", "SIZE",
			 "the most data that may be written but not yet in the store")) },
	{ "set", "VOLUME", 1, 1, "Change a volume's labels, expiry, automatic snapshots, durability or key",
	  run_set,
	  OPTIONS(SETTINGS, OPTION("unlabel", TEXTS, "unlabel", "KEY", "remove a label; may be repeated")) },
	{ "nodes", "", 0, 0, "List the store's nodes", run_nodes, NULL },
	{ "recover", "NODE", 1, 1, "Attach here all that a dead node had attached", run_recover,
	  OPTIONS(OPTION("prefix", TEXT, "prefix", "TEXT", "recover only names that start with this text"),
		  FLAG("force", "force",
		       "do not look for signs of life; if the node is alive, its guests are fenced"),
		  SOCKET_ACCESS) },
	{ "retire", "NODE", 1, 1, "Declare a node dead, releasing its volumes and the data it protected",
	  run_retire, NULL },
	{ "rejoin", "", 0, 0, "Let this retired node join the store again, under a new id", run_rejoin,
	  NULL },
	{ "cordon", "", 0, 0, "Make this node refuse new volumes, and keep serving those that it has",
	  run_cordon, NULL },
	{ "uncordon", "", 0, 0, "Let this node take new volumes again", run_uncordon, NULL },
	{ "drain", "", 0, 0, "Detach, checkpoint and release every volume on this node", run_drain,
	  OPTIONS(FLAG("wait", "wait",
		       "first wait for the guests to leave, and take no new ones meanwhile")) },
	{ "events", "", 0, 0, "Follow what happens on this node, as lines of JSON", run_events,
	  OPTIONS(OPTION("after", TEXT, "after", "ID",
			 "begin after this event, or with 0 at the daemon's start"),
		  FLAG("no-follow", "no_follow", "print the events so far, and exit")) },
	{ "top", "", 0, 0, "Watch the I/O of this node's disks", run_top,
	  OPTIONS(OPTION("interval", TIME, "interval", "TIME", "the time between updates (default 1s)"),
		  OPTION("count", COUNT, "count", "N",
			 "stop after this many updates (default: never on a terminal, else 1)")) },
	{ "completion", "bash|zsh", 1, 1, "Print a completion script for bash or zsh", run_completion, NULL },
	{ 0 },
};
