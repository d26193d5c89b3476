/*
 * The sandbox's volumes are temporary, so all that outlives this process is in its series. The daemon refuses
 * the snapshots of a superseded copy by itself. The checks here only make such a copy end soon.
 */
#include "vmm-shim/snapshot/lasting.h"

#include <string.h>
#include <unistd.h>

#include "base/diag.h"
#include "base/mem.h"

/* Each check is one request to the store. The clock runs on while a process is stopped. */
#define CHECK_EVERY_NS (5 * NS_PER_S)
/* How long the last snapshot is tried again, so that a restart of the daemon does not lose it. */
#define LAST_TRIES_NS (60 * NS_PER_S)

void lasting_end(struct snapshot_service *service, int exit_status)
{
	struct err ignored;

	if (!atomic_exchange(&service->is_ending, true)) {
		service->progress->exit_status = exit_status;
		service->progress->is_ended_by_service = true;
		snapshot_service_command(service, CAPTURE_END, NULL, 0, &ignored);
	}
	for (;;)
		pause();
}

/* Returns the exit status. The snapshot is in the store if that is 0. */
static int save_last(struct snapshot_service *service, bool has_powered_off)
{
	struct snapshot_params params = service->periodic;
	uint64_t until_ns = clock_now_ns() + LAST_TRIES_NS;
	AUTO_JSON json_t *result = NULL;
	struct err err;
	int rc;

	params.state = "stopped";
	params.waits = params.stays_paused = true;
	params.disks_only = has_powered_off;
	while ((rc = (has_powered_off ? snapshot_service_create
				      : snapshot_service_take)(service, &params, &result, &err)) < 0 &&
	       rc != -EIDRM && clock_now_ns() < until_ns) {
		diag_warn("cannot save %s: %s; trying again", params.name, err.text);
		sleep(2);
	}
	if (rc < 0) {
		diag_error("%s is not saved, and goes on from its last snapshot: %s", params.name, err.text);
		return rc == -EIDRM ? EXIT_SUPERSEDED : EXIT_FAILURE;
	}
	diag_info("saved %s as %s@%ju", has_powered_off ? "the disks" : "the sandbox", params.name,
		  (uintmax_t)reply_count(result, "number"));
	return EXIT_SUCCESS;
}

void lasting_attend(struct snapshot_service *service)
{
	struct series_view view;
	struct err err;
	int rc;

	if (service->is_ending)
		return;
	if (service->progress->wants_to_stop)
		lasting_end(service, save_last(service, false));
	if (clock_now_ns() < service->check_due_ns)
		return;
	rc = writer_check(&service->writer, &view, &err);
	if (rc == -EIDRM) {
		diag_error("%s, so this copy ends", err.text);
		lasting_end(service, EXIT_SUPERSEDED);
	}
	/* A move that was given up before its offer leaves these, and its client need not wait for this. */
	if (rc == 0 && (series_is(&view, "moving") || series_is(&view, "ready")))
		writer_set_state(&service->writer, "running", &err);
	service->check_due_ns = clock_now_ns() + CHECK_EVERY_NS;
}

/* A checkpoint succeeds if the daemon has dropped a refused snapshot already, so this looks for it too. */
int lasting_confirm(struct snapshot_service *service, const json_t *taken, struct err *err)
{
	const char *name = service->writer.name;
	AUTO_FREE char *ref = str_format("%s@%ju", name, (uintmax_t)reply_count(taken, "number"));
	AUTO_JSON json_t *item = NULL;
	struct series_view view;
	struct err found;
	int rc = daemon_call(
		service->volumes,
		&(struct daemon_request){ "POST", "volumes", name, "/checkpoint", .is_endless = true }, NULL,
		err);

	if (rc == 0)
		rc = daemon_call(service->volumes, &(struct daemon_request){ "GET", "volumes", ref, "" },
				 &item, err);
	if (rc == 0 && strcmp(reply_text(item, "id"), reply_text(taken, "id")) == 0)
		return 0;
	service->check_due_ns = 0;
	if (writer_check(&service->writer, &view, &found) == -EIDRM)
		*err = found;
	else if (rc == 0 || rc == -ENOENT || rc == -ESTALE)
		return err_set(err, -ESTALE,
			       "another node took the series before it was uploaded; try again");
	return err->code;
}

/* The answer spares the paused guest the rest of its wait. It is busy while the offer's commit ends. */
static void decline(const struct snapshot_service *service)
{
	struct err err;

	for (int tries = 0;
	     tries < 20 && writer_answer(&service->writer, "declined", service->forks.id, &err) == -EBUSY;
	     tries++)
		usleep(100000);
}

void lasting_finish(struct snapshot_service *service, bool has_powered_off)
{
	bool has_run = service->progress && service->progress->guest_has_run;
	struct err err;
	int rc;

	if (!service->may_be_writer || atomic_exchange(&service->is_ending, true))
		return;
	/* This takes an offer back too, and is refused if that has been claimed. */
	if (has_powered_off && service->spec->disk_count) {
		service->progress->exit_status = save_last(service, true);
		return;
	}
	if (service->is_offering)
		return;
	if (service->is_incoming && !has_run && service->forks.id[0])
		decline(service);
	rc = writer_set_state(&service->writer, "stopped", &err);
	if (rc < 0 && rc != -EIDRM)
		diag_warn("cannot mark %s as stopped, so its next start will wait a little: %s",
			  service->writer.name, err.text);
}
