/* Signals a descriptor that a front end supplied, in ways that the front end cannot make block. */
#pragma once

#include "base/err.h"

/* Zero has no descriptor, and signalling it does nothing. */
struct interrupt {
	enum {
		INTERRUPT_NONE,
		INTERRUPT_EVENTFD,
		INTERRUPT_SOCKET, /* as User Mode Linux sends */
	} kind;
	int fd;
};

/* Sets up what the process needs once. Without it, signals take a slower way. */
void interrupt_prepare(void);
/* Takes over fd, also when it fails. -1 leaves none. */
int interrupt_replace(struct interrupt *interrupt, int fd, struct err *err);
void interrupt_signal(const struct interrupt *interrupt);
bool fd_may_be_eventfd(int fd);
