/* Data for the tests of deduplication, and its way into and out of disks. Nothing is freed before exit. */
#pragma once

#include "base/mem.h"
#include "tests/rig/node.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"

#define BLOCK (4 * KIB)

/* Bytes that do not compress, and are the same for the same seed. */
const uint8_t *random_bytes(uint64_t seed, size_t len);
const char *file_of(const uint8_t *data, size_t len);
/* An encryption key that is one hex digit, repeated. */
const char *key_file(char digit);
/*
 * Ten folders, named 0 to 9, of random files. As in a package, most are small and most bytes are in large
 * ones.
 */
const char *folder_of_files(uint64_t bytes);
/* A new image of 256 MiB, made by mke2fs. */
const char *ext4_image_of(const char *folder);

/* Attaches the volume, and leaves it attached. */
void disk_write(struct node *node, const char *volume, uint64_t offset, const uint8_t *data, size_t len);
/* Attaches the REF read-only, and fails the test unless it has this data. */
void disk_check(struct node *node, const char *ref, uint64_t offset, const uint8_t *data, size_t len);
uint64_t uploaded_bytes(struct node *node);
