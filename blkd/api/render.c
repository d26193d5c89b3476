/* Renders what several routes reply with. The names of the members are those of docs/openapi.yaml. */
#include "blkd/api/render.h"

#include <inttypes.h>
#include <string.h>

#include "base/units.h"
#include "blkd/api/settings.h"
#include "blkd/api/wording.h"
#include "blkd/schema/sandbox_parts.h"
#include "client/control.h"

const char *const tier_names[TIERS] = {
	[TIER_ZERO] = "zero",	[TIER_LOG] = "log",	    [TIER_CACHE] = "cache",
	[TIER_STORE] = "store", [TIER_DAMAGED] = "damaged",
};

/* JSON must be UTF-8. In a text that is not, such as a path, every byte outside ASCII becomes '?'. */
static json_t *lenient_string(const char *text)
{
	json_t *string = json_string(text);
	AUTO_FREE char *plain = string ? NULL : str_dup(text);

	if (string)
		return string;
	for (char *c = plain; *c; c++)
		if ((unsigned char)*c > 0x7f)
			*c = '?';
	return json_string(plain);
}

json_t *render_text(const char *text)
{
	return text && *text ? lenient_string(text) : json_null();
}

json_t *render_instant(uint64_t unix_ns)
{
	return unix_ns ? json_string(time_text(unix_ns).text) : json_null();
}

json_t *render_hex(uint64_t id)
{
	return id ? json_sprintf("%016" PRIx64, id) : json_null();
}

json_t *render_id(const struct id *id)
{
	char text[2 * sizeof(id->bytes) + 1];

	hex_encode(text, id->bytes, sizeof(id->bytes));
	return mem_is_zero(id, sizeof(*id)) ? json_null() : json_string(text);
}

json_t *render_next(uint64_t next_bytes)
{
	return next_bytes ? json_integer((json_int_t)next_bytes) : json_null();
}

json_t *render_seconds(uint64_t ns)
{
	uint64_t ms = div_round_up(ns, NS_PER_MS);

	return ms % 1000 ? json_real((double)ms / 1000) : json_integer((json_int_t)(ms / 1000));
}

json_t *render_state(enum item_state state)
{
	static const char *const names[] = {
		[ITEM_DURABLE] = "durable", [ITEM_LOCAL] = "local",	  [ITEM_PENDING] = "pending",
		[ITEM_OWNED] = "owned",	    [ITEM_ATTACHED] = "attached", [ITEM_DETACHING] = "detaching",
		[ITEM_FENCED] = "fenced",
	};

	return json_string(names[state]);
}

json_t *render_labels(const char *lines)
{
	AUTO_FREE char *copy = str_dup(lines);
	json_t *labels = json_object();

	for (char *rest = copy, *line; (line = strsep(&rest, "\n"));) {
		const char *key = strsep(&line, "=");

		if (line)
			put(labels, key, lenient_string(line));
	}
	return labels;
}

static void put_settings(json_t *out, const struct settings *settings)
{
	put(out, "durability", json_string(durability_names[settings->durability == DURABILITY_STORE]));
	put(out, "key_id", render_hex(settings->key_id));
	put(out, "dedup", json_string(dedup_names[settings->no_dedup]));
	put(out, "labels", render_labels(settings->labels));
	put(out, "expires_at", render_instant(settings->expires_unix_ns));
	put(out, "snapshot_every_seconds", render_seconds(settings->snapshot_every_ns));
	put_count(out, "snapshot_keep", settings->snapshot_keep);
	put_count(out, "iops_limit", settings->iops_limit);
	put_count(out, "bandwidth_limit_bytes", settings->bandwidth_limit_bytes);
	put_count(out, "dirty_limit_bytes", settings->dirty_limit_bytes);
}

json_t *render_tiers(const uint64_t blocks[TIERS])
{
	json_t *out = json_object();

	for (size_t tier = 0; tier < TIERS; tier++)
		put_count(out, tier_names[tier], blocks[tier]);
	return out;
}

/* Unlike render_seconds it does not round, so that two replies give a short interval's figure. */
static json_t *render_exact_seconds(uint64_t ns)
{
	return json_real((double)ns / (double)NS_PER_S);
}

static json_t *render_latency(const struct latency *latency)
{
	size_t used = LATENCY_BUCKETS;
	uint64_t count = 0;
	json_t *out, *buckets;

	while (used && !latency->count[used - 1])
		used--;
	if (!used)
		return json_null();
	out = json_object();
	buckets = json_array();
	for (size_t i = 0; i < used; i++) {
		count += latency->count[i];
		json_array_append_new(buckets, json_integer((json_int_t)latency->count[i]));
	}
	put_count(out, "count", count);
	put(out, "total_seconds", render_exact_seconds(latency->total_ns));
	put(out, "buckets", buckets);
	return out;
}

