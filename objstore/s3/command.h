/* Runs the command that an AWS profile names as its credential_process. */
#pragma once

#include "base/err.h"
#include "base/wire.h"

/* Splits the line into words, honouring quotes, and runs it without a shell. May wait for it to exit. */
int command_capture(const char *line, struct buf *output, struct err *err);
