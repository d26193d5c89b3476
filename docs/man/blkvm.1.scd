blkvm(1)

# NAME

blkvm - boot, snapshot and fork Linux sandboxes on blkd's disks

# SYNOPSIS

*blkvm* _COMMAND_ [_ARGUMENT_]... [_OPTION_]...

*blkvm* *--api-sock* _PATH_ [_OPTION_]...

*blkvm* *--version*

# DESCRIPTION

*blkvm* runs x86-64 Linux under KVM, with disks served by *blkd*(8). Each machine
is one process, with a small privileged one beside it, and a confined one for the
vsock and for each network interface. If one of the confined ones dies or hangs,
only its device stops. An agent in the guest's
initramfs runs commands and copies files. With no command, *blkvm* waits to be
configured and started through Firecracker's API on the socket _PATH_.

Sizes and times are written as in *blkctl*(1). Each command takes *--help*.

# MACHINES

*setup* [_OPTION_]...
	Get a kernel, and build an initramfs with the agent. The kernel is Debian's
	cloud kernel on Debian, and the host's own elsewhere.

	*--generic*, *--kernel-package* _NAME_
		Use Debian's generic kernel, or another kernel package from apt.

	*--host-kernel*
		Use the host's kernel, even on Debian.

	*--kernel* _FILE_, *--module-dir* _DIR_
		Use this bzImage or vmlinux. Name its modules' folder if that is not
		_/lib/modules/VERSION_.

	*--keep-kernel*
		Keep the kernel, and only rebuild the initramfs.

	*--module* _NAME_
		Also load this module at boot. Repeatable.

	*--dir* _DIR_
		Put the files in _DIR_. See *BLKVM_GUEST_DIR* for the default.

*list* [*--json*]
	Show this user's machines on this host, with the id, pid, state, vCPUs,
	memory, uptime, source, published ports and API socket of each.

*run* [_OPTION_]...
	Boot a machine, with its console on stdio, until it powers off. Ctrl-A x
	cuts the power.

	*--kernel* _FILE_, *--initrd* _FILE_, *--cmdline* _TEXT_
		The kernel, initramfs and kernel command line. The defaults are the
		files from *setup*, and _quiet_.

	*--cpus* _N_, *--memory* _SIZE_
		The guest's vCPUs and memory. The defaults are 1 and 512M.

	*--cpu* _MODEL_
		The CPU features that the guest sees. Its snapshots restore only on a
		CPU of the same vendor that has them all. With *host*, the default,
		that is this kind of CPU and usually later ones. The baselines
		*x86-64-v2*, *x86-64-v3* and *x86-64-v4* suit a mixed fleet. See
		_cpus.md_ in the manual for the other conditions.

	*--volume* _REF_, *--disk* _SOCKET_
		Add a blkd volume, or any vhost-user-blk socket, as the next disk. The
		root is on the first disk, on any partition, unless *--cmdline* has
		_root=_. It grows when the disk does. If the disk is blank or holds raw data,
		the guest runs from memory; if it has a known format but no root, the
		machine ends.

	*--no-balloon*
		Do not return memory that the guest frees to the host.

*run* and *restore* also take the following options. *pool* takes *--socket*,
*--net* with its options, *--run-as* and the limits.

*--api-sock* _PATH_, *--id* _NAME_
	Serve the machine's API on _PATH_, and report _NAME_ as its id. Commands
	that act on a machine need this socket. The sockets _PATH_.vsock and
	_PATH_.snap are made beside it.

*--net* user
	Add a network interface that needs no root and no tap, through *passt*(1).
	The guest can resolve names and reach public addresses, but not the host,
	nor private or link-local addresses. To restore a snapshot with it, the
	saved machine must have had a network interface.

*--publish* [_ADDRESS_:]_PORT_:_GUEST_PORT_
	With *--net user*, offer a TCP port of the guest on the host. _ADDRESS_ is
	127.0.0.1 by default, and is put in brackets for IPv6. _PORT_ 0, which a pool
	needs, chooses a free port. Repeatable.

