/*
 * The source's side of a live move. The two sides meet only in the series' head, whose state goes through:
 *
 *   moving   The source has taken a snapshot while the guest runs.
 *   ready    The destination has fetched it. These two repeat while the rounds get shorter.
 *   offered  The source has taken its last snapshot, and the guest is paused.
 *   running  Either the destination has claimed that snapshot, or the source has taken it back.
 *
 * The store lets only one of those last two happen. So from the offer on, the guest runs here again only when
 * the daemon has confirmed the take-back.
 */
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "base/diag.h"
#include "base/units.h"
#include "vmm-shim/api/fields.h"
#include "vmm-shim/snapshot/lasting.h"

/* After a round this short, another would hardly shorten the pause. */
#define SHORT_ROUND_NS NS_PER_S

enum {
	/* Each look is a request to the store. The guest's pause does not depend on this. */
	LOOK_EVERY_MS = 100,
	/* After the first, a round counts only if it is a quarter shorter, so few are ever needed. */
	ROUNDS_MAX = 8
};

struct move {
	struct snapshot_service *service;
	int client_fd;
	char to[NAME_SIZE];
	uint64_t timeout_ns, max_pause_ns;
	uint64_t start_ns, paused_since_ns;
	uint64_t number; /* of the latest snapshot */
	unsigned rounds;
};

/* Waits for up to wait_ms, and fails if the move should not go on. */
static int check_wanted(const struct move *move, int wait_ms, struct err *err)
{
	if (poll(&(struct pollfd){ .fd = move->client_fd, .events = POLLRDHUP }, 1, wait_ms) > 0)
		return err_set(err, -ECANCELED, "the move was cancelled");
	if (move->service->progress->wants_to_stop)
		return err_set(err, -ECANCELED, "the machine has been told to stop");
	if (clock_now_ns() - move->start_ns >= move->timeout_ns)
		return err_set(
			err, -ETIMEDOUT,
			"node %s has not taken over within %s; is `blkvm resume %s --incoming` running "
			"there?",
			move->to, duration_text(move->timeout_ns).text, move->service->writer.name);
	return 0;
}

/* The upload is only started, so that the wait for it can be cancelled. */
static int take(struct move *move, bool is_last, struct err *err)
{
	struct snapshot_service *service = move->service;
	struct snapshot_params params = service->periodic;
	struct daemon_request upload = { "POST", "volumes", params.name, "/checkpoint?async=true" };
	AUTO_JSON json_t *result = NULL;
	int rc;

	params.state = is_last ? "offered" : "moving";
	params.to = move->to;
	params.stays_paused = is_last;
	rc = snapshot_service_take(service, &params, &result, err);
	if (rc < 0)
		return rc;
	move->number = reply_count(result, "number");
	move->paused_since_ns =
		clock_now_ns() -
		(uint64_t)(json_number_value(json_object_get(result, "disks_held_seconds")) * NS_PER_S);
	service->periodic_due_ns = clock_now_ns() + params.every_ns;
	return daemon_call(service->volumes, &upload, NULL, err);
}

/* While the destination keeps it waiting, the sandbox is still saved at its interval. */
static int copy_one_round(struct move *move, struct err *err)
{
	const struct snapshot_service *service = move->service;
	struct series_view view = { 0 };
	int rc = check_wanted(move, 0, err);

	if (rc == 0)
		rc = take(move, false, err);
	while (rc == 0 && !series_is(&view, "ready") && (rc = check_wanted(move, LOOK_EVERY_MS, err)) == 0) {
		rc = writer_check(&service->writer, &view, err);
		if (failure_may_pass(rc))
			rc = 0;
		else if (rc == 0 && !series_is(&view, "ready") && !view.is_busy &&
			 (!series_is(&view, "moving") ||
			  (service->periodic.every_ns && clock_now_ns() >= service->periodic_due_ns)))
			rc = take(move, false, err);
	}
	return rc;
}

static int copy_ahead(struct move *move, struct err *err)
{
	for (uint64_t before_ns = UINT64_MAX;;) {
		uint64_t start_ns = clock_now_ns();
		int rc = copy_one_round(move, err);
		uint64_t took_ns = clock_now_ns() - start_ns;

		if (rc < 0)
			return rc;
		if (++move->rounds == ROUNDS_MAX || took_ns <= SHORT_ROUND_NS ||
		    took_ns > before_ns - before_ns / 4)
			return check_wanted(move, 0, err);
		before_ns = took_ns;
	}
}

