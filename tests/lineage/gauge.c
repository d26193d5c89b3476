/* Any failure ends the benchmark with a message. A missed target does not: the machine may be busy. */
#include "tests/lineage/gauge.h"

static int compare_doubles(const void *a, const void *b)
{
	double x = *(const double *)a, y = *(const double *)b;

	return (x > y) - (x < y);
}

double samples_at(struct samples *samples, double share)
{
	if (!samples->values.len)
		rig_fail("nothing was measured");
	vec_sort(&samples->values, compare_doubles);
	return samples->values.items[(size_t)(share * (double)(samples->values.len - 1) + 0.5)];
}

double samples_take_median(struct samples *samples)
{
	double median = samples_at(samples, 0.5);

	free(samples->values.items);
	*samples = (struct samples){ 0 };
	return median;
}

double gauge_ms_since(uint64_t since_ns)
{
	return (double)(rig_now_ns() - since_ns) / NS_PER_MS;
}

double gauge_load(const char *socket, const char *figure, const char *const *options)
{
	const char *text = command_check(
		(struct process_spec){ .argv = list_join(LIST("blkbench", socket, "--json"), options) });
	json_t *report = json_loads(text, 0, NULL);
	double value = json_number_value(json_at(report, figure));

	json_decref(report);
	return value;
}

void gauge_check(const char *what, double value, const char *relation, double limit)
{
	bool holds = *relation == '<' ? value <= limit : value >= limit;

	printf("%-6s %-62s %9.2f  (target %s %.2f)\n", holds ? "met" : "MISSED", what, value, relation,
	       limit);
	fflush(stdout);
}
