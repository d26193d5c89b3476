blkctl(1)

# NAME

blkctl - make, serve, snapshot and fork blkd's disks

# SYNOPSIS

*blkctl* _COMMAND_ [_ARGUMENT_]... [_OPTION_]...

# DESCRIPTION

*blkctl* sends commands to a *blkd*(8) daemon. Results go to stdout, and
progress and errors to stderr. Ctrl-C cancels a command.

A volume is a writable disk, a snapshot is a read-only copy of a volume at one
instant, and a fork is a new volume that starts as a copy. Each daemon is a node
of a store, which is an S3 bucket or a folder. Data is unsent until the store
has it, and then durable. Only one node at a time owns a volume and may write to
it.

A _REF_ is _VOLUME_ or _VOLUME@SNAPSHOT_. Names are 1 to 128 letters, digits,
dots, underscores and dashes, starting with a letter or digit. Sizes are binary
(_512M_, _10GiB_, _1.5T_), and a bare number is bytes. Times are like _500ms_,
_10s_, _2h_ or _0_.

A sandbox snapshot, made by *blkvm*(1), saves a guest's memory and disks under
one _NAME_, which is listed among the volumes. In a series of them, _NAME_ is
the latest and _NAME@3_ the third. *list*, *info*, *tree*, *verify*, *warm*,
*evict*, *residency*, *place*, *checkpoint* and *rm* work on a whole sandbox
snapshot. Other commands need one of its parts, such as _NAME@disk0_ or
_NAME@3.disk0_, which reads like any snapshot.

# OPTIONS

Every command takes these, before or after its arguments.

*--socket* _PATH_
	The daemon's socket. The default is *$BLKD_SOCKET* or, if that is not set,
	the daemon's own default.

*--url* _URL_ *--token-file* _FILE_ [*--tls-ca* _FILE_] [*--tls-name* _NAME_]
	Talk to a node that listens on TCP, such as _https://HOST:7070_. Plain
	_http://_ is refused except on loopback, as it would expose the token. With
	*--tls-ca*, only that authority is trusted. *--tls-name* is the name that
	the node's certificate has, if that is not the URL's host.

	The files of *import*, *export* and *cp*, and the socket of *nbd*, are on this
	machine. The socket of *attach* and a folder in *copy --to* are on the node's
	host, so their paths must be absolute, and *--group* must be a number. *nbd*
	can write only when it runs on the node's host. *place* and *extender* ignore
	*--url*, and use the other three options for the nodes that they ask.

*--store* _URL_ [*--key-file* _FILE_]... [*--instance-metadata*]
	Read a store without a running daemon. *blkctl* starts a temporary,
	read-only *blkd*(8) with these options. _URL_ may be a folder. This works
	for *list*, *info*, *tree*, *extents*, *diff*, *usage*, *pack*, *verify*,
	*export*, *nodes* and *copy*. They see only durable data, and write nothing to the store. Other
	nodes therefore do not know of them, and they fail if a *gc* frees the data
	that they are reading.

*--json*
	Print the result as JSON.

*--timeout* _TIME_
	Give up after this long. Without it, a command that needs the store waits
	until the store is back. Giving up does not undo a change that the node has
	already made.

*--version*, *--help*
	Print the version, or a summary of the commands or of one command.

# VOLUMES

*create* _VOLUME_ *--size* _SIZE_ [_SETTING_]...
	Make an empty volume of up to 64T. Repeating the command succeeds.

