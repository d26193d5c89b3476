/*
 * A recovery is one forced attach for each volume, on the condition that the dead node still owns it in the
 * epoch that was listed. So of several recoveries only one gets each volume, and none takes it from another.
 * Nothing rests on the node being dead: if it is not, it is fenced, as by any forced attach. Looking for
 * signs of life only spares its guests that.
 */
#include "blkd/ops/recover.h"

#include <inttypes.h>
#include <string.h>

#include "base/check.h"
#include "blkd/ops/cordon.h"
#include "blkd/schema/head_scan.h"
#include "blkd/schema/takeover_root.h"
#include "blkd/volume/lookup.h"
#include "blkd/volume/membership.h"

/*
 * A node with a busy guest commits once in each checkpoint interval, and so must be silent for half as long
 * again. These bound that time: for a commit that is on its way, and for the guests that wait to be
 * recovered.
 */
#define SILENCE_MIN_NS (2 * NS_PER_S)
#define SILENCE_MAX_NS (60 * NS_PER_S)
/* Before the second look at the store. Each later pause is twice as long, as a look lists every head. */
#define FIRST_PAUSE_NS NS_PER_S
enum {
	ATTACHES_AT_ONCE = 32 /* in parallel, to overlap their round trips to the store */
};

int ops_recover_find(struct node *node, const char *who, struct dead_node *out, struct err *err)
{
	AUTO_BUF struct buf ids = { 0 };
	struct node_records records = { 0 };
	size_t count = 0, retired_count = 0;
	bool is_self = false;
	int rc = cordon_check(node, err);

	if (rc == 0)
		rc = node_records_read(node->bucket, &node->object_cache, &records, err);
	for (size_t i = 0; i < records.list.len; i++) {
		const struct node_record *record = &records.list.items[i];

		if (!node_record_is_called(record, who))
			continue;
		if (record->id == node->id) {
			is_self = true;
		} else if (record->state == RECORD_RETIRED) {
			retired_count++;
		} else {
			buf_printf(&ids, "%s%016" PRIx64, count++ ? " or " : "", record->id);
			out->id = record->id;
			STR_SET(out->name, record->name);
			STR_SET(out->url, record->profile.url);
		}
	}
	node_records_free(&records);
	if (rc < 0 || (count == 1 && !retired_count))
		return rc;
	if (count)
		return err_set(err, -EINVAL,
			       "several nodes have been called %s, as `blkctl nodes` shows; name the dead "
			       "one by its id: %s",
			       who, (char *)ids.data);
	if (retired_count)
		return err_set(err, -EINVAL,
			       "node %s has been retired, so the store no longer says what it had attached; "
			       "attach its volumes by name",
			       who);
	if (is_self)
		return err_set(err, -EINVAL, "%s is this node; name the dead one", who);
	return no_such_node(who, err);
}

int recover_refuse_alive(const struct dead_node *dead, const char *evidence, struct err *err)
{
	return err_set(
		err, -EBUSY,
		"node %s is alive: %s; drain it instead, or use --force to take its volumes from its guests",
		dead->name, evidence);
}

struct owned_head {
	char name[NAME_SIZE];
	uint64_t epoch, commit_id;
	bool is_offer;
	const char *obstacle; /* static text on why it is not recovered; or NULL */
};

/* A volume that is reported although the dead node is not known to own it. */
struct remark {
	char name[NAME_SIZE];
	enum recovery_outcome outcome;
	const char *reason; /* static text */
};

/* One look at all that the dead node has in the store. */
struct look {
	uint64_t id;
	struct etag record;
	bool is_active;
	uint64_t written_unix_ns;
	VEC(struct owned_head) heads; /* in order of name */
	VEC(struct id) taken;	      /* the volumes that have been taken from it by force, sorted */
	VEC(struct remark) remarks;
	struct head_scan scan;
};

static const char *obstacle_of(const struct head *head)
{
	if (head->attrs.is_sandbox)
		return "it is a sandbox snapshot, which needs no attaching";
	if (head->state == HEAD_PENDING)
		return "it never had a checkpoint, so its data is only on that node";
	if (head_is_offer(head))
		return "it was being handed to that node; attach it on the node that it came from, or with "
		       "`attach --force`";
	return head->attached ? NULL : "it was not attached; `blkctl retire` releases it";
}

static void add_remark(struct look *look, const char *name, enum recovery_outcome outcome, const char *reason)
{
	vec_push(&look->remarks, (struct remark){ "", outcome, reason });
	STR_SET(vec_last(&look->remarks)->name, name);
}

static int compare_ids(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(struct id));
}

/*
 * A recovery that crashes, is cancelled or cannot make the socket releases the volume that it has just taken.
 * The store cannot tell that from a later detach, so such a volume is reported and not attached.
 */
static bool was_let_go(const struct look *look, const struct head *head)
{
	return head->state == HEAD_LIVE && !head->owner_id && !head->attrs.is_sandbox && look->taken.len &&
	       bsearch(&head->attrs.id, look->taken.items, look->taken.len, sizeof(struct id), compare_ids);
}

