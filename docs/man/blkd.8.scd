blkd(8)

# NAME

blkd - serve disks to virtual machines from a local cache above an object store

# SYNOPSIS

*blkd* [_OPTION_]...

*blkd --check* [*--json*] [_OPTION_]...

# DESCRIPTION

*blkd* serves virtual disks, called volumes, to virtual machines over
vhost-user-blk. A write goes first to a log on the local device. A checkpoint
later uploads it to the store, which is an S3 bucket or a folder. Each daemon is
a node of its store, and any node can serve any volume that the store holds.

The daemon runs in the foreground and logs to stderr. It needs no options and no
root. *blkctl*(1) controls it.

On SIGTERM or SIGINT, the daemon makes a last checkpoint of its volumes, and
serves guests meanwhile. It gives that up after *--stop-timeout*, or sooner if
the store is failing or refuses this node. To cut the checkpoint short, send
SIGINT. A SIGTERM does that only after a SIGINT, because supervisors may repeat
theirs. The daemon then stops within a few seconds, and logs how much is unsent,
that is, not in the store. The next start resumes attachments and uploads. To
hand the volumes over to other nodes, run *blkctl drain* before stopping.

With *--tenants*, SIGHUP makes the daemon read that file again.

# OPTIONS

If an option that takes one value is repeated, the last value is used and a
warning is logged.

Sizes are binary (_512M_, _10GiB_, _1.5T_). Times are like _500ms_, _10s_, _2h_
or _0_.

*--config* _FILE_
	Read options from an INI file. See *CONFIGURATION FILE*.

*--data-dir* _DIR_
	Where this node keeps its write log, its read cache, its RocksDB database
	and its identity. Only one daemon can use a directory at a time. See *FILES*
	for the default.

*--store* _URL_
	The store, as _file:///DIR_ or _s3://BUCKET/PREFIX_. Several daemons may
	share either kind. The default is the folder _store_ in the data directory.
	Once a data directory has been used with a store, it cannot be used with
	another.

*--socket* _PATH_
	The unix socket of the control API. Only the daemon's user can open it.

*--socket-dir* _DIR_
	Where a disk's socket goes if *blkctl attach* gives no path. If the control
	socket is _X.sock_, the default is _X.d_.

*--node* _NAME_
	This node's name. The default is the host name.

*--cache-size* _SIZE_
	The size of the cache file, which holds the write log and the read cache; at
	least _64M_. By default an existing file keeps its size, and a new one gets
	_10G_ or half of the free space, whichever is less.

*--cache-device* _PATH_
	Add a block device, or an existing file at its size, to the read cache. It
	may be given 16 times. The write log stays in the cache file, so a device
	that is lost costs only the blocks that it cached. The daemon logs a warning
	and does without a device that is missing, busy or failing, or that is
	neither blank nor its own. Blank means that the first 2 MiB and the last
	4 MiB are zero. This makes a device blank, and destroys what it held:

```
	size=$(blockdev --getsize64 PATH)
	blkdiscard --force --zeroout --length 2M PATH
	blkdiscard --force --zeroout --offset $((size - 4194304)) PATH
```

	The systemd unit hides all devices. For each one, add _BindPaths=-PATH_ and
	_DeviceAllow=PATH rw_ to the unit, and let the user _blkd_ read and write it.

*--memory* _SIZE_
	The limit on the daemon's heap. The read cache's index takes up to a
	hundredth of the cache and its devices, and maps, buffers and API clients
	need at least _112M_ more. The default depends on the RAM and on the cgroup's limit.
	*blkctl status* shows how it is divided.

*--map-memory* _SIZE_
	The part of *--memory* for the maps that locate each block. The default is
	what the other parts leave. If *--memory* is not given, its default rises or
	falls to match. Half of this memory caches maps from the store. The other
	half tracks unsent writes: as it fills, checkpoints start, and
	then writers wait.

*--hot-size* _SIZE_
	The size limit of the hot sets that this node saves. A hot set is the blocks
	that a guest reads as it starts, which are prefetched the next time. The
	default is _256M_, and a value above _512M_ counts as _512M_.

*--zone* _NAME_, *--region* _NAME_
	Where this node is. *blkctl place* can prefer nodes in a zone or a region,
	and *--peer store* prefers the peers in this zone.

