#include "tests/sim/neighbours.h"

#include <stdio.h>
#include <string.h>

#include "tests/sim/audit.h"
#include "tests/sim/model.h"
#include "tests/sim/progress.h"

enum {
	SICK_BURSTS = 2,
	SICK_FORKS_MAX = 3,
	FLOODERS_MAX = 4,
	RENAMES = 6
};

/* Each kind of trouble ends early when its host takes a blow. */
struct scene {
	struct host *host;
	uint64_t life;
	struct image image; /* of what is imported */
	bool is_over;
};

static bool performs(const struct scene *scene, struct command command)
{
	return scene->host->life == scene->life && expect(host_do(scene->host, &command), 0, &command) == 0;
}

static struct host *next_door(const struct scene *scene)
{
	return &hosts[(scene->host - hosts + 1) % HOSTS];
}

/* On another host, so that the scene's own has none of it. */
static bool import_cold(struct scene *scene, struct ref_name ref)
{
	struct command command = { DO_IMPORT, ref, .image = &scene->image };

	return expect(host_do(next_door(scene), &command), 0, &command) == 0;
}

static struct vhost_server *attach(const struct scene *scene, struct ref_name ref)
{
	return performs(scene, (struct command){ DO_ATTACH, ref }) ? host_server(scene->host, ref.volume)
								   : NULL;
}

static bool scene_begin(struct scene *scene)
{
	uint32_t stamp = stamp_new();

	fiber_sleep(chance_below(2 * NS_PER_S));
	*scene = (struct scene){ any_host() };
	for (size_t sector = 0; sector < SECTORS; sector++)
		scene->image.stamps[sector] = stamp;
	host_wait_up(scene->host);
	scene->life = scene->host->life;
	return import_cold(scene, (struct ref_name){ "well" });
}

static bool is_unsent(const struct scene *scene, struct ref_name ref)
{
	struct command info = { DO_INFO, ref };

	return scene->host->life == scene->life && expect(host_do(scene->host, &info), 0, &info) == 0 &&
	       (info.item.unsent_bytes || info.item.unsent_age_ns);
}

/* Each wait in here is under the oracle for progress. */
static void use_healthy_volume(struct scene *scene)
{
	struct ref_name well = { "well" };
	struct vhost_server *server = attach(scene, well);
	struct image found;
	struct wait wait;

	if (!server || guest_expect(guest_read_all(scene->host, server, &found), well.volume) != 0)
		return;
	for (size_t sector = 0; sector < SECTORS; sector++) {
		if (!stamps_agree(scene->image.stamps[sector], found.stamps[sector]))
			violation("sector %zu of %s is not what was imported", sector, well.volume);
	}
	if (guest_expect(guest_scribble(scene->host, server, BLOCK_SECTORS), well.volume) != 0)
		return;
	progress_expect(&wait, "a checkpoint beside a bad neighbour", scene->host->name);
	while (scene->host->config.checkpoint_interval_ns && is_unsent(scene, well))
		fiber_sleep(NS_PER_S / 5);
	progress_made(&wait);
	performs(scene, (struct command){ DO_CHECKPOINT, well });
}

static void refuse_reads(const char *key)
{
	fake_store_refuse(key, STORE_GET);
}

/* A commit of part of a block needs the rest of it. */
static void start_doomed_commit(const struct scene *scene, struct ref_name ref)
{
	struct vhost_server *server =
		scene->host->life == scene->life ? host_server(scene->host, ref.volume) : NULL;

	if (server && guest_expect(guest_scribble(scene->host, server, 1), ref.volume) == 0)
		host_do(scene->host, &(struct command){ DO_CHECKPOINT, ref, .impatient = true });
}

