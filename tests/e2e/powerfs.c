/* Serves volatile files through FUSE. An inode number is a file's address; one lock covers everything. */
#include "tests/e2e/powerfs.h"

#define FUSE_USE_VERSION 35
#include <errno.h>
#include <fuse3/fuse_lowlevel.h>
#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "tests/rig/rig.h"
#include "tests/rig/temp.h"

enum {
	THREADS = 4,
	SYNC_MAX_US = 2000, /* a sync takes time, so that writes and cuts land within it */
	BLOCK = 4096
};
#define CACHED_S 3600.0

struct held_read {
	fuse_req_t req;
	fuse_ino_t inode;
	size_t len;
	off_t off;
};

static struct {
	pthread_mutex_t lock;
	const char *path;
	struct fuse_session *session;
	pthread_t threads[THREADS];
	int stop_fd;
	struct prng prng;
	bool off, full, holds_reads;
	VEC(struct held_read) held_reads;
	VEC(struct volatile_file *) files; /* the root comes first */
} fs = { .lock = PTHREAD_MUTEX_INITIALIZER };

static struct volatile_file *file_of(fuse_ino_t inode)
{
	return inode == FUSE_ROOT_ID ? fs.files.items[0] : (struct volatile_file *)inode;
}

static struct volatile_file *file_new(bool is_folder)
{
	struct volatile_file *file = NEW(struct volatile_file);

	file->is_folder = is_folder;
	vec_push(&fs.files, file);
	return file;
}

static struct fuse_entry_param describe(const struct volatile_file *file)
{
	return (struct fuse_entry_param){
		.ino = (fuse_ino_t)file,
		.attr = { .st_ino = (ino_t)file,
			  .st_mode = file->is_folder ? S_IFDIR | 0700 : S_IFREG | 0600,
			  .st_nlink = 1,
			  .st_mtim = file->modified,
			  .st_uid = getuid(),
			  .st_gid = getgid(),
			  .st_size = (off_t)file->now.len,
			  .st_blocks = (blkcnt_t)div_round_up(file->now.len, 512) },
		.attr_timeout = CACHED_S,
		.entry_timeout = CACHED_S,
	};
}

static void reply_entry(fuse_req_t req, const struct volatile_file *file)
{
	struct fuse_entry_param entry = describe(file);

	fuse_reply_entry(req, &entry);
}

static void on_lookup(fuse_req_t req, fuse_ino_t parent, const char *name)
{
	struct volatile_file *file = folder_find(file_of(parent), name);

	if (file)
		reply_entry(req, file);
	else
		fuse_reply_err(req, ENOENT);
}

static void on_getattr(fuse_req_t req, fuse_ino_t inode, struct fuse_file_info *open)
{
	struct fuse_entry_param entry = describe(file_of(inode));

	(void)open;
	fuse_reply_attr(req, &entry.attr, CACHED_S);
}

static void on_setattr(fuse_req_t req, fuse_ino_t inode, struct stat *attr, int fields,
		       struct fuse_file_info *open)
{
	if (fields & FUSE_SET_ATTR_SIZE)
		volatile_resize(file_of(inode), attr->st_size);
	if (fields & FUSE_SET_ATTR_MTIME)
		file_of(inode)->modified = attr->st_mtim;
	on_getattr(req, inode, open);
}

static void make(fuse_req_t req, fuse_ino_t parent, const char *name, bool is_folder)
{
	if (fs.full) {
		fuse_reply_err(req, ENOSPC);
		return;
	}
	folder_change(file_of(parent), NULL, name, file_new(is_folder));
	on_lookup(req, parent, name);
}

static void on_mknod(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode, dev_t device)
{
	(void)mode, (void)device;
	make(req, parent, name, false);
}

static void on_mkdir(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode)
{
	(void)mode;
	make(req, parent, name, true);
}

static void on_remove(fuse_req_t req, fuse_ino_t parent, const char *name)
{
	struct volatile_file *file = folder_find(file_of(parent), name);
	int error = !file ? ENOENT : file->is_folder && folder_len(file) ? ENOTEMPTY : 0;

	if (!error)
		folder_change(file_of(parent), name, NULL, NULL);
	fuse_reply_err(req, error);
}

