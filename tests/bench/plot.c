/* Writes the SVG as text, with no library: two axes, and one line for each series. */
#include "tests/bench/plot.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "tests/rig/rig.h"

enum {
	WIDTH = 720,
	HEIGHT = 300,
	LEFT = 56,
	RIGHT = WIDTH - 24,
	TOP = 60,
	BOTTOM = HEIGHT - 32,
	GRID_LINES = 5,
};

static const char *const colours[] = { "#0072b2", "#d55e00", "#009e73", "#777777" };

struct frame {
	FILE *out;
	double seconds, top_rate;
};

static double x_of(const struct frame *frame, double second)
{
	return LEFT + (RIGHT - LEFT) * second / frame->seconds;
}

static double y_of(const struct frame *frame, double rate)
{
	return BOTTOM - (BOTTOM - TOP) * rate / frame->top_rate;
}

static void fit(struct frame *frame, const json_t *by_second)
{
	frame->seconds = MAX(frame->seconds, (double)json_array_size(by_second));
	for (size_t i = 0; i < json_array_size(by_second); i++) {
		while (frame->top_rate < json_number_value(json_array_get(by_second, i)))
			frame->top_rate += GRID_LINES * 10000;
	}
}

static void draw_axes(const struct frame *frame)
{
	for (int i = 0; i <= GRID_LINES; i++) {
		double rate = frame->top_rate * i / GRID_LINES, y = y_of(frame, rate);

		fprintf(frame->out, "<path d='M%d %.0fH%d' stroke='#ddd'/>", LEFT, y, RIGHT);
		fprintf(frame->out, "<text x='%d' y='%.0f' text-anchor='end'>%.0fk</text>\n", LEFT - 8, y + 4,
			rate / 1000);
	}
	for (int second = 0; second <= frame->seconds; second += 10)
		fprintf(frame->out, "<text x='%.0f' y='%d' text-anchor='middle'>%d s</text>\n",
			x_of(frame, second), BOTTOM + 20, second);
}

static void draw_line(const struct frame *frame, const struct plot_line *line, size_t index)
{
	fprintf(frame->out, "<text x='%zu' y='44' fill='%s'>%s</text>\n", LEFT + index * 170, colours[index],
		line->name);
	fprintf(frame->out, "<polyline fill='none' stroke='%s' stroke-width='2' points='", colours[index]);
	for (size_t i = 0; i < json_array_size(line->by_second); i++)
		fprintf(frame->out, "%.0f,%.0f ", x_of(frame, (double)i + 0.5),
			y_of(frame, json_number_value(json_array_get(line->by_second, i))));
	fputs("'/>\n", frame->out);
}

void plot_write(const char *path, const char *title, const struct plot_line *lines, size_t count)
{
	struct frame frame = { fopen(path, "we"), 1, GRID_LINES * 10000 };

	if (!frame.out)
		rig_fail("cannot write %s: %s", path, strerror(errno));
	for (size_t i = 0; i < count; i++)
		fit(&frame, lines[i].by_second);
	fprintf(frame.out,
		"<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d' font-family='sans-serif' "
		"font-size='12'>\n<rect width='100%%' height='100%%' fill='white'/>\n"
		"<text x='%d' y='22' font-size='14'>%s</text>\n",
		WIDTH, HEIGHT, LEFT, title);
	draw_axes(&frame);
	for (size_t i = 0; i < MIN(count, ARRAY_LEN(colours)); i++)
		draw_line(&frame, &lines[i], i);
	fputs("</svg>\n", frame.out);
	if (fclose(frame.out) != 0)
		rig_fail("cannot write %s: %s", path, strerror(errno));
}