*--checkpoint-interval* _TIME_
	How often a changed volume is uploaded to the store. If the node is lost, so
	are the writes since the last checkpoint. The default is _10s_. With _0_,
	checkpoints run only on demand and when the log fills.

*--stop-timeout* _TIME_
	How long a stopping daemon may spend on its last checkpoint. The default is
	_20s_, and _0_ skips the checkpoint.

*--gc-interval* _TIME_
	How often this node deletes unused data from the store. The default, _0_,
	leaves that to *blkctl gc*.

*--gc-grace* _TIME_
	Garbage collection spares objects younger than this. The default is _10m_.
	Any value is safe.

*--io-engine* auto|uring|aio
	How the cache file is read and written. The default, _auto_, uses io_uring,
	or libaio where io_uring is not allowed.

*--io-threads* _N_
	How many threads serve guests' requests, from 1 to 64. With 1, the thread
	that owns the volumes serves every disk too. With more, that many queue
	threads share the disks by load, and the owner thread runs beside them. One
	disk uses one thread. The default is 1 on up to 3 cores, and otherwise a
	quarter of the cores that the daemon may use, from 2 to 16.

*--direct*
	Open the cache file with O_DIRECT, which bypasses the kernel's page cache.

*--key-file* _FILE_
	Encrypt what goes to the store. The file holds exactly 32 bytes, or 64 hex
	digits (*openssl rand -hex 32*). Repeat the option to give several keys. The
	first encrypts new volumes, unless *blkctl create --key* chooses another.
	All of them are used for reading.

*--read-only*
	Only read the store, and refuse every command that would change anything.
	This needs a data directory that no node has used. *blkctl --store* starts
	such a daemon.

*--instance-metadata*
	Allow asking the cloud's metadata service for the store's credentials.

*--listen* _HOST:PORT_
	Serve the API over TCP too. This needs *--token-file*, and also *--tls-cert*
	and *--tls-key* unless the address is loopback.

*--token-file* _FILE_
	The file with the bearer token that TCP clients must send.

*--read-token-file* _FILE_
	The file with a second token, for monitoring, schedulers and peers. It
	allows no changes and no exports.

*--tenants* _FILE_
	An INI file of tenants, each with a socket or a token that reaches only its
	own names and the shared ones. See *TENANTS*.

*--tls-cert* _FILE_, *--tls-key* _FILE_
	The certificate chain for *--listen* and its private key, in PEM.

*--tls-ca* _FILE_
	The authority that signs the nodes' certificates. Peers' certificates are
	checked against it, and the daemon warns if its own does not verify.

*--tls-name* _NAME_
	The name that the peers' certificate has, in place of the host in each URL.
	One certificate then serves every node, whatever its address.

*--peer* _URL_|*store*|*dns+*_URL_
	Ask another node for blocks before asking the store. _URL_ is that node's
	*--listen* address, as _https://HOST:PORT_; plain _http_ is allowed only on
	loopback. Repeat the option for each peer. The list may include this node.

	With *store*, the peers are the other nodes of the store, as they come and go.
	Over TLS that needs *--tls-ca* or *--tls-name*. With _dns+https://NAME:PORT_,
	they are all the addresses of _NAME_, and their certificate must have that
	name unless *--tls-name* gives another.

*--advertise* _URL_
	Where the nodes that have *--peer store* reach this one. The default is the
	address of *--listen*, unless that is a wildcard such as _0.0.0.0_.

*--peer-token-file* _FILE_
	The file with the token to send to peers. Their read-only token is enough.
	The default is *--token-file*.

*--peer-timeout* _TIME_
	How long a peer may take to answer from its cache, from 1ms to 20s. It gets
	twice that to fetch a block from the store. The default is 1s. A longer time
	spares the store when nodes are overloaded, but a silent peer then delays a
	guest's read for longer.

*--copy-to* _URL_
	Lets clients of *--listen*, and any client of a *--read-only* daemon, use
	*blkctl copy* with exactly this store. Repeatable. Clients of the unix
	socket may otherwise copy to any store. It is also needed for a store whose
	credentials come from a *credential_process*.

*--no-seccomp*
	Do not filter system calls. See *CONFINEMENT*.

*--log-level* debug|info|warning|error
	Log messages of this level and above. The default is _info_, and _debug_
	adds each API request.

