/* A folder that is reached twice is damage. That rules out cycles, and trees that double at each level. */
#include "tools/blkctl/files/confined/walk.h"

#include <string.h>
#include <sys/stat.h>

#include "base/table.h"
#include "tools/blkctl/files/confined/channel.h"
#include "tools/blkctl/files/confined/content.h"
#include "tools/blkctl/files/confined/folder.h"

enum {
	/* Each step needs about one block, so this many fill one read. */
	BATCH_STEPS = READ_BYTES_MAX / 4096
};

struct steps {
	VEC(struct step) each;
};

struct walker {
	const struct walk *walk;
	struct table entered;
	struct steps folders; /* visited, and to be listed in the next round */
	struct steps batch;   /* listed, and to be visited; of their inodes only the numbers are known */
	unsigned depth;
};

static bool is_folder(const struct inode *inode)
{
	return inode->number && S_ISDIR(inode->raw.i_mode);
}

static void note_entered(struct walker *walker, const struct step *step, size_t side)
{
	const struct inode *inode = &step->inodes[side];
	uint64_t hash = hash_u64((uint64_t)inode->number * JOB_DISKS_MAX + side);

	if (table_match_at(table_bucket(&walker->entered, hash), hash, 0))
		fs_damaged(inode->fs, "its folders form a loop, or share an inode, at %s", step->path);
	table_add(&walker->entered, NEW(struct table_link), hash);
}

static void visit_batch(struct walker *walker)
{
	const struct walk *walk = walker->walk;
	struct step *steps = walker->batch.each.items;
	size_t count = walker->batch.each.len;

	for (size_t i = 0; i < count; i++)
		for (struct inode *inode = steps[i].inodes; inode < steps[i].inodes + JOB_DISKS_MAX; inode++)
			if (inode->number)
				*inode = fs_inode(inode->fs, inode->number);
	for (size_t i = 0; walk->prepare && i < count; i++)
		walk->prepare(walk->arg, &steps[i]);
	for (size_t i = 0; i < count; i++) {
		bool has_entries = is_folder(&steps[i].inodes[0]) || is_folder(&steps[i].inodes[1]);

		walk->visit(walk->arg, &steps[i]);
		if (has_entries && (!walk->depth_max || walker->depth < walk->depth_max))
			vec_push(&walker->folders.each, steps[i]);
		else
			free(steps[i].path);
	}
	walker->batch.each.len = 0;
}

static void add_step(struct walker *walker, const struct step *folder, const char *name,
		     const ext2_ino_t numbers[JOB_DISKS_MAX])
{
	struct step step = { str_format("%s/%s", folder->path[1] ? folder->path : "", name) };

	if (strlen(step.path) >= PATH_MAX)
		channel_fail("a path is longer than the limit of %d bytes: %.200s...", PATH_MAX - 1,
			     step.path);
	for (size_t side = 0; side < JOB_DISKS_MAX; side++) {
		struct fs *fs = folder->inodes[side].fs;

		step.inodes[side] = (struct inode){ fs, numbers[side] };
		if (numbers[side])
			fs_want(fs, fs_inode_offset(fs, numbers[side]), EXT2_INODE_SIZE(fs->ext->super));
	}
	vec_push(&walker->batch.each, step);
	if (walker->batch.each.len == BATCH_STEPS)
		visit_batch(walker);
}

/* Past the end, the inode's number is 0. */
static struct name name_at(const struct names *names, size_t index)
{
	return index < names->each.len ? names->each.items[index] : (struct name){ "" };
}

static void list(struct walker *walker, const struct step *folder)
{
	struct names names[JOB_DISKS_MAX] = { 0 };

	for (size_t side = 0; side < JOB_DISKS_MAX; side++)
		if (is_folder(&folder->inodes[side]))
			folder_list(&folder->inodes[side], &names[side]);
	for (size_t i = 0, j = 0; i < names[0].each.len || j < names[1].each.len;) {
		struct name a = name_at(&names[0], i), b = name_at(&names[1], j);
		int order = !b.number ? -1 : !a.number ? 1 : strcmp(a.text, b.text);

		add_step(walker, folder, order <= 0 ? a.text : b.text,
			 (ext2_ino_t[]){ order <= 0 ? a.number : 0, order >= 0 ? b.number : 0 });
		i += order <= 0;
		j += order >= 0;
	}
	for (size_t side = 0; side < JOB_DISKS_MAX; side++)
		names_free(&names[side]);
}

static void list_all(struct walker *walker, const struct step *folders, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		for (size_t side = 0; side < JOB_DISKS_MAX; side++) {
			if (is_folder(&folders[i].inodes[side])) {
				note_entered(walker, &folders[i], side);
				content_want(&folders[i].inodes[side]);
			}
		}
	}
	for (size_t i = 0; i < count; i++) {
		list(walker, &folders[i]);
		free(folders[i].path);
	}
}

void walk_tree(const struct walk *walk, const struct step *start)
{
	struct walker walker = { .walk = walk };

	vec_push(&walker.batch.each, *start);
	walker.batch.each.items[0].path = str_dup(start->path);
	for (visit_batch(&walker); walker.folders.each.len; visit_batch(&walker)) {
		struct steps level = walker.folders;

		walker.folders = (struct steps){ 0 };
		walker.depth++;
		for (size_t i = 0; i < level.each.len; i += BATCH_STEPS)
			list_all(&walker, level.each.items + i, MIN(BATCH_STEPS, level.each.len - i));
		free(level.each.items);
	}
	free(walker.batch.each.items);
}
