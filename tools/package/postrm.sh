#!/bin/sh
# Runs after the package is removed.
# Even a purge leaves /var/lib/blkd, which may hold the only copy of a disk.
set -e

if [ "$1" = purge ]; then
	deb-systemd-helper purge blkd.service >/dev/null || true
fi
if [ "$1" = remove ] && [ -d /run/systemd/system ]; then
	systemctl daemon-reload || true
fi
