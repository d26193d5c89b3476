/* `attach` and `detach`: starting to serve a disk on a socket, and giving it back to the store. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "blkd/io/attachment.h"
#include "blkd/ops/cordon.h"
#include "blkd/ops/lesson.h"
#include "blkd/ops/new_volume.h"
#include "blkd/ops/standby.h"
#include "blkd/schema/heads.h"
#include "blkd/volume/hot_set.h"
#include "blkd/volume/ownership.h"
#include "blkd/volume/source.h"

/*
 * A default path includes part of the node's id, because several daemons may share the folder. If the disk's
 * name is too long for a socket's path, a hash of it is used. A tenant's disk goes in its folder, whoever
 * attaches it.
 */
static int choose_path(const struct node *node, const struct ref_name *ref,
		       const struct attach_options *options, char path[SOCKET_PATH_SIZE], struct err *err)
{
	const struct tenant *tenant = tenants_find_owner(node->config.tenants, ref->volume);
	const char *dir = tenant ? tenant->folder : node->config.socket_dir, *wanted = options->path;
	struct ref_text name = ref_text(ref);

	if (options->exclusive)
		snprintf(name.text, sizeof(name.text), "%016" PRIx64, loop_random_u64(node->loop));
	if (wanted ? str_copy(path, SOCKET_PATH_SIZE, wanted)
		   : snprintf(path, SOCKET_PATH_SIZE, "%s/%s.%06" PRIx64 ".sock", dir, name.text,
			      node->id >> 40) < SOCKET_PATH_SIZE ||
			     snprintf(path, SOCKET_PATH_SIZE, "%s/%012" PRIx64 ".sock", dir,
				      (hash_str(name.text) ^ node->id) >> 16) < SOCKET_PATH_SIZE)
		return 0;
	return err_set(err, -EINVAL,
		       "a socket's path can have at most %d bytes, and one in %s would have more; give a "
		       "shorter --path",
		       SOCKET_PATH_SIZE - 1, wanted ? wanted : dir);
}

static int wait_while_closing(struct node *node, const struct ref_name *ref, struct attachment **out,
			      struct err *err)
{
	int rc = 0;

	while (rc == 0 && (*out = attachment_find(node->io, ref)) && (*out)->closing)
		rc = fiber_wait_until_deadline(&(*out)->changed, "an earlier detach to finish", err);
	return rc;
}

static const char *purpose_text(const struct attachment *attachment)
{
	if (attachment->standby)
		return "waiting for a handover";
	return attachment->volume ? "for writing" : "read-only";
}

/* Attaching an attached disk succeeds if the options agree. */
static int repeat(struct attachment *attachment, const struct attach_options *options,
		  struct attach_result *out, struct err *err)
{
	if (attachment->volume && volume_is_fenced(attachment->volume)) {
		ownership_fenced_error(attachment->volume, err);
		return err_set(err, -ESTALE, "%s; detach it here first", err->text);
	}
	if (options->exclusive || out->read_only != attachment_is_read_only(attachment) ||
	    attachment->standby != (options->incoming ? STANDBY_INCOMING : STANDBY_NONE) ||
	    (options->path && strcmp(options->path, attachment->path) != 0) ||
	    (options->mode && options->mode != attachment->mode) ||
	    (options->group != (gid_t)-1 && options->group != attachment->group))
		return err_set(err, -EBUSY, "%s is attached here already, %s at %s; detach it first",
			       ref_text(&attachment->name).text, purpose_text(attachment), attachment->path);
	STR_SET(out->path, attachment->path);
	if (attachment->volume)
		out->epoch = attachment->volume->head.epoch;
	return attachment_serve(attachment, err);
}

/* Prefetches the hot set, or makes up for its lack. For a volume, it starts the trace for the next one. */
static void start_hot_set(struct node *node, struct attachment *attachment, const struct map_root *hot)
{
	struct volume *volume = attachment->volume;

	attachment->prefetch = prefetch_join(&node->prefetches, &node->layers, hot,
					     volume ? &volume->active->base : &attachment->layer->base,
					     cache_capacity_bytes(&node->cache) / 2 / BLOCK_BYTES);
	ahead_allow_around(attachment);
	if (volume)
		trace_open(&volume->trace, &node->layers.packs, hot_set_blocks_max(node));
}

/* In its tenant's folder, a disk's socket has that tenant's mode and group unless others are given. */
static void set_access(const struct node *node, struct attachment *attachment,
		       const struct attach_options *options)
{
	const struct tenant *tenant = tenants_find_owner(node->config.tenants, attachment->name.volume);
	bool is_in_folder = tenant && tenant_file_name(tenant, attachment->path);

	attachment->mode = options->mode ? options->mode : is_in_folder ? tenant->mode : 0600;
	attachment->group = options->group == (gid_t)-1 && is_in_folder ? tenant->group : options->group;
}

