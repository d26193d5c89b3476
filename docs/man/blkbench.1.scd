blkbench(1)

# NAME

blkbench - put load on vhost-user-blk disks

# SYNOPSIS

*blkbench* [_OPTION_]... _SOCKET_...

# DESCRIPTION

*blkbench* plays the guest of each socket, all at once, and reports rate and
latency. It needs no virtual machine, and works with any vhost-user-blk server.
It only reads unless told otherwise. Patterns that write destroy what the disks
hold.

# OPTIONS

*--pattern* randread|randwrite|randrw|read|write
	The default is _randread_.

*--read-percent* _N_
	The share of reads in _randrw_; 50.

*--block-size* _SIZE_
	Of a request: a multiple of 512 up to 32M; 4K.

*--depth* _N_, *--queues* _N_
	Requests in flight on each queue, up to 1024; 32. Queues on each disk; 1.

*--time* _TIME_, *--bytes* _SIZE_
	Stop after this long, or once each disk has moved this much. With
	neither, it runs for 5s.

*--offset* _SIZE_, *--span* _SIZE_
	The part of the disk to use; all of it.

*--flush-every* _N_
	Follow every Nth write with a flush, which counts in its latency.

*--end-flush*
	End with a flush, which counts in the time.

*--segment-size* _SIZE_
	Cut requests into buffers of this size.

*--firecracker*
	Behave as Firecracker does by default: one queue, one buffer a request,
	no indirect descriptors and no FLUSH, so that every write is durable.

*--verify*
	Check every read, and at the end read back all that was written. With
	only reads, check what an earlier *--verify* run wrote with the same
	block size and offset.

*--poll*
	Spin instead of sleeping until an interrupt.

*--reconnect*
	Connect again when the server hangs up.

*--timeout* _TIME_
	Give up when nothing finishes for this long; 60s.

*--seed* _N_
	For the choice of blocks; 1.

*--json*, *--help*
	Print the result as JSON; or a summary of the options.

# EXIT STATUS

0 on success, 1 after an I/O error or a mismatch, 2 on wrong usage.

# SEE ALSO

*blkd*(8), *blkctl*(1)
