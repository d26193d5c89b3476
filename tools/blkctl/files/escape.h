/* Makes a guest's bytes safe to print. */
#pragma once

#include "base/wire.h"

/*
 * Writes \xNN for each byte that is invalid UTF-8, or part of a character that controls a terminal or the
 * direction of text. Doubles each backslash, so that no two names look alike. The caller frees the result.
 */
char *escape_name(const char *name);
/*
 * The same for a file's content, except that line ends, tabs and backslashes stay. Appends to out, and
 * returns how many bytes it took: unless is_last, it leaves the few that may begin a longer character.
 */
size_t escape_content(struct buf *out, const uint8_t *data, size_t len, bool is_last);
