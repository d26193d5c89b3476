blkctl(1)

# NAME

blkctl - make, serve, snapshot and fork blkd's disks

# SYNOPSIS

*blkctl* _COMMAND_ [_ARGUMENT_]... [_OPTION_]...

# DESCRIPTION

*blkctl* is a client of *blkd*(8). Results go to stdout, progress and errors to
stderr. Ctrl-C cancels a command.

A _REF_ is _VOLUME_ or _VOLUME@SNAPSHOT_. Names are 1 to 128 letters, digits,
dots, underscores and dashes, starting with a letter or digit. Sizes are binary
(_512M_, _10GiB_, _1.5T_), and a bare number is bytes. Times are like _500ms_,
_10s_, _2h_ or _0_.

A sandbox snapshot of *blkvm*(1) has a _NAME_ among the volumes. _NAME@3_ is
one of a series, and _NAME@3.disk0_ a part, which reads like any snapshot;
_NAME@disk0_ is that of the latest. *list*, *info*, *tree*, *verify*, *warm*,
*evict*, *residency*, *place*, *checkpoint* and *rm* take the whole.

# OPTIONS

Every command takes these, before or after its arguments.

*--socket* _PATH_
	The daemon's socket; else *$BLKD_SOCKET*, else the daemon's default.

*--store* _URL_ [*--key-file* _FILE_]... [*--instance-metadata*]
	Look at a store with no daemon: start a temporary, read-only *blkd*(8)
	with these options. _URL_ may be a folder. *list*, *info*, *tree*,
	*extents*, *diff*, *usage*, *pack*, *verify* and *export* work so. They
	see what has been committed, and write nothing to the store. So nothing
	is pinned either, and they fail if *gc* frees what they are reading.

*--json*
	Print the result as JSON.

*--timeout* _TIME_
	Give up after this long. Without it, a command that needs the store
	waits through an outage. A change that the node has already made is
	still published.

*--version*, *--help*
	Print the version, or a summary of the commands or of one command.

# VOLUMES

*create* _VOLUME_ *--size* _SIZE_ [_SETTING_]...
	Make an empty disk of up to 64T. Repeating it succeeds.

*import* _VOLUME_ _FILE_ [*--size* _SIZE_] [*--format* _FORMAT_] [_SETTING_]...
	Make a disk from a file, a block device or, with _-_, stdin, and return
	when it is durable. Raw, qcow2, vmdk and vhdx images are told
	apart by content, also inside gzip, xz, zstd or bzip2. An image that
	refers to other files is refused. A folder or a tar file becomes an ext4
	filesystem, with owners and modes kept. *--format raw* stores the very
	bytes. Conversions need room in *$TMPDIR*. A failed import leaves no
	volume.

*export* _REF_ _FILE_ [*--format* raw|qcow2]
	Write one instant of a disk, even an attached one, to a sparse file or,
	with _-_, stdout. The format is raw unless _FILE_ ends in _.qcow2_.

*attach* _REF_ [*--path* _SOCKET_] [*--read-only*] [*--force*] [*--if-epoch* _N_] [*--mode* _OCTAL_] [*--group* _GROUP_]
	Serve it on this node, also after restarts, and print the socket's path.
	This is refused while another node has it attached for writing.
	*--force* fences that node and goes on from its last checkpoint;
	*--if-epoch* makes sure that nobody did so first. *--mode* and *--group*
	open the socket to a VMM that runs as another user. Snapshots attach
	read-only.

*detach* _REF_
	Stop serving, checkpoint and release. In an outage the volume stays
	_detaching_, and finishes unaided.

*checkpoint* _VOLUME_
	Return when the store holds every write acknowledged so far.

*resize* _VOLUME_ _SIZE_
	Grow a disk, also under a running guest.

*rm* _REF_... [*--force*] [*--recursive*]
	Remove names; forks are unaffected. *--force* disconnects a guest and
	drops unsent data. *--recursive* removes a volume's snapshots too.

*limit* _VOLUME_ [*--iops* _N_] [*--bandwidth* _SIZE_] [*--dirty* _SIZE_]
	Cap its requests and bytes a second, and its data that is not yet
	durable in the store; print the caps. 0 lifts one.

*set* _VOLUME_ [_SETTING_]... [*--unlabel* _KEY_]...
	Change settings, or remove a label.

# SETTINGS

*--durability* local|store
	With _store_, a guest's FLUSH returns only when the store has the data.

*--key* _ID_
	Seal data from now on with this key. *status* lists the daemon's keys.

*--label* _KEY=VALUE_
	Add a label. Repeatable.

*--expires* _TIME_
	Remove the volume, with its snapshots, after this long; 0 for never.

*--snapshot-every* _TIME_, *--snapshot-keep* _N_
	Take snapshots while it is attached and changing, and keep the last _N_.

# LINEAGES

*snapshot* _VOLUME@NAME_... [*--wait*] [*--label* _KEY=VALUE_]...
	Take snapshots, all at one instant. Returns at once; with *--wait*, when
	they are durable. It warns if the volume expires, as they then go with it.

