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
	uint64_t extra_ns; /* on top of the limit, for work that grows with the bucket; set it afterwards */
	const char *what, *where;
};

void progress_expect(struct wait *wait, const char *what, const char *where);
/* Also for a zeroed wait. */
void progress_made(struct wait *wait);
/* An outage, a pause or the like will last this long. Returns the time of its end. */
uint64_t progress_excuse(uint64_t for_ns);
/* After each step of the world. */
void progress_check(void);
/* Waits while anything has been waiting suspiciously long, since a crash or an excuse would hide that. */
void progress_await_slow_waits(void);
