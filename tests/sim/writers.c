/*
 * Each copy does what `blkvm resume` does, but never looks whether it has been superseded: it keeps taking
 * snapshots until it is refused. It labels each with its epoch, so the store's side can tell whose it is.
 * series.c checks what snapshots hold; here they are all of one disk that never changes.
 */
#include "tests/sim/writers.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "blkd/ops/sandbox.h"
#include "blkd/schema/sandbox_parts.h"
#include "tests/sim/audit.h"
#include "tests/sim/model.h"

#define NAME "lasting"
#define DISK "lasting-disk"
#define EPOCH_LABEL "epoch="

enum {
	COPIES = 3,
	STEPS_MAX = 5
};

struct copy {
	struct host *host;
	struct series_terms terms;
	enum series_claim kind;
	bool is_first, waits, reserves;
	uint64_t epoch, number;
	struct id latest;
};

/* The two ends of a move, which race for the offer. */
struct move {
	struct copy *source, *successor;
	bool is_claimed, is_taken_back;
};

static unsigned copies_made;
/* The claims that have named the writer they replace. */
static struct series_terms conditional_claims[COPIES];

static struct copy *copy_new(struct host *host)
{
	struct copy *copy = NEW(struct copy);

	copy->host = host;
	snprintf(copy->terms.writer, WRITER_ID_SIZE, "copy%u", ++copies_made);
	return copy;
}

static int do_take(struct node *node, struct command *command)
{
	struct copy *copy = command->arg;
	AUTO_FREE struct sandbox_spec *spec = NEW(struct sandbox_spec);
	AUTO_FREE struct sandbox_item *made = NEW(struct sandbox_item);
	int rc;

	*spec = (struct sandbox_spec){
		{ { "disk", { DISK } } }, .part_count = 1,	.keep = 2,
		.wait = copy->waits,	  .terms = copy->terms, .is_first = copy->is_first
	};
	snprintf(spec->labels, LABELS_SIZE, EPOCH_LABEL "%" PRIu64 "\n", copy->epoch);
	if (copy->reserves)
		return ops_sandbox_reserve(node, NAME, spec, &command->err);
	rc = ops_sandbox_take(node, NAME, spec, made, &command->err);
	copy->number = made->item.number;
	copy->latest = made->item.id;
	return rc;
}

static int do_claim(struct node *node, struct command *command)
{
	struct copy *copy = command->arg;
	struct series_status status = { 0 };
	int rc = ops_series_claim(node, NAME, &copy->terms, copy->kind, &status, &command->err);

	copy->epoch = status.writer.epoch;
	copy->latest = status.latest;
	return rc;
}

static int do_set_state(struct node *node, struct command *command)
{
	struct series_status status;

	return ops_series_set_state(node, NAME, &((struct copy *)command->arg)->terms, &status,
				    &command->err);
}

/* Any of these may lose a race for the head or for the name. */
static int perform(struct copy *copy, int (*call)(struct node *node, struct command *command))
{
	struct command command = { DO_CALL, { NAME }, .has_deadline = chance(40), .call = call, .arg = copy };
	int rc = host_do(copy->host, &command);

	return rc == -EBUSY || rc == -ESTALE || rc == -EEXIST || rc == -ENOENT ? rc
									       : expect(rc, -EIDRM, &command);
}

static void check_is_stored(const struct copy *copy)
{
	struct series_writer stored;
	struct head head;

	if (!audit_head(NAME, &head))
		violation("%s has started, but the store has no series", copy->terms.writer);
	stored = series_writer_of(&head.attrs);
	if (stored.epoch < copy->epoch ||
	    (stored.epoch == copy->epoch && strcmp(stored.id, copy->terms.writer) != 0))
		violation("%s has started at epoch %" PRIu64 ", but the store has %s at %" PRIu64,
			  copy->terms.writer, copy->epoch, stored.id, stored.epoch);
	if (sandbox_latest_number(&head.attrs) < copy->number)
		violation("the store lacks a snapshot that %s has waited for", copy->terms.writer);
}

static int take(struct copy *copy, enum series_state state, bool waits)
{
	int rc = 0;

	copy->terms.state = state;
	copy->waits = waits;
	copy->reserves = !copy->is_first && chance(500);
	if (copy->reserves && (rc = perform(copy, do_take)) == 0)
		fiber_sleep(chance_below(300 * NS_PER_MS));
	copy->reserves = false;
	if (rc == 0)
		rc = perform(copy, do_take);
	if (rc == 0 && waits)
		check_is_stored(copy);
	return rc;
}

static bool start(struct copy *copy)
{
	int rc = -EBUSY;

	for (int tries = 0; tries < 3 && rc != 0; tries++) {
		copy->kind = tries || chance(300) ? CLAIM_FORCED : CLAIM_IDLE;
		rc = perform(copy, do_claim);
		if (rc == -ENOENT) {
			copy->epoch = copy->is_first = true;
			rc = take(copy, SERIES_RUNNING, true);
			copy->is_first = false;
		}
		copy->number = 0;
	}
	if (rc == 0)
		check_is_stored(copy);
	return rc == 0;
}

