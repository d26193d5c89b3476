/* Lets other threads run code on the loop's thread, so that the devices need no locks. */
#pragma once

#include "base/loop.h"

/* Runs body(arg) in a fiber on the loop, and blocks until it returns. Do not call it on the loop's thread. */
void bridge_call(struct loop *loop, void (*body)(void *arg), void *arg);
