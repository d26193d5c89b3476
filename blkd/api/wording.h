/*
 * The daemon's messages name their remedies as a user of blkctl would type them. This puts them in the terms
 * of the API, so that no other code has to know who is asking.
 */
#pragma once

/* The caller frees the result. */
char *wording_for_api(const char *message);
