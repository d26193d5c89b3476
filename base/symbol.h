/* Names this program's functions for log lines, from its own symbol table. */
#pragma once

#include <stdint.h>

/*
 * Returns the function's name or, in a stripped program, its address in the form that addr2line takes. The
 * caller frees the text. This reads a file, so it is not for an I/O thread.
 */
char *symbol_describe(uintptr_t function);