*import* _VOLUME_ _SOURCE_ [*--size* _SIZE_] [*--format* _FORMAT_] [*--image* _NAME_] [*--base* _REF_] [_SETTING_]...
	Make a volume from a file, a folder, a block device, _docker://NAME_ or, with
	_-_, stdin, and return when it is durable. A failed import leaves no volume.
	*--size* makes the volume larger than the image. With *--base*, it joins the
	lineage of _REF_, and uploads only the blocks that _REF_ lacks.

	A container image becomes an ext4 filesystem, and keeps its environment,
	folder, user and command for *blkvm exec*. It may be an OCI layout or
	archive, a *docker save* archive, or _docker://NAME_, which *skopeo*(1)
	pulls with its usual credentials. *--image* chooses one of several. Without
	*--base*, the base is the imported volume with the most layers in common.

	Raw, qcow2, vmdk and vhdx images are recognised by their content, even if
	compressed with gzip, xz, zstd or bzip2, or alone in a tar file. An image
	that refers to other files, or is cut short, is refused. Any other folder or
	tar file becomes an ext4 filesystem with the same owners, modes and xattrs.
	Conversions need room in *$TMPDIR*. *--format raw* stores the file's bytes
	unchanged, and *--format tar* makes a filesystem even of an image's files.

*export* _REF_ _FILE_ [*--format* raw|qcow2]
	Write a disk's contents at one instant to a sparse file or, with _-_, to
	stdout. The disk may be attached. The default format is raw, or qcow2 if
	_FILE_ ends in _.qcow2_.

*attach* _REF_ [*--path* _SOCKET_] [*--read-only*] [*--force*] [*--incoming*] [*--if-epoch* _N_] [*--mode* _OCTAL_] [*--group* _GROUP_]
	Serve a disk on this node, and print the path of its vhost-user socket. The
	attachment survives restarts of the daemon. A snapshot is always attached
	read-only. *--mode* and *--group* open the socket to a VMM that runs as
	another user.

	Attaching for writing is refused while another node owns the volume: while
	it is attached there for writing, or has changes there that the store lacks.
	*--force* takes it from that node, which is then fenced: it can commit no
	more writes. The volume continues from its last checkpoint. The volume's
	epoch, shown by *info*, rises when its owner changes, so *--if-epoch* makes
	sure that no other node has taken it over first.

	*--incoming* prepares for a live migration to this node. The socket listens
	at once, and the node warms its cache. Requests wait until the volume's
	owner has run *handover*.

*handover* _VOLUME_ *--to* _NODE_
	On the owner, during a live migration: copy the volume ahead, and offer it
	to the node with this name or id as soon as the VMM stops the disk's rings or
	hangs up. The volume then goes to the node on which the guest runs next. If
	that is this one, the command fails. It returns when the other node has
	claimed the volume, or with a notice if that has not happened within 3 seconds
	of the offer. Interrupting it while the guest runs changes nothing.

*nbd* _REF_ *--path* _SOCKET_ [*--read-only*]
	Serve a disk over NBD on a unix socket, through *nbdkit*(1), and print its
	URI once clients can connect. It runs until it gets SIGINT, SIGTERM or
	SIGHUP, and exits with 0 if it could then clean up.

	A volume is attached for as long as the command runs, and must not be
	attached already. A snapshot, or a volume with *--read-only*, is served as
	it was at the start and is not attached. Requests wait while the daemon
	restarts. *--timeout* bounds that wait (default 60s), the start and the final
	detach, but not the time that the disk is served.

*detach* _REF_
	Stop serving a disk, upload its last writes, and give up ownership. If the
	store is down, the volume stays _detaching_, and the daemon finishes the
	work when the store is back. For a _fenced_ volume, it stops serving the
	disk and then fails, because the last writes cannot be uploaded.

*checkpoint* _VOLUME_
	Return when the store holds every write acknowledged so far.

*resize* _VOLUME_ _SIZE_
	Grow a volume, even while a guest is using it.

*rm* _REF_... [*--force*] [*--recursive*]
	Remove volumes or snapshots. Their forks are not affected, and the space in
	the store is freed by a later *gc*. *--force* disconnects a guest and
	discards unsent writes. *--recursive* removes a volume's
	snapshots too.

