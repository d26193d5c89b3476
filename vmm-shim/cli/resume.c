/*
 * `blkvm resume`: makes this process the writer of a series, and then restores its latest snapshot. A new
 * sandbox begins as a series whose first snapshot has the parts of --from, so every start is a restore.
 */
#include <string.h>
#include <unistd.h>

#include "base/diag.h"
#include "base/units.h"
#include "vmm-shim/cli/commands.h"
#include "vmm-shim/cli/launch.h"
#include "vmm-shim/cli/pod.h"

#define NOT_GIVEN UINT64_MAX
/* A scheduler may start the replacement a moment before it signals the copy that is running. */
#define GRACE_NS (5 * NS_PER_S)
/* As long as Kubernetes gives a pod to stop, by default. */
#define WAIT_DEFAULT_NS (30 * NS_PER_S)
/* Each look is a request to the store. Those for an offer are frequent, as the guest is paused meanwhile. */
#define LOOK_EVERY_US 200000
#define LOOK_FOR_OFFER_US 20000

struct resumption {
	struct launch launch; /* first, since the options' handlers take it */
	const char *from;
	struct pod pod; /* its name is empty without --pod */
	bool is_pod_replaced;
	uint64_t every_ns, wait_ns;
	bool has_opened_host;
	uint64_t number; /* of the snapshot to go on from */
};

static struct snapshot_service *service_of(struct resumption *self)
{
	return &self->launch.monitor.snapshots;
}

/* This comes before the claim, so that a start which cannot succeed does not end a copy that is running. */
static int open_host(struct resumption *self, struct err *err)
{
	int rc = self->has_opened_host ? 0 : launch_open_host(&self->launch, err);

	self->has_opened_host = rc == 0;
	if (rc == 0 && access("/dev/kvm", R_OK | W_OK) < 0)
		return err_sys(err, "cannot open /dev/kvm");
	return rc;
}

/*
 * A kubelet restarts a container even if it has not heard that the pod was replaced. So a pod asks after it
 * has seen who the writer is, and then claims only from that writer. A replacement that did not exist at the
 * question either claims later than this pod, or makes this claim fail. A pod that is the writer already
 * takes nothing from anyone, and so can restart while the API server is down.
 */
static int check_pod(struct resumption *self, const char *seen_writer, struct err *err)
{
	int rc = !*self->pod.name || str_starts(seen_writer, self->pod.tag) ? 0 : pod_check(&self->pod, err);

	self->is_pod_replaced = rc == -EIDRM;
	return rc;
}

static json_t *describe_first(struct resumption *self, json_t *source)
{
	const struct snapshot_service *service = service_of(self);
	json_t *parts = json_array(), *part;
	json_t *body = json_pack("{s:o s:I s:s s:b s:b}", "parts", parts, "keep",
				 (json_int_t)(service->periodic.keep ?: KEEP_DEFAULT), "writer",
				 service->writer.id, "first", true, "wait", true);
	size_t index;

	json_array_foreach(json_object_get(source, "parts"), index, part)
		json_array_append_new(parts, json_pack("{s:s s:s}", "name", reply_text(part, "name"), "ref",
						       reply_text(part, "ref")));
	if (json_array_size(parts))
		json_object_set(body, "labels", json_object_get(source, "labels"));
	else
		json_array_append_new(parts, json_pack("{s:s s:s}", "name", "disk0", "ref", self->from));
	return body;
}

/* Fails with -EBUSY if another copy was faster. */
static int begin_series(struct resumption *self, struct err *err)
{
	const struct writer *writer = &service_of(self)->writer;
	struct daemon_request request = { "POST", "sandboxes", writer->name, "", .is_endless = true };
	AUTO_JSON json_t *source = NULL;
	int rc;

	if (!self->from)
		return err_set(err, -ENOENT, "it has no snapshot yet; say what it starts from with --from");
	rc = daemon_call(writer->volumes, &(struct daemon_request){ "GET", "volumes", self->from, "" },
			 &source, err);
	if (rc == 0)
		rc = check_pod(self, "", err);
	if (rc == 0)
		rc = open_host(self, err);
	if (rc < 0)
		return rc;
	request.body = describe_first(self, source);
	rc = daemon_call(writer->volumes, &request, NULL, err);
	if (rc == 0)
		diag_info("%s is new, and starts as a fork of %s", writer->name, self->from);
	self->number = 1;
	return rc == -EEXIST || rc == -ESTALE ? -EBUSY : rc;
}

/* What has been seen of an earlier copy, while waiting to learn whether it is stopping. */
struct watching {
	uint64_t start_ns, idle_since_ns;
	uint64_t number_after_grace;
	bool has_told;
};

