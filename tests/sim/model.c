/* Works out which guarantee holds for a volume after each fault, and checks the volume's data against it. */
#include "tests/sim/model.h"

#include <string.h>

#include "tests/sim/audit.h"

struct host *any_host(void)
{
	return &hosts[chance_below(HOSTS)];
}

int expect(int rc, int allowed, const struct command *command)
{
	if (rc != 0 && rc != CRASHED && rc != REFUSED && rc != allowed &&
	    !(rc == -ETIMEDOUT && command->has_deadline))
		violation("command %d on %s failed with %d: %s", command->verb, ref_text(&command->ref).text,
			  rc, command->err.text);
	return rc;
}

void model_forget(struct model *model)
{
	model->is_gone = true;
	for (size_t i = 0; i < model->snapshots.len; i++)
		model->snapshots.items[i]->is_gone = true;
}

static void check_stored(const struct ref_name *ref, const struct track *track, enum guarantee guarantee)
{
	AUTO_FREE char *name = str_format("the store's %s", ref_text(ref).text);
	struct image found;

	if (!audit_read(ref, &found))
		violation("%s was reported durable, but the store lacks it", ref_text(ref).text);
	track_check(track, guarantee, &found, name);
}

void snapshot_model_stored(struct snapshot_model *snapshot)
{
	if (!snapshot->is_durable && !snapshot->is_gone)
		check_stored(&snapshot->ref, &snapshot->track, GUARANTEE_ACKED);
	snapshot->is_durable = true;
}

void model_check_stored(const struct model *model, enum guarantee guarantee)
{
	check_stored(&model->ref, &model->track, guarantee);
}

void model_stored(struct model *model, size_t index, size_t snapshots)
{
	model->has_head = true;
	track_raise(&model->track, GUARANTEE_STORED, index);
	model_check_stored(model, GUARANTEE_STORED);
	for (size_t i = 0; i < snapshots; i++)
		snapshot_model_stored(model->snapshots.items[i]);
}

void model_check(struct model *model, enum guarantee guarantee, const struct image *found)
{
	model->track.has_copy = model->home && model->home->has_copy;
	track_settle(&model->track, guarantee, found, model->ref.volume);
	if (!model->is_seen)
		track_reset(&model->track, found);
	model->is_seen = true;
}

void snapshot_model_check(struct snapshot_model *snapshot, const struct image *found)
{
	track_settle(&snapshot->track, GUARANTEE_ACKED, found, ref_text(&snapshot->ref).text);
	track_reset(&snapshot->track, track_latest(&snapshot->track));
	snapshot->is_seen = true;
}

static void move_home(struct model *model, struct host *host)
{
	model->home = host;
	model->home_life = host->life;
}

/*
 * The former owner's guest writes on, and the host must not claim to have stored that. Returns false if the
 * host may not know of the takeover yet.
 */
static bool write_on_former_owner(struct model *model, struct host *host, struct former_owner *former_owner)
{
	struct vhost_server *server = host_server(host, model->ref.volume);
	struct command command = { DO_CHECKPOINT, model->ref };
	int rc;

	if (server && former_owner->is_attached && former_owner->life == host->life) {
		struct burst burst;

		burst_start(&burst, host, server, &former_owner->track, false);
		rc = burst_finish(&burst, &former_owner->track);
		if (rc != 0 && rc != CRASHED && rc != -ESTALE)
			violation("a request to a volume that was taken failed with %d", rc);
	}
	rc = host_do(host, &command);
	if (rc == 0 && server && former_owner->is_attached)
		violation("%s says that it stored %s, which it has lost", host->name, model->ref.volume);
	return rc == 0 || rc == -EBUSY || expect(rc, -ESTALE, &command) == -ESTALE;
}

