#!/bin/sh
# Runs after the package is installed or upgraded. It neither enables nor starts the service, because the
# first start ties the data directory to a store. An upgrade restarts a running service, and must never stop
# it: systemd would then close the guests' connections, which it holds across a restart.
set -e
[ "$1" = configure ] || exit 0

! command -v systemd-sysusers >/dev/null || systemd-sysusers blkd.conf
# Records the links that enabling makes, so that a purge removes them.
deb-systemd-helper update-state blkd.service >/dev/null || true
if [ -d /run/systemd/system ]; then
	systemctl daemon-reload || true
	deb-systemd-invoke try-restart blkd.service || echo "blkd did not start again; see: journalctl -u blkd" >&2
fi
[ -n "$2" ] || echo "To run blkd as a service, edit /etc/blkd/blkd.ini, then: systemctl enable --now blkd"