void neighbour_fall_sick(void)
{
	struct ref_name sick = { "sick" }, forks[SICK_FORKS_MAX] = { { "sick1" }, { "sick2" }, { "sick3" } };
	size_t fork_count = chance_below(SICK_FORKS_MAX + 1);
	struct burst reads[SICK_BURSTS];
	struct vhost_server *server;
	struct track track = { 0 };
	struct scene scene;

	if (!scene_begin(&scene) || !import_cold(&scene, sick) || !(server = attach(&scene, sick)))
		return;
	for (size_t i = 0; i < fork_count; i++) {
		if (!performs(&scene, (struct command){ DO_FORK, sick, forks[i] }) ||
		    !attach(&scene, forks[i]))
			return;
	}
	trace("the store refuses the packs of %s", sick.volume);
	audit_each_pack(sick.volume, refuse_reads);
	track_reset(&track, &scene.image);
	for (size_t i = 0; i < SICK_BURSTS; i++)
		burst_start_reads(&reads[i], scene.host, server, &track);
	for (size_t i = 0; i < fork_count; i++)
		start_doomed_commit(&scene, forks[i]);
	use_healthy_volume(&scene);
	fiber_sleep(chance_below(2 * NS_PER_S));
	progress_await_verdict();
	trace("the store serves the packs of %s again", sick.volume);
	fake_store_refuse(NULL, STORE_GET);
	for (size_t i = 0; i < SICK_BURSTS; i++)
		guest_expect(burst_finish(&reads[i], &track), sick.volume);
}

static void flush_without_pause(struct scene *scene, size_t index)
{
	struct command create = { DO_CREATE, .store_durable = true };
	struct vhost_server *server;
	int rc = 0;

	snprintf(create.ref.volume, NAME_SIZE, "flood%zu", index);
	server = performs(scene, create) ? attach(scene, create.ref) : NULL;
	while (server && rc == 0 && !scene->is_over) {
		rc = guest_scribble(scene->host, server, BLOCK_SECTORS);
		rc = guest_expect(rc == 0 ? guest_flush(scene->host, server) : rc, create.ref.volume);
	}
}

static int take_part(void *arg, size_t index, struct err *err)
{
	struct scene *scene = arg;

	(void)err;
	if (index > 0) {
		flush_without_pause(scene, index);
		return 0;
	}
	fiber_sleep(200 * NS_PER_MS);
	use_healthy_volume(scene);
	progress_await_verdict();
	scene->is_over = true;
	return 0;
}

void neighbour_flood(void)
{
	size_t parts = 3 + chance_below(FLOODERS_MAX - 1);
	struct scene scene;

	if (scene_begin(&scene))
		fiber_each(parts, parts, take_part, &scene, NULL);
}

static void rename_again_and_again(struct scene *scene)
{
	struct command fork = { DO_FORK, { "well" }, .wait = true };

	for (int i = 0; i < RENAMES; i++, fork.ref = fork.other) {
		fiber_sleep(chance_below(NS_PER_S));
		snprintf(fork.other.volume, NAME_SIZE, "well%d", i);
		if (!performs(scene, fork) || !performs(scene, (struct command){ DO_REMOVE, fork.ref }))
			break;
	}
	scene->is_over = true;
}

static void collect_over_quota(const struct scene *scene)
{
	struct host *host = next_door(scene);

	for (int runs = 0; runs < RENAMES && !scene->is_over; runs++) {
		weather.full_until_ns = progress_excuse(4 * NS_PER_S);
		weather.quota_user = host->config.disk;
		weather.quota_bytes = 0;
		host_do(host, &(struct command){ DO_GC });
	}
}

static int rename_or_collect(void *arg, size_t index, struct err *err)
{
	(void)err;
	if (index == 0)
		rename_again_and_again(arg);
	else
		collect_over_quota(arg);
	return 0;
}

void neighbour_rename(void)
{
	struct scene scene;

	if (!scene_begin(&scene))
		return;
	/* This raises the importer's watermark, so that only heads keep the packs alive. */
	host_do(next_door(&scene), &(struct command){ DO_GC });
	fiber_each(2, 2, rename_or_collect, &scene, NULL);
}
