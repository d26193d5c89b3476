/*
 * Reads what a boot of the filesystem is likely to read, the most certain parts first. blkctl makes the
 * disk's first hot set from these reads, and ends the job when they are enough. So the job's only result is
 * one byte, which says that there is a filesystem.
 */
#include <string.h>
#include <sys/stat.h>

#include "client/image_config.h"
#include "tools/blkctl/files/confined/channel.h"
#include "tools/blkctl/files/confined/content.h"
#include "tools/blkctl/files/confined/folder.h"
#include "tools/blkctl/files/confined/jobs.h"
#include "tools/blkctl/files/confined/program.h"
#include "tools/blkctl/files/confined/walk.h"

#define PROGRAM_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
#define LIBRARY_PATH                                                                                 \
	"/usr/local/lib:/usr/lib/x86_64-linux-gnu:/lib/x86_64-linux-gnu:/usr/lib/aarch64-linux-gnu:" \
	"/usr/lib64:/lib64:/usr/lib:/lib"
/* A larger program is paged in sparsely, so the rest of it is left to be read on demand. */
#define PROGRAM_BYTES_MAX (24 * MIB)
#define SETTINGS_BYTES_MAX (256 * KIB)
/* Linux reads this much of an inode table around the inode that it needs. */
#define INODE_WINDOW_BYTES (128 * KIB)
/* At both ends of a disk, where Linux and udev look for partition tables and signatures. */
#define DISK_EDGE_BYTES (64 * KIB)
enum {
	COMMAND_WORDS_MAX = 6, /* a wrapper, such as tini or `sh -c`, names the real program early */
	PROGRAMS_MAX = 512,
	FOLDER_DEPTH_MAX = 3, /* as far as /usr/lib/systemd, and not into the large trees of packages */
	BITMAP_GROUPS_MAX = 64
};

static const char *const inits[] = { "/sbin/init", "/init", "/bin/sh" };
/* systemd runs these on nearly every boot. */
static const char *const systemd_programs[] = {
	"systemd-executor",
	"systemd-journald",
	"systemd-logind",
	"systemd-udevd",
	"systemd-sysctl",
	"systemd-remount-fs",
	"systemd-tmpfiles",
	"systemd-modules-load",
	"systemd-sysusers",
	"systemd-random-seed",
	"systemd-update-utmp",
	"systemd-user-sessions",
	"journalctl",
	"udevadm",
	"mount",
	"agetty",
	"dbus-daemon",
	"dbus-broker",
};
/* And it reads the small files below these. */
static const char *const systemd_settings[] = {
	"/etc/systemd",	     "/lib/systemd/system", "/lib/systemd/system-generators",
	"/lib/udev/rules.d", "/usr/lib/tmpfiles.d", "/usr/lib/sysusers.d",
	"/usr/lib/sysctl.d", "/usr/share/dbus-1",   "/usr/lib/locale/C.utf8",
};

struct boot {
	struct fs *fs;
	const char *program_path, *working_dir;
	VEC(struct found) programs; /* each one once; those that have not been read yet come last */
	uint64_t file_bytes_max;
};

static void touch(struct fs *fs, uint64_t offset_bytes, uint64_t len_bytes)
{
	uint8_t byte;

	len_bytes = MIN(len_bytes, fs->len_bytes - MIN(offset_bytes, fs->len_bytes));
	if (len_bytes == 0)
		return;
	fs_want(fs, offset_bytes, len_bytes);
	for (uint64_t done = 0; done < len_bytes; done += fs->ext->blocksize)
		fs_read(fs, offset_bytes + done, &byte, 1);
}

static void touch_inode(const struct inode *inode)
{
	struct fs *fs = inode->fs;
	uint64_t offset_bytes = fs_inode_offset(fs, inode->number);

	touch(fs, offset_bytes - offset_bytes % INODE_WINDOW_BYTES, INODE_WINDOW_BYTES);
}

