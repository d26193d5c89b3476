/* Files for tests. Every call fails the test on an error, and what it returns is kept until exit. */
#pragma once

#include "base/util.h"

/* A new, empty folder that is removed at exit. Its path leaves room for a unix socket's name. */
const char *temp_dir(void);
/* Returns a path that ends in name, in a new temp_dir. */
const char *temp_path(const char *name);
/* As temp_path, for something large: the folder is removed as soon as the running rig_test ends. */
const char *temp_path_of_test(const char *name);
void temp_end_test(void);
/* Removes a file or a whole folder, if it is there. */
void temp_remove(const char *path);

void temp_write(const char *path, const void *data, size_t len);
/* The path of a new file that holds the text. */
const char *temp_file(const char *text);
/* The whole file, with a NUL after it. len may be NULL. */
char *temp_read(const char *path, size_t *len);
bool path_exists(const char *path);
