/*
 * Spaces the collector's steps out while guests are busy. A low priority alone is not enough for that: where
 * cores are few, the kernel still lets a worker have one whenever a guest or an I/O thread sleeps for a
 * moment. A step is a page of a listing, a wave of marking, or the reading or writing of a pack.
 */
#pragma once

#include "base/fiber.h"

/* The caller sets the first two fields, and zeroes the rest. */
struct spacing {
	bool (*are_guests_busy)(void *arg); /* or NULL, for no spacing */
	void *arg;
	uint64_t began_ns, gap_ns; /* of the latest step to begin, and of the latest to end */
};

/* Waits until a step may begin, and returns the time for spacing_end. */
uint64_t spacing_begin(struct spacing *spacing);
void spacing_end(struct spacing *spacing, uint64_t began_ns);