*rm* *--label* _KEY=VALUE_ [*--prefix* _TEXT_] [*--dry-run*] [*--force*] [*--recursive*]
	Remove every volume and sandbox snapshot that has this label, and print
	their names. Neither _KEY_ nor _VALUE_ may be empty. Each is removed only if
	it still has the label at that moment. One that cannot be removed does not
	stop the others, but makes the exit status 1. *--dry-run* only prints the
	names.

*limit* _VOLUME_ [*--iops* _N_] [*--bandwidth* _SIZE_] [*--dirty* _SIZE_]
	Limit a volume's requests a second (*--iops*), its bytes a second
	(*--bandwidth*), or its unsent bytes (*--dirty*), and print the limits.
	0 removes a limit.

*set* _VOLUME_ [_SETTING_]... [*--unlabel* _KEY_]...
	Change a volume's settings, or remove a label.

# SETTINGS

*create*, *import* and *set* take these options.

*--durability* local|store
	With _local_, the default, a guest's FLUSH returns when this node's device
	has the data. With _store_, it returns only when the store has it too.

*--key* _ID_
	Encrypt new data with this key. *status* lists the ids of the daemon's keys.

*--dedup* on|off
	With _on_, the default, a block that the volume's lineage has in the store
	already is not uploaded again. With _off_, the volume neither takes blocks
	nor gives any. Forks inherit this.

*--label* _KEY=VALUE_
	Add a label. Repeatable.

*--expires* _TIME_
	Remove the volume, with its snapshots, after this long; 0 for never.

*--snapshot-every* _TIME_, *--snapshot-keep* _N_
	Take a snapshot this often while the volume is attached and changing, and
	keep the last _N_ of these automatic snapshots.

# SNAPSHOTS AND FORKS

*snapshot* _VOLUME@NAME_... [*--wait*] [*--label* _KEY=VALUE_]...
	Take snapshots, all at one instant. The command waits for the store only if
	this node does not own a volume or has not read its list of snapshots yet.
	With *--wait*, it returns when the snapshots are durable. It warns if a
	volume is set to expire, because its snapshots are removed with it.

*fork* _REF_ _NAME_...|*--count* _N_ [*--wait*] [*--request-id* _ID_] [*--ephemeral*] [*--label* _KEY=VALUE_]... [*--expires* _TIME_]
	Make writable copies of a disk, and print their names. *--count* generates
	the names, and *--wait* returns only when the forks are durable. A retry
	with the same *--request-id* yields the same forks. An *--ephemeral* fork
	writes nothing to the store unless it is snapshotted, checkpointed or
	drained, or the log runs short of room.

*rollback* _VOLUME@NAME_
	Restore a volume from one of its snapshots. Later snapshots are kept. This
	is refused while a guest is connected.

# INSPECTING

*status* [*--wait*]
	Show the node, whether the store accepts it as a member, and anything that
	keeps it from committing. Also show the store's health, the use of the cache
	and of memory, the number of I/O threads, and the unsent bytes. *--wait*
	waits up to 30s for a daemon that is starting.

*list* [_VOLUME_] [*--all*] [*--prefix* _TEXT_] [*--label* _KEY_[=_VALUE_]] [*--owner* _NODE_] [*--local*] [*--limit* _N_] [*--after* _NAME_]
	List the volumes, or one volume's snapshots; with *--all*, both. *--owner*
	lists only the volumes that the node with this name or id owns. *--local*
	lists only what this node holds, without asking the store. If the store is
	down, *list* without *--local* shows the same, but exits with 1. The states
	are:

	- _local_: a new snapshot or fork that only this node has so far.
	- _pending_: another node has claimed the name, but has committed no data.
	- _durable_: the store has all of it and, if it is a volume, no node owns it.
	- _owned_: a node owns it, but has not attached it for writing.
	- _attached_: its owner is serving it for writing.
	- _detaching_: it will be released once the store has its last writes.
	- _fenced_: this node's read-only copy of a volume that it has lost.

