/* Runs a test's guest (guest.h) under user-mode Linux instead of QEMU. */
#pragma once

#include "tests/rig/process.h"

/* The console goes to the process's log, and port_fd becomes /dev/ttyS1. disks are vhost-user sockets. */
struct process *user_mode_start(const char *initramfs, const char *const *disks, int port_fd);
