/* QEMU migrates a guest that verifies its disk, between two daemons over MinIO. */
#include "tests/guest/fio.h"
#include "tests/promises/cluster.h"

enum {
	ROUND_TRIPS = 10
};

static struct process *begin(struct guest *guest, struct node *from, struct node *to)
{
	const char *socket = node_attach(to, "disk", LIST("--incoming"));
	struct process *handover = node_begin(from, LIST("handover", "disk", "--to", to->spec.name));

	/* An emulated guest dirties its memory faster than the default limits would let it move. */
	guest_monitor(guest, "migrate_set_parameter max-bandwidth 4G");
	guest_migrate_begin(guest, LIST(socket));
	return handover;
}

static void migrate(struct guest *guest, struct node *from, struct node *to)
{
	struct process *handover = begin(guest, from, to);

	guest_migrate_await(guest, "completed");
	assert_int_equal(process_wait(handover), 0);
	guest_migrate_end(guest, true);
	fio_await_progress(guest);
	assert_true(json_is_true(json_at(CTL_JSON(to, "info", "disk"), "local")));
}

/* It is cancelled at the last moment, when the rings have stopped and the volume is on offer. */
static void cancel_a_migration(struct guest *guest, struct node *from, struct node *to)
{
	struct process *handover;

	guest_monitor(guest, "migrate_set_capability pause-before-switchover on");
	handover = begin(guest, from, to);
	guest_migrate_await(guest, "pre-switchover");
	WAIT_UNTIL(strcmp(json_text_at(CTL_JSON(to, "info", "disk"), "owner"), to->spec.name) == 0);
	guest_monitor(guest, "migrate_cancel");
	guest_migrate_await(guest, "cancelled");
	guest_migrate_end(guest, false);
	fio_await_progress(guest);
	process_wait(handover);
	CTL_OK(to, "detach", "disk");
	guest_monitor(guest, "migrate_set_capability pause-before-switchover off");
}

static void fio_verifies_ten_times_there_and_back(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct node_spec spec = { .store = cluster->url, .env = cluster->site.env, .cache_size = "512M" };
	struct node *a = node_start(node_new(spec)), *b = node_start(node_new(spec));
	struct guest *guest;

	CTL_OK(a, "create", "disk", "--size", "256M");
	guest = GUEST(.disks = LIST(node_attach(a, "disk", NULL)), .cpus = 2, .with_fio = true,
		      .migrates = true);
	fio_start(guest);
	fio_await_progress(guest);
	for (int trip = 0; trip < ROUND_TRIPS; trip++) {
		if (trip % 4 == 0)
			STEP(cancel_a_migration(guest, a, b));
		STEP(migrate(guest, a, b));
		STEP(migrate(guest, b, a));
		CTL_OK(b, "gc", "--grace", "0");
	}
	fio_finish(guest);
	CTL_OK(a, "checkpoint", "disk");
	CTL_OK(b, "verify", "disk");
	assert_int_equal(node_count(a, "fenced_volumes") + node_count(b, "fenced_volumes"), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = { rig_test(fio_verifies_ten_times_there_and_back) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