/*
 * Makes the attachment, of `volume` if it is writable and else of `source`. For an incoming one, the source
 * has only a size. The caller has reserved room in the log. Returns -EAGAIN if an earlier attachment is still
 * closing.
 */
static int serve(struct node *node, const struct ref_name *ref, const struct attach_options *options,
		 struct volume *volume, const struct source *source, struct attach_result *out,
		 struct err *err)
{
	struct attachment *attachment = attachment_find(node->io, ref);
	int rc;

	if (attachment)
		return attachment->closing ? -EAGAIN : repeat(attachment, options, out, err);
	attachment = attachment_new(node->io, ref);
	STR_SET(attachment->path, out->path);
	set_access(node, attachment, options);
	attachment->skips_hot_set = options->no_hot_set;
	attachment->volume = volume;
	if (volume) {
		volume->attachment = attachment;
	} else {
		attachment->layer = options->incoming ? NULL : layer_incref(source->layer);
		attachment->standby = options->incoming ? STANDBY_INCOMING : STANDBY_NONE;
		attachment->size_bytes = source->size_bytes;
	}
	rc = attachment_serve(attachment, err);
	if (rc < 0) {
		attachment_free(attachment);
		return rc;
	}
	attachment_save(attachment);
	attachment_announce(attachment, options->incoming ? EVENT_INCOMING : EVENT_ATTACHED);
	if (!options->incoming)
		peers_suggest(node->layers.peers, (*attachment_layer(attachment))->base.ptr.addr.node);
	if (options->incoming)
		standby_watch(node, attachment);
	else if (!options->no_hot_set)
		start_hot_set(node, attachment, volume ? &volume->head.hot : &source->hot);
	else if (volume)
		trace_close(&volume->trace);
	return 0;
}

static int attach_read_only(struct node *node, const struct ref_name *ref,
			    const struct attach_options *options, struct attach_result *out, struct err *err)
{
	AUTO_SOURCE struct source source = { 0 };
	int rc = source_open(node, ref, SOURCE_PROTECTED, &source, err);

	if (rc == 0)
		rc = log_reserve(node->log, err);
	out->recovered_unix_ns = source.taken_unix_ns;
	return rc < 0 ? rc : serve(node, ref, options, NULL, &source, out, err);
}

static int attach_incoming(struct node *node, const struct ref_name *ref,
			   const struct attach_options *options, struct attach_result *out, struct err *err)
{
	struct head head;
	int rc = head_get_live(node, ref->volume, &head, NULL, err);

	if (rc == -ENOENT)
		rc = err_set(
			err, rc,
			"the store has no volume %s; if it is a new fork, checkpoint it on its node first",
			ref->volume);
	if (rc == 0)
		rc = check_is_disk(&head.attrs, ref->volume, "", err);
	if (rc == 0 && keyring_require(node->config.keyring, head.attrs.settings.key_id, err) < 0)
		rc = err_prefix(err, "cannot open %s", ref->volume);
	if (rc == 0)
		rc = log_reserve(node->log, err);
	if ((rc == 0 || rc == -ENOENT) && volume_find(node, ref->volume))
		return err_set(err, -EBUSY,
			       "%s is on this node already; use --incoming on the node that it moves to",
			       ref->volume);
	if (rc < 0)
		return rc;
	out->epoch = head.epoch;
	return serve(node, ref, options, NULL, &(struct source){ .size_bytes = head.attrs.size_bytes }, out,
		     err);
}

static int attach_writable(struct node *node, const struct ref_name *ref,
			   const struct attach_options *options, struct attach_result *out, struct err *err)
{
	struct takeover takeover = { options->force, options->has_if_epoch, options->if_epoch,
				     options->if_owner_id };
	struct volume *volume;
	int rc = volume_use_disk(node, ref->volume, &takeover, &volume, err);

	if (rc == 0)
		rc = volume_ready(volume, err);
	if (rc == 0)
		rc = serve(node, ref, options, volume, NULL, out, err);
	if (rc == 0) {
		STR_SET(out->fenced_node, takeover.fenced_node);
		out->epoch = volume->head.epoch;
		out->recovered_unix_ns = volume->head.committed_unix_ns;
		if (!volume->head.attached || volume->state.life == LIFE_DETACHING) {
			if (volume->state.life == LIFE_DETACHING)
				volume_move(volume, MOVE_REATTACH);
			volume_amend(volume);
		}
	}
	volume_done(volume);
	return rc;
}

/*
 * The node may believe that it owns a volume which another node has taken. Before --force can take it back,
 * the node has to find that out: a commit that fails fences its own copy.
 */
static int check_still_owned(struct node *node, const char *name, struct err *err)
{
	struct volume *volume = volume_find(node, name);
	struct head head;
	int rc;

	if (!volume || volume->state.ownership != OWNERSHIP_OWNED)
		return 0;
	rc = head_get(node->bucket, name, &head, NULL, err);
	volume = volume_find(node, name);
	if (rc == 0 && volume && volume->state.ownership == OWNERSHIP_OWNED &&
	    (head.epoch > volume->head.epoch || !id_equal(head.attrs.id, volume->head.attrs.id)))
		rc = volume_wait_durable(volume, err);
	return rc == -ESTALE ? 0 : rc;
}

