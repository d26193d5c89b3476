/*
 * A 16550A serial port. vCPU threads access its registers, and the console's thread feeds it input. It has a
 * lock of its own, so that the guest's output never waits for the loop. Any register value is accepted.
 */
#pragma once

#include <pthread.h>

#include "base/util.h"

/* The state that a snapshot copies. It must contain no pointer. */
struct uart_state {
	uint8_t interrupt_enable, line_control, modem_control, scratch, divisor[2];
	bool fifo_enabled;
	bool transmit_interrupt;
	bool irq_raised;
	uint8_t input[4096];
	size_t input_len;
};

struct uart {
	pthread_mutex_t lock;
	pthread_cond_t has_room;
	int irq_fd; /* an eventfd, which the caller owns */
	struct uart_state state;
};

void uart_init(struct uart *uart, int irq_fd);
uint8_t uart_read(struct uart *uart, unsigned reg);
/* Returns true if `value` is a byte of output, which the caller must print. */
bool uart_write(struct uart *uart, unsigned reg, uint8_t value);
/* Adds a byte of input. If the buffer is full, blocks when `wait` is set, and otherwise returns false. */
bool uart_feed(struct uart *uart, uint8_t byte, bool wait);
/* Input that the guest has not read is not restored. */
void uart_save(struct uart *uart, struct uart_state *saved);
void uart_restore(struct uart *uart, const struct uart_state *saved);