*--allow* _CIDR_, *--deny* _CIDR_
	With *--net user*, let the guest reach these addresses, or keep it from
	them. The narrowest range that covers an address decides, and *--deny* wins a
	tie. A rule beats the defaults, but allowing 0.0.0.0/0 or ::/0 means only the
	internet. Repeatable.

*--tap* _NAME_, *--vsock* _PATH_
	Add a tap device as the next network interface. Use _PATH_ for the host's
	end of vsock.

*--socket* _PATH_
	The socket of blkd's API. The default is *$BLKD_SOCKET*, or else blkd's own
	default.

*--run-as* _USER_
	If started as root, become _USER_ before the guest runs. The default is
	_nobody_.

*--cpu-limit* _CPUS_, *--memory-limit* _SIZE_, *--cgroup* _DIR_
	Limit the machine's CPU time and memory, with a new cgroup under _DIR_. The
	default is _/sys/fs/cgroup_. 0 means no limit. A machine that is restored with
	its memory keeps the saved machine's limits, unless these are given.

# IN THE GUEST

These commands need *--api-sock* _PATH_. *--wait* _TIME_ sets how long they wait
for the guest's agent to start: by default 60s, or 5s for *stop*. A program can
do the same through HTTP on that socket; see _blkvm-api.md_ in the manual.

*exec* [*--cwd* _DIR_] [*--env* _NAME=VALUE_]... [*--user* _USER_[:_GROUP_]] [*--timeout* _TIME_] [*--tty*] [-- _COMMAND_...]
	Run a command in the guest, passing on its input, output and exit status.
	If the root disk was imported from a container image, the image's Env,
	WorkingDir and User apply unless the options override them. With no
	_COMMAND_, the image's Entrypoint and Cmd are run.

	With *--tty*, the command gets a terminal with your *TERM* and your window's
	size, and every key goes to it.

	SIGINT, SIGTERM, SIGHUP and SIGQUIT are passed on to the command's process
	group, which is killed when the command exits, or else three seconds later.
	SIGUSR1 and SIGUSR2 are only passed on.

*cp* _SOURCE_ _DEST_
	Copy files and folders. The guest's path starts with _guest:_. For one file, the other path may be _-_, which is
	standard input or output.

*freeze*
	Flush the guest's filesystems, and block writes to them until *thaw*.

*thaw*
	Allow writes to frozen filesystems again.

*stop* [*--timeout* _TIME_] [*--force*]
	Shut the guest down, or end a pool, and return when it is gone. The power
	is cut after the timeout, by default 60s, or at once with *--force*.

# SNAPSHOTS

*snapshot* *--api-sock* _PATH_ _NAME_ [_OPTION_]...
	Save a machine, which keeps running. Only what has changed is written.

	*--scope* all|disk
		*all*, the default, saves memory, devices and disks. *disk* saves only
		the disks, with their filesystems frozen. With *all*, what the guest has
		not flushed is only in the memory part, and the disk parts lack it.

	*--wait*
		Return only when the snapshot is durable in the store.

	*--keep* _N_
		Add the snapshot to the series _NAME_, and keep only the latest _N_.

	*--every* _TIME_
		Take another snapshot for the series at this interval, keeping 3 by
		default. *--every 0* stops that, and takes no snapshot.

	*--socket* _PATH_
		The socket of blkd's API, for a machine that has no *--volume*.

	*--json*
		Print JSON, with the bytes written and the length of the pause.

*restore* _NAME_[@_NUMBER_] [_OPTION_]...
	Start a new machine from a snapshot, by default the latest of a series.
	Like *run*, it stays in the foreground. It forks the snapshot's parts, and
	prints the new volumes' names on stderr. A snapshot of disks alone is booted
	afresh, with *--kernel*, *--initrd*, *--cmdline*, *--cpus*, *--cpu* and
	*--memory* as for *run*.

	The new volumes keep their disks' labels, limits and automatic snapshots.
	Without _NUMBER_ and *--rm*, the machine goes on with the series' periodic
	snapshots, until another machine adds to the series.

	*--json*
		Print the snapshot's number and the new volumes as one line of JSON, close
		stdout, and put the console on stderr.

	*--rm*
		Remove the new volumes at exit.

	*--ip* _ADDRESS_::_GATEWAY_:_NETMASK_
		Give a new address to the interface of the preceding *--tap*.

	*--eager*
		Load all memory before the guest runs.