static int add_head(struct head_scan *scan, const char *name, const struct head *head, struct err *err)
{
	struct look *look = container_of(scan, struct look, scan);

	(void)err;
	if (was_let_go(look, head))
		add_remark(look, name, RECOVERY_SKIPPED,
			   "it was taken from that node earlier, and has no owner now; `attach` it if you "
			   "need it");
	if (head->owner_id != look->id)
		return 0;
	vec_push(&look->heads, (struct owned_head){ "", head->epoch, head->commit_id, head_is_offer(head),
						    obstacle_of(head) });
	STR_SET(vec_last(&look->heads)->name, name);
	look->written_unix_ns = MAX(look->written_unix_ns, head->committed_unix_ns);
	return 0;
}

static void add_damaged(struct head_scan *scan, const char *name)
{
	add_remark(container_of(scan, struct look, scan), name, RECOVERY_FAILED,
		   "its head is damaged or of a newer format, so its owner is unknown");
}

static int list_taken(struct node *node, struct look *look, struct err *err)
{
	AUTO_REPLY struct store_reply takeover_roots = { 0 };
	int rc = takeover_roots_list(node->bucket, look->id, &takeover_roots, err);
	struct id volume;

	for (size_t i = 0; i < takeover_roots.objects.len; i++) {
		if (takeover_root_volume(takeover_roots.objects.items[i].key, &volume))
			vec_push(&look->taken, volume);
	}
	vec_sort(&look->taken, compare_ids);
	return rc;
}

static void look_free(struct look *look)
{
	free(look->heads.items);
	free(look->taken.items);
	free(look->remarks.items);
}

#define AUTO_LOOK __attribute__((cleanup(look_free)))

static int look_take(struct node *node, uint64_t id, struct look *out, struct err *err)
{
	struct node_record record = { 0 };
	int rc = node_record_get(node->bucket, id, &record, err);

	free(record.gc_roots.items);
	*out = (struct look){ id, record.etag, record.state == RECORD_ACTIVE, record.written_unix_ns,
			      .scan = { node->bucket, &node->object_cache, add_head,
					.damaged = add_damaged } };
	if (rc == 0)
		rc = list_taken(node, out, err);
	return rc < 0 ? rc : head_scan_run(&out->scan, err);
}

static int compare_name(const void *name, const void *head)
{
	return strcmp(name, ((const struct owned_head *)head)->name);
}

/* Only the node itself writes its record while it is active, or a head of its own other than an offer. */
static bool has_written(const struct look *before, const struct look *now)
{
	for (size_t i = 0; i < now->heads.len; i++) {
		const struct owned_head *head = &now->heads.items[i], *earlier = NULL;

		if (before->heads.len)
			earlier = bsearch(head->name, before->heads.items, before->heads.len, sizeof(*head),
					  compare_name);
		if (!head->is_offer && (!earlier || earlier->commit_id != head->commit_id))
			return true;
	}
	return now->is_active && strcmp(before->record.text, now->record.text) != 0;
}

/* The nodes' clocks decide only how long to watch. So a wrong clock never makes a dead node seem alive. */
static int await_silence(struct node *node, const struct dead_node *dead, const struct look *first,
			 struct err *err)
{
	uint64_t interval_ns = node->config.checkpoint_interval_ns, wall_ns = loop_wall_ns(node->loop);
	uint64_t silence_ns = MIN(MAX(interval_ns + interval_ns / 2, SILENCE_MIN_NS), SILENCE_MAX_NS);
	uint64_t silent_ns = MIN(wall_ns - MIN(wall_ns, first->written_unix_ns), silence_ns);
	uint64_t until_ns = loop_now_ns(node->loop) + silence_ns - silent_ns;
	int rc = 0;

	for (uint64_t pause_ns = FIRST_PAUSE_NS; rc == 0 && loop_now_ns(node->loop) < until_ns;
	     pause_ns *= 2) {
		uint64_t next_ns = MIN(loop_now_ns(node->loop) + pause_ns, until_ns);
		AUTO_LOOK struct look look = { 0 };

		while (rc == 0 && loop_now_ns(node->loop) < next_ns) {
			fiber_sleep(MIN(next_ns - loop_now_ns(node->loop), FIRST_PAUSE_NS / 4));
			rc = fiber_check_deadline("that node to stay silent", err);
		}
		if (rc == 0)
			rc = look_take(node, dead->id, &look, err);
		if (rc == 0 && has_written(first, &look)) {
			COVER("a recovery saw that the node was alive");
			rc = recover_refuse_alive(dead, "it has just written to the store", err);
		}
	}
	return rc;
}

struct recovery {
	struct node *node;
	const struct recover_options *options;
	struct look look;
	struct recover_report *report; /* begins with an entry for each of the look's heads */
	struct progress *progress;
};

static void conclude(struct recovered_volume *volume, enum recovery_outcome outcome, const char *reason)
{
	volume->outcome = outcome;
	volume->reason = str_dup(reason);
}

