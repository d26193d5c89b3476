/* The machine's speed drifts, so a ratio is always of two runs that came one after the other. */
#include "tests/bench/contest.h"

#include "tests/lineage/gauge.h"

static struct sample measure_undisturbed(struct contest *contest, struct side *side, unsigned seed)
{
	struct sample sample = side_measure(side, contest->load, contest->run_ns, seed);

	for (uint64_t tries = 1; tries < contest->tries && sample.stolen > CONTEST_STOLEN_MAX; tries++) {
		contest->repeated_runs++;
		sample = side_measure(side, contest->load, contest->run_ns, seed);
	}
	contest->disturbed_runs += sample.stolen > CONTEST_STOLEN_MAX;
	contest->short_runs += sample.cut_short;
	return sample;
}

void contest_run(struct contest *contest)
{
	for (size_t side = 0; side < contest->side_count; side++)
		side_prepare(contest->sides[side], contest->load, contest->run_ns);
	for (unsigned run = 0; run < contest->runs; run++) {
		/* Each side has its turn at going first. */
		for (size_t turn = 0; turn < contest->side_count; turn++) {
			size_t side = (run + turn) % contest->side_count;

			contest->samples[side][run] =
				measure_undisturbed(contest, contest->sides[side], run + 1);
		}
	}
}

/*
 * With an even number of values, samples_take_median gives the upper of the middle two. This gives their
 * mean.
 */
static double take_middle(struct samples *samples)
{
	double upper = samples_at(samples, 0.5);
	double lower = samples->values.items[(samples->values.len - 1) / 2];

	free(samples->values.items);
	return (lower + upper) / 2;
}

double contest_median(const struct contest *contest, size_t side, enum metric metric)
{
	struct samples samples = { 0 };

	for (size_t run = 0; run < contest->runs; run++)
		vec_push(&samples.values, contest->samples[side][run].values[metric]);
	return take_middle(&samples);
}

double contest_highest(const struct contest *contest, size_t side, enum metric metric)
{
	double highest = 0;

	for (size_t run = 0; run < contest->runs; run++)
		highest = MAX(highest, contest->samples[side][run].values[metric]);
	return highest;
}

double contest_ratio(const struct contest *contest, size_t side, size_t run)
{
	return contest->samples[0][run].values[METRIC_RATE] / contest->samples[side][run].values[METRIC_RATE];
}

double contest_median_ratio(const struct contest *contest, size_t side)
{
	struct samples samples = { 0 };

	for (size_t run = 0; run < contest->runs; run++)
		vec_push(&samples.values, contest_ratio(contest, side, run));
	return take_middle(&samples);
}

double contest_worst_ratio(const struct contest *contest, size_t side)
{
	double worst = contest_ratio(contest, side, 0);

	for (size_t run = 1; run < contest->runs; run++)
		worst = MIN(worst, contest_ratio(contest, side, run));
	return worst;
}
