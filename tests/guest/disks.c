/* Runs the host's e2fsprogs on images that pass through blkctl. */
#include "tests/guest/disks.h"

#include "tests/rig/temp.h"

void volume_make_ext4(struct node *node, const char *name, const char *size)
{
	const char *image = temp_path("empty.raw");

	RUN_OK("mke2fs", "-q", "-t", "ext4", "-b", "4096", image, size);
	CTL_OK(node, "import", name, image);
	temp_remove(image);
}

void volume_check_ext4(struct node *node, const char *ref)
{
	const char *image = temp_path("export.raw");

	CTL_OK(node, "export", ref, image);
	RUN_OK("e2fsck", "-p", "-E", "journal_only", image);
	RUN_OK("e2fsck", "-f", "-n", image);
	temp_remove(image);
}
