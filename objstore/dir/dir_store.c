/*
 * The store for file:// URLs, which hands each request to a worker thread. The root folder is opened by name
 * for every request and checked again afterwards, so a folder that was removed or unmounted is an outage, not
 * an empty store.
 */
#include <dirent.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/workers.h"
#include "objstore/backend.h"
#include "objstore/dir/files.h"

struct dir_store {
	struct store store;
	char *root;
	bool read_only;
	struct workers *readers, *writers; /* separate, so that reads never queue behind syncs */
};

struct job {
	struct work work;
	const struct dir_store *dir;
	struct store_op *op;
	atomic_bool aborted;
	int result;
};

/*
 * Tells a store from an empty mount point by its drafts folder. A read-only copy need not have that folder.
 */
static int check_root(const struct dir_store *dir, int root, struct err *err)
{
	if (root >= 0 && (dir->read_only || faccessat(root, DIR_DRAFTS, F_OK, 0) == 0))
		return 0;
	if (errno == ENOENT || errno == ENOTDIR || errno == ESTALE)
		return err_set(err, -ENXIO, "the store's folder is gone; mount it again or put it back");
	return err_sys(err, "cannot open the store's folder");
}

static int make_root(const char *path, struct err *err)
{
	AUTO_FREE char *drafts = str_format("%s/" DIR_DRAFTS, path);
	int rc = dir_make(path, 0700, err);

	return rc < 0 ? rc : dir_make(drafts, 0777, err);
}

static int run_request(const struct dir_store *dir, const struct store_request *request,
		       struct store_reply *reply)
{
	static int (*const verbs[STORE_VERBS])(int, const struct store_request *, struct store_reply *) = {
		[STORE_GET] = dir_get,
		[STORE_PUT] = dir_put,
		[STORE_DELETE] = dir_delete,
		[STORE_LIST] = dir_list,
	};
	AUTO_CLOSE int root = open(dir->root, O_PATH | O_DIRECTORY | O_CLOEXEC);
	int rc = check_root(dir, root, &reply->err), root_rc;

	if (rc < 0)
		return rc;
	rc = verbs[request->verb](root, request, reply);
	root_rc = check_root(dir, root, &reply->err);
	return root_rc < 0 ? root_rc : rc;
}

static void job_run(struct work *work)
{
	struct job *job = container_of(work, struct job, work);
	const struct store_request *request = &job->op->request;
	struct store_reply *reply = &job->op->reply;

	if (atomic_load(&job->aborted))
		job->result = err_set(&reply->err, -ECANCELED, "cancelled");
	else if (request->verb == STORE_PUT && str_starts(request->key, STORE_PROBE_PREFIX))
		job->result = make_root(job->dir->root, &reply->err);
	if (job->result == 0)
		job->result = run_request(job->dir, request, reply);
	if (job->result < 0)
		err_prefix(&reply->err, "%s file://%s/%s", store_verb_name(request->verb), job->dir->root,
			   request->key);
}

static void job_done(struct work *work)
{
	struct job *job = container_of(work, struct job, work);
	struct store_op *op = job->op;
	int result = job->result;

	free(job);
	op->attempt = NULL;
	op->done(op, result);
}

static void dir_store_submit(struct store *store, struct store_op *op)
{
	struct dir_store *dir = container_of(store, struct dir_store, store);
	bool reads = op->request.verb == STORE_GET || op->request.verb == STORE_LIST;
	struct job *job = NEW(struct job);

	job->work = (struct work){ .run = job_run, .done = job_done };
	job->dir = dir;
	job->op = op;
	op->attempt = job;
	workers_submit(reads ? dir->readers : dir->writers, &job->work);
}

static void dir_store_abort(struct store *store, struct store_op *op)
{
	struct job *job = op->attempt;

	(void)store;
	atomic_store(&job->aborted, true);
}

static void dir_store_close(struct store *store)
{
	struct dir_store *dir = container_of(store, struct dir_store, store);

	workers_free(dir->readers);
	workers_free(dir->writers);
	free(dir->root);
	free(dir);
}

static void remove_stale_drafts(const char *path)
{
	AUTO_CLOSE int root = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);

	if (root >= 0)
		dir_remove_stale_drafts(root);
}

/* Tells a copied store, which may lack the drafts folder, from an empty mount point. */
static bool holds_objects(const char *path)
{
	DIR *folder = opendir(path);
	const struct dirent *entry;
	bool found = false;

	if (!folder)
		return false;
	while (!found && (entry = readdir(folder)))
		found = entry->d_type != DT_REG && entry->d_name[0] != '.' &&
			strcmp(entry->d_name, "lost+found") != 0;
	closedir(folder);
	return found;
}

int dir_store_open(struct loop *loop, const char *root, const struct store_config *config, struct store **out,
		   struct err *err)
{
	struct dir_store *dir;
	bool unmounted = config->may_be_known && !holds_objects(root);
	int rc = config->read_only || unmounted ? 0 : make_root(root, err);

	if (rc < 0)
		return rc;
	if (!config->read_only)
		remove_stale_drafts(root);
	dir = NEW(struct dir_store);
	dir->store = (struct store){
		.loop = loop, .submit = dir_store_submit, .abort = dir_store_abort, .close = dir_store_close
	};
	dir->root = str_dup(root);
	dir->read_only = config->read_only;
	dir->readers = workers_new(loop, WORK_BLOCKING);
	dir->writers = workers_new(loop, WORK_BLOCKING);
	*out = &dir->store;
	return 0;
}
