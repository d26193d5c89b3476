/* An attachment's life: it is made, served on its socket, saved, and in the end drained and freed. */
#include "blkd/io/attachment.h"

#include <string.h>

#include "base/check.h"
#include "blkd/io/balance.h"
#include "blkd/io/intake.h"
#include "blkd/io/serve.h"

/* Long enough for a healthy store to answer a guest's last reads, and short enough to detach in an outage. */
#define DRAIN_TIMEOUT_NS (2 * NS_PER_S)
/* A request that finishes wakes nobody, which keeps the data path short. So a drain looks this often. */
#define DRAIN_POLL_NS (10 * NS_PER_MS)

/*
 * The table is keyed by the volume's name alone, so that the attachments of its snapshots can be found too.
 */
struct attachment *attachment_find(const struct io *io, const struct ref_name *name)
{
	uint64_t hash = hash_str(name->volume);

	table_each(attachment, &io->attachments_by_name, hash, struct attachment, by_name) {
		if (strcmp(attachment->name.volume, name->volume) == 0 &&
		    strcmp(attachment->name.snapshot, name->snapshot) == 0)
			return attachment;
	}
	return NULL;
}

struct attachment *attachment_find_unowned(const struct io *io, const char *volume_name)
{
	uint64_t hash = hash_str(volume_name);

	table_each(attachment, &io->attachments_by_name, hash, struct attachment, by_name) {
		if (!attachment->volume && strcmp(attachment->name.volume, volume_name) == 0)
			return attachment;
	}
	return NULL;
}

struct attachment *attachment_new(struct io *io, const struct ref_name *name)
{
	struct attachment *attachment = NEW(struct attachment);

	attachment->io = io;
	attachment->name = *name;
	attachment->key = log_next_seq(io->log);
	attachment->made_ns = loop_now_ns(io->loop);
	table_add(&io->attachments_by_name, &attachment->by_name, hash_str(name->volume));
	list_push(&io->attachments, &attachment->link);
	return attachment;
}

void attachment_free(struct attachment *attachment)
{
	struct io *io = attachment->io;

	ASSERT(!attachment->server && list_is_empty(&attachment->requests) &&
	       list_is_empty(&attachment->parked));
	if (attachment->volume) {
		attachment->volume->attachment = NULL;
		waitq_wake(&attachment->volume->changed);
	}
	prefetch_leave(attachment->prefetch);
	viewer_clear(io->layers, &attachment->viewer);
	layer_decref(io->layers, attachment->layer);
	table_remove(&io->attachments_by_name, &attachment->by_name);
	link_remove(&attachment->link);
	waitq_wake(&attachment->changed);
	free(attachment);
}

void attachment_announce(const struct attachment *attachment, enum event_type type)
{
	events_add(attachment->io->events,
		   &(struct event){ type, attachment->name.volume, attachment->name.snapshot,
				    .other = attachment->path, .count = attachment->announced_connections });
}

static void connection_changed(void *owner, bool has_connected)
{
	struct attachment *attachment = owner;

	ASSERT(has_connected || attachment->announced_connections);
	attachment->announced_connections += has_connected ? 1 : -1U;
	attachment_announce(attachment, has_connected ? EVENT_CONNECTED : EVENT_DISCONNECTED);
}

/* A server that has been told to stop reports nothing more. */
static void announce_all_gone(struct attachment *attachment)
{
	while (attachment->announced_connections)
		connection_changed(attachment, false);
}

int attachment_serve(struct attachment *attachment, struct err *err)
{
	struct ref_text name = ref_text(&attachment->name);
	struct vhost_server_config config = {
		.name = name.text,
		.path = attachment->path,
		.mode = attachment->mode,
		.group = attachment->group,
		.size_bytes = attachment_size_bytes(attachment),
		.read_only = attachment_is_read_only(attachment),
		.scratch_bytes = sizeof(struct request),
		.owner = attachment,
		.thread = attachment->io->threads,
		.submit = intake_submit,
		.connection_changed = connection_changed,
	};
	struct err *failure = &attachment->failure;
	int rc;

	*failure = (struct err){ 0 };
	attachment_apply_limits(attachment);
	if (attachment->server) {
		rc = vhost_server_listen(attachment->server, failure);
	} else {
		rc = vhost_server_start(attachment->io->loop, &config, &attachment->server, failure);
		balance_place(attachment);
	}
	return rc < 0 ? err_set(err, rc, "%s", failure->text) : 0;
}

static void nobody_waits(void *owner)
{
	(void)owner;
}

int attachment_restart(struct attachment *attachment, struct err *err)
{
	if (attachment->server)
		vhost_server_stop(attachment->server, nobody_waits);
	attachment->server = NULL;
	announce_all_gone(attachment);
	return attachment_serve(attachment, err);
}

void attachment_save(struct attachment *attachment)
{
	struct saved record = {
		.kind = CATALOGUE_ATTACHMENT,
		.key = attachment->key,
		.layer_key = attachment->layer ? attachment->layer->id : 0,
		.volume_key = attachment->volume ? attachment->volume->key : 0,
		.attachment = { attachment->name, attachment->size_bytes, "", attachment->mode,
				attachment->group, attachment->standby },
	};

	if (attachment->layer)
		layer_ensure_saved(attachment->io->layers, attachment->layer);
	STR_SET(record.attachment.path, attachment->path);
	catalogue_put(attachment->io->log, &record);
}

struct attachment *attachment_restore(struct io *io, const struct saved *record, struct volume *volume,
				      struct layer *layer)
{
	const struct saved_attachment *saved = &record->attachment;
	struct attachment *attachment;

