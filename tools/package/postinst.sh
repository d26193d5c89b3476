#!/bin/sh
# The service is not started, since its first start ties the data directory to a store. An upgrade restarts a
# running one, and must never stop it: that would empty the descriptor store.
set -e
[ "$1" = configure ] || exit 0

! command -v systemd-sysusers >/dev/null || systemd-sysusers blkd.conf
if [ -d /run/systemd/system ]; then
	systemctl daemon-reload
	systemctl try-restart blkd.service
fi
[ -n "$2" ] || echo "To run blkd as a service, edit /etc/blkd/blkd.ini, then: systemctl enable --now blkd"
