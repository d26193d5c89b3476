/* The daemon numbers a series itself, so a restored snapshot is matched with its take by a label. */
#include "tests/sim/series.h"

void series_take(struct series *series, struct model *const models[SERIES_PARTS])
{
	struct command command = { DO_RESERVE, series->ref, .has_deadline = chance(40), .wait = chance(300) };
	struct host *host = models[0]->home;
	struct take *take;
	int rc;

	if (chance(300))
		expect(host_do(host, &command), -EBUSY, &command);
	if (host->life != models[0]->home_life || chance(50))
		return;
	take = NEW(struct take);
	for (size_t i = 0; i < SERIES_PARTS; i++) {
		command.parts[i] = models[i]->ref;
		track_branch(&take->parts[i].track, &models[i]->track, GUARANTEE_ACKED);
		take->parts[i].ref = series->ref;
	}
	command.verb = DO_TAKE;
	command.take = series->takes.len;
	vec_push(&series->takes, take);
	rc = host_do(host, &command);
	/* Another host may have taken the series from this one. */
	take->is_unsure = expect(rc, -ESTALE, &command) != 0 && rc != -ESTALE;
	if (rc == 0 && command.wait)
		series->durable = series->takes.len;
}

struct take *series_restore(struct series *series, struct host *host, struct command *command)
{
	int rc;

	command->verb = DO_RESTORE;
	command->ref = series->ref;
	rc = host_do(host, command);
	/* Two hosts may begin a series at once, and until one has committed it is pending. */
	if ((rc == -EBUSY && !series->durable) || expect(rc, -ENOENT, command) != 0)
		return NULL;
	if (command->take >= series->takes.len)
		violation("%s has a number that was never taken", series->ref.volume);
	return series->takes.items[command->take];
}

void series_check(struct series *series, struct host *host)
{
	struct command command = { .ephemeral = true };
	struct take *take = series->takes.len ? series_restore(series, host, &command) : NULL;
	struct image found;

	if (series->durable && (!take || (command.take + 1 < series->durable && !take->is_unsure)))
		violation("%s has lost what was durable", series->ref.volume);
	for (size_t i = 0; take && i < SERIES_PARTS; i++) {
		struct command export = { DO_EXPORT, command.parts[i], .image = &found };

		expect(host_do(host, &export), 0, &export);
		snapshot_model_check(&take->parts[i], &found);
	}
}
