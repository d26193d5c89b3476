/* Turns the step at which bucket_examine failed into findings, and removes what the probe has written. */
#include "blkd/check/probe.h"

#include <ftw.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "blkd/check/folder.h"
#include "blkd/check/report.h"
#include "objstore/backend.h"
#include "objstore/dir/files.h"

/* Time for one DELETE and a few retries, without holding up the report for long if the store is silent. */
#define CLEANUP_TIMEOUT_NS (5 * NS_PER_S)
/*
 * A reply's date is exact only to a second plus the reply's delay, so smaller differences are not reported.
 * S3 itself refuses requests once the clocks differ by 15 minutes.
 */
#define CLOCK_SLACK_S 30

static const struct {
	const char *name, *passed, *remedy;
} findings[PROBE_STEPS] = {
	[PROBE_WRITE] = { "store.access", "stores an object and returns it",
			  "check --store, the network, and this user's rights or credentials" },
	[PROBE_CONDITIONS] = { "store.conditions", "honours conditional writes",
			       "use a store that has conditional writes" },
	[PROBE_LISTING] = { "store.listing", "lists a new object at once",
			    "allow listing, and check the store's endpoint" },
	[PROBE_DELETE] = { "store.deletion", "deletes objects", "allow deleting" },
};

static void report_steps(enum probe_step failed, enum probe_step end, const struct err *err, const char *url)
{
	for (enum probe_step step = 0; step < end; step++) {
		if (step < failed)
			report(FINDING_OK, findings[step].name, "%s %s", url, findings[step].passed);
		else if (step == failed)
			report_err(FINDING_FAILURE, findings[step].name, err, findings[step].remedy);
		else
			report_untested(findings[step].name, findings[failed].name);
	}
}

void probe_report_no_access(const struct err *err)
{
	report_steps(PROBE_WRITE, PROBE_STEPS, err, NULL);
}

/*
 * Deletes the probe's object, under a new deadline, since the probe may have used up its own. A refusal is
 * only a warning, because the daemon can run without deleting.
 */
static void clean_up(struct bucket *bucket, const char *key, enum probe_step failed, const char *url)
{
	const char *name = findings[PROBE_DELETE].name;
	struct deadline deadline = { .at_ns = loop_now_ns(fiber_loop()) + CLEANUP_TIMEOUT_NS,
				     .tries_once = failed == PROBE_WRITE };
	struct deadline *before = fiber_set_deadline(&deadline);
	struct err err;
	int rc = failed == PROBE_STEPS ? 0
				       : bucket_call(bucket, &(struct store_request){ STORE_DELETE, key },
						     BUCKET_DEMAND, NULL, &err);

	fiber_set_deadline(before);
	if (failed == PROBE_WRITE && rc == 0) {
		report_untested(name, findings[failed].name);
	} else if (failed == PROBE_WRITE) {
		report(FINDING_WARNING, name,
		       "not tested, and the object %s stays if its write arrived; put %s right, and check "
		       "again",
		       key, findings[failed].name);
	} else if (rc < 0) {
		err_prefix(&err, "`blkctl gc` could free nothing, and the test's object %s stays", key);
		report_err(FINDING_WARNING, name, &err, findings[PROBE_DELETE].remedy);
	} else {
		report(FINDING_OK, name, "%s %s", url, findings[PROBE_DELETE].passed);
	}
}

void probe_report_clock(const struct bucket *bucket)
{
	struct store_clock clock = bucket_stats(bucket)->clock;

	if (!clock.is_known)
		report(FINDING_WARNING, "clock.store",
		       "not tested, as no reply of the store had a date; compare the two clocks by hand");
	else if (imaxabs(clock.ahead_s) > CLOCK_SLACK_S)
		report(FINDING_WARNING, "clock.store",
		       "this machine's clock is %jd s %s the store's, which shifts the ages that `blkctl gc` "
		       "sees; synchronise both",
		       imaxabs(clock.ahead_s), clock.ahead_s > 0 ? "behind" : "ahead of");
	else
		report(FINDING_OK, "clock.store", "this machine's clock is within %d s of the store's",
		       CLOCK_SLACK_S);
}

bool probe_in_place(struct store *store, const char *url)
{
	struct bucket *bucket = bucket_new(fiber_loop(), store, 0);
	struct probe_result result;
	struct err err;

	bucket_examine(bucket, &result, &err);
	report_steps(result.failed, PROBE_DELETE, &err, url);
	clean_up(bucket, result.key, result.failed, url);
	if (str_starts(url, "s3://"))
		probe_report_clock(bucket);
	bucket_free(bucket);
	return result.failed >= PROBE_DELETE;
}

static int try_directory_store(const char *root, char **nearest, struct err *err)
{
	AUTO_FREE char *drafts = str_format("%s/" DIR_DRAFTS, root),
		       *locks = str_format("%s/" DIR_LOCKS, root);
	int rc = folder_try(root, nearest, err);

	if (rc == 0)
		rc = folder_try_entries(root, true, err);
	if (rc == 0)
		rc = folder_try_entry(drafts, err);
	return rc < 0 ? rc : folder_try_entry(locks, err);
}

static int remove_entry(const char *path, const struct stat *file, int kind, struct FTW *place)
{
	(void)file;
	(void)kind;
	(void)place;
	return remove(path);
}

static bool probe_in_scratch(const char *folder, const char *url)
{
	AUTO_FREE char *scratch_url = str_format("file://%s/" SCRATCH_NAME, folder);
	char *scratch = scratch_url + strlen("file://");
	struct store *store;
	bool is_usable = false;
	struct err err;

	if (!mkdtemp(scratch)) {
		err_format(&err, -errno, "cannot make a folder in %s: %s", folder, strerror(errno));
		probe_report_no_access(&err);
		return false;
	}
	if (store_open(fiber_loop(), &(struct store_config){ .url = scratch_url }, &store, &err) < 0) {
		probe_report_no_access(&err);
	} else {
		is_usable = probe_in_place(store, url);
		store_close(store);
	}
	if (nftw(scratch, remove_entry, 1, FTW_DEPTH | FTW_PHYS) < 0)
		report(FINDING_WARNING, "check", "cannot remove the scratch folder %s: %s; remove it by hand",
		       scratch, strerror(errno));
	return is_usable;
}

static void become_root(gid_t group)
{
	if (seteuid(0) < 0 || setegid(group) < 0)
		abort();
}

/*
 * If root is testing another user's folder, switches to that user, provided that the user can write there.
 * Files left by a SIGKILL then belong to that user, and a symbolic link planted by that user cannot misdirect
 * root's rights. Returns whether it switched.
 */
static bool become_owner(const char *folder)
{
	gid_t group = getegid();
	struct stat found;

	if (geteuid() != 0 || stat(folder, &found) < 0 || found.st_uid == 0 || setegid(found.st_gid) < 0)
		return false;
	if (seteuid(found.st_uid) == 0 && folder_try_entry(folder, NULL) == 0)
		return true;
	become_root(group);
	return false;
}

bool probe_directory_store(const char *root, const char *url)
{
	AUTO_FREE char *folder = NULL;
	gid_t group = getegid();
	bool is_usable, is_owner;
	struct err err;

	if (try_directory_store(root, &folder, &err) < 0) {
		probe_report_no_access(&err);
		return false;
	}
	is_owner = become_owner(folder);
	is_usable = probe_in_scratch(folder, url);
	if (is_owner)
		become_root(group);
	return is_usable;
}
