/* A command calls blkd/ops directly, on a fiber of the host's loop, so that it dies with the host. */
#include "tests/sim/command.h"

#include <stdio.h>
#include <string.h>

#include "blkd/ops/fleet.h"
#include "blkd/ops/hot_ranges.h"
#include "blkd/ops/retire.h"
#include "blkd/ops/sandbox.h"
#include "blkd/ops/stop.h"
#include "blkd/volume/node.h"
#include "tests/sim/progress.h"

/* Long labels make long catalogue records, so a command's records often fall in different batches. */
static struct settings settings_of(const struct command *command)
{
	struct settings settings = { command->store_durable };

	memcpy(memset(settings.labels, 'x', 3 + chance_below(LABELS_SIZE - 4)), "k=", 2);
	return settings;
}

static int do_import(struct node *node, struct command *command)
{
	uint8_t block[BLOCK_BYTES];
	struct import *import;
	int rc = ops_import_begin(node, command->ref.volume, NULL, &import, &command->err);

	if (rc < 0)
		return rc;
	for (size_t cell = 0; cell < CELLS && rc == 0; cell++) {
		image_render(command->image, cell * BLOCK_SECTORS, BLOCK_SECTORS, block);
		rc = ops_import_write(import, sector_offset(cell * BLOCK_SECTORS), block, sizeof(block),
				      &command->err);
	}
	if (rc == 0)
		return ops_import_finish(import, layout_size_bytes(), &command->err);
	ops_import_abort(import);
	return rc;
}

/* Reads only the ranges that seeking reports as data, so that a hole in the wrong place shows. */
static int export_all(struct export *export, struct command *command)
{
	uint8_t data[RUN_CELLS * BLOCK_BYTES];
	uint64_t offset = 0, len;
	int rc;

	*command->image = (struct image){ { 0 } };
	while ((rc = ops_export_seek(export, &offset, sizeof(data), &len, &command->err)) == 0 && len) {
		rc = ops_export_read(export, offset, data, len, &command->err);
		if (rc < 0 && !(rc == -EBADMSG && conditions.has_damaged_disks))
			return rc;
		for (uint64_t at = 0; at < len; at += BLOCK_BYTES)
			image_parse(command->image, sector_at(offset + at), BLOCK_SECTORS,
				    rc < 0 ? NULL : data + at);
		offset += len;
	}
	return rc;
}

static int do_export(struct node *node, struct command *command)
{
	struct export *export;
	uint64_t size;
	int rc = ops_export_open(node, &command->ref, &export, &size, &command->err);

	if (rc < 0)
		return rc;
	rc = export_all(export, command);
	ops_export_close(export);
	return rc;
}

static int do_verify(struct node *node, struct command *command)
{
	struct verify_report report;
	int rc = ops_verify(node, &command->ref, &report, NULL, &command->err);

	free(report.damaged.list.items);
	return rc == 0 && report.damaged_bytes && !conditions.has_damaged_disks
		       ? err_set(&command->err, -EBADMSG, "it is damaged")
		       : rc;
}

static int do_diff(struct node *node, struct command *command)
{
	struct extents extents;
	int rc = ops_diff(node, &command->other, &command->ref, 0, 0, &extents, &command->err);

	*command->image = (struct image){ { 0 } };
	for (size_t i = 0; i < extents.list.len; i++) {
		for (uint64_t at = 0; at < extents.list.items[i].len_bytes; at += SECTOR_BYTES)
			command->image->patterns[sector_at(extents.list.items[i].offset_bytes + at)] = 1;
	}
	free(extents.list.items);
	return rc;
}

static int do_take(struct node *node, struct command *command)
{
	AUTO_FREE struct sandbox_spec *spec = NEW(struct sandbox_spec);
	AUTO_FREE struct sandbox_item *made = NEW(struct sandbox_item);

	spec->keep = 1 + (uint32_t)chance_below(2);
	if (command->verb == DO_RESERVE)
		return ops_sandbox_reserve(node, command->ref.volume, spec, &command->err);
	spec->parts[spec->part_count++] = (struct part_spec){ "memory", command->parts[0] };
	spec->parts[spec->part_count++] = (struct part_spec){ "disk", command->parts[1] };
	spec->wait = command->wait;
	snprintf(spec->labels, LABELS_SIZE, "k=%0*zu", (int)chance_below(LABELS_SIZE - 4), command->take);
	return ops_sandbox_take(node, command->ref.volume, spec, made, &command->err);
}

static int do_restore(struct node *node, struct command *command)
{
	AUTO_FREE struct sandbox_fork *fork = NEW(struct sandbox_fork);
	int rc;

	fork->kinds[fork->kind_count++].ephemeral = command->ephemeral;
	rc = ops_sandbox_fork(node, &command->ref, fork, &command->err);
	command->take = strtoul(fork->source.item.settings.labels + strlen("k="), NULL, 10);
	for (size_t i = 0; i < SERIES_PARTS; i++)
		STR_SET(command->parts[i].volume, fork->names[i]);
	return rc;
}