	if (attachment_find(io, &saved->name) ||
	    (volume  ? !volume->active || volume_is_removing(volume) || volume->attachment
	     : layer ? !layer->frozen
		     : !saved->standby))
		return NULL;
	attachment = attachment_new(io, &saved->name);
	attachment->key = record->key;
	attachment->volume = volume;
	if (volume) {
		volume->attachment = attachment;
		/* It has a successor only if a crash came between the records of a standby. */
		volume->handover.successor = (struct successor){ 0 };
	} else if (layer) {
		attachment->layer = layer_incref(layer);
	} else {
		attachment->standby = saved->standby;
	}
	attachment->size_bytes = saved->size_bytes;
	STR_SET(attachment->path, saved->path);
	attachment->mode = saved->mode;
	attachment->group = saved->group;
	return attachment;
}

static void server_stopped(void *owner)
{
	struct attachment *attachment = owner;

	attachment->server_stopped = true;
	waitq_wake(&attachment->changed);
}

static bool is_drained(const struct attachment *attachment)
{
	return attachment->server_stopped && list_is_empty(&attachment->ahead.reads) &&
	       !attachment->trace_reports;
}

void attachment_close(struct attachment *attachment)
{
	struct loop *loop = attachment->io->loop;
	uint64_t deadline_ns = loop_now_ns(loop) + DRAIN_TIMEOUT_NS;

	attachment->closing = true;
	log_catalogue_erase(attachment->io->log, attachment->key);
	attachment->server_stopped = !attachment->server;
	if (attachment->server)
		vhost_server_stop(attachment->server, server_stopped);
	attachment->server = NULL;
	while (!is_drained(attachment)) {
		if (attachment->server_stopped || attachment->standby || loop_now_ns(loop) >= deadline_ns)
			serve_abort(attachment);
		if (!is_drained(attachment))
			fiber_wait_for(&attachment->changed, DRAIN_POLL_NS);
	}
	announce_all_gone(attachment);
	/* A volume that is detaching gets the event from volume_move, once the store knows. */
	if (!attachment->volume || attachment->volume->state.life != LIFE_DETACHING)
		attachment_announce(attachment, EVENT_DETACHED);
	attachment_free(attachment);
}

bool attachment_is_running(const struct attachment *attachment)
{
	struct vhost_server_status status = attachment_status(attachment);

	if (status.is_abandoned && attachment->standby)
		return false;
	return status.running_queues || status.draining_queues ||
	       (attachment && !(list_is_empty(&attachment->requests) && list_is_empty(&attachment->parked)));
}

void attachment_drop_abandoned(struct attachment *attachment)
{
	if (attachment_status(attachment).is_abandoned)
		serve_cancel_parked(attachment);
}

/*
 * This function and attachment_take_volume order their records so that a crash between them leaves the volume
 * attached, or with its successor. With neither, it would be released for any node to take.
 */
void attachment_stand_by(struct attachment *attachment, const struct successor *successor)
{
	struct volume *volume = attachment->volume;

	ASSERT(list_is_empty(&attachment->requests) && list_is_empty(&attachment->ahead.reads));
	viewer_clear(attachment->io->layers, &attachment->viewer);
	attachment->size_bytes = volume->head.attrs.size_bytes;
	attachment->standby = STANDBY_OUTGOING;
	attachment->volume = NULL;
	volume->attachment = NULL;
	volume->handover.successor = *successor;
	volume_save(volume);
	attachment_save(attachment);
}

void attachment_take_volume(struct attachment *attachment, struct volume *volume)
{
	struct log *log = attachment->io->log;
	uint64_t standby_key = attachment->key;
	struct request *request;

	ASSERT(attachment->standby && !volume->attachment && !commit_releases(volume->state.commit));
	attachment->standby = STANDBY_NONE;
	attachment->volume = volume;
	volume->attachment = attachment;
	volume->handover.successor = (struct successor){ 0 };
	/* Recovery goes by the order of keys, and needs the volume first. */
	attachment->key = log_next_seq(log);
	attachment_save(attachment);
	log_catalogue_erase(log, standby_key);
	volume_save(volume);
	attachment_apply_limits(attachment);
	if (attachment->server)
		vhost_server_resize(attachment->server, volume->head.attrs.size_bytes);
	attachment_drop_abandoned(attachment);
	while ((request = list_pop(&attachment->parked, struct request, link)))
		serve_start(&request->link);
	waitq_wake(&volume->changed);
}

void attachment_apply_limits(struct attachment *attachment)
{
	const struct volume *volume = attachment->volume;

	if (!volume)
		return;
	SHARED_STORE(attachment->throttle.iops, volume->head.attrs.settings.iops_limit);
	SHARED_STORE(attachment->throttle.bytes_per_s, volume->head.attrs.settings.bandwidth_limit_bytes);
}

unsigned attachment_io_thread(const struct attachment *attachment)
{
	const struct io_thread *thread = SHARED_LOAD(attachment->thread);

	return thread ? (unsigned)(thread - attachment->io->threads) : 0;
}

struct disk_stats attachment_stats(const struct attachment *attachment)
{
	struct disk_stats stats = { .log_wait_ns = wait_clock_total_ns(&attachment->log_wait,
								       loop_now_ns(attachment->io->loop)) };

	stats_add(&stats, &attachment->stats);
	return stats;
}

struct vhost_server_status attachment_status(const struct attachment *attachment)
{
	struct vhost_server_status status = { 0 };

	if (attachment && attachment->server)
		vhost_server_status(attachment->server, &status);
	return status;
}

void attachments_drop_all(struct io *io)
{
	struct attachment *attachment;

	log_reserve_without_deadline(io->log);
	while ((attachment = list_first(&io->attachments, struct attachment, link))) {
		log_catalogue_erase(io->log, attachment->key);
		attachment_free(attachment);
		log_reserve_without_deadline(io->log);
	}
}