static void on_rename(fuse_req_t req, fuse_ino_t parent, const char *name, fuse_ino_t new_parent,
		      const char *new_name, unsigned flags)
{
	struct volatile_file *file = folder_find(file_of(parent), name);
	int error = !file ? ENOENT : flags ? EINVAL : 0;

	if (!error && parent != new_parent)
		folder_change(file_of(parent), name, NULL, NULL);
	if (!error)
		folder_change(file_of(new_parent), parent == new_parent ? name : NULL, new_name, file);
	fuse_reply_err(req, error);
}

static void on_readdir(fuse_req_t req, fuse_ino_t inode, size_t room, off_t from, struct fuse_file_info *open)
{
	struct volatile_file *folder = file_of(inode);
	AUTO_FREE char *out = mem_alloc(room);
	size_t len = 0;

	(void)open;
	for (size_t i = from; i < folder_len(folder); i++) {
		struct fuse_entry_param entry = describe(folder_entry(folder, i)->file);
		size_t step = fuse_add_direntry(req, out + len, room - len, folder_entry(folder, i)->name,
						&entry.attr, (off_t)i + 1);

		if (step > room - len)
			break;
		len += step;
	}
	fuse_reply_buf(req, out, len);
}

static void on_read(fuse_req_t req, fuse_ino_t inode, size_t len, off_t off, struct fuse_file_info *open)
{
	const struct buf *bytes = &file_of(inode)->now;

	(void)open;
	if (fs.holds_reads)
		vec_push(&fs.held_reads, (struct held_read){ req, inode, len, off });
	else if ((size_t)off >= bytes->len)
		fuse_reply_buf(req, NULL, 0);
	else
		fuse_reply_buf(req, (char *)bytes->data + off, MIN(len, bytes->len - off));
}

static void on_write(fuse_req_t req, fuse_ino_t inode, const char *data, size_t len, off_t off,
		     struct fuse_file_info *open)
{
	(void)open;
	if (fs.full && off + len > file_of(inode)->now.len) {
		fuse_reply_err(req, ENOSPC);
		return;
	}
	volatile_write(file_of(inode), off, data, len);
	fuse_reply_write(req, len);
}

static void on_fallocate(fuse_req_t req, fuse_ino_t inode, int mode, off_t off, off_t len,
			 struct fuse_file_info *open)
{
	struct volatile_file *file = file_of(inode);
	bool grows = (size_t)(off + len) > file->now.len;
	int error = mode & ~(FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE) ? EINVAL
		    : grows && fs.full					 ? ENOSPC
									 : 0;

	(void)open;
	if (!error && grows && mode == 0)
		volatile_resize(file, off + len);
	if (!error && mode & FALLOC_FL_PUNCH_HOLE && (size_t)off < file->now.len) {
		AUTO_FREE void *zeroes = mem_zalloc(len, 1);

		volatile_write(file, off, zeroes, MIN((size_t)len, file->now.len - off));
	}
	fuse_reply_err(req, error);
}

static void on_sync(fuse_req_t req, fuse_ino_t inode, int data_only, struct fuse_file_info *open)
{
	uint64_t begun = volatile_sync_begin(file_of(inode));
	useconds_t delay_us = prng_below(&fs.prng, SYNC_MAX_US);

	(void)data_only, (void)open;
	pthread_mutex_unlock(&fs.lock);
	usleep(delay_us);
	pthread_mutex_lock(&fs.lock);
	if (!fs.off)
		volatile_sync_end(file_of(inode), begun);
	fuse_reply_err(req, fs.off ? EIO : 0);
}

static void on_statfs(fuse_req_t req, fuse_ino_t inode)
{
	fsblkcnt_t total = 4 * GIB / BLOCK, spare = fs.full ? 0 : total;

	(void)inode;
	fuse_reply_statfs(req, &(struct statvfs){ .f_bsize = BLOCK,
						  .f_frsize = BLOCK,
						  .f_blocks = total,
						  .f_bfree = spare,
						  .f_bavail = spare,
						  .f_namemax = 63 });
}

/* So that O_TRUNC arrives as a change of size. */
static void on_init(void *unused, struct fuse_conn_info *connection)
{
	(void)unused;
	connection->want &= ~(FUSE_CAP_ATOMIC_O_TRUNC | FUSE_CAP_SPLICE_READ);
}

