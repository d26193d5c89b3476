/*
 * The link holds as many requests as are answered within the time that one takes when it need not queue. The
 * window aims at twice that. So it grows while more requests in flight bring a higher rate, and stops where
 * they only take longer. Each answer moves it by one, so that no odd measurement counts for much.
 */
#include "objstore/window.h"

/* A smaller request takes hardly any of the link. */
#define LARGE_BYTES (256 * KIB)
/*
 * Large requests that start together all queue, but a small one shows the latency even then. A pack would
 * have taken this much longer, at the 80 MB/s that one connection to S3 carries.
 */
#define PACK_TRANSFER_NS (50 * NS_PER_MS)
/* The quickest time is forgotten after one or two periods, in case the store has become more distant. */
#define PERIOD_NS (10 * NS_PER_S)
/* No store is this far away. Requests that all take longer are queueing on a slow link. */
#define QUICKEST_MAX_NS NS_PER_S

static uint64_t update_quickest(struct window *window, uint64_t took_ns, uint64_t now_ns)
{
	uint64_t *quickest_ns = window->quickest_ns, period = now_ns / PERIOD_NS;

	if (period != window->period) {
		quickest_ns[1] = period == window->period + 1 ? quickest_ns[0] : 0;
		quickest_ns[0] = 0;
		window->period = period;
	}
	quickest_ns[0] = MIN(took_ns, quickest_ns[0] ? quickest_ns[0] : QUICKEST_MAX_NS);
	return quickest_ns[1] ? MIN(quickest_ns[0], quickest_ns[1]) : quickest_ns[0];
}

void window_record(struct window *window, struct window_mark start, uint64_t bytes, uint64_t now_ns)
{
	uint64_t took_ns = MAX(now_ns - start.at_ns, 1), aim;
	uint64_t quickest_ns =
		update_quickest(window, took_ns + (bytes < LARGE_BYTES ? PACK_TRANSFER_NS : 0), now_ns);

	if (bytes < LARGE_BYTES)
		return;
	aim = 2 * (++window->answers - start.answers) * quickest_ns / took_ns;
	if (aim > window_size(window) && window_size(window) < WINDOW_MAX)
		window->extra++;
	else if (aim < window_size(window) && window->extra)
		window->extra--;
}
