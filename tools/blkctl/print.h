/* blkctl's output. Whatever text passes through here has its control characters escaped. */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "base/mem.h"
#include "base/units.h"

/* One line of the result, on stdout. */
void print_line(const char *format, ...) PRINTF_LIKE(1, 2);
/* One line for the user, on stderr. */
void print_message(const char *format, ...) PRINTF_LIKE(1, 2);
/* "Name:   value", aligned with its neighbours. Prints nothing for an empty value. */
void print_field(const char *name, const char *format, ...) PRINTF_LIKE(2, 3);
void print_json(const json_t *value);

/* Whether it is a terminal that can redraw a line. */
bool is_terminal(FILE *stream);
/* Whether stdout is such a terminal, and NO_COLOR is unset. */
bool wants_colour(void);
/* The ANSI colour for a state, a tier or a health; or NULL. */
const char *colour_of(const char *word);

/* Members of a reply, as people read them. */
struct short_text reply_size(const json_t *object, const char *name);
struct short_text reply_duration(const json_t *object, const char *name);

/* A table. Fill in the headings, add cells row by row, then print, which also frees it. */
struct sheet {
	const char *const *headings; /* ends in NULL; one that starts with '>' is aligned right */
	VEC(char *) cells;
};

#define SHEET(...) ((struct sheet){ .headings = (const char *const[]){ __VA_ARGS__, NULL } })

/* An empty cell shows as "-". */
void sheet_add(struct sheet *sheet, const char *format, ...) PRINTF_LIKE(2, 3);
void sheet_print(struct sheet *sheet);