static int do_look(struct node *node, struct command *command)
{
	struct series_status status = { 0 };
	int rc = ops_series_status(node, NAME, &status, &command->err);

	STR_SET(((struct copy *)command->arg)->terms.if_writer, status.writer.id);
	return rc;
}

/* As `blkvm resume --pod`, which asks Kubernetes between its look and its claim. */
static bool start_after_look(struct copy *copy, struct series_terms *condition)
{
	if (perform(copy, do_look) != 0)
		return start(copy);
	copy->terms.has_if_writer = true;
	copy->kind = CLAIM_FORCED;
	*condition = copy->terms;
	fiber_sleep(chance_below(2 * NS_PER_S));
	if (perform(copy, do_claim) != 0)
		return false;
	check_is_stored(copy);
	return true;
}

static int race_for_offer(void *arg, size_t index, struct err *err)
{
	struct move *move = arg;

	(void)err;
	fiber_sleep(chance_below(300 * NS_PER_MS));
	if (index == 0) {
		move->source->terms.state = SERIES_RUNNING;
		move->is_taken_back = perform(move->source, do_set_state) == 0;
		return 0;
	}
	for (int tries = 0; tries < 3 && !move->is_claimed; tries++)
		move->is_claimed = perform(move->successor, do_claim) == 0;
	return 0;
}

static void answer(const struct copy *successor, enum series_state state, struct id latest)
{
	perform(&(struct copy){ successor->host, { .if_latest = latest, .state = state } }, do_set_state);
}

/* Returns the copy that goes on. The source does so even if it has lost, and must then be refused. */
static struct copy *move_on(struct copy *source)
{
	struct move move = { source, copy_new(any_host()) };
	struct copy *successor = move.successor;
	struct id offered;
	int rc;

	STR_SET(source->terms.to, successor->host->config.name);
	if (chance(300) && take(source, SERIES_MOVING, true) == 0)
		answer(successor, SERIES_READY, source->latest);
	rc = take(source, SERIES_OFFERED, chance(700));
	*source->terms.to = '\0';
	if (rc != 0)
		return source;
	if (chance(100))
		answer(successor, SERIES_DECLINED, source->latest);
	successor->kind = CLAIM_INCOMING;
	successor->terms.if_latest = offered = source->latest;
	fiber_each(2, 2, race_for_offer, &move, NULL);
	if (!move.is_claimed)
		return source;
	if (move.is_taken_back)
		violation("%s has taken back what %s has claimed", source->terms.writer,
			  successor->terms.writer);
	if (!id_equal(successor->latest, offered))
		violation("%s has claimed another snapshot than the one offered", successor->terms.writer);
	successor->terms.if_latest = (struct id){ { 0 } };
	check_is_stored(successor);
	return chance(700) ? successor : source;
}

static int run_copy(void *arg, size_t index, struct err *err)
{
	struct copy *copy = copy_new(any_host());
	int rc = 0;

	(void)arg;
	(void)err;
	fiber_sleep(chance_below(index * NS_PER_S + 50 * NS_PER_MS));
	if (!(chance(300) ? start_after_look(copy, &conditional_claims[index]) : start(copy)))
		return 0;
	for (uint64_t steps = 1 + chance_below(STEPS_MAX); steps-- && rc != -EIDRM;) {
		fiber_sleep(chance_below(500 * NS_PER_MS));
		if (chance(400))
			copy = move_on(copy);
		else
			rc = take(copy, steps ? SERIES_RUNNING : SERIES_STOPPED, chance(400));
	}
	copy->terms.state = SERIES_STOPPED;
	perform(copy, do_set_state);
	return 0;
}

void writers_run(void)
{
	struct command create = { DO_CREATE, { DISK } };
	struct host *host = any_host();

	if (!chance(100))
		return;
	host_wait_up(host);
	if (expect(host_do(host, &create), 0, &create) == 0)
		fiber_each(COPIES, COPIES, run_copy, NULL, NULL);
}

void writers_see_landing(const char *name, const struct head *before, const struct head *after)
{
	struct series_writer was = series_writer_of(&before->attrs), is = series_writer_of(&after->attrs);
	uint64_t taken_in;

	if (strcmp(name, NAME) != 0)
		return;
	taken_in = strtoull(after->attrs.settings.labels + strlen(EPOCH_LABEL), NULL, 10);
	if (is.epoch < was.epoch || (is.epoch == was.epoch && strcmp(is.id, was.id) != 0))
		violation("the series went from %s at epoch %" PRIu64 " to %s at %" PRIu64, was.id, was.epoch,
			  is.id, is.epoch);
	for (const struct series_terms *claim = conditional_claims; claim < conditional_claims + COPIES;
	     claim++) {
		if (is.epoch == was.epoch + 1 && strcmp(is.id, claim->writer) == 0 &&
		    strcmp(was.id, claim->if_writer) != 0)
			violation("%s has replaced %s, and not %s", is.id, was.id, claim->if_writer);
	}
	if (!id_equal(before->attrs.basis_id, after->attrs.basis_id) && taken_in < was.epoch)
		violation("a snapshot of epoch %" PRIu64 " was added in epoch %" PRIu64, taken_in, was.epoch);
}
