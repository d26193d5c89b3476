blkbench(1)

# NAME

blkbench - put load on vhost-user-blk disks

# SYNOPSIS

*blkbench* [_OPTION_]... _SOCKET_...

# DESCRIPTION

*blkbench* acts as a guest on each _SOCKET_, all at once, and reports throughput
and latency. It needs no virtual machine, and works with any vhost-user-blk
server. By default it only reads. *Patterns that write destroy the data on the
disks.*

# OPTIONS

*--pattern* randread|randwrite|randrw|read|write
	Whether requests are random or sequential, and whether they read, write or
	do both. The default is _randread_.

*--read-percent* _N_
	The percentage of reads in _randrw_. The default is 50.

*--block-size* _SIZE_
	The size of each request: a multiple of 512, up to _32M_. The default is
	_4K_.

*--depth* _N_, *--queues* _N_
	The number of requests in flight on each queue (by default 32, at most
	1024), and the number of queues on each disk (by default 1).

*--time* _TIME_, *--bytes* _SIZE_
	Stop after this long, or once this much has been read or written on each
	disk. With neither option, the run takes 5s.

*--offset* _SIZE_, *--span* _SIZE_
	Use only _span_ bytes of each disk, starting at _offset_. The default is the
	whole disk.

*--flush-every* _N_
	Follow every Nth write with a flush, which counts towards that write's
	latency.

*--end-flush*
	End with a flush, which counts towards the time of the run.

*--segment-size* _SIZE_
	Split each request into buffers of this size. The default is one buffer.

*--firecracker*
	Behave as Firecracker does by default: one queue, one buffer for each
	request, no indirect descriptors, and no FLUSH, so that the server must sync
	every write.

*--verify*
	Check the data of every read, and at the end read back all that was written.
	With a pattern that only reads, check what an earlier *--verify* run wrote
	with the same block size and offset.

*--poll*
	Poll for completions instead of sleeping until an interrupt.

*--reconnect*
	Connect again when the server hangs up.

*--timeout* _TIME_
	Give up if no request completes for this long. The default is _60s_.

*--seed* _N_
	The seed for the random choice of blocks. The default is 1.

*--json*, *--help*
	Print the result as JSON, or print a summary of the options.

# EXIT STATUS

0 on success, 1 after an I/O error or data that fails *--verify*, and 2 on wrong
usage.

# SEE ALSO

*blkd*(8), *blkctl*(1)