static int do_extend_hot(struct node *node, struct command *command)
{
	struct range range = { sector_offset(chance_below(SECTORS)), 4 * BLOCK_BYTES };

	return ops_hot_extend(node, &command->ref,
			      &(struct hot_addition){ { { .items = &range, .len = 1 } } }, &command->err);
}

static int do_retire(struct node *node, struct command *command)
{
	struct retire_report report;
	int rc = ops_retire_node(node, command->ref.volume, &report, &command->err);

	retire_report_free(&report);
	return rc;
}

static int perform(struct node *node, struct command *command)
{
	const struct ref_name *ref = &command->ref;
	AUTO_FREE char *path = str_format("/%s", ref->volume);
	struct settings settings = settings_of(command);
	struct err *err = &command->err;
	union {
		bool created;
		struct attach_result attached;
		struct gc_report collected;
		struct rejoin_report rejoined;
		struct drain_report drained;
		struct warm_report warmed;
		uint64_t evicted_bytes;
	} out;

	switch (command->verb) {
	case DO_CREATE:
		return ops_create(node, ref->volume, layout_size_bytes(), &settings, &out.created, err);
	case DO_IMPORT:
		return do_import(node, command);
	case DO_ATTACH:
		return ops_attach(
			node, ref,
			&(struct attach_options){ .path = path, .group = (gid_t)-1, .force = command->force },
			&out.attached, err);
	case DO_DETACH:
		return ops_detach(node, ref, err);
	case DO_CHECKPOINT:
		return ops_checkpoint(node, ref->volume, err);
	case DO_SNAPSHOT:
		return ops_snapshot(node, ref, 1, settings.labels, command->wait, err);
	case DO_FORK:
		return ops_fork(node, ref,
				&(struct fork_options){
					1, &command->other.volume, .labels = settings.labels,
					.request_id = *command->request_id ? command->request_id : NULL,
					.ephemeral = command->ephemeral, .wait = command->wait },
				err);
	case DO_ROLLBACK:
		return ops_rollback(node, ref, err);
	case DO_REMOVE:
		return ops_remove(node, ref, 1, true, command->recursive, err);
	case DO_EXPORT:
		return do_export(node, command);
	case DO_VERIFY:
		return do_verify(node, command);
	case DO_DIFF:
		return do_diff(node, command);
	case DO_LIST:
		return ops_list(node,
				&(struct list_options){ .volume = *ref->volume ? ref->volume : NULL,
							.local_only = command->force },
				&command->items, err);
	case DO_INFO:
		return ops_info(node, ref, &command->item, err);
	case DO_GC:
		return ops_gc(node, 0, false, &out.collected, NULL, err);
	case DO_RETIRE:
		return do_retire(node, command);
	case DO_RESERVE:
	case DO_TAKE:
		return do_take(node, command);
	case DO_RESTORE:
		return do_restore(node, command);
	case DO_EXTEND_HOT:
		return do_extend_hot(node, command);
	case DO_PIN:
		return ops_warm(node, ref, &(struct warm_options){ .pin = true }, &out.warmed, NULL, err);
	case DO_EVICT:
		return ops_evict(node, ref, &out.evicted_bytes, err);
	case DO_REJOIN:
		return ops_rejoin(node, &out.rejoined, err);
	case DO_DRAIN:
		out.drained = (struct drain_report){ 0 };
		return ops_drain(node, command->wait, &out.drained, NULL, err);
	case DO_CALL:
		return command->call(node, command);
	case DO_STOP:
		if (chance(300))
			node_checkpoint_last(node, chance_below(3 * NS_PER_S), err);
		node_stop(node);
	}
	return 0;
}

static const struct {
	const char *name;
	bool may_repeat;
	int done_already; /* what the repeat may return instead of 0 */
} verbs[] = {
	[DO_CREATE] = { "create", true },
	[DO_IMPORT] = { "import" },
	[DO_ATTACH] = { "attach", true },
	[DO_DETACH] = { "detach", true },
	[DO_CHECKPOINT] = { "checkpoint", true },
	[DO_SNAPSHOT] = { "snapshot", true, -EEXIST },
	[DO_FORK] = { "fork", true },
	[DO_ROLLBACK] = { "rollback", true },
	[DO_REMOVE] = { "rm", true, -ENOENT },
	[DO_EXPORT] = { "export" },
	[DO_VERIFY] = { "verify" },
	[DO_DIFF] = { "diff" },
	[DO_LIST] = { "list" },
	[DO_INFO] = { "info" },
	[DO_GC] = { "gc" },
	[DO_RETIRE] = { "retire", true },
	[DO_RESERVE] = { "reserve" },
	[DO_TAKE] = { "take" },
	[DO_RESTORE] = { "restore" },
	[DO_EXTEND_HOT] = { "extend hot set" },
	[DO_PIN] = { "warm --pin", true },
	[DO_EVICT] = { "evict" },
	[DO_REJOIN] = { "rejoin", true },
	[DO_DRAIN] = { "drain" },
	[DO_STOP] = { "stop" },
	[DO_CALL] = { "call" },
};