*--log-json*
	Log each message as a line of JSON.

*--check*
	Test whether the daemon would work on this host and store with the other
	options, say what to change, and exit. See *CHECKING A HOST*.

*--json*
	Print the findings of *--check* as JSON.

*--print-capabilities*
	Print the type of this back end as JSON, as QEMU's conventions for
	vhost-user programs require. The list of features is empty, because disks
	are attached with *blkctl* and not with options of the daemon.

*--version*, *--help*
	Print the version, or a summary of the options.

# CONFIGURATION FILE

Each line has an option's name without the leading dashes, an equals sign and a
value. The lines may be in a section *[blkd]*. Comments start with *#* or *;*. A
relative path starts from the folder that holds the file. An option on the
command line overrides the file.

```
store = s3://disks/production
cache-size = 200G
direct = true
```

# TENANTS

The file of *--tenants* has a section for each tenant, such as *[acme]*. A
relative path starts from the file's folder. If the file is wrong at a SIGHUP,
the daemon logs why, and the tenants stay as they were.

*prefix* = _TEXT_
	The tenant owns the names that begin with this. It is required, and must not
	begin with another tenant's prefix.

*socket* = _PATH_, *token-file* = _FILE_
	The tenant's own socket for the API, and the file with its token for
	*--listen*. At least one is required. The sockets of its disks go in the
	folder of _PATH_, or else in a folder with its name in *--socket-dir*.

*mode* = _OCTAL_, *group* = _GROUP_
	The permissions and the group of all its sockets. The default is 0600, or
	0660 with a group.

*shared* = _PREFIX_, ...
	The tenant may also read and fork the names that begin with these.

*key* = _FILE_
	The key that encrypts its new volumes, or the id of a *--key-file*. Repeat it
	to add older keys.

*max-volumes* = _N_, *max-size* = _SIZE_
	Limits on the number of its volumes and sandbox snapshots, and on the sum of
	their sizes.

*max-snapshots* = _N_
	The limit on the snapshots of each of its volumes and series.

# CHECKING A HOST

*--check* prints a line for each finding, with a status, a name and a message.
The status is _ok_; _warning_ if the daemon would work less well, or if the test
could not be run; or _failure_ if the daemon would not work. A warning or a
failure ends with its remedy. The check goes on after a failure, so one run
shows every problem.

With *--json* it prints one object, with _ok_ (true if nothing failed), the
counts _failures_ and _warnings_, and a list _findings_. Each finding has
_name_, _status_, _message_ and _remedy_, which is null for _ok_. Scripts can
rely on names and statuses, but not on the wording. A finding that does not
apply is left out. These are the names, with what each one tests:

*options*
	No option that takes one value is given twice.

*kvm.device*, *kvm.hardware*, *kvm.pidfd*
	This user can open _/dev/kvm_, the CPU shows _vmx_ or _svm_, and
	*pidfd_open*(2) works, for which *blkvm*(1) needs Linux 5.3. None is ever a
	failure, since only VMMs need these.

*seccomp*
	The filter of *CONFINEMENT* can be installed.

*engine.io_uring*, *engine.aio*
	The I/O engine can be set up. libaio, which needs room in _fs.aio-max-nr_,
	is tried only if it is chosen or if io_uring fails.

*data_dir.rights*, *data_dir.in_use*
	This user can create or write to the data directory and its files, and no
	daemon is running there.

*cache.filesystem*, *cache.room*
	The filesystem is of a suitable type, and has room for *--cache-size* and
	for RocksDB. Quotas are not counted.

*cache.preallocation*, *cache.fast_reads*, *cache.io*
	The filesystem reserves the cache file's space; blocks in the page cache
	can be read without waiting; a scratch file can be written, synced and
	read back, with O_DIRECT under *--direct*.

*cache.file*
	If there is a cache file, this release can read its format.

*cache.device*
	For each *--cache-device*: this user can read and write it, and it is blank
	or this node's. Whether something else has it open is not tested.

*socket.control*, *socket.disks*, *socket.tcp*
	The daemon can use the addresses in *--socket*, *--socket-dir* and
	*--listen*, and the paths are short enough.

*secrets*
	The key, token and certificate files can be used.

