/* Runs the back end in a child process. On SIGTERM it drains and exits, as the daemon does. */
#include "tests/vhost/killable.h"

#include <stdlib.h>
#include <unistd.h>

static volatile sig_atomic_t terminated;

static void on_sigterm(int number)
{
	(void)number;
	terminated = 1;
}

void killable_main(int argc, char **argv)
{
	struct ramdisk_host host;
	struct ramdisk *disk;

	if (argc != 4 || strcmp(argv[1], "serve") != 0)
		return;
	signal(SIGTERM, on_sigterm);
	disk = ramdisk_new((struct ramdisk_spec){ .path = argv[2], .file = argv[3] });
	MUST(loop_new(&host.loop, &why));
	MUST(ramdisk_serve(disk, &host, &why));
	disk->state->starts++;
	while (!terminated)
		loop_turn(host.loop, 10 * NS_PER_MS);
	ramdisk_begin_stop(disk);
	while (!disk->stopped)
		loop_turn(host.loop, 10 * NS_PER_MS);
	_exit(0); /* a leak check would take longer than the rest of its life */
}

void killable_restart(struct killable *killable)
{
	const char *program = rig_keep(realpath("/proc/self/exe", NULL));
	unsigned starts = killable->disk->state->starts;

	killable->process = process_start(
		(struct process_spec){ .argv = LIST(program, "serve", killable->path, killable->file) });
	WAIT_UNTIL(killable->disk->state->starts != starts);
}

struct killable killable_start(void)
{
	struct killable killable = { .path = temp_path("disk.sock"), .file = temp_path("disk") };

	killable.disk = ramdisk_new((struct ramdisk_spec){ .file = killable.file });
	killable_restart(&killable);
	return killable;
}
