/* How other threads reach what the loop owns, so that devices need no locks. */
#pragma once

#include "base/loop.h"

/* Runs body(arg) as a fiber on the loop, and blocks until it has returned. Not for the loop's thread. */
void bridge_call(struct loop *loop, void (*body)(void *arg), void *arg);
