/* Runs a credential_process. */
#pragma once

#include "base/err.h"
#include "base/wire.h"

/* Splits the line into words, honouring quotes, and runs it with no shell. Waits, on a fiber. */
int command_capture(const char *line, struct buf *output, struct err *err);