*tenants*
	The file of *--tenants* is valid, and the daemon can make its sockets. It is
	a warning if a tenant's folder has the sockets of others in it.

*limits.open_files*, *limits.mappings*, *limits.locked_memory*, *limits.memory*
	The hard limit on open files is at least 4096 (under 256 is a failure).
	_vm.max_map_count_ is at least 65530. io_uring can lock the memory that it
	needs. *--memory* is enough for the cache, and fits in the RAM and the
	cgroup.

*clock.sync*, *clock.store*
	The kernel's clock is synchronised, and within 30 s of an S3 store's.

*store.access*, *store.conditions*, *store.listing*, *store.deletion*
	The store accepts an object and returns it, honours conditional writes,
	lists the object, and deletes it. With *--read-only* nothing is written, and
	*store.access* says whether the store can be listed and read.

*store.node*
	If the data directory has been used, it belongs to a node of this store,
	that node is not retired, and the store's URL has not changed.

*store.warning*
	Reports a warning that the daemon would log about the store, such as a wrong
	region.

*check*
	Reports that the check itself could not go on or could not clean up.

The check is safe to run beside a daemon on the same data directory and store.
It takes none of the daemon's locks, registers no node, and creates no missing
folder. In a bucket it writes and deletes one object under _probe/_. For a
directory store it creates and removes a folder _.blkd-check-XXXXXX_, in the
store or in the nearest folder above it that exists. It cleans up after SIGINT,
SIGTERM and SIGHUP too. A second SIGINT or a SIGKILL may leave that object or
folder behind; daemons ignore it, and you can remove it.

The check waits up to 20 s for the store, and 5 s more to clean up. If any test
hangs for a minute, it reports a failure and exits.

The check does not read the log, so it finds no damage there. It does not
contact peers, nor test whether the keys can decrypt the store's data.

# CONFINEMENT

Before it reads its log or serves anyone, the daemon installs a seccomp filter.
From then on it cannot gain privileges, and its threads can make only the system
calls on a list. Any other call fails, and is logged once. The daemon can run
other programs only if its AWS profile has a _credential_process_ when it
starts. The list is then longer, since that program inherits it.

# ENVIRONMENT

*BLKD_SOCKET*
	The default of *--socket*.

*NOTIFY_SOCKET*, *LISTEN_PID*, *LISTEN_FDS*
	Set by systemd. The daemon then reports when it is ready, and keeps the
	VMMs' connections in systemd's file descriptor store, so that they survive a
	restart or a crash.

*AWS_ENDPOINT_URL*, *AWS_REGION*, *AWS_ACCESS_KEY_ID*, *AWS_SECRET_ACCESS_KEY*, *AWS_SESSION_TOKEN*, *AWS_PROFILE*
	The S3 store's address and credentials. Most other settings of the AWS SDKs
	apply too. The daemon warns at its start of any that it does not support.

*AWS_S3_ADDRESSING_STYLE*
	_virtual_ puts the bucket's name in the host name of each URL, and _path_
	puts it in the path.

# FILES

_/var/lib/blkd_, _/run/blkd/blkd.sock_
	The default data directory and socket for root and for _blkd.service_.

_/etc/blkd/blkd.ini_, _/etc/blkd/environment_
	The settings and the environment of _blkd.service_. A daemon that you start
	yourself reads the first only if *--config* names it.

_$XDG_DATA_HOME/blkd_, _$XDG_RUNTIME_DIR/blkd/blkd.sock_
	The default data directory and socket for other users. If those variables
	are not set, _~/.local/share_ and _~/.local/state_ take their places.

# EXIT STATUS

0 after SIGTERM or SIGINT, 1 if the daemon cannot start, and 2 for a wrong
option or setting. With *--check*: 0 if no finding is a failure, 1 if any is,
and 2 for a wrong option or setting.

systemd restarts the daemon after status 1, but not after 2. So under systemd, 2
is also used for other problems that a restart cannot mend: a configured file or
folder that cannot be used, or a store that is unfit or is not this node's. At
the first start on a data directory, a store that is down, is missing or refuses
the credentials gives 1; later starts do not need the store. While systemd holds
a VMM's connection the status is always 1, so that the connection survives until
the setting is corrected.

# SEE ALSO

*blkctl*(1), *blkvm*(1), *blkbench*(1)
