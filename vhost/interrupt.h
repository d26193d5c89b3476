/*
 * Interrupts a guest through the call descriptor that its front end supplied, in a way that the front end
 * cannot make block. An interrupt belongs to its queue's thread.
 */
#pragma once

#include "base/err.h"

/* A zeroed struct has no descriptor, and signalling it does nothing. */
struct interrupt {
	enum {
		INTERRUPT_NONE,
		INTERRUPT_EVENTFD,
		INTERRUPT_SOCKET, /* User Mode Linux supplies a socket */
	} kind;
	int fd;
};

/* Makes the thread's AIO context, at its first call. Without it, signals use poll and write. */
void interrupt_prepare(void);
/* Takes ownership of fd, even on failure. With -1 the interrupt is left without a descriptor. */
int interrupt_replace(struct interrupt *interrupt, int fd, struct err *err);
void interrupt_signal(const struct interrupt *interrupt);
bool fd_may_be_eventfd(int fd);