struct call {
	struct host *host;
	struct command *command;
	uint64_t delay_ns;
	struct deadline deadline;
	bool ended;
	int result;
};

static void call_run(void *arg)
{
	struct call *call = arg;
	struct command *command = call->command;
	const char *host = call->host->name, *verb = verbs[command->verb].name;
	uint64_t since_ns = world_now_ns();

	if (call->delay_ns)
		fiber_sleep(call->delay_ns);
	if (world_is_verbose)
		trace("%s: %s %s %s%s%s%s...", host, verb, ref_text(&command->ref).text,
		      command->other.volume, command->force ? " --force" : "", command->wait ? " --wait" : "",
		      command->ephemeral ? " --ephemeral" : "");
	fiber_set_deadline(&call->deadline);
	command->err = (struct err){ 0 };
	call->result = perform(call->host->node, command);
	if (world_is_verbose)
		trace("%s: %s %s %s: %d %s", host, verb, ref_text(&command->ref).text, command->other.volume,
		      call->result, call->result ? command->err.text : "");
	if (fake_store_explains(call->result, since_ns))
		call->result = REFUSED;
	call->ended = true;
	waitq_wake(&call->host->changed);
}

static void call_wait(const struct call *call, const struct loop *loop)
{
	while (!call->ended && call->host->loop == loop)
		fiber_wait(&call->host->changed);
}

/* Combines the results of a command and its repeat. Either may be the one that did the work. */
static int judge_repeat(const struct call *first, const struct call *repeat)
{
	struct command *command = first->command;
	int done_already = verbs[command->verb].done_already;

	if (first->result == 0 && repeat->result == 0 &&
	    strcmp(command->other.volume, repeat->command->other.volume) != 0)
		violation("a repeated fork made both %s and %s", command->other.volume,
			  repeat->command->other.volume);
	if (first->result != 0 && first->result != done_already)
		return first->result;
	if (repeat->result == done_already)
		return first->result;
	command->err = repeat->command->err;
	return repeat->result;
}

/* Gives the command twice. The repeat comes while the first is still at work, or after it. */
static int call_twice(struct call *first)
{
	struct host *host = first->host;
	const struct loop *loop = host->loop;
	struct command *command = first->command;
	AUTO_FREE struct command *copy = NULL;
	struct call repeat = { host, .delay_ns = chance_below(40 * NS_PER_MS) };

	if (command->verb == DO_FORK)
		snprintf(command->request_id, NAME_SIZE, "%llx",
			 (unsigned long long)chance_below(UINT64_MAX));
	copy = mem_dup(command, sizeof(*command));
	repeat.command = copy;
	fiber_start(host->loop, call_run, first);
	if (chance(400))
		call_wait(first, loop);
	if (host->loop == loop)
		fiber_start(host->loop, call_run, &repeat);
	call_wait(first, loop);
	call_wait(&repeat, loop);
	return host->loop == loop ? judge_repeat(first, &repeat) : CRASHED;
}

static int call_once(struct call *call)
{
	const struct loop *loop = call->host->loop;

	if (call->command->has_deadline)
		call->deadline.at_ns = world_now_ns() + chance_below(200 * NS_PER_MS);
	fiber_start(call->host->loop, call_run, call);
	call_wait(call, loop);
	return call->result;
}

static bool needs_every_volume(const struct command *command)
{
	return command->verb == DO_GC || command->verb == DO_DRAIN;
}

int host_operate(struct host *host, struct command *command)
{
	struct call call = { host, command };
	const struct loop *loop = host->loop;
	struct wait wait = { 0 };
	int rc;

	if (!host->node)
		return CRASHED;
	if (!(conditions.has_sick_volume && needs_every_volume(command)))
		progress_expect(&wait, verbs[command->verb].name, host->name);
	if (needs_every_volume(command) || command->verb == DO_RETIRE ||
	    (command->verb == DO_CALL && !*command->ref.volume))
		/* These make requests for each object in the store. */
		wait.extra_ns = fake_store_count("") * NS_PER_S;
	wait.is_collection = command->verb == DO_GC;
	/* Each slice marks all maps again, so a large store in the tiniest slices would take hours. */
	if (command->verb == DO_GC && host->config.gc_memory_bytes < MIB) {
		size_t packs = fake_store_count(PACKS_PREFIX);

		host->node->config.gc_memory_bytes = MAX(host->config.gc_memory_bytes, packs * 128);
		wait.extra_ns *= 1 + packs;
	}
	host->commands++;
	rc = verbs[command->verb].may_repeat && !command->has_deadline && chance(60) ? call_twice(&call)
										     : call_once(&call);
	host->commands--;
	progress_made(&wait);
	return host->loop == loop ? rc : CRASHED;
}

int host_do(struct host *host, struct command *command)
{
	uint64_t life = host->life;

	return host_is_serving(host) ? host_result(host, life, host_operate(host, command)) : CRASHED;
}
