/* Parses decimal numbers exactly, in 128-bit integers, so that "1.5T" is not rounded by floating point. */
#include "base/units.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <time.h>

typedef unsigned __int128 wide;

struct quantity {
	wide digits;  /* the number without its decimal point */
	wide divisor; /* a power of ten that puts the point back */
	char unit[8]; /* in lower case */
};

static const char *skip_spaces(const char *text)
{
	while (isspace((unsigned char)*text))
		text++;
	return text;
}

static bool quantity_parse(const char *text, struct quantity *out)
{
	size_t digit_count = 0, unit_len = 0;
	bool in_fraction = false;

	*out = (struct quantity){ .divisor = 1 };
	for (text = skip_spaces(text); isdigit((unsigned char)*text) || (*text == '.' && !in_fraction);
	     text++) {
		if (*text == '.') {
			in_fraction = true;
			continue;
		}
		if (++digit_count > 20)
			return false;
		out->digits = out->digits * 10 + (unsigned)(*text - '0');
		out->divisor *= in_fraction ? 10 : 1;
	}
	for (text = skip_spaces(text); isalpha((unsigned char)*text) && unit_len < sizeof(out->unit) - 1;
	     text++)
		out->unit[unit_len++] = (char)tolower((unsigned char)*text);
	return digit_count > 0 && *skip_spaces(text) == '\0';
}

static bool quantity_scale(const struct quantity *quantity, uint64_t unit, uint64_t *out)
{
	wide value = quantity->digits * unit / quantity->divisor;

	*out = (uint64_t)value;
	return value <= UINT64_MAX;
}

/* Returns the bytes in a unit such as "m", "mb", "mi" or "mib", or 0 if it is no unit. */
static uint64_t size_unit(const char *unit)
{
	static const char letters[] = "kmgtp";
	const char *letter = *unit ? strchr(letters, *unit) : NULL;

	if (!letter)
		return !*unit || strcmp(unit, "b") == 0;
	if (unit[1] && strcmp(unit + 1, "b") != 0 && strcmp(unit + 1, "ib") != 0 &&
	    strcmp(unit + 1, "i") != 0)
		return 0;
	return KIB << 10 * (letter - letters);
}

int size_parse(const char *text, uint64_t *bytes, struct err *err)
{
	struct quantity quantity;
	uint64_t unit = quantity_parse(text, &quantity) ? size_unit(quantity.unit) : 0;

	if (unit == 0 || (unit == 1 && quantity.digits % quantity.divisor))
		return err_set(err, -EINVAL, "\"%.64s\" is not a size; write it like 4096, 512M or 1.5T",
			       text);
	if (!quantity_scale(&quantity, unit, bytes))
		return err_set(err, -EINVAL, "the size \"%.64s\" is too large", text);
	return 0;
}

static const struct {
	const char *name;
	uint64_t ns;
} time_units[] = {
	{ "d", 86400 * NS_PER_S }, { "h", 3600 * NS_PER_S }, { "m", 60 * NS_PER_S },
	{ "s", NS_PER_S },	   { "ms", NS_PER_MS },	     { "us", NS_PER_US },
};

int duration_parse(const char *text, uint64_t *ns, struct err *err)
{
	struct quantity quantity;
	bool parsed = quantity_parse(text, &quantity);

	*ns = 0;
	if (parsed && quantity.digits == 0 && !*quantity.unit)
		return 0;
	for (size_t i = 0; parsed && i < ARRAY_LEN(time_units); i++) {
		if (strcmp(quantity.unit, time_units[i].name) != 0)
			continue;
		/* Allow only half of the range, so that adding the time to the clock cannot overflow. */
		if (!quantity_scale(&quantity, time_units[i].ns, ns) || *ns > INT64_MAX)
			return err_set(err, -EINVAL, "the time \"%.64s\" is too long", text);
		return 0;
	}
	return err_set(err, -EINVAL, "\"%.64s\" is not a time; write it like 500ms, 10s, 2h or 0", text);
}

int count_parse(const char *text, uint64_t min, uint64_t max, uint64_t *count, struct err *err)
{
	struct quantity quantity;

	if (!quantity_parse(text, &quantity) || *quantity.unit || quantity.divisor != 1 ||
	    !quantity_scale(&quantity, 1, count) || *count < min || *count > max)
		return err_set(err, -EINVAL, "\"%.64s\" is not a whole number from %" PRIu64 " to %" PRIu64,
			       text, min, max);
	return 0;
}

static struct short_text scaled_text(uint64_t value, uint64_t unit, const char *name)
{
	struct short_text out;

	snprintf(out.text, sizeof(out.text), "%.*f%s", value % unit != 0, (double)value / (double)unit, name);
	return out;
}

struct short_text size_text(uint64_t bytes)
{
	static const char *const names[] = { " B", " KiB", " MiB", " GiB", " TiB", " PiB", " EiB" };
	size_t power = bytes ? (size_t)(63 - __builtin_clzll(bytes)) / 10 : 0;

	return scaled_text(bytes, UINT64_C(1) << 10 * power, names[power]);
}

struct short_text duration_text(uint64_t ns)
{
	size_t i = 0;

	if (ns == 0)
		return scaled_text(0, 1, "s");
	while (i + 1 < ARRAY_LEN(time_units) && ns < time_units[i].ns)
		i++;
	return scaled_text(ns, time_units[i].ns, time_units[i].name);
}

struct short_text time_text(uint64_t unix_ns)
{
	time_t seconds = (time_t)(unix_ns / NS_PER_S);
	struct short_text out;
	struct tm utc;
	size_t len = strftime(out.text, sizeof(out.text), "%FT%T", gmtime_r(&seconds, &utc));

	snprintf(out.text + len, sizeof(out.text) - len, ".%03uZ",
		 (unsigned)(unix_ns % NS_PER_S / NS_PER_MS));
	return out;
}
