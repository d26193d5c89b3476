/* Each setting is a label with a decimal number. */
#include "vmm-shim/snapshot/inherited.h"

#include "base/units.h"
#include "vmm-shim/jail/cgroup.h"
#include "vmm-shim/vm/spec.h"

#define CPU_LABEL "blkvm/cpu-limit-percent"
#define MEMORY_LABEL "blkvm/memory-limit-bytes"
#define EVERY_LABEL "blkvm/every-ns"
#define CPUS_LABEL "blkvm/cpus"
#define SIZE_LABEL "blkvm/memory-bytes"

static void put(json_t *labels, const char *key, uint64_t value, bool with_zeroes)
{
	if (value || with_zeroes)
		json_object_set_new(labels, key, json_sprintf("%ju", (uintmax_t)value));
}

static uint64_t get(const json_t *labels, const char *key, uint64_t max)
{
	const char *text = json_string_value(json_object_get(labels, key));
	uint64_t value;

	return text && count_parse(text, 0, max, &value, NULL) == 0 ? value : 0;
}

json_t *inherited_to_labels(const struct inherited *settings, bool with_zeroes)
{
	json_t *labels = json_object();

	put(labels, CPU_LABEL, settings->cpu_percent, with_zeroes);
	put(labels, MEMORY_LABEL, settings->memory_limit_bytes, with_zeroes);
	put(labels, EVERY_LABEL, settings->every_ns, with_zeroes);
	put(labels, CPUS_LABEL, settings->cpu_count, with_zeroes);
	put(labels, SIZE_LABEL, settings->memory_bytes, with_zeroes);
	return labels;
}

struct inherited inherited_from_labels(const json_t *labels)
{
	return (struct inherited){ get(labels, CPU_LABEL, CGROUP_CPUS_MAX * 100),
				   get(labels, MEMORY_LABEL, INT64_MAX), get(labels, EVERY_LABEL, INT64_MAX),
				   get(labels, CPUS_LABEL, VM_CPUS_MAX),
				   get(labels, SIZE_LABEL, VM_MEMORY_MAX) / MIB * MIB };
}
