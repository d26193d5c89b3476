/*
 * A store has no id. Nodes count as one region's if they have the same --region, and agree on whether the REF
 * is a replica. They may still differ for a moment, so a region is judged by its latest answer.
 */
#include "tools/blkctl/regions.h"

#include <stdio.h>
#include <string.h>
#include <time.h>

#include "base/units.h"

/* One state of a REF. The texts point into an answer. */
struct version {
	const char *region, *volume_id, *as_of;
	uint64_t series_epoch;
	bool is_replica, is_in_use;
	bool is_guessed; /* the node is of the first release, and cannot tell a replica */
};

typedef VEC(struct version) regions_t;

static struct version version_of(const json_t *residency)
{
	const json_t *replica = json_object_get(residency, "replica");

	return (struct version){ reply_text(residency, "region"),
				 reply_text(residency, "volume_id"),
				 reply_text(residency, "as_of"),
				 reply_count(residency, "series_epoch"),
				 json_is_true(replica),
				 json_is_true(json_object_get(residency, "in_use")),
				 !replica };
}

bool regions_are_several(const struct ranking *ranking)
{
	const char *first = NULL;

	for (size_t i = 0; i < ranking->count; i++) {
		const json_t *residency = ranking->candidates[i].residency;

		if (!residency)
			continue;
		first = first ?: reply_text(residency, "region");
		if (json_is_true(json_object_get(residency, "replica")) ||
		    strcmp(first, reply_text(residency, "region")) != 0)
			return true;
	}
	return false;
}

/*
 * The latest claim of a series counts before the time, since a copy that it has replaced may still be saving
 * in another store. Instants have one fixed form, so they compare as text.
 */
static bool is_later(const struct version *a, const struct version *b)
{
	int order = strcmp(a->as_of, b->as_of);

	if (a->series_epoch != b->series_epoch && a->is_guessed == b->is_guessed &&
	    strcmp(a->volume_id, b->volume_id) == 0)
		return a->series_epoch > b->series_epoch;
	return order ? order > 0 : a->is_in_use && !b->is_in_use;
}

static struct version *find_region(regions_t *regions, const struct version *version)
{
	for (size_t i = 0; i < regions->len; i++) {
		struct version *region = &regions->items[i];

		if (region->is_replica == version->is_replica && region->is_guessed == version->is_guessed &&
		    strcmp(region->region, version->region) == 0)
			return region;
	}
	vec_push(regions, *version);
	return vec_last(regions);
}

/* Volumes that were made apart under one name are not compared. But a replica may outlive its source. */
static const struct version *find_latest(const regions_t *regions, const struct version *own)
{
	const struct version *latest = own;

	for (size_t i = 0; i < regions->len; i++) {
		const struct version *other = &regions->items[i];

		if ((own->is_replica || strcmp(own->volume_id, other->volume_id) == 0) &&
		    is_later(other, latest))
			latest = other;
	}
	return latest;
}

static bool has_original(const regions_t *regions)
{
	for (size_t i = 0; i < regions->len; i++) {
		if (!regions->items[i].is_replica && *regions->items[i].as_of)
			return true;
	}
	return false;
}

static uint64_t unix_ns_of(const char *instant)
{
	struct tm utc = { 0 };
	const char *rest = strptime(instant, "%FT%T.", &utc);

	return rest ? (uint64_t)MAX(timegm(&utc), 0) * NS_PER_S + strtoull(rest, NULL, 10) * NS_PER_MS : 0;
}

static void describe_lag(const struct version *own, const struct version *latest, char *out, size_t size)
{
	uint64_t own_ns = unix_ns_of(own->as_of), latest_ns = unix_ns_of(latest->as_of);
	AUTO_FREE char *where =
		*latest->region ? str_format("region %.128s", latest->region) : str_dup("another store");
	AUTO_FREE char *lag = !own->is_replica && latest->series_epoch > own->series_epoch
				      ? str_format("since resumed in %s", where)
			      : latest_ns > own_ns ? str_format("%s behind %s",
								duration_text(latest_ns - own_ns).text, where)
						   : str_format("while %s goes on changing it", where);

	snprintf(out, size, "%s as of %.32s, %s", own->is_replica ? "a replica" : "a state", own->as_of, lag);
}

static void judge(regions_t *regions, struct candidate *candidate)
{
	struct version version = version_of(candidate->residency);
	const struct version *own = find_region(regions, &version);
	const struct version *latest = *own->as_of ? find_latest(regions, own) : own;

	candidate->is_behind = latest != own;
	candidate->is_in_doubt = candidate->is_behind || (own->is_replica && !has_original(regions));
	if (candidate->is_behind)
		describe_lag(own, latest, candidate->currency, sizeof(candidate->currency));
	else if (candidate->is_in_doubt)
		snprintf(candidate->currency, sizeof(candidate->currency),
			 "a replica as of %.32s, whose original did not answer", own->as_of);
	else if (own->is_replica)
		STR_SET(candidate->currency, "a current replica");
}

void regions_compare(struct ranking *ranking)
{
	regions_t regions = { 0 };

	for (size_t i = 0; i < ranking->count; i++) {
		struct version version = version_of(ranking->candidates[i].residency);
		struct version *region =
			ranking->candidates[i].residency ? find_region(&regions, &version) : NULL;

		if (region && is_later(&version, region))
			*region = version;
	}
	for (size_t i = 0; i < ranking->count; i++) {
		if (ranking->candidates[i].residency)
			judge(&regions, &ranking->candidates[i]);
	}
	free(regions.items);
}