*info* _REF_
	Describe one volume or snapshot. If it is attached here, also show what its
	guests have met since the attach or the daemon's start: the latency of reads,
	writes and flushes, the tiers in which reads found their blocks, and any time
	for which requests were throttled or waited for room in the log. The
	percentiles are rounded up to a power of two microseconds.

*tree* [_REF_]
	Draw how volumes and snapshots descend from each other. For each, show the
	bytes that differ from its parent and the bytes that the two share.

*extents* _REF_ [*--offset* _SIZE_] [*--length* _SIZE_] [*--tier* _TIER_] [*--map*]
	List a disk's ranges, each with its tier and its pack, which is the object
	that holds it in the store. The tier is _log_ (only on this node), _cache_
	(in the store and cached here), _store_ (only there), _zero_ (a hole) or
	_damaged_. *--map* draws the ranges.

*diff* _REF_ _REF_ [*--files*] [*--partition* _N_]
	List the ranges in which two disks differ. With *--files*, list the paths
	instead: _A_ for one that only the second disk has, _D_ for one that only the
	first has, and _M_ for one whose type, content, mode, owner or extended
	attributes differ. Times do not count. See *FILES OF A DISK*.

*usage* [*--label* _KEY_[=_VALUE_]] [*--sort* name|cost]
	Show the space that each volume takes in the store. _DATA_ is the disk's
	durable data, not counting holes. _OWN_ is the space, after compression,
	that only this volume and its snapshots use: what *rm* and *gc* would free.
	_SAVED_ is the data that deduplication has spared it from uploading.

	*--label* _KEY_ shows the sums for each value of that label, in place of the
	volumes. With a _VALUE_, it shows the volumes that have it, and their sum.
	*--sort cost* puts the largest _OWN_ first.

*pack* _KEY_ [*--users*]
	List the frames of a pack that *extents* or *verify* has named. A frame is
	up to 16 blocks that are compressed together, or one page of a map.
	If *gc* has compacted the pack, show where its data went. Each frame is
	checked if the daemon has its key, and damage makes the exit status 1.
	*--users* reads every volume's maps, and shows how much of each frame is
	still in use, and by which volume.

*events* [*--after* _ID_] [*--no-follow*]
	Print what happens on the node as it happens, one JSON object to a line, with
	_id_, _time_, _type_ and _ref_. Among the types are _durable_, _fenced_,
	_attached_, _expired_ and _outage_; _docs/events.md_ has them all.

	It begins with the next event, or after the one with _ID_; _0_ stands for the
	daemon's start. *status --json* has the latest id. If the stream breaks, it
	connects again and resumes. An event of type _missed_ says that some are lost,
	as after a restart of the daemon.

	With *--timeout* it ends after that time, and fails only if the stream is
	broken then. With *--no-follow* it prints the events so far, and exits.

*top* [*--interval* _TIME_] [*--count* _N_]
	Watch this node's disks. Each view is of the last interval. If the output is
	not a terminal, it prints one view by default. On a terminal, it leaves out
	the rows that do not fit, and shortens long names with a ~.

	The first table has each disk's rates, busiest first. The second has the disks
	that finished a request or were held back, slowest first:

	- READ, WRITE, FLUSH: the mean latency. *--json* has percentiles too, which
	  stop at 8.4s.
	- LOG, CACHE, STORE: the share of the blocks read that were found in that
	  tier. The rest were holes, or damaged.
	- THROTTLED: the share of the time for which an IOPS or bandwidth limit held
	  a request.
	- LOG WAIT: the share of the time for which a write waited for room in the
	  log.

# FILES OF A DISK

These commands, and *diff --files*, read an ext2, ext3 or ext4 filesystem with
no guest. The disk may be attached; they see it as it was when they began, with
its journal replayed in memory, and never write to it. _PATH_ starts at the
guest's root, and so do the targets of its symbolic links. On a partitioned disk
they read the root filesystem, unless *--partition* gives another's number. In
names, a backslash is doubled, and control characters and invalid UTF-8 are
printed as \\x and two hex digits.