static bool is_listened_on(const char *path)
{
	AUTO_CLOSE int fd = path ? unix_dial(path) : -1;

	return fd >= 0;
}

/* A copy that has saved itself may still have our API socket for a moment. */
static bool has_nothing_to_save(const struct resumption *self, struct watching *seen,
				const struct series_view *view)
{
	uint64_t now_ns = clock_now_ns();

	if (view->is_busy || series_is(view, "offered")) {
		seen->idle_since_ns = now_ns;
		return false;
	}
	if (series_is(view, "stopped"))
		return !is_listened_on(self->launch.api_path);
	return !view->epoch || now_ns - seen->idle_since_ns >= GRACE_NS;
}

/* A copy that is told to stop finishes at most one more periodic snapshot. */
static bool has_waited_enough(const struct resumption *self, struct watching *seen,
			      const struct series_view *view)
{
	uint64_t waited_ns = clock_now_ns() - seen->start_ns;

	if (waited_ns < GRACE_NS || !seen->number_after_grace)
		seen->number_after_grace = view->number;
	return waited_ns >= self->wait_ns ||
	       (series_is(view, "running") && view->number >= seen->number_after_grace + 2);
}

/* Fails with -EBUSY if it is too early. */
static int try_to_claim(struct resumption *self, struct watching *seen, struct err *err)
{
	const struct writer *writer = &service_of(self)->writer;
	struct series_view view;
	bool force;
	int rc = writer_look(writer, &view, err);

	if (rc < 0)
		return rc == -ENOENT ? begin_series(self, err) : rc;
	force = has_waited_enough(self, seen, &view);
	if (!force && !has_nothing_to_save(self, seen, &view)) {
		if (!seen->has_told)
			diag_info("waiting up to %s for the last snapshot of an earlier copy of %s",
				  duration_text(self->wait_ns).text, writer->name);
		seen->has_told = true;
		return err_set(err, -EBUSY, "an earlier copy is still at work");
	}
	rc = check_pod(self, view.writer, err);
	if (rc == 0)
		rc = open_host(self, err);
	if (rc < 0)
		return rc;
	rc = writer_claim(writer, force, *self->pod.name ? view.writer : NULL, &view, err);
	self->number = view.number;
	return rc == -EIDRM ? -EBUSY : rc;
}

/* A start that cannot succeed must not end a copy that may be running. */
static int try_out(struct resumption *self, struct err *err)
{
	const struct writer *writer = &service_of(self)->writer;
	struct series_view view;
	int rc = writer_look(writer, &view, err);

	if (rc < 0)
		return rc == -ENOENT ? 0 : rc;
	if (series_is(&view, "stopped"))
		return 0;
	rc = check_pod(self, view.writer, err);
	return rc < 0 ? rc : launch_try_restore(&self->launch, writer->name, err);
}

static int claim(struct resumption *self, struct err *err)
{
	int rc = try_out(self, err);
	struct watching seen = { clock_now_ns(), clock_now_ns() };

	if (rc < 0)
		return rc;
	while ((rc = try_to_claim(self, &seen, err)) == -EBUSY &&
	       clock_now_ns() - seen.start_ns < MIN(self->wait_ns, INT64_MAX) + WAIT_DEFAULT_NS)
		usleep(LOOK_EVERY_US);
	if (rc == 0)
		launch_await_taps(&self->launch);
	return rc;
}

/* A snapshot that does not fit in the cache is still restored, and loaded from the store. */
static void warm(const struct writer *writer, uint64_t number)
{
	AUTO_FREE char *ref = str_format("%s@%ju", writer->name, (uintmax_t)number);
	struct err err;

	if (daemon_call(writer->volumes,
			&(struct daemon_request){ "POST", "volumes", ref, "/warm", .is_endless = true }, NULL,
			&err) < 0)
		diag_warn("cannot fetch %s ahead: %s", ref, err.text);
}

/* The destination's side of snapshot/move.c, up to the offer. A move that is cancelled leaves it waiting. */
static int await_offer(struct resumption *self, struct err *err)
{
	const struct writer *writer = &service_of(self)->writer;
	struct series_view view;
	uint64_t warmed = 0, offer_due_ns = 0;
	int rc = writer_look(writer, &view, err);

	if (rc == 0)
		rc = open_host(self, err);
	if (rc == 0)
		diag_info("waiting for `blkvm migrate` to bring %s here", writer->name);
	while (rc == 0 || (self->has_opened_host && failure_may_pass(rc))) {
		if (view.is_incoming && series_is(&view, "offered")) {
			self->number = view.number;
			/* So that the offer is declined even if it cannot be forked. */
			STR_SET(service_of(self)->forks.id, view.latest);
			return 0;
		}
		if (view.is_incoming && series_is(&view, "moving")) {
			if (warmed != view.number)
				warm(writer, warmed = view.number);
			writer_answer(writer, "ready", view.latest, err);
			offer_due_ns = clock_now_ns() + WAIT_DEFAULT_NS;
		}
		usleep(clock_now_ns() < offer_due_ns ? LOOK_FOR_OFFER_US : LOOK_EVERY_US);
		rc = writer_look(writer, &view, err);
	}
	return rc;
}