static const struct fuse_lowlevel_ops operations = {
	.init = on_init,
	.lookup = on_lookup,
	.getattr = on_getattr,
	.setattr = on_setattr,
	.mknod = on_mknod,
	.mkdir = on_mkdir,
	.unlink = on_remove,
	.rmdir = on_remove,
	.rename = on_rename,
	.readdir = on_readdir,
	.read = on_read,
	.write = on_write,
	.fallocate = on_fallocate,
	.fsync = on_sync,
	.fsyncdir = on_sync,
	.statfs = on_statfs,
};

static void *serve(void *unused)
{
	struct pollfd fds[] = { { fuse_session_fd(fs.session), POLLIN, 0 }, { fs.stop_fd, POLLIN, 0 } };
	struct fuse_buf request = { 0 };

	while (poll(fds, ARRAY_LEN(fds), -1) < 0 || !(fds[1].revents || fds[0].revents & POLLERR)) {
		if (fuse_session_receive_buf(fs.session, &request) <= 0)
			continue;
		pthread_mutex_lock(&fs.lock);
		fuse_session_process_buf(fs.session, &request);
		pthread_mutex_unlock(&fs.lock);
	}
	free(request.mem);
	return unused;
}

static void start_serving(void)
{
	char *argv[] = { "powerfs" };
	struct fuse_args args = FUSE_ARGS_INIT(ARRAY_LEN(argv), argv);

	fs.session = fuse_session_new(&args, &operations, sizeof(operations), NULL);
	fuse_opt_free_args(&args);
	assert_non_null(fs.session);
	if (fuse_session_mount(fs.session, fs.path) < 0) {
		fuse_session_destroy(fs.session);
		fs.session = NULL;
		rig_skip("this user cannot mount a FUSE filesystem");
	}
	fcntl(fuse_session_fd(fs.session), F_SETFL, O_NONBLOCK);
	fs.stop_fd = eventfd(0, EFD_CLOEXEC);
	fs.off = false;
	for (size_t i = 0; i < THREADS; i++)
		assert_int_equal(pthread_create(&fs.threads[i], NULL, serve, NULL), 0);
}

static void stop_serving(void)
{
	if (!fs.session)
		return;
	powerfs_hold_reads(false);
	eventfd_write(fs.stop_fd, 1);
	for (size_t i = 0; i < THREADS; i++)
		pthread_join(fs.threads[i], NULL);
	close(fs.stop_fd);
	fuse_session_unmount(fs.session);
	fuse_session_destroy(fs.session);
	fs.session = NULL;
}

const char *powerfs_mount(uint64_t seed)
{
	bool first = !fs.path;

	stop_serving();
	while (fs.files.len)
		volatile_free(fs.files.items[--fs.files.len]);
	file_new(true);
	fs.prng = (struct prng){ seed };
	fs.full = false;
	fs.path = temp_dir();
	if (first)
		atexit(stop_serving);
	start_serving();
	return fs.path;
}

size_t powerfs_cut(struct process *victim, enum survival survival)
{
	size_t lost = 0;

	pthread_mutex_lock(&fs.lock);
	if (victim)
		process_signal(victim, SIGKILL);
	fs.off = true;
	pthread_mutex_unlock(&fs.lock);
	if (victim)
		assert_int_equal(process_wait(victim), 128 + SIGKILL);
	stop_serving();
	for (size_t i = 0; i < fs.files.len; i++)
		lost += volatile_cut(fs.files.items[i], survival, &fs.prng);
	start_serving();
	return lost;
}

void powerfs_set_full(bool full)
{
	pthread_mutex_lock(&fs.lock);
	fs.full = full;
	pthread_mutex_unlock(&fs.lock);
}

void powerfs_hold_reads(bool holds)
{
	pthread_mutex_lock(&fs.lock);
	fs.holds_reads = holds;
	while (!holds && fs.held_reads.len) {
		struct held_read read = fs.held_reads.items[--fs.held_reads.len];

		on_read(read.req, read.inode, read.len, read.off, NULL);
	}
	pthread_mutex_unlock(&fs.lock);
}

size_t powerfs_held_reads(void)
{
	size_t count;

	pthread_mutex_lock(&fs.lock);
	count = fs.held_reads.len;
	pthread_mutex_unlock(&fs.lock);
	return count;
}
