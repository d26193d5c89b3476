/*
 * Describes the tree of an ext4 image or of a folder as text, so that two can be compared. Each path has one
 * line, and the lines are sorted. /lost+found is left out. For example:
 *
 *   /bin/ping 104755 0:0 @1700000000.000000000 names=1 size=5 sum=8c2f... security.capability=0100...
 *   /bin/sh 120777 0:0 @1700000000.000000000 names=1 -> dash
 *   /dev/null 20666 0:0 @1700000000.000000000 names=1 device=1,3
 *
 * What these calls return is kept until exit.
 */
#pragma once

#include "base/wire.h"

enum listing_flags {
	/* For trees with parents that no entry names, to which umoci gives the time of day. */
	LISTING_NO_FOLDER_TIMES = 1,
	/*
	 * Shows only what `umoci unpack --rootless` can: a device is an empty file, and only the xattrs of
	 * "user." count. A folder's owners are read from the xattr in which umoci keeps them.
	 */
	LISTING_ROOTLESS = 2
};

const char *listing_of_image(const char *raw_path, unsigned flags);
const char *listing_of_folder(const char *folder, unsigned flags);
/* Returns the line of one path, without its newline, or "". */
const char *listing_line(const char *listing, const char *path);
/* Fails the test at the first line that differs. */
void assert_same_listing(const char *actual, const char *expected);

/* Fails the test unless `e2fsck -fn` finds nothing to mend. */
void assert_image_is_clean(const char *raw_path);
/*
 * Unpacks LAYOUT:TAG with umoci, rootless unless the test runs as root, and compares the image with that.
 * It also calls assert_image_is_clean.
 */
void assert_image_equals_umoci(const char *raw_path, const char *layout_and_tag, unsigned flags);