*ls* _REF_:_PATH_ [*--long*] [*--recursive*] [*--partition* _N_]
	List a folder, or one file. *--long* adds the mode, the ids of the owner and
	group, the size, the time of the last change to the content, and a link's
	target. *--recursive* lists everything below the folder, by absolute path.

*cat* _REF_:_PATH_ [*--partition* _N_]
	Print a file. On a terminal, control characters are escaped.

*cp* _REF_:_PATH_ _DEST_ [*--partition* _N_]
	Copy a file or a folder to _DEST_, or into _DEST_ if that is a folder. A file
	replaces a regular file, but a folder is never merged into another of its
	name. Permissions, times, holes and links are kept. Owners, setuid bits,
	extended attributes, devices, pipes and sockets are not. A failed copy leaves
	nothing.

# MAINTENANCE AND PLACEMENT

*verify* _REF_
	Read a disk's data from the store and check it. If any is damaged, list the
	ranges and exit with 1.

*gc* [*--grace* _TIME_] [*--dry-run*]
	Delete unused data from the store, and compact packs that are partly unused.
	Objects younger than *--grace* are spared. It is safe beside guests and
	other commands, with any grace. Do not run it while another tool copies the
	bucket, or before _fenced_ volumes are rescued. It works in a full store
	too, and fails there only if it can free nothing. If it cannot read one of
	the maps, it deletes nothing, and names the volume or the node that the map
	belongs to.

*copy* _REF_... *--to* _STORE_ [*--all*] [*--key* _ID_] [*--follow*] [*--interval* _TIME_]
	Copy volumes or sandbox snapshots to another store, with their snapshots,
	labels and hot sets. A snapshot stands for its whole volume, and *--all*,
	in place of any _REF_, for every volume in the store. A _REF_ that this node
	holds gets a checkpoint first; any other volume is copied as of its last.
	Only what the other store lacks is sent, and a repeat resumes a copy that
	was cut short. It is safe beside *gc* in both stores.

	_STORE_ is a folder or a URL as for *blkd --store*. If it ends in
	_?profile=NAME_, that AWS profile of the daemon's gives the endpoint, the
	region and any credentials. Data keeps its key, or stays plain, unless
	*--key* names one of the daemon's keys to encrypt all of it with. A volume
	in the other store is replaced only if it is a copy of this one that nobody
	has attached or changed there.

	*--follow* copies again after each *--interval*, by default _10s_, until it
	is interrupted, a _REF_ is removed or its copy is refused. Removed snapshots
	are removed in the other store too, but removed volumes stay.

*warm* _REF_ [*--hot*] [*--pin*] [*--bandwidth* _SIZE_]
	Fetch a disk's data into this node's cache, at no more than *--bandwidth* a
	second. It is refused if the data cannot fit. *--hot* fetches only the hot
	set, which is what the disk's guests read as they start. *--pin* keeps the
	data cached until *evict* or *rm*, across restarts too. While the store is
	down, a pinned snapshot can still be forked, if the forks have generated
	names or are ephemeral. So can a pinned volume that no other node owns and
	that has not changed since.

*evict* _REF_
	Unpin a disk and drop its data from the cache, except data that another pin
	covers.

*residency* _REF_
	Show how much of a disk's data, and of its hot set, this node has cached.

*place* _REF_ *--node* _URL_... [*--from* _REF_] [*--attach*] [*--token-file* _FILE_] [*--tls-ca* _FILE_] [*--tls-name* _NAME_] [*--zone* _NAME_] [*--region* _NAME_] [*--patience* _TIME_]
	Rank nodes by how fast a disk would start on them, best first. The score
	counts how much of the hot set and of the other data is cached, the zone or
	region, free cache, and load; each is shown. The nodes may have different
	stores, and those whose replica is behind come last. A node is skipped if it
	is cordoned, cannot commit, or has not answered within *--patience*, by
	default _2s_; and if its store is down, unless no other is left. *--from*
	names the REF to rank by if the first does not exist yet. With *--attach*, a
	volume that has an owner is placed only there. *--tls-ca* is the only
	authority that is trusted, and *--tls-name* the name that the nodes'
	certificate has. This needs no daemon on this machine.