/* A volume that the node holds is not new to it. But a drain that waits for guests wants no more of them. */
static bool passes_cordon(const struct volume *volume)
{
	if (volume->ephemeral && cordon_exempts(&volume->head.attrs))
		return true;
	return volume->state.life == LIFE_LIVE && !volume->node->patient_drains;
}

static int check_welcome(struct node *node, const struct ref_name *ref, struct err *err)
{
	const struct volume *volume = *ref->snapshot ? NULL : volume_find(node, ref->volume);
	int rc = volume && passes_cordon(volume) ? 0 : cordon_check(node, err);

	return rc < 0 ? rc : check_catalogue(node, 1, err);
}

int ops_attach(struct node *node, const struct ref_name *ref, const struct attach_options *options,
	       struct attach_result *out, struct err *err)
{
	struct attachment *attachment = NULL;
	int rc;

	if (options->incoming &&
	    (options->read_only || *ref->snapshot || options->force || options->has_if_epoch))
		return err_set(err, -EINVAL,
			       "--incoming takes a volume for writing, so it goes with neither a snapshot, "
			       "--read-only, --force nor --if-epoch");
	node->attaches++;
	standby_close_if_claimed(node, ref);
	do {
		*out = (struct attach_result){ .read_only = options->read_only || *ref->snapshot };
		rc = choose_path(node, ref, options, out->path, err);
		if (rc == 0 && options->force && !out->read_only)
			rc = check_still_owned(node, ref->volume, err);
		if (rc == 0)
			rc = wait_while_closing(node, ref, &attachment, err);
		if (rc == 0 && attachment)
			rc = repeat(attachment, options, out, err);
		else if (rc == 0 && (rc = check_welcome(node, ref, err)) == 0)
			rc = (options->incoming ? attach_incoming
			      : out->read_only	? attach_read_only
						: attach_writable)(node, ref, options, out, err);
	} while (rc == -EAGAIN);
	node->attaches--;
	return rc < 0 ? rc : log_sync(node->log, err);
}

/* An ephemeral volume with no snapshots never goes to the store, even when it is detached. */
static bool stays_local(const struct volume *volume)
{
	return volume->ephemeral && volume->state.ownership == OWNERSHIP_UNCLAIMED &&
	       list_is_empty(&volume->snapshot_changes);
}

static int hand_back(struct volume *volume, struct err *err)
{
	int rc = log_sync(volume->node->log, err);

	committer_review(volume);
	if (rc == 0 && !stays_local(volume))
		rc = volume_wait_durable(volume, err);
	lesson_wait(volume);
	return rc;
}

static int detach_unattached(struct node *node, const struct ref_name *ref, struct err *err)
{
	struct volume *volume = *ref->snapshot ? NULL : volume_find(node, ref->volume);
	struct item item;
	int rc;

	if (volume && volume->state.life == LIFE_DETACHING)
		return volume_wait_durable(volume, err);
	rc = ops_info(node, ref, &item, err);
	if (rc < 0 || item.local || item.state != ITEM_ATTACHED || item.owner_id == node->id)
		return rc;
	return err_set(
		err, -EBUSY, "%s is attached on %s, not here; %s", ref->volume,
		owner_text(node, item.owner, item.owner_id).text,
		strcmp(item.owner, node->config.name) != 0
			? "detach it there"
			: "if that was this host before it was rebuilt or restored, use `attach --force`");
}

int ops_detach_at(struct node *node, const struct ref_name *ref, const char *path, struct err *err)
{
	struct volume *volume = *ref->snapshot ? NULL : volume_find(node, ref->volume);
	struct ref_name name = volume && volume->attachment ? volume->attachment->name : *ref;
	struct attachment *attachment;
	int rc;

	do {
		rc = wait_while_closing(node, &name, &attachment, err);
		if (rc == 0)
			rc = log_reserve_unless_failed(node->log, err);
		attachment = attachment_find(node->io, &name);
	} while (rc == 0 && attachment && attachment->closing);
	if (rc == 0 && path && (!attachment || strcmp(attachment->path, path) != 0))
		return 0;
	if (rc < 0 || !attachment)
		return rc < 0 ? rc : detach_unattached(node, ref, err);
	volume = attachment->volume ? volume_incref(attachment->volume) : NULL;
	if (volume && !volume_is_fenced(volume) && !stays_local(volume)) {
		volume_move(volume, MOVE_DETACH);
		volume_save(volume);
	}
	if (volume)
		lesson_start(volume);
	attachment_close(attachment);
	rc = volume ? hand_back(volume, err) : log_sync(node->log, err);
	volume_decref(volume);
	return rc;
}

int ops_detach(struct node *node, const struct ref_name *ref, struct err *err)
{
	return ops_detach_at(node, ref, NULL, err);
}
