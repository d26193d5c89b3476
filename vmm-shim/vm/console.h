/*
 * The serial console on stdin and stdout. Input has a thread of its own, which ends with stdin. Output
 * that nobody can read is dropped; output that is read slowly holds the guest back.
 */
#pragma once

#include <termios.h>

#include "vmm-shim/vm/machine.h"

struct console {
	bool has_input;
	bool is_terminal;
	struct termios saved;
	struct machine *machine;
};

/* Notes the terminal's settings and changes nothing, so that another process can restore them. */
void console_init(struct console *console);
/* Passes every key to the guest, but for Ctrl-A x, which ends the machine. */
void console_take_terminal(const struct console *console);
void console_restore_terminal(const struct console *console);
int console_start_input(struct console *console, struct machine *machine, struct err *err);
void console_print(uint8_t byte);
