/*
 * The oracle for progress. Whatever a user of a healthy volume waits for must end within a time limit.
 * The time counts only while nothing excuses the delay: the everyday failures of requests do not, and
 * neither does another volume's trouble.
 */
#pragma once

#include "base/list.h"

struct wait {
	struct link link;
	uint64_t since_ns;
	uint64_t extra_ns;  /* added to the limit; set it after progress_expect */
	bool is_collection; /* `gc` runs again for as long as it frees packs, so each one restarts its time */
	const char *what, *where;
};

/* Starts timing a wait. `what` and `where` name it in the violation. */
void progress_expect(struct wait *wait, const char *what, const char *where);
/* Ends the wait. It does nothing for a zeroed one. */
void progress_made(struct wait *wait);
/* Excuses all delays during an outage or pause of this length. Returns the time of its end. */
uint64_t progress_excuse(uint64_t for_ns);
void progress_note_freed_pack(void);
/* Call it after each step of the world. A wait that is over the limit is a violation. */
void progress_check(void);
/*
 * Waits while anything has been waiting suspiciously long. Call it before a crash or an excuse, which would
 * hide a wait that never ends.
 */
void progress_await_slow_waits(void);
