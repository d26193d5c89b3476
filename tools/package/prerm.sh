#!/bin/sh
# Runs before the package is removed or upgraded. Only a removal stops the service; postinst.sh says why.
set -e

if [ "$1" = remove ] && [ -d /run/systemd/system ]; then
	deb-systemd-invoke stop blkd.service || true
fi
