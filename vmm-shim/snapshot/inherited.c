/* Each setting is a label with a decimal number. */
#include "vmm-shim/snapshot/inherited.h"

#include "base/units.h"
#include "vmm-shim/jail/cgroup.h"

#define CPU_LABEL "blkvm/cpu-limit-percent"
#define MEMORY_LABEL "blkvm/memory-limit-bytes"
#define EVERY_LABEL "blkvm/every-ns"

static void put(json_t *labels, const char *key, uint64_t value)
{
	if (value)
		json_object_set_new(labels, key, json_sprintf("%ju", (uintmax_t)value));
}

static uint64_t get(const json_t *labels, const char *key, uint64_t max)
{
	const char *text = json_string_value(json_object_get(labels, key));
	uint64_t value;

	return text && count_parse(text, 0, max, &value, NULL) == 0 ? value : 0;
}

json_t *inherited_to_labels(const struct inherited *settings)
{
	json_t *labels = json_object();

	put(labels, CPU_LABEL, settings->cpu_percent);
	put(labels, MEMORY_LABEL, settings->memory_limit_bytes);
	put(labels, EVERY_LABEL, settings->every_ns);
	return labels;
}

struct inherited inherited_from_labels(const json_t *labels)
{
	return (struct inherited){ get(labels, CPU_LABEL, CGROUP_CPUS_MAX * 100),
				   get(labels, MEMORY_LABEL, INT64_MAX),
				   get(labels, EVERY_LABEL, INT64_MAX) };
}
