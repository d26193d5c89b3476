/* Emulates the registers. Output is instant, so the transmitter always reads as empty. */
#include "vmm-shim/devices/uart.h"

#include <linux/serial_reg.h>
#include <string.h>
#include <sys/eventfd.h>

enum {
	IIR_FIFO_ENABLED = 0xc0,
	IER_BITS = 0x0f,
	MCR_BITS = 0x1f,
};

void uart_init(struct uart *uart, int irq_fd)
{
	*uart = (struct uart){ .lock = PTHREAD_MUTEX_INITIALIZER,
			       .has_room = PTHREAD_COND_INITIALIZER,
			       .irq_fd = irq_fd,
			       .state.divisor = { 1, 0 } };
}

/* A driver discards input while it sets the port up, so we hold input back until it is ready to receive. */
static bool has_input(const struct uart_state *state)
{
	return state->input_len && (state->interrupt_enable & UART_IER_RDI) &&
	       (state->modem_control & UART_MCR_RTS);
}

static uint8_t pending_interrupt(const struct uart_state *state)
{
	if (has_input(state))
		return UART_IIR_RDI;
	if (state->transmit_interrupt && (state->interrupt_enable & UART_IER_THRI))
		return UART_IIR_THRI;
	return UART_IIR_NO_INT;
}

static void update_irq(struct uart *uart)
{
	bool raised = pending_interrupt(&uart->state) != UART_IIR_NO_INT;

	if (raised && !uart->state.irq_raised)
		eventfd_write(uart->irq_fd, 1);
	uart->state.irq_raised = raised;
}

static uint8_t take_input(struct uart *uart)
{
	struct uart_state *state = &uart->state;
	uint8_t byte = state->input[0];

	if (!has_input(state))
		return 0;
	memmove(state->input, state->input + 1, --state->input_len);
	pthread_cond_signal(&uart->has_room);
	return byte;
}

static uint8_t take_interrupt(struct uart_state *state)
{
	uint8_t pending = pending_interrupt(state);

	if (pending == UART_IIR_THRI)
		state->transmit_interrupt = false;
	return state->fifo_enabled ? pending | IIR_FIFO_ENABLED : pending;
}

static uint8_t modem_status(const struct uart_state *state)
{
	uint8_t control = state->modem_control;

	if (!(control & UART_MCR_LOOP))
		return UART_MSR_DCD | UART_MSR_DSR | UART_MSR_CTS;
	return (control & UART_MCR_OUT2 ? UART_MSR_DCD : 0) | (control & UART_MCR_OUT1 ? UART_MSR_RI : 0) |
	       (control & UART_MCR_DTR ? UART_MSR_DSR : 0) | (control & UART_MCR_RTS ? UART_MSR_CTS : 0);
}

static bool is_divisor(const struct uart_state *state, unsigned reg)
{
	return reg <= UART_DLM && (state->line_control & UART_LCR_DLAB);
}

static uint8_t read_register(struct uart *uart, unsigned reg)
{
	struct uart_state *state = &uart->state;

	if (is_divisor(state, reg))
		return state->divisor[reg];
	switch (reg) {
	case UART_RX:
		return take_input(uart);
	case UART_IER:
		return state->interrupt_enable;
	case UART_IIR:
		return take_interrupt(state);
	case UART_LCR:
		return state->line_control;
	case UART_MCR:
		return state->modem_control;
	case UART_LSR:
		return UART_LSR_TEMT | UART_LSR_THRE | (has_input(state) ? UART_LSR_DR : 0);
	case UART_MSR:
		return modem_status(state);
	default:
		return state->scratch;
	}
}

static bool write_register(struct uart_state *state, unsigned reg, uint8_t value)
{
	if (is_divisor(state, reg)) {
		state->divisor[reg] = value;
		return false;
	}
	switch (reg) {
	case UART_TX:
		state->transmit_interrupt = true;
		return !(state->modem_control & UART_MCR_LOOP);
	case UART_IER:
		if (value & ~state->interrupt_enable & UART_IER_THRI)
			state->transmit_interrupt = true;
		state->interrupt_enable = value & IER_BITS;
		break;
	case UART_FCR:
		state->fifo_enabled = value & UART_FCR_ENABLE_FIFO;
		break;
	case UART_LCR:
		state->line_control = value;
		break;
	case UART_MCR:
		state->modem_control = value & MCR_BITS;
		break;
	case UART_SCR:
		state->scratch = value;
		break;
	default:
		break;
	}
	return false;
}

uint8_t uart_read(struct uart *uart, unsigned reg)
{
	uint8_t value;

	pthread_mutex_lock(&uart->lock);
	value = read_register(uart, reg);
	update_irq(uart);
	pthread_mutex_unlock(&uart->lock);
	return value;
}

bool uart_write(struct uart *uart, unsigned reg, uint8_t value)
{
	bool is_output;

	pthread_mutex_lock(&uart->lock);
	is_output = write_register(&uart->state, reg, value);
	update_irq(uart);
	pthread_mutex_unlock(&uart->lock);
	return is_output;
}

bool uart_feed(struct uart *uart, uint8_t byte, bool wait)
{
	struct uart_state *state = &uart->state;
	bool fits;

	pthread_mutex_lock(&uart->lock);
	while (wait && state->input_len == sizeof(state->input))
		pthread_cond_wait(&uart->has_room, &uart->lock);
	fits = state->input_len < sizeof(state->input);
	if (fits)
		state->input[state->input_len++] = byte;
	update_irq(uart);
	pthread_mutex_unlock(&uart->lock);
	return fits;
}

void uart_save(struct uart *uart, struct uart_state *saved)
{
	pthread_mutex_lock(&uart->lock);
	*saved = uart->state;
	pthread_mutex_unlock(&uart->lock);
}

void uart_restore(struct uart *uart, const struct uart_state *saved)
{
	pthread_mutex_lock(&uart->lock);
	uart->state = *saved;
	uart->state.input_len = 0;
	uart->state.irq_raised = false;
	update_irq(uart);
	pthread_mutex_unlock(&uart->lock);
}