/* It always ends with an error, which is -EIDRM once the series has been claimed. */
static int await_claim(const struct move *move, struct err *err)
{
	struct series_view view;
	int rc;

	while ((rc = check_wanted(move, LOOK_EVERY_MS, err)) == 0) {
		if (clock_now_ns() - move->paused_since_ns >= move->max_pause_ns)
			return err_set(err, -ETIMEDOUT,
				       "node %s has not taken over within the --max-pause of %s", move->to,
				       duration_text(move->max_pause_ns).text);
		rc = writer_check(&move->service->writer, &view, err);
		if (rc < 0 && !failure_may_pass(rc))
			return rc;
		if (rc == 0 && !series_is(&view, "offered"))
			return err_set(err, -ECANCELED, "node %s cannot run it; blkvm there has said why",
				       move->to);
	}
	return rc;
}

/* Returns 0 or -EIDRM, however long it takes to learn which. */
static int take_back(const struct move *move, struct err *err)
{
	const struct writer *writer = &move->service->writer;
	int rc;

	while ((rc = writer_set_state(writer, "running", err)) < 0 && rc != -EIDRM) {
		diag_warn("%s stays paused until it is known whether node %s has it: %s", writer->name,
			  move->to, err->text);
		sleep(1);
	}
	return rc;
}

/* Of all claims, only that of the offer leaves the destination's name in the series. */
static int check_arrived(const struct move *move, struct err *err)
{
	struct series_view view;
	int rc = writer_look(&move->service->writer, &view, err);

	if (rc == 0 && view.is_ours)
		return err_set(err, -EIDRM, "it was stopped during the move");
	if (rc == 0 && strcmp(view.to, move->to) == 0)
		return 0;
	return err_set(err, -EIDRM, "another copy has taken over, which may not be the one on node %s",
		       move->to);
}

static int hand_over(struct move *move, struct err *err)
{
	struct snapshot_service *service = move->service;
	struct err taken;
	int rc;

	/* If the machine is killed now, the destination can still claim the offer. */
	service->is_offering = true;
	service->has_sent_snapshot = false;
	rc = take(move, true, err);
	if (rc == 0)
		rc = await_claim(move, err);
	if (rc != -EIDRM && (!service->has_sent_snapshot || take_back(move, &taken) == 0)) {
		service->is_offering = false;
		snapshot_service_command(service, CAPTURE_RUN_ON, NULL, 0, &taken);
		return rc;
	}
	return check_arrived(move, err);
}

int lasting_move(struct snapshot_service *service, json_t *request, int client_fd, json_t **result,
		 struct err *err)
{
	struct move move = { service, client_fd, .start_ns = clock_now_ns() };
	const struct field fields[] = {
		{ FIELD_TEXT("to", move.to), .required = true },
		{ FIELD_NUMBER("timeout_ns", &move.timeout_ns, 1, INT64_MAX), .required = true },
		{ FIELD_NUMBER("max_pause_ns", &move.max_pause_ns, 1, INT64_MAX), .required = true },
		{ 0 },
	};
	int rc = fields_read(request, fields, err);

	if (rc == 0)
		rc = name_check(move.to, "node", err);
	if (rc < 0)
		return rc;
	if (!is_lasting(service))
		return err_set(
			err, -ENOTSUP,
			"this machine has no lasting name; only one that `blkvm resume` started can move");
	rc = copy_ahead(&move, err);
	if (rc == 0)
		rc = hand_over(&move, err);
	service->check_due_ns = 0;
	if (rc < 0)
		return err_prefix(err, rc == -EIDRM ? "%s ends here" : "%s stays here", service->writer.name);
	diag_info("%s has moved to node %s", service->writer.name, move.to);
	*result = json_pack("{s:s s:s s:o s:i s:f}", "name", service->writer.name, "to", move.to, "ref",
			    json_sprintf("%s@%ju", service->writer.name, (uintmax_t)move.number), "rounds",
			    (int)move.rounds, "paused_seconds",
			    (double)(clock_now_ns() - move.paused_since_ns) / NS_PER_S);
	return 0;
}