*extender* [*--port* _N_] [*--node-url* _PATTERN_] [*--kube-api* _URL_] [*--kube-account* _DIR_] [*--token-file* _FILE_] [*--tls-ca* _FILE_] [*--tls-name* _NAME_] [*--zone* _NAME_] [*--region* _NAME_] [*--patience* _TIME_]
	Serve the ranking of *place* to kube-scheduler, for pods with the annotation
	_blkd/ref_, _blkd/sandbox_ or _blkd/volume_. It listens on 127.0.0.1, by
	default on port 7071. A node's URL is _PATTERN_ with _{ip}_ or _{name}_
	filled in or, without *--node-url*, the node's annotation _blkd/url_. If the
	scheduler sends only the nodes' names, they are looked up at *--kube-api*,
	with the _token_ and _ca.crt_ in *--kube-account*, by default those of the
	pod. *--kube-api in-cluster* takes the server's address from
	*KUBERNETES_SERVICE_HOST* and *KUBERNETES_SERVICE_PORT*, which every pod has.

*nodes*
	List the store's nodes: name, id, state, version, zone, how many volumes each
	owns and has attached, and when it last wrote to the store. The state is
	_active_, _cordoned_, _retiring_ or _retired_. A dead node is active until
	it is retired, and an idle one writes nothing.

*cordon*
	Make this node refuse new volumes: *create*, *import*, *fork*, *recover*,
	*attach* of a disk that it does not hold, and *handover* to it. Its guests
	go on running, and can be snapshotted and saved. *place* passes it over. The
	cordon survives a restart, and the command works while the store is down.

*uncordon*
	End the cordon.

*drain* [*--wait*]
	Detach every disk on this node, upload all writes, and give up ownership of
	every volume. Guests that are still running lose their disks, and the
	command lists those disks. With *--wait*, it first waits until no disk has
	a guest, and the node is cordoned until the command ends. If that wait is
	interrupted or times out, nothing is drained.

*recover* _NODE_ [*--prefix* _TEXT_] [*--force*] [*--mode* _OCTAL_] [*--group* _GROUP_]
	Attach here, from their last checkpoints, the volumes that the dead node with
	this name or id had attached for writing. Print each volume's outcome and
	socket, and exit with 1 if any failed. It may be repeated, and may run on
	several nodes at once: each volume goes to one of them. Run it before
	*retire*.

	It takes nothing if the node answers at its URL, or writes to the store
	before it has been silent for one and a half checkpoint intervals.
	*--force* skips both checks. A node that was alive is fenced, as by
	*attach --force*.

*retire* _NODE_
	Declare a node dead, by its name or its id. Its volumes are released for
	other nodes to attach, and *gc* may free the data that only it was using.
	Volumes that never had a checkpoint are deleted, and listed. The command is
	safe to repeat: once a name is retired, a later node of that name can be
	retired only by its id.

*rejoin*
	Let this node join the store again under a new id, after it was retired. The
	volumes that it held are kept as _fenced_ copies, which can be exported,
	forked or removed. *gc* does not spare their data, so rescue them first.

*completion* bash|zsh
	Print a completion script: *source <(blkctl completion bash)*.

# ENVIRONMENT

*BLKD_SOCKET*
	The default of *--socket*.

*NO_COLOR*
	If set, output has no colour.

*TMPDIR*
	Where images are converted, and where *--store* keeps its cache. The default
	is _/var/tmp_.

# EXIT STATUS

0 on success, 1 on failure, 2 on wrong usage.

# SEE ALSO

*blkd*(8), *blkvm*(1), *blkbench*(1)
