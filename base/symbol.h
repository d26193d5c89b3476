/* Names this program's functions for log lines, from its own symbol table. */
#pragma once

#include <stdint.h>

/*
 * The function's name, or in a stripped program its address as addr2line takes it. It reads a file, so it is
 * not for the I/O thread. The caller frees it.
 */
char *symbol_describe(uintptr_t function);
