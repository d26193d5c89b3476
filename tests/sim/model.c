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
	    !(rc == -ETIMEDOUT && command->impatient))
		violation("command %d on %s failed with %d: %s", command->verb, ref_text(&command->ref).text,
			  rc, command->err.text);
	return rc;
}

void model_forget(struct model *model)
{
	model->is_gone = true;
	for (size_t i = 0; i < model->shots.len; i++)
		model->shots.items[i]->is_gone = true;
}

static void check_stored(const struct ref_name *ref, const struct track *track, enum floor floor)
{
	AUTO_FREE char *name = str_format("the store's %s", ref_text(ref).text);
	struct image found;

	if (!audit_read(ref, &found))
		violation("%s was reported durable, but the store lacks it", ref_text(ref).text);
	track_check(track, floor, &found, name);
}

void shot_stored(struct shot *shot)
{
	if (!shot->is_durable && !shot->is_gone)
		check_stored(&shot->ref, &shot->track, FLOOR_ACKED);
	shot->is_durable = true;
}

void model_check_stored(const struct model *model, enum floor floor)
{
	check_stored(&model->ref, &model->track, floor);
}

void model_stored(struct model *model, size_t index, size_t shots)
{
	model->has_head = true;
	track_raise(&model->track, FLOOR_STORED, index);
	model_check_stored(model, FLOOR_STORED);
	for (size_t i = 0; i < shots; i++)
		shot_stored(model->shots.items[i]);
}

void model_check(struct model *model, enum floor floor, const struct image *found)
{
	model->track.has_copy = model->home && model->home->has_copy;
	track_settle(&model->track, floor, found, model->ref.volume);
	if (!model->is_seen)
		track_reset(&model->track, found);
	model->is_seen = true;
}

void shot_check(struct shot *shot, const struct image *found)
{
	track_settle(&shot->track, FLOOR_ACKED, found, ref_text(&shot->ref).text);
	track_reset(&shot->track, track_latest(&shot->track));
	shot->is_seen = true;
}

static void move_home(struct model *model, struct host *host)
{
	model->home = host;
	model->home_life = host->life;
}

/* The old guest writes on, and the host must not claim that the store has that. False if it may not know yet.
 */
static bool provoke(struct model *model, struct host *host, struct loser *loser)
{
	struct vhost_server *server = host_server(host, model->ref.volume);
	struct command command = { DO_CHECKPOINT, model->ref };
	int rc;

	if (server && loser->is_attached && loser->life == host->life) {
		struct burst burst;

		burst_start(&burst, host, server, &loser->track, false);
		rc = burst_finish(&burst, &loser->track);
		if (rc != 0 && rc != CRASHED && rc != -ESTALE)
			violation("a request to a volume that was taken failed with %d", rc);
	}
	rc = host_do(host, &command);
	if (rc == 0 && server && loser->is_attached)
		violation("%s says that it stored %s, which it has lost", host->name, model->ref.volume);
	return rc == 0 || rc == -EBUSY || expect(rc, -ESTALE, &command) == -ESTALE;
}

static int clear_leftover(struct host *host, struct loser *loser, const struct item *item)
{
	struct image found;
	struct command command = { DO_EXPORT, item->name, .recursive = true, .image = &found };
	int rc = loser->life == host->life ? expect(host_do(host, &command), 0, &command) : 0;

	if (rc == 0 && loser->life == host->life)
		track_settle(&loser->track, FLOOR_ACKED, &found, item->name.volume);
	command.verb = DO_REMOVE;
	return rc < 0 ? rc : expect(host_do(host, &command), 0, &command);
}

bool model_cleanse(struct model *model, struct host *host)
{
	struct loser *loser = &model->losers[host - hosts];
	struct command list = { DO_LIST, .force = true };
	int rc;

	if (!loser->is_stale || host->last_blow[BLOW_LOSS] > loser->life)
		return !(loser->is_stale = false);
	host_wait_up(host);
	if (host->last_blow[BLOW_LOSS] > loser->life || !provoke(model, host, loser))
		return false;
	rc = expect(host_do(host, &list), 0, &list);
	for (size_t i = 0; i < list.items.list.len && rc == 0; i++) {
		if (strcmp(list.items.list.items[i].fenced_from, model->ref.volume) == 0)
			rc = clear_leftover(host, loser, &list.items.list.items[i]);
	}
	free(list.items.list.items);
	loser->is_stale = rc != 0;
	return rc == 0;
}

void model_take(struct model *model, struct host *host)
{
	struct loser *loser = &model->losers[model->home - hosts];

	*loser = (struct loser){ true, model->is_attached, model->home_life };
	track_branch(&loser->track, &model->track, FLOOR_ACKED);
	for (size_t i = 0; i < model->shots.len; i++)
		model->shots.items[i]->is_gone |= !model->shots.items[i]->is_durable;
	model->is_taking = model->is_unsure = true;
	model->is_attached = false;
	move_home(model, host);
}

bool model_do(struct model *model, struct command *command)
{
	while (!model->home) {
		struct host *host = any_host();

		host_wait_up(host);
		if (model_cleanse(model, host) && host_is_serving(host))
			move_home(model, host);
	}
	if (model->home_life != model->home->life)
		return false;
	model->is_unsure = expect(host_do(model->home, command), 0, command) != 0;
	return !model->is_unsure;
}

static enum floor floor_after_blows(const struct model *model)
{
	if (model->is_taking)
		return FLOOR_STORED;
	return model->home->last_blow[BLOW_POWER] > model->home_life ? FLOOR_FLUSHED : FLOOR_ACKED;
}

static void look(struct model *model)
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
	model_check(model, floor_after_blows(model), &found);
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
		if (host->last_blow[BLOW_LOSS] > model->home_life)
			model_take(model, host);
		else
			look(model);
	}
}