*fork* _REF_ _NAME_...|*--count* _N_ [*--wait*] [*--request-id* _ID_] [*--ephemeral*] [*--label* _KEY=VALUE_]... [*--expires* _TIME_]
	Make writable copies, and print their names. A retry with the same
	request id yields the same forks. Ephemeral forks write nothing to the
	store unless they are snapshotted or the log runs short.

*rollback* _VOLUME@NAME_
	Go back to a snapshot, keeping later ones. Refused while a guest is
	connected.

# LOOKING

*status* [*--wait*]
	The node, its membership of the store, anything that keeps it from
	committing, its store's health, its cache, its memory, and the bytes not
	yet durable.
	*--wait* waits up to 30s for a daemon that is just starting.

*list* [_VOLUME_] [*--all*] [*--prefix* _TEXT_] [*--label* _KEY_[=_VALUE_]] [*--local*] [*--limit* _N_] [*--after* _NAME_]
	The volumes, or one volume's snapshots; with *--all*, both. *--local*
	lists what this node holds. In an outage any *list* does so, but exits
	with 1.

*info* _REF_
	One volume or snapshot.

*tree* [_REF_]
	The lineage, with the bytes that each member has of its own and shares
	with its parent.

*extents* _REF_ [*--offset* _SIZE_] [*--length* _SIZE_] [*--tier* _TIER_] [*--map*]
	Ranges with their tier (log, cache, store, zero or damaged) and pack.
	*--map* draws them.

*diff* _REF_ _REF_
	The ranges that differ.

*usage*
	Space by volume, as committed. _DATA_ is a disk's data without its holes.
	_OWN_ is what the store holds for that name and its snapshots alone,
	after compression: what *rm* and *gc* would free.

*pack* _KEY_ [*--users*]
	The frames of a pack that *extents* or *verify* has named, or where they
	went if it has been compacted. Each is checked if the daemon has its key,
	and damage makes the exit status 1. *--users* reads every volume's maps,
	and adds how much of each frame is alive, and for whom.

*top* [*--interval* _TIME_] [*--count* _N_]
	This node's disks, busiest first. Off a terminal it prints one view.

# UPKEEP

*verify* _REF_
	Check every reachable byte in the store. Lists what is damaged, and then
	exits with 1.

*gc* [*--grace* _TIME_] [*--dry-run*]
	Free and compact store space. Safe beside anything, at any grace. It works
	in a full store too, and fails there only if it can free nothing. If it
	cannot read a map it deletes nothing, and names the volume or the node.

*warm* _REF_ [*--hot*] [*--pin*] [*--bandwidth* _SIZE_]
	Fetch what this node's cache lacks of a disk, or with *--hot* of what it
	reads at start-up, at no more than _SIZE_ a second. *--pin* keeps it there
	until *evict* or *rm*, across restarts too, and lets it be forked with
	generated names during an outage. Refused if it cannot fit.

*evict* _REF_
	End its pin, and drop its cached data except what another pin needs.

*residency* _REF_
	Show how much of its data and of its hot set this node holds.

*place* _REF_ *--node* _URL_... [*--token-file* _FILE_] [*--tls-ca* _FILE_] [*--zone* _NAME_] [*--region* _NAME_] [*--patience* _TIME_]
	Ask the nodes at once, and list them best first, with the reasons for each
	score: the hot set held, other data held, zone or region, free cache and
	load. One that has not answered after _TIME_, by default _2s_, is skipped,
	as is one that cannot commit. It needs no daemon on this machine.

*extender* [*--port* _N_] [*--node-url* _PATTERN_] [*--token-file* _FILE_] [*--tls-ca* _FILE_] [*--zone* _NAME_] [*--region* _NAME_] [*--patience* _TIME_]
	Serve that ranking to kube-scheduler on 127.0.0.1, by default on port 7071,
	for pods with the annotation _blkd/ref_. A node's URL is _PATTERN_ with its
	_{ip}_ or _{name}_ filled in; without one, its annotation _blkd/url_.

*drain*
	Detach, publish and release every volume on this node. Guests that still run
	lose their disks, and those disks are named.

*retire* _NODE_
	Give up a dead node's volumes and pins. _NODE_ is its name or its id.
	Volumes that had no checkpoint in the store are deleted, and listed. It can
	be repeated: once a name is retired, a later node of that name is retired
	only by its id.

*rejoin*
	Let this node join the store again under a new id, after it was retired.
	The volumes that it held are set aside, as after fencing.

*completion* bash|zsh
	Print a completion script: *source <(blkctl completion bash)*.

# ENVIRONMENT

*BLKD_SOCKET*
	The default of *--socket*.

*NO_COLOR*
	If set, output has no colour.

*TMPDIR*
	Where images are converted, and *--store* keeps its cache; _/var/tmp_.

# EXIT STATUS

0 on success, 1 on failure, 2 on wrong usage.

# SEE ALSO

*blkd*(8), *blkvm*(1), *blkbench*(1)
