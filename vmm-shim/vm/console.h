/*
 * Connects the guest's serial console to stdin and stdout. Input is read by a thread of its own, which ends
 * when stdin does. Output is written by the vCPU threads: it is dropped if nobody can read it, and a slow
 * reader slows the guest.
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

/* Only saves the terminal's settings, so that a process forked afterwards can restore them. */
void console_init(struct console *console);
/*
 * Puts the terminal in raw mode. Every key then goes to the guest, except Ctrl-A x, which ends the machine.
 */
void console_take_terminal(const struct console *console);
void console_restore_terminal(const struct console *console);
int console_start_input(struct console *console, struct machine *machine, struct err *err);
void console_print(uint8_t byte);
