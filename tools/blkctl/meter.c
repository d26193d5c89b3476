/* Draws the progress of a command, with its rate and the time left. */
#include "tools/blkctl/meter.h"

#include <inttypes.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/poll.h"
#include "base/wire.h"
#include "tools/blkctl/print.h"

/* Often enough for a bar to look alive, and seldom enough for lines not to flood a log. */
#define BAR_EVERY_NS (200 * NS_PER_MS)
#define LINE_EVERY_NS (5 * NS_PER_S)
#define BAR_FULL "####################"

static struct short_text amount_text(uint64_t amount, bool in_bytes)
{
	struct short_text out = size_text(amount);

	if (!in_bytes)
		snprintf(out.text, sizeof(out.text), "%" PRIu64, amount);
	return out;
}

static void describe(const struct meter *meter, struct buf *line, uint64_t done, uint64_t total,
		     bool in_bytes)
{
	uint64_t spent_ns = clock_now_ns() - meter->phase_began_ns;
	double rate = (double)(done - MIN(done, meter->phase_first_done)) * (double)NS_PER_S /
		      (double)MAX(spent_ns, 1);

	if (done || total)
		buf_printf(line, " %s", amount_text(done, in_bytes).text);
	if (total)
		buf_printf(line, " of %s", amount_text(total, in_bytes).text);
	if (rate < 1 || spent_ns < BAR_EVERY_NS)
		return;
	buf_printf(line, ", %s/s", amount_text((uint64_t)rate, in_bytes).text);
	if (total > done)
		buf_printf(
			line, ", %s left",
			duration_text((uint64_t)MIN((double)(total - done) / rate + 1, 1e9) * NS_PER_S).text);
}

void meter_show(struct meter *meter, const char *phase, uint64_t done, uint64_t total, bool in_bytes)
{
	uint64_t now_ns = clock_now_ns();
	AUTO_BUF struct buf line = { 0 };
	struct winsize window = { 0 };
	bool is_first = meter->next_ns == 0, as_bar;

	if (strcmp(meter->phase, phase) != 0) {
		STR_SET(meter->phase, phase);
		meter->phase_began_ns = now_ns;
		meter->phase_first_done = done;
	}
	if (now_ns < meter->next_ns)
		return;
	as_bar = is_terminal(stderr);
	meter->next_ns = now_ns + (as_bar ? BAR_EVERY_NS : LINE_EVERY_NS);
	if (is_first)
		return;
	buf_printf(&line, "%s", phase);
	if (as_bar && total)
		buf_printf(&line, " [%-20.*s]", (int)(MIN(done, total) * 20 / total), BAR_FULL);
	describe(meter, &line, done, total, in_bytes);
	if (!as_bar) {
		print_notice("%s", (char *)line.data);
		return;
	}
	ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
	fprintf(stderr, "\r%.*s\033[K", window.ws_col ? window.ws_col - 1 : 79, (char *)line.data);
	meter->drawn = true;
}

void meter_end(struct meter *meter)
{
	if (meter->drawn)
		fputs("\r\033[K", stderr);
	meter->drawn = false;
}