/*
 * The offer is claimed when all else has succeeded, so that any earlier failure leaves the guest with the
 * source. A claim without an answer may have landed, so it is repeated until it has one.
 */
static int claim_offer(struct monitor *monitor, struct err *err)
{
	const struct snapshot_service *service = &monitor->snapshots;
	int rc;

	while (failure_may_pass(rc = writer_claim_offer(&service->writer, service->forks.id, err))) {
		monitor_exit_if_signalled(monitor);
		usleep(LOOK_FOR_OFFER_US);
	}
	return rc < 0 ? err_prefix(err, "cannot take over %s", service->writer.name) : 0;
}

static _Noreturn void resume_and_run(struct resumption *self, const char *name, bool as_json)
{
	struct monitor *monitor = &self->launch.monitor;
	struct snapshot_service *service = &monitor->snapshots;
	struct err err;
	int rc = writer_init(&service->writer, &monitor->volumes, name, &err);

	memcpy(service->writer.id, self->pod.tag, strlen(self->pod.tag));
	monitor_exit_on_early_signals();
	if (rc == 0)
		rc = service->is_incoming ? await_offer(self, &err) : claim(self, &err);
	if (rc < 0) {
		err_prefix(&err, "cannot resume %s", name);
		monitor_exit(monitor,
			     args_fail(&err, self->is_pod_replaced ? EXIT_SUPERSEDED : EXIT_FAILURE));
	}
	service->may_be_writer = service->forks.are_temporary = true;
	STR_SET(service->periodic.name, name);
	self->launch.has_every = self->every_ns != NOT_GIVEN;
	service->periodic.every_ns = self->every_ns;
	monitor->before_start = service->is_incoming ? claim_offer : NULL;
	launch_restore_and_run(&self->launch, str_format("%s@%ju", name, (uintmax_t)self->number), as_json);
}

static int take_keep(void *self, const char *value, struct err *err)
{
	return count_parse(value, 1, KEEP_MAX, &service_of(self)->periodic.keep, err);
}

static int take_pod(void *self, const char *value, struct err *err)
{
	return pod_parse(value, &((struct resumption *)self)->pod, err);
}

int command_resume(int argc, char **argv)
{
	struct resumption self = { .launch.resume.pool_fd = -1,
				   .every_ns = NOT_GIVEN,
				   .wait_ns = WAIT_DEFAULT_NS };
	bool as_json = false;
	const struct arg args[] = {
		{ "from", "REF", "the sandbox snapshot or disk to fork, if NAME is new", .text = &self.from },
		{ "incoming", NULL, "wait until `blkvm migrate` brings NAME to this node",
		  .flag = &service_of(&self)->is_incoming },
		{ "every", "TIME", "save at this interval; 0 for only at the end (as before, or 1m)",
		  .duration_ns = &self.every_ns },
		{ "keep", "N", "keep the latest N snapshots (as before, or 3)", .take = take_keep },
		{ "wait", "TIME", "the longest wait for the last snapshot of an earlier copy (30s)",
		  .duration_ns = &self.wait_ns },
		{ "pod", "NAME:UID",
		  "start only if Kubernetes has not replaced this pod, in which blkvm runs",
		  .take = take_pod },
		RESTORE_ARGS(self.launch, as_json),
		{ 0 },
	};
	struct usage usage = { "resume NAME [--from REF | --incoming] [OPTION]...",
			       "Runs the sandbox NAME here, from its latest snapshot on any node. It saves "
			       "itself periodically\n"
			       "and on SIGTERM, and ends if a later `resume` takes over. The last six "
			       "options apply only when\n"
			       "the guest boots afresh.",
			       args,
			       &self,
			       1,
			       EXIT_USAGE };
	const char *name, *no_id;
	struct err err;

	monitor_init(&self.launch.monitor);
	no_id = self.launch.monitor.id;
	name = args_parse(&usage, argc, argv)[0];
	if (name_check(name, "sandbox", &err) < 0 ||
	    (self.from && ref_parse(self.from, &(struct ref_name){ 0 }, &err) < 0))
		args_refuse(&usage, "%s", err.text);
	if (*self.pod.name && service_of(&self)->is_incoming)
		args_refuse(&usage, "--pod and --incoming exclude each other");
	if (self.launch.monitor.id == no_id)
		self.launch.monitor.id = name;
	resume_and_run(&self, name, as_json);
}
