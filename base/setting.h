/* Reads the lines of INI files as people type and paste them. Both calls work in place. */
#pragma once

/* Turns no-break spaces into spaces, and trims it: inih would take an indented line to continue the one
 * above. */
char *setting_tidy_line(char *line);
/* Drops a trailing " # comment" or " ; comment", and quotes around the value. */
char *setting_bare_value(char *value);