static void touch_content(const struct content *content, uint64_t max_bytes)
{
	for (size_t i = 0; i < content->runs.len && content->runs.items[i].offset_bytes < max_bytes; i++) {
		const struct run *run = &content->runs.items[i];

		touch(content->fs, run->fs_offset_bytes, MIN(run->len_bytes, max_bytes - run->offset_bytes));
	}
}

/* Opening the filesystem has read its superblock and its group descriptors. */
static void read_for_mount(struct fs *fs)
{
	static uint8_t edge[DISK_EDGE_BYTES];
	ext2_filsys ext = fs->ext;
	size_t len = MIN(sizeof(edge), fs->disk->size_bytes);

	disk_read(fs->disk, 0, edge, len);
	disk_read(fs->disk, fs->disk->size_bytes - len, edge, len);
	if (ext->super->s_journal_inum) {
		struct inode journal = fs_inode(fs, ext->super->s_journal_inum);
		AUTO_CONTENT struct content content = { 0 };

		content_open(&content, &journal);
		touch_content(&content, ext->blocksize);
	}
	for (dgrp_t group = 0; group < MIN(ext->group_desc_count, BITMAP_GROUPS_MAX); group++) {
		if (!ext2fs_bg_flags_test(ext, group, EXT2_BG_BLOCK_UNINIT))
			touch(fs, ext2fs_block_bitmap_loc(ext, group) * ext->blocksize, ext->blocksize);
		if (!ext2fs_bg_flags_test(ext, group, EXT2_BG_INODE_UNINIT))
			touch(fs, ext2fs_inode_bitmap_loc(ext, group) * ext->blocksize, ext->blocksize);
	}
}

/* Returns whether the path names a file. */
static bool add_program(struct boot *boot, const char *path)
{
	struct found found;

	if (strlen(path) >= PATH_MAX || path_find(boot->fs, path, true, &found) < 0 ||
	    !S_ISREG(found.inode.raw.i_mode))
		return false;
	for (size_t i = 0; i < boot->programs.len; i++) {
		if (boot->programs.items[i].inode.number == found.inode.number)
			return true;
	}
	if (boot->programs.len < PROGRAMS_MAX)
		vec_push(&boot->programs, found);
	return true;
}

/* Looks in the folders, which have colons between them. $ORIGIN stands for the folder of the file `user`. */
static bool search(struct boot *boot, const char *name, const char *folders, const char *user)
{
	if (*name == '/')
		return add_program(boot, name);
	if (strchr(name, '/')) {
		AUTO_FREE char *path = str_format("%s/%s", boot->working_dir, name);

		return add_program(boot, path);
	}
	while (folders && *folders) {
		int len = (int)strcspn(folders, ":");
		int skipped = str_starts(folders, "$ORIGIN") ? (int)strlen("$ORIGIN") : 0;
		int origin_len = skipped ? (int)(strrchr(user, '/') - user) : 0;
		AUTO_FREE char *path =
			str_format("%.*s%.*s/%s", origin_len, user, len - skipped, folders + skipped, name);

		if (add_program(boot, path))
			return true;
		folders += len + (folders[len] == ':');
	}
	return false;
}

static void read_content(void *arg, uint64_t offset_bytes, void *out, size_t len)
{
	content_read(arg, offset_bytes, out, len);
}

/* Reads the programs from this index on, and all that they need in turn. */
static void read_programs(struct boot *boot, size_t first)
{
	for (size_t i = first; i < boot->programs.len; i++) {
		struct found file = boot->programs.items[i];
		AUTO_CONTENT struct content content = { 0 };
		AUTO_PROGRAM struct program program = { 0 };

		touch_inode(&file.inode);
		content_open(&content, &file.inode);
		touch_content(&content, PROGRAM_BYTES_MAX);
		program_read(&(struct program_source){ content.size_bytes, read_content, &content },
			     &program);
		for (size_t j = 0; j < program.programs.len; j++)
			search(boot, program.programs.items[j], boot->program_path, file.path);
		for (size_t j = 0; j < program.libraries.len; j++) {
			if (!search(boot, program.libraries.items[j], program.library_path, file.path))
				search(boot, program.libraries.items[j], LIBRARY_PATH, file.path);
		}
	}
}

