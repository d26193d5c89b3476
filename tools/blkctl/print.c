/* Prints lines, fields, JSON and tables, with colour on a terminal. */
#include "tools/blkctl/print.h"

#include <stdarg.h>
#include <string.h>
#include <unistd.h>

#include "client/client.h"

enum {
	COLUMNS_MAX = 16,
	FIELD_NAME_WIDTH = 13,
	/* Names that were shortened further could not be told apart. */
	SHORTENED_WIDTH_MIN = 9
};

/*
 * Formats text and escapes its control characters. That includes the C1 controls, C2 80 to C2 9F in UTF-8,
 * which also move the cursor on some terminals.
 */
static PRINTF_LIKE(1, 0) char *format_escaped(const char *format, va_list args)
{
	AUTO_FREE char *raw = NULL;
	struct buf out = { 0 };

	if (vasprintf(&raw, format, args) < 0)
		abort();
	buf_printf(&out, "%s", "");
	for (const unsigned char *c = (const unsigned char *)raw; *c; c++) {
		if (*c < ' ' || *c == 0x7f)
			buf_printf(&out, "\\x%02x", *c);
		else if (c[0] == 0xc2 && c[1] >= 0x80 && c[1] <= 0x9f)
			buf_printf(&out, "\\u%04x", *++c);
		else
			buf_put_u8(&out, *c);
	}
	buf_put_u8(&out, '\0');
	return (char *)out.data;
}

#define ESCAPED(format)                                      \
	({                                                   \
		va_list args_;                               \
		va_start(args_, format);                     \
		char *text_ = format_escaped(format, args_); \
		va_end(args_);                               \
		text_;                                       \
	})

void print_line(const char *format, ...)
{
	AUTO_FREE char *text = ESCAPED(format);

	puts(text);
}

void print_notice(const char *format, ...)
{
	AUTO_FREE char *text = ESCAPED(format);

	fflush(stdout);
	fprintf(stderr, "blkctl: %s\n", text);
}

void print_field(const char *name, const char *format, ...)
{
	AUTO_FREE char *text = ESCAPED(format);

	if (*text)
		printf("%s:%*s%s\n", name, MAX(FIELD_NAME_WIDTH - (int)strlen(name), 1), "", text);
}

void print_json(const json_t *value)
{
	json_dumpf(value, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15));
	putchar('\n');
}

bool is_terminal(FILE *stream)
{
	const char *kind = getenv("TERM");

	return isatty(fileno(stream)) && !(kind && strcmp(kind, "dumb") == 0);
}

bool wants_colour(void)
{
	const char *refusal = getenv("NO_COLOR");

	return !(refusal && *refusal) && is_terminal(stdout);
}

const char *colour_of(const char *word)
{
	static const char *const colours[][2] = {
		{ "attached", "32" }, { "cache", "32" },     { "local", "33" }, { "log", "33" },
		{ "pending", "33" },  { "detaching", "33" }, { "store", "34" }, { "zero", "2" },
		{ "fenced", "31" },   { "damaged", "31" },
	};

	for (size_t i = 0; i < ARRAY_LEN(colours); i++)
		if (strcmp(colours[i][0], word) == 0)
			return colours[i][1];
	return NULL;
}

struct short_text reply_size(const json_t *object, const char *name)
{
	return size_text(reply_count(object, name));
}

struct short_text reply_duration(const json_t *object, const char *name)
{
	return duration_text((uint64_t)(json_number_value(json_object_get(object, name)) * 1000 + 0.25) *
			     NS_PER_MS);
}

void sheet_add(struct sheet *sheet, const char *format, ...)
{
	char *text = ESCAPED(format);

	vec_push(&sheet->cells, *text ? text : str_dup("-"));
	if (!*text)
		free(text);
}

/* Counts UTF-8 characters, taking each to be one column wide. */
static int width_of(const char *text)
{
	int width = 0;

	for (; *text; text++)
		width += (*text & 0xc0) != 0x80;
	return width;
}

static void print_cell(const char *const *heading, const char *text, int width, int gap, const char *colour)
{
	int padding = width - width_of(text);
	bool to_right = **heading == '>';

	printf("%*s", to_right ? padding : 0, "");
	if (colour)
		printf("\033[%sm%s\033[0m", colour, text);
	else
		fputs(text, stdout);
	if (heading[1])
		printf("%*s", (to_right ? 0 : padding) + gap, "");
	else
		putchar('\n');
}

static const char *title_of(const char *heading)
{
	return heading + (*heading == '>');
}

/* Puts a ~ in place of the middle, since names often differ only at one of their ends. */
static void shorten(char *text, size_t width)
{
	size_t len = strlen(text), head = (width - 1) / 2, tail = width - 1 - head;

	if (len <= width)
		return;
	text[head] = '~';
	memmove(text + head + 1, text + len - tail, tail + 1);
}

/* Narrows the gaps between the columns, and if that is not enough, the first column. Returns the gap. */
static int fit_width(struct sheet *sheet, int *widths, size_t count)
{
	int room = sheet->width_max;

	for (size_t i = 1; i < count; i++)
		room -= widths[i] + 1;
	if (room - ((int)count - 1) >= widths[0])
		return 2;
	widths[0] = MIN(widths[0], MAX(room, SHORTENED_WIDTH_MIN));
	for (size_t i = 0; i < sheet->cells.len; i += count)
		shorten(sheet->cells.items[i], (size_t)widths[0]);
	return 1;
}

void sheet_print(struct sheet *sheet)
{
	const char *const *headings = sheet->headings;
	int widths[COLUMNS_MAX] = { 0 };
	bool colour = wants_colour();
	size_t count = 0;
	int gap = 2;

	do
		widths[count] = width_of(title_of(headings[count]));
	while (headings[++count]);
	for (size_t i = 0; i < sheet->cells.len; i++)
		widths[i % count] = MAX(widths[i % count], width_of(sheet->cells.items[i]));
	if (sheet->width_max)
		gap = fit_width(sheet, widths, count);
	for (size_t i = 0; i < count; i++)
		print_cell(&headings[i], title_of(headings[i]), widths[i], gap, colour ? "1" : NULL);
	for (size_t i = 0; i < sheet->cells.len; i++) {
		const char *const *heading = &headings[i % count];
		bool tinted = colour && (strcmp(*heading, "STATE") == 0 || strcmp(*heading, "TIER") == 0);

		print_cell(heading, sheet->cells.items[i], widths[i % count], gap,
			   tinted ? colour_of(sheet->cells.items[i]) : NULL);
		free(sheet->cells.items[i]);
	}
	free(sheet->cells.items);
}
