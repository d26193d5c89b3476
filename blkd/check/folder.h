/* Tests whether the daemon could use a folder, without creating it or leaving anything in it. These block. */
#pragma once

#include "base/err.h"

#define SCRATCH_NAME ".blkd-check-XXXXXX"

/* Returns the descriptor of an empty, unnamed file in the folder. The file vanishes when it is closed. */
int folder_open_scratch(const char *folder, struct err *err);
/*
 * Sets *nearest to the folder, or if it is missing to the nearest one above it that exists. Fails unless this
 * user can create files there. The caller frees *nearest.
 */
int folder_try(const char *path, char **nearest, struct err *err);
/* Fails if the file or folder exists and this user cannot read and write it. */
int folder_try_entry(const char *path, struct err *err);
/* Runs folder_try_entry on the folder and on its entries. only_folders leaves out the regular files. */
int folder_try_entries(const char *path, bool only_folders, struct err *err);
