/*
 * Asks many daemons one question at once, over connections that it keeps. It remembers their latest answers,
 * and which of them are not worth waiting for. One thread at a time may use it.
 */
#pragma once

#include "tools/blkctl/cli.h"

/* A node that the scheduler has not offered for this long has probably left the cluster. */
#define HOST_FORGET_NS (600 * NS_PER_S)
enum {
	HOSTS_MAX = 5000 /* as many nodes as Kubernetes supports */
};

struct hosts;
struct host;

struct answer {
	json_t *reply;	    /* NULL unless the daemon agreed */
	struct err problem; /* then the daemon's own error, or -EAGAIN if it was silent */
};

struct question {
	const char *path;
	uint64_t since_ns; /* an answer that was asked for at this time or later is used again */
	bool asks_slow;	   /* also asks the hosts that have lately waited in vain for their store */
};

/* Reads the options that `place` and `extender` share. The result is never freed. */
int hosts_new(struct cli *cli, struct hosts **out);
/* Returns NULL if that is no node's URL. The host is valid until hosts_tend. */
struct host *hosts_get(struct hosts *hosts, const char *url, struct err *err);
const char *host_url(const struct host *host);
/*
 * Blocks for at most --patience. A host that was silent is not asked until it has answered a probe. The list
 * may have NULLs and repeats.
 */
void hosts_ask(struct hosts *hosts, struct host *const *list, size_t count, const struct question *question);
/* The result of hosts_ask for one host. It is valid until the next call of any other function here. */
const struct answer *host_answer(struct host *host, const struct question *question);
/* Logs and probes the silent and slow hosts, and forgets those that are no longer used. It waits for none. */
void hosts_tend(struct hosts *hosts);

/* A count of the pods that were sent to the host, in which each fades within seconds. */
double host_recent_pods(const struct host *host, uint64_t now_ns);
void host_add_pods(struct host *host, double pods, uint64_t now_ns);