static void put_stats(json_t *out, const struct disk_stats *stats)
{
	json_t *latency = json_object();

	put(latency, "read", render_latency(&stats->read_latency));
	put(latency, "write", render_latency(&stats->write_latency));
	put(latency, "flush", render_latency(&stats->flush_latency));
	put(out, "blocks_read", render_tiers(stats->blocks_read));
	put(out, "latency", latency);
	put(out, "throttled_seconds", render_exact_seconds(stats->throttled_ns));
	put(out, "log_wait_seconds", render_exact_seconds(stats->log_wait_ns));
}

static json_t *render_attachment(const struct item *item, bool with_stats)
{
	static const char *const standbys[] = {
		[STANDBY_INCOMING] = "incoming", [STANDBY_OUTGOING] = "outgoing"
	};
	json_t *out = json_object();

	put(out, "path", render_text(item->socket));
	put(out, "read_only", json_boolean(item->read_only));
	put(out, "standby", render_text(standbys[item->standby]));
	put_count(out, "connections", item->connections);
	put(out, "write_through", json_boolean(item->write_through));
	put(out, "queue_thread", item->io_thread ? json_integer(item->io_thread - 1) : json_null());
	put_count(out, "reads", item->stats.reads);
	put_count(out, "writes", item->stats.writes);
	put_count(out, "flushes", item->stats.flushes);
	put_count(out, "read_bytes", item->stats.read_bytes);
	put_count(out, "written_bytes", item->stats.written_bytes);
	if (with_stats)
		put_stats(out, &item->stats);
	return out;
}

json_t *render_listed_item(const struct item *item, bool with_stats)
{
	static const char *const kinds[] = { [KIND_VOLUME] = "volume",
					     [KIND_SNAPSHOT] = "snapshot",
					     [KIND_SANDBOX] = "sandbox",
					     [KIND_PART] = "part" };
	json_t *out = json_object();

	put(out, "ref", render_text(ref_text(&item->name).text));
	put(out, "volume", render_text(item->name.volume));
	put(out, "snapshot", render_text(item->name.snapshot));
	put(out, "kind", json_string(kinds[item->kind]));
	put(out, "number", render_next(item->number));
	put(out, "id", render_id(&item->id));
	put(out, "state", render_state(item->state));
	put_count(out, "size_bytes", item->size_bytes);
	put(out, "parent", render_text(item->parent));
	put(out, "parent_id", render_id(&item->parent_id));
	put(out, "fenced_from", render_text(item->fenced_from));
	put(out, "created_at", render_instant(item->created_unix_ns));
	put(out, "committed_at", render_instant(item->committed_unix_ns));
	put(out, "owner", render_text(item->owner));
	put(out, "owner_id", render_hex(item->owner_id));
	put_count(out, "epoch", item->epoch);
	put_count(out, "snapshot_count", item->snapshot_count);
	put_settings(out, &item->settings);
	put(out, "ephemeral", json_boolean(item->ephemeral));
	put(out, "local", json_boolean(item->local));
	put_count(out, "unsent_bytes", item->unsent_bytes);
	put(out, "unsent_seconds", render_seconds(item->unsent_age_ns));
	put(out, "problem", render_text(item->problem));
	put(out, "attachment", *item->socket ? render_attachment(item, with_stats) : json_null());
	return out;
}

json_t *render_item(const struct item *item)
{
	return render_listed_item(item, true);
}

json_t *render_sandbox(const struct sandbox_item *sandbox)
{
	json_t *out = render_item(&sandbox->item), *parts = json_array();

	for (const struct item *part = sandbox->parts; part < sandbox->parts + sandbox->part_count; part++) {
		json_t *entry = json_object();

		put(entry, "name", render_text(sandbox_record_part(part->name.snapshot)));
		put(entry, "ref", render_text(ref_text(&part->name).text));
		put(entry, "id", render_id(&part->id));
		put_count(entry, "size_bytes", part->size_bytes);
		put(entry, "source", render_text(part->parent));
		json_array_append_new(parts, entry);
	}
	put(out, "parts", parts);
	return out;
}

json_t *render_extents(const struct extents *extents)
{
	json_t *array = json_array();

	for (size_t i = 0; i < extents->list.len; i++) {
		const struct extent *extent = &extents->list.items[i];
		json_t *out = json_object();

		put_count(out, "offset_bytes", extent->offset_bytes);
		put_count(out, "length_bytes", extent->len_bytes);
		put(out, "tier", json_string(tier_names[extent->tier]));
		put(out, "pack", render_text(extent->pack));
		json_array_append_new(array, out);
	}
	return array;
}

json_t *render_error(const struct err *err)
{
	const char *text = *err->text ? err->text : strerror(-err->code);
	AUTO_FREE char *message = wording_for_api(text);
	json_t *out = json_pack("{s:s, s:o}", "code", control_error_of_errno(err->code)->code, "message",
				lenient_string(message));

	if (strcmp(message, text) != 0)
		put(out, "cli_message", lenient_string(text));
	return out;
}
