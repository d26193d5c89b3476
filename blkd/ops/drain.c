/* `drain`: gives every volume of the node back to the store, at once or when the guests have left. */
#include "base/check.h"
#include "base/diag.h"
#include "blkd/io/attachment.h"
#include "blkd/ops/conditions.h"
#include "blkd/ops/lesson.h"
#include "blkd/ops/sandbox_internal.h"
#include "blkd/volume/lookup.h"
#include "blkd/volume/own_record.h"

/* Between looks for guests. Each visits every attachment. */
#define GUESTS_POLL_NS (250 * NS_PER_MS)
/* A VMM connects within this time of an attach. After it has been cut off, blkvm takes up to 3 s. */
#define CONNECT_NS (4 * NS_PER_S)
enum {
	DRAINS_AT_ONCE = 64 /* volumes in parallel, to overlap their round trips to the store */
};

struct drain {
	struct node *node;
	VEC(struct ref_name) names;
	struct drain_report *report;
	struct progress *progress;
	struct err failure;
};

static int drain_attachment(struct drain *drain, const struct ref_name *ref, struct err *err)
{
	const struct attachment *attachment = attachment_find(drain->node->io, ref);

	if (attachment_status(attachment).connections) {
		diag_warn("drain cuts off the running guest of %s", ref_text(ref).text);
		vec_push(&drain->report->disconnected, *ref);
	}
	return attachment ? ops_detach(drain->node, ref, err) : 0;
}

/* One volume's failure does not stop the others from being drained. */
static int drain_one(void *arg, size_t index, struct err *err)
{
	struct drain *drain = arg;
	const struct ref_name *ref = &drain->names.items[index];
	int rc = drain_attachment(drain, ref, err);
	struct volume *volume = *ref->snapshot ? NULL : volume_find(drain->node, ref->volume);

	if (volume)
		sandbox_end_reservation(volume);
	if (rc == 0 && volume && attributes_are_reservation(&volume->head.attrs))
		rc = volume->users ? 0 : ops_remove(drain->node, ref, 1, false, false, err);
	else if (rc == 0 && volume && !volume_is_fenced(volume) && !volume_is_removing(volume))
		rc = ops_checkpoint(drain->node, ref->volume, err);
	/* During the waits, the volume may have expired, been removed, or turned out to be another node's. */
	volume = volume_find(drain->node, ref->volume);
	if ((rc == -ENOENT || rc == -EBUSY) && (!volume || volume_is_removing(volume)))
		rc = 0;
	if (rc < 0 && !drain->failure.code)
		drain->failure = *err;
	if (drain->progress)
		drain->progress->done++;
	return 0;
}

static int drain_all(struct node *node, struct drain_report *out, struct progress *progress, struct err *err)
{
	struct drain drain = { .node = node, .report = out, .progress = progress };

	lessons_pause(node);
	list_each(attachment, &node->io->attachments, struct attachment, link)
		vec_push(&drain.names, attachment->name);
	list_each(volume, &node->volumes, struct volume, link) {
		struct ref_name name = { "" };

		STR_SET(name.volume, volume->name);
		if (!volume->attachment && *volume->name)
			vec_push(&drain.names, name);
	}
	if (progress)
		*progress = (struct progress){ .phase = "draining", .total = drain.names.len };
	fiber_each(drain.names.len, DRAINS_AT_ONCE, drain_one, &drain, err);
	free(drain.names.items);
	lessons_resume(node);
	own_record_settle(node, true);
	return drain.failure.code ? err_set(err, drain.failure.code, "%s", drain.failure.text) : 0;
}

/* Whether a VMM is connected, or may be about to connect. After a restart, VMMs get longer to come back. */
static bool may_have_guest(const struct attachment *attachment, uint64_t now_ns)
{
	struct vhost_server_status status = attachment_status(attachment);

	if (status.connections || now_ns < MAX(status.last_left_ns, attachment->made_ns) + CONNECT_NS)
		return true;
	return !status.last_left_ns && attachment->volume &&
	       now_ns < attachment->volume->upkeep.spared_until_ns;
}

/* Counts the disks that may have a guest, and names one of them. */
static size_t count_guests(const struct node *node, struct ref_name *one)
{
	size_t count = 0;

	list_each(attachment, &node->io->attachments, struct attachment, link) {
		if (may_have_guest(attachment, loop_now_ns(node->loop)) && count++ == 0)
			*one = attachment->name;
	}
	return count;
}

/* An attach that began before the drain may still succeed, so it is waited for too. */
static int wait_for_guests(struct node *node, struct progress *progress, struct err *err)
{
	struct ref_name one;
	size_t count, most = 0;

	while ((count = count_guests(node, &one)) || node->attaches) {
		AUTO_FREE char *awaited = count ? str_format("guests to leave %zu disk(s), such as %s", count,
							     ref_text(&one).text)
						: str_dup("an attach to end");

		if (fiber_check_deadline(awaited, err) < 0)
			return err_prefix(err, "nothing was drained");
		COVER("a drain waited for a guest");
		most = MAX(most, count);
		if (progress)
			*progress = (struct progress){ "waiting for guests to leave", most - count, most };
		fiber_sleep(GUESTS_POLL_NS);
	}
	return 0;
}

int ops_drain(struct node *node, bool waits, struct drain_report *out, struct progress *progress,
	      struct err *err)
{
	int rc;

	if (!waits)
		return drain_all(node, out, progress, err);
	node->patient_drains++;
	conditions_review(node);
	own_record_announce(node);
	rc = wait_for_guests(node, progress, err);
	if (rc == 0)
		rc = drain_all(node, out, progress, err);
	node->patient_drains--;
	own_record_announce(node);
	return rc;
}
