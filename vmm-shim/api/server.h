/*
 * An HTTP/1.1 server on a unix socket. One thread at a time turns it, and never waits for a client. It reads
 * a small request whole and has its owner answer it, or else starts an exchange (exchange.h) before it has
 * read anything.
 */
#pragma once

#include "vmm-shim/api/exchange.h"

enum {
	/* Each exchange may take one of the vsock's 256 connections, which the guest and the commands need
	 * too. */
	SERVER_EXCHANGES_MAX = 128,
	/* Further places for urgent ones, so that a machine full of stuck commands can be thawed or stopped.
	 */
	SERVER_URGENT_EXTRA = 16,
};

struct vm_request {
	const char *method, *path;
	const char *body;
	size_t body_len;
	int fd;

	bool is_taken; /* the owner answers on fd and closes it, after this turn, and sets nothing below */
	int status;
	json_t *reply;		   /* NULL if there is no body; the server releases it */
	void (*then)(void *owner); /* if set, it is called once the reply is sent */
};

struct long_route {
	exchange_fn *run; /* NULL for a small request */
	bool is_urgent;
};

struct server_host {
	struct exchange_host exchanges;
	/* The first is optional. Both get exchanges.owner. */
	struct long_route (*find_exchange)(void *owner, const char *method, const char *path);
	void (*serve)(void *owner, struct vm_request *request);
};

struct server;

/* The server lasts as long as the process. Returns NULL if it fails. */
struct server *server_new(int listen_fd, const struct server_host *host, struct err *err);
/* Handles one event, if there is one. An owner that does not let it wait calls it at least once a second. */
void server_turn(struct server *server, bool may_wait);
/* It is readable while there is an event. */
int server_fd(const struct server *server);