*pool* _NAME_[@_NUMBER_] *--size* _N_ *--api-sock* _PATH_
	Keep _N_ restored machines ready for *claim*, until the pool is stopped.

*claim* *--api-sock* _PATH_ [*--timeout* _TIME_] [*--json*]
	Take a machine from a pool, and print its API socket, or with *--json* also
	its published ports. It waits for up to
	120s if none is ready. The machine and its volumes last until *stop*.

# SANDBOXES THAT MOVE

*resume* _NAME_ [*--from* _REF_ | *--incoming*] [_OPTION_]...
	Run the sandbox _NAME_ here, from the latest snapshot of the series _NAME_.
	It saves itself periodically, on SIGTERM, SIGINT and SIGHUP, and saves its
	disks when the guest powers off. It ends if a later *resume* takes over.
	Its volumes are removed at exit. It takes the options of *restore*, but for
	*--rm*.

	*--from* _REF_
		If _NAME_ is new, start as a fork of this sandbox snapshot, or boot a
		fork of this volume or snapshot.

	*--pod* _NAME_:_UID_
		The Kubernetes pod in which blkvm runs. Before it takes the sandbox from
		another pod, blkvm asks the API server, and exits 3 if this pod has been
		deleted. The pod's service account must be allowed to get pods.

	*--incoming*
		Wait until *migrate* brings _NAME_ to this node.

	*--every* _TIME_, *--keep* _N_
		Save at this interval, and keep the latest _N_ snapshots. The defaults
		are the sandbox's earlier values, or else 1m and 3. With *--every 0*,
		this copy saves itself only when it ends.

	*--wait* _TIME_
		The longest wait for the last snapshot of an earlier copy that is
		stopping. The default is 30s.

*migrate* *--api-sock* _PATH_ *--to* _NODE_ [_OPTION_]...
	Move a sandbox that *resume* started to _NODE_, where *resume --incoming*
	waits, and return when the machine here has ended. If the move fails or is
	interrupted, the guest keeps running here.

	*--timeout* _TIME_, *--max-pause* _TIME_
		Give up after this long in all, or with the guest paused. The defaults
		are 5m and 30s, and 0 is no limit.

	*--json*
		Print JSON, with the rounds of copying ahead and the length of the pause.

# IN FIRECRACKER'S PLACE

With no command, *blkvm* takes *--cpu*, *--id*, *--run-as*, the limits, and these
options of Firecracker.

*--log-path* _FILE_, *--level* _LEVEL_, *--show-level*
	Log to a file or FIFO instead of stderr. _LEVEL_ is Off, Error, Warning,
	Info (the default), Debug or Trace. Every line always shows its level.

*--no-seccomp*, *--seccomp-level* _N_, *--show-log-origin*, *--metrics-path* _FILE_
	Accepted with a warning. The seccomp filter stays on, and no metrics are
	written.

*--seccomp-filter* _FILE_
	Refused.

# ENVIRONMENT

*BLKD_SOCKET*
	The default of *--socket*.

*BLKVM_GUEST_DIR*
	Where *setup* puts its files and *run* finds them. The default is
	_/var/lib/blkvm_ for root, and _~/.local/share/blkvm_ for other users.

# EXIT STATUS

0 on success, 1 on failure, 2 on wrong usage. *run* and *restore* exit 0 when
the guest powers off, restarts or is stopped, 1 when it panics or crashes, and
128 + _N_ on signal _N_, which cuts the power. *resume* exits 0 after a signal
or a move that has saved the sandbox, and 3 if a later copy has taken over.

*exec* exits with its command's status. It exits 124 on a timeout, 125 if blkvm
itself fails or is used wrongly, 126 if the command cannot be run, and 127 if it
is not found.

# SEE ALSO

*blkd*(8), *blkctl*(1); _blkvm.md_, _blkvm-api.md_, _network.md_, _snapshots.md_
and _moving.md_ in the manual.