static int clear_leftover(struct host *host, struct former_owner *former_owner, const struct item *item)
{
	struct image found;
	struct command command = { DO_EXPORT, item->name, .recursive = true, .image = &found };
	int rc = former_owner->life == host->life ? expect(host_do(host, &command), 0, &command) : 0;

	if (rc == 0 && former_owner->life == host->life)
		track_settle(&former_owner->track, GUARANTEE_ACKED, &found, item->name.volume);
	command.verb = DO_REMOVE;
	return rc < 0 ? rc : expect(host_do(host, &command), 0, &command);
}

bool model_clear_former_owner(struct model *model, struct host *host)
{
	struct former_owner *former_owner = &model->former_owners[host - hosts];
	struct command list = { DO_LIST, .force = true };
	int rc;

	if (!former_owner->is_stale || host->last_fault[FAULT_LOSS] > former_owner->life)
		return !(former_owner->is_stale = false);
	host_wait_up(host);
	if (host->last_fault[FAULT_LOSS] > former_owner->life ||
	    !write_on_former_owner(model, host, former_owner))
		return false;
	rc = expect(host_do(host, &list), 0, &list);
	for (size_t i = 0; i < list.items.list.len && rc == 0; i++) {
		if (strcmp(list.items.list.items[i].fenced_from, model->ref.volume) == 0)
			rc = clear_leftover(host, former_owner, &list.items.list.items[i]);
	}
	free(list.items.list.items);
	former_owner->is_stale = rc != 0;
	return rc == 0;
}

void model_take(struct model *model, struct host *host)
{
	struct former_owner *former_owner = &model->former_owners[model->home - hosts];

	*former_owner = (struct former_owner){ true, model->is_attached, model->home_life };
	track_branch(&former_owner->track, &model->track, GUARANTEE_ACKED);
	for (size_t i = 0; i < model->snapshots.len; i++)
		model->snapshots.items[i]->is_gone |= !model->snapshots.items[i]->is_durable;
	model->is_taking = model->is_unsure = true;
	model->is_attached = false;
	move_home(model, host);
}

bool model_do(struct model *model, struct command *command)
{
	while (!model->home) {
		struct host *host = any_host();

		host_wait_up(host);
		if (model_clear_former_owner(model, host) && host_is_serving(host))
			move_home(model, host);
	}
	if (model->home_life != model->home->life)
		return false;
	model->is_unsure = expect(host_do(model->home, command), 0, command) != 0;
	return !model->is_unsure;
}

static enum guarantee guarantee_after_faults(const struct model *model)
{
	if (model->is_taking)
		return GUARANTEE_STORED;
	return model->home->last_fault[FAULT_POWER] > model->home_life ? GUARANTEE_FLUSHED : GUARANTEE_ACKED;
}

static void attach_and_check(struct model *model)
{
	struct command attach = { DO_ATTACH, model->ref, .force = model->is_taking };
	struct host *host = model->home;
	uint64_t life = host->life;
	struct image found;
	int rc;

	if (model->is_attached && !model->is_unsure && !host_server(host, model->ref.volume))
		violation("the attachment of %s did not come back", model->ref.volume);
	rc = host_do(host, &attach);
	if (model->is_taking && !model->has_head && (rc == -ENOENT || rc == -EBUSY)) {
		model_forget(model);
		return;
	}
	if (expect(rc, 0, &attach) != 0 ||
	    (rc = guest_read_all(host, host_server(host, model->ref.volume), &found)) == CRASHED)
		return;
	if (rc < 0)
		violation("reading %s failed with %d", model->ref.volume, rc);
	model_check(model, guarantee_after_faults(model), &found);
	model->is_attached = true;
	model->is_unsure = model->is_taking = false;
	model->home_life = life;
}

void model_catch_up(struct model *model)
{
	while (!model->is_gone && model->home &&
	       (model->is_unsure || model->home_life != model->home->life)) {
		struct host *host = model->home;

		host_wait_up(host);
		if (host->last_fault[FAULT_LOSS] > model->home_life)
			model_take(model, host);
		else
			attach_and_check(model);
	}
}
