/* A DNS server on loopback, for a test that is root in a network namespace of its own. */
#pragma once

/*
 * Starts a process that answers each query for an IPv4 address with `answer`, until the test's program exits.
 * It listens on UDP port 53 of `address`.
 */
void name_server_start(const char *address, const char *answer);
/* Mounts a file with this text over /etc/resolv.conf, for this process and its children alone. */
void resolver_set(const char *text);
