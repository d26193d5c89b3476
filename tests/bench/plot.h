/* Draws rates by second as an SVG file. */
#pragma once

#include <jansson.h>

struct plot_line {
	const char *name;
	const json_t *by_second; /* an array of numbers */
};

/* At most four lines. */
void plot_write(const char *path, const char *title, const struct plot_line *lines, size_t count);
