/* blkctl's output. Control characters are escaped, so that text from outside cannot control the terminal. */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "base/mem.h"
#include "base/units.h"

/* One line of the result, on stdout. */
void print_line(const char *format, ...) PRINTF_LIKE(1, 2);
/* One line for the user, on stderr. */
void print_notice(const char *format, ...) PRINTF_LIKE(1, 2);
/* "Name:   value", aligned with its neighbours. Prints nothing for an empty value. */
void print_field(const char *name, const char *format, ...) PRINTF_LIKE(2, 3);
void print_json(const json_t *value);

/* Whether the stream is a terminal that can redraw a line. */
bool is_terminal(FILE *stream);
/* Whether stdout is such a terminal, and NO_COLOR is unset. */
bool wants_colour(void);
/* Returns the ANSI colour code for a volume's state or a tier, or NULL if the word has none. */
const char *colour_of(const char *word);

/* These return a member of a reply in readable units, such as "1.5 GiB" or "20s". */
struct short_text reply_size(const json_t *object, const char *name);
struct short_text reply_duration(const json_t *object, const char *name);

/* A table to print. Make it with SHEET, and add cells row by row. sheet_print also frees it. */
struct sheet {
	/* Ends in NULL; a heading that starts with '>' aligns its column right. */
	const char *const *headings;
	VEC(char *) cells;
	int width_max; /* if not 0, the first column, which must be ASCII, is shortened to fit this */
};

#define SHEET(...) ((struct sheet){ .headings = (const char *const[]){ __VA_ARGS__, NULL } })

/* An empty cell shows as "-". */
void sheet_add(struct sheet *sheet, const char *format, ...) PRINTF_LIKE(2, 3);
void sheet_print(struct sheet *sheet);
