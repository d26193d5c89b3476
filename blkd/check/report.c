/* Lines are printed as the findings come, so that a hang shows where it is. JSON is printed at the end. */
#include "blkd/check/report.h"

#include <ctype.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/diag.h"
#include "blkd/api/render.h"

#define REMEDY_SEPARATOR "; "

struct lines {
	VEC(char *) list;
};

static const char *const status_names[] = { "ok", "warning", "failure" };

static struct {
	pthread_mutex_t lock;
	json_t *findings; /* NULL if they are printed as lines */
	unsigned counts[ARRAY_LEN(status_names)];
	struct lines logged;
} self = { .lock = PTHREAD_MUTEX_INITIALIZER };

static void keep_logged(enum diag_level level, const char *text)
{
	(void)level;
	pthread_mutex_lock(&self.lock);
	vec_push(&self.logged.list, str_dup(text));
	pthread_mutex_unlock(&self.lock);
}

void report_begin(bool as_json)
{
	self.findings = as_json ? json_array() : NULL;
	diag_configure(DIAG_WARN, false);
	diag_divert(DIAG_WARN, keep_logged);
}

/* A path or a store's reply may hold a line break. */
static void print_escaped(const char *text)
{
	for (const unsigned char *c = (const unsigned char *)text; *c; c++)
		printf(iscntrl(*c) ? "\\x%02x" : "%c", *c);
}

static void print_line(enum finding_status status, const char *name, const char *text)
{
	printf("%-8s %-21s ", status_names[status], name);
	print_escaped(text);
	putchar('\n');
	fflush(stdout);
}

static json_t *render_finding(enum finding_status status, const char *name, const char *text)
{
	const char *separator = status == FINDING_OK ? NULL : strstr(text, REMEDY_SEPARATOR);
	AUTO_FREE char *message =
		str_format("%.*s", (int)(separator ? (size_t)(separator - text) : strlen(text)), text);

	return json_pack("{s:s, s:s, s:o, s:o}", "name", name, "status", status_names[status], "message",
			 render_text(message), "remedy",
			 render_text(separator ? separator + strlen(REMEDY_SEPARATOR) : NULL));
}

void report(enum finding_status status, const char *name, const char *format, ...)
{
	char text[2 * sizeof(((struct err *)NULL)->text) + PATH_MAX];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	pthread_mutex_lock(&self.lock);
	self.counts[status]++;
	if (self.findings)
		json_array_append_new(self.findings, render_finding(status, name, text));
	else
		print_line(status, name, text);
	pthread_mutex_unlock(&self.lock);
}

static void report_with_remedy(enum finding_status status, const char *name, const char *text,
			       const char *remedy)
{
	if (strstr(text, REMEDY_SEPARATOR))
		report(status, name, "%s", text);
	else
		report(status, name, "%s" REMEDY_SEPARATOR "%s", text, remedy);
}

void report_err(enum finding_status status, const char *name, const struct err *err, const char *remedy)
{
	report_with_remedy(status, name, err->text, remedy);
}

void report_untested(const char *name, const char *other_name)
{
	report(FINDING_WARNING, name, "not tested; put %s right, and check again", other_name);
}

/* If name is NULL, the lines are dropped. */
bool report_logged(const char *name, const char *remedy)
{
	struct lines logged;

	pthread_mutex_lock(&self.lock);
	logged = self.logged;
	self.logged = (struct lines){ 0 };
	pthread_mutex_unlock(&self.lock);
	for (size_t i = 0; i < logged.list.len; i++) {
		if (name)
			report_with_remedy(FINDING_WARNING, name, logged.list.items[i], remedy);
		free(logged.list.items[i]);
	}
	free(logged.list.items);
	return logged.list.len > 0;
}

void report_forget_logged(void)
{
	report_logged(NULL, NULL);
}

int report_end(void)
{
	unsigned failures, warnings;

	pthread_mutex_lock(&self.lock);
	failures = self.counts[FINDING_FAILURE];
	warnings = self.counts[FINDING_WARNING];
	if (self.findings) {
		json_dumpf(json_pack("{s:b, s:i, s:i, s:o}", "ok", !failures, "failures", (int)failures,
				     "warnings", (int)warnings, "findings", self.findings),
			   stdout, JSON_INDENT(2));
		putchar('\n');
	} else {
		printf("\n%u failure%s, %u warning%s.\n", failures, failures == 1 ? "" : "s", warnings,
		       warnings == 1 ? "" : "s");
	}
	if (fflush(stdout) == 0 && !ferror(stdout))
		return failures > 0;
	fputs("blkd: cannot write the findings to stdout\n", stderr);
	return 1;
}