static int attach(const struct recovery *recovery, const struct owned_head *head, bool is_ours,
		  struct recovered_volume *out, struct err *err)
{
	struct attach_options options = { .mode = recovery->options->mode,
					  .group = recovery->options->group };
	struct attach_result result;
	struct ref_name ref = { "" };
	int rc;

	STR_SET(ref.volume, head->name);
	if (!is_ours) {
		options.force = options.has_if_epoch = true;
		options.if_epoch = head->epoch;
		options.if_owner_id = recovery->look.id;
	}
	rc = ops_attach(recovery->node, &ref, &options, &result, err);
	if (rc < 0)
		return rc;
	out->outcome = RECOVERY_ATTACHED;
	STR_SET(out->path, result.path);
	out->recovered_unix_ns = result.recovered_unix_ns;
	return 0;
}

/* The head has changed since the look. Another recovery may have taken the volume, here or elsewhere. */
static int follow_winner(const struct recovery *recovery, const struct owned_head *listed,
			 struct recovered_volume *out, struct err *err)
{
	struct node *node = recovery->node;
	AUTO_FREE char *reason = NULL;
	struct head head;
	struct err ignored;

	if (head_get_live(node, listed->name, &head, NULL, &ignored) < 0 || !head.attached ||
	    head.owner_id == recovery->look.id)
		return -ESTALE;
	if (head.owner_id == node->id)
		return attach(recovery, listed, true, out, err);
	COVER("a recovery left a volume to the node that was first");
	reason = str_format("%s has attached it meanwhile", owner_text(node, head.owner, head.owner_id).text);
	conclude(out, RECOVERY_TAKEN, reason);
	return 0;
}

/* One volume's failure does not stop the others from being recovered. */
static int recover_one(void *arg, size_t index, struct err *err)
{
	const struct recovery *recovery = arg;
	const struct owned_head *head = &recovery->look.heads.items[index];
	struct recovered_volume *volume = &recovery->report->volumes.items[index];
	int rc = 0;

	STR_SET(volume->name, head->name);
	if (head->obstacle)
		conclude(volume, RECOVERY_SKIPPED, head->obstacle);
	else if ((rc = attach(recovery, head, false, volume, err)) == -ESTALE)
		rc = follow_winner(recovery, head, volume, err);
	if (rc < 0)
		conclude(volume, RECOVERY_FAILED, err->text);
	recovery->progress->done++;
	return 0;
}

static bool is_wanted(const struct recover_options *options, const char *name)
{
	return !options->prefix || str_starts(name, options->prefix);
}

static int compare_volumes(const void *a, const void *b)
{
	return strcmp(((const struct recovered_volume *)a)->name, ((const struct recovered_volume *)b)->name);
}

static void recover_all(struct recovery *recovery, struct err *err)
{
	struct recover_report *report = recovery->report;
	struct look *look = &recovery->look;

	for (size_t i = 0; i < look->heads.len; i++) {
		if (!is_wanted(recovery->options, look->heads.items[i].name))
			continue;
		look->heads.items[report->volumes.len] = look->heads.items[i];
		vec_push(&report->volumes, (struct recovered_volume){ "" });
	}
	look->heads.len = report->volumes.len;
	*recovery->progress = (struct progress){ .phase = "attaching", .total = look->heads.len };
	fiber_each(look->heads.len, ATTACHES_AT_ONCE, recover_one, recovery, err);
	for (size_t i = 0; i < look->remarks.len; i++) {
		const struct remark *remark = &look->remarks.items[i];
		struct recovered_volume volume = { "" };

		if (!is_wanted(recovery->options, remark->name))
			continue;
		STR_SET(volume.name, remark->name);
		conclude(&volume, remark->outcome, remark->reason);
		vec_push(&report->volumes, volume);
	}
	vec_sort(&report->volumes, compare_volumes);
}

static bool has_work(const struct recovery *recovery)
{
	for (size_t i = 0; i < recovery->look.heads.len; i++) {
		const struct owned_head *head = &recovery->look.heads.items[i];

		if (!head->obstacle && is_wanted(recovery->options, head->name))
			return true;
	}
	return false;
}

int ops_recover(struct node *node, const struct dead_node *dead, const struct recover_options *options,
		struct recover_report *out, struct progress *progress, struct err *err)
{
	struct recovery recovery = { node, options, .report = out, .progress = progress };
	int rc = membership_wait(node, err);

	*out = (struct recover_report){ 0 };
	*progress = (struct progress){ .phase = "reading heads" };
	if (rc == 0)
		rc = look_take(node, dead->id, &recovery.look, err);
	progress->phase = "watching for signs of life";
	if (rc == 0 && !options->force && has_work(&recovery))
		rc = await_silence(node, dead, &recovery.look, err);
	if (rc == 0)
		recover_all(&recovery, err);
	look_free(&recovery.look);
	return rc;
}

void recover_report_free(struct recover_report *report)
{
	for (size_t i = 0; i < report->volumes.len; i++)
		free(report->volumes.items[i].reason);
	free(report->volumes.items);
}
