/* Helpers for INI files as people type and paste them. They change lines and values in place. */
#pragma once

/*
 * Turns no-break spaces into spaces, and trims the line. Otherwise inih would read an indented line as a
 * continuation of the line above.
 */
char *setting_tidy_line(char *line);
/*
 * Copies a line into the buffer of inih's line reader, and returns the buffer. That may be as short as 200
 * bytes, so the line may be truncated, and the caller must take the value from the original line.
 */
char *setting_feed_line(char *out, int size, const char *line);
/* Drops a trailing " # comment" or " ; comment", and quotes around the value. */
char *setting_bare_value(char *value);
