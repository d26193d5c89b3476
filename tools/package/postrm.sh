#!/bin/sh
# Even a purge leaves /var/lib/blkd, which may hold the only copy of a disk.
set -e

if [ "$1" = remove ] && [ -d /run/systemd/system ]; then
	systemctl daemon-reload
fi
