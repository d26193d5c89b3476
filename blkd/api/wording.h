/*
 * Rewords an error message for a client of the API. The daemon's messages give remedies as blkctl commands
 * and flags, such as "--force". This replaces them with routes and fields, such as "force=true", so that no
 * other code has to know who is asking.
 */
#pragma once

/* The caller frees the result. */
char *wording_for_api(const char *message);