static void read_entry(void *arg, const struct step *step)
{
	const struct boot *boot = arg;
	AUTO_CONTENT struct content content = { 0 };

	touch_inode(step->inodes);
	if (S_ISREG(step->inodes->raw.i_mode) && EXT2_I_SIZE(&step->inodes->raw) <= boot->file_bytes_max) {
		content_open(&content, step->inodes);
		touch_content(&content, boot->file_bytes_max);
	}
}

/*
 * Reads a folder's entries down to this depth, or to any if it is 0, and those files that are small enough.
 */
static void read_tree(struct boot *boot, const char *path, unsigned depth, uint64_t file_bytes_max)
{
	struct found found;

	boot->file_bytes_max = file_bytes_max;
	if (path_find(boot->fs, path, true, &found) == 0)
		walk_tree(&(struct walk){ .depth_max = depth, .visit = read_entry, .arg = boot },
			  &(struct step){ found.path, { found.inode } });
}

static void read_for_systemd(struct boot *boot)
{
	size_t first = boot->programs.len;

	for (size_t i = 0; i < ARRAY_LEN(systemd_settings); i++)
		read_tree(boot, systemd_settings[i], 0, SETTINGS_BYTES_MAX);
	for (size_t i = 0; i < ARRAY_LEN(systemd_programs); i++)
		search(boot, systemd_programs[i], "/lib/systemd:" PROGRAM_PATH, "/");
	read_programs(boot, first);
}

/* Arguments are split at spaces, since that of `sh -c` is a whole command. */
static void add_command(struct boot *boot, const struct image_config *config)
{
	unsigned count = 0;

	for (size_t i = 0; i < config->command.len; i++) {
		AUTO_FREE char *words = str_dup(config->command.items[i]);

		for (char *rest = words, *word; (word = strtok_r(rest, " \t\n;", &rest));) {
			if (count++ == COMMAND_WORDS_MAX)
				return;
			search(boot, word, boot->program_path, "/");
		}
	}
}

static bool read_config(void *arg, uint64_t offset_bytes, void *out, size_t len)
{
	struct fs *fs = arg;
	bool fits = range_fits(offset_bytes, len, fs->len_bytes);

	if (fits)
		fs_read(fs, offset_bytes, out, len);
	return fits;
}

void job_boot(struct fs *const *fs, struct reader *request)
{
	AUTO_IMAGE_CONFIG struct image_config config = { 0 };
	struct boot boot = { .fs = *fs, .program_path = PROGRAM_PATH };
	AUTO_BUF struct buf result = { 0 };
	struct found init;

	(void)request;
	buf_put_u8(&result, true);
	channel_send_result(&result);
	read_for_mount(*fs);
	image_config_load(read_config, *fs, &config);
	boot.working_dir = config.working_dir ?: "/";
	for (size_t i = 0; i < config.env.len; i++) {
		if (str_starts(config.env.items[i], "PATH="))
			boot.program_path = config.env.items[i] + strlen("PATH=");
	}
	read_tree(&boot, "/etc", 1, SETTINGS_BYTES_MAX);
	for (size_t i = 0; i < ARRAY_LEN(inits); i++)
		add_program(&boot, inits[i]);
	add_command(&boot, &config);
	read_programs(&boot, 0);
	if (path_find(*fs, inits[0], true, &init) == 0 && strcmp(basename(init.path), "systemd") == 0)
		read_for_systemd(&boot);
	read_tree(&boot, "/", FOLDER_DEPTH_MAX, 0);
	free(boot.programs.items);
}
