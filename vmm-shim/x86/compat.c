/*
 * Compares the guest's features with the host's, by the table in known_features.c.
 *
 * Snapshots from the first release must restore wherever they did then. So a guest that it booted is refused
 * only for differences that it checked, and any other difference is a warning.
 */
#include "vmm-shim/x86/compat.h"

#include <string.h>

#include "base/mem.h"
#include "vmm-shim/x86/model.h"

#define REFUSAL "it was taken on an incompatible CPU: "

enum {
	NAMES_MAX = 12,
	TSC_TOLERANCE_PPM = 250, /* KVM's default tolerance, within which it does not scale the TSC */
};

struct name_list {
	unsigned count;
	struct buf text;
};

struct differences {
	struct name_list lacking;  /* features without which the guest would fault */
	struct name_list expected; /* differences that the guest survives, but with false assumptions */
};

static void differences_free(struct differences *found)
{
	buf_free(&found->lacking.text);
	buf_free(&found->expected.text);
}

static void add_name(struct name_list *list, const char *prefix, const char *name)
{
	if (list->count < NAMES_MAX)
		buf_printf(&list->text, "%s%s%s", list->count ? ", " : "", prefix, name);
	else if (list->count == NAMES_MAX)
		buf_printf(&list->text, " and more");
	list->count++;
}

/* On AMD, some versions of KVM also advertise IBRS and IBPB under Intel's bit. The MSRs work without it. */
static bool host_has(const struct cpu_features *host, const struct feature *feature)
{
	return features_have(host, feature) ||
	       (strcmp(feature->name, "spec_ctrl") == 0 && features_have(host, feature_named("ibrs")) &&
		features_have(host, feature_named("ibpb")));
}

static void compare_feature(const struct feature *feature, const struct cpu_features *guest,
			    const struct cpu_features *host, struct differences *found)
{
	bool is_lacking = features_have(guest, feature) && !host_has(host, feature);

	switch (feature->kind) {
	case FEATURE_REQUIRED:
	case FEATURE_OPTIONAL:
		if (is_lacking && feature->word >= WORD_7_2_EDX && features_are_unfiltered(guest))
			add_name(&found->expected, "", feature->name);
		else if (is_lacking)
			add_name(&found->lacking, "", feature->name);
		break;
	case FEATURE_IMMUNITY:
		if (is_lacking)
			add_name(&found->expected, "", feature->name);
		break;
	case FEATURE_FLAW:
		if (features_have(host, feature) && !features_have(guest, feature))
			add_name(&found->expected, "freedom from ", feature->name);
		break;
	case FEATURE_HINT:
		break;
	}
}

static void compare(const struct cpu_features *guest, const struct cpu_features *host,
		    struct differences *found)
{
	uint64_t named[WORD_COUNT] = { 0 };

	for (const struct feature *feature = known_features; feature->name; feature++) {
		named[feature->word] |= UINT64_C(1) << feature->bit;
		/* Naming a missing feature is enough, so do not list its XSAVE registers as well. */
		if (features_have(guest, feature) && !features_have(host, feature))
			named[WORD_XCR0] |= feature->xstate;
		compare_feature(feature, guest, host, found);
	}
	/* Bits that are not in our table come from the first release, or from a later one that knows more. */
	for (enum feature_word word = 0; word < WORD_7_2_EDX; word++) {
		uint64_t lacking = features_word(guest, word) & ~features_word(host, word) & ~named[word];

		for (unsigned bit = 0; bit < 32; bit++) {
			if (lacking >> bit & 1)
				add_name(&found->lacking, "", feature_place(word, bit).text);
		}
	}
}

/* `warning` may be NULL. */
static int check_features(const struct cpu_features *guest, const struct cpu_features *host,
			  struct buf *warning, struct err *err)
{
	__attribute__((cleanup(differences_free))) struct differences found = { 0 };

	compare(guest, host, &found);
	if (found.lacking.count)
		return err_set(err, -ENOTSUP, "this one lacks %s", (const char *)found.lacking.text.data);
	if (features_address_bits(guest) > features_address_bits(host))
		return err_set(err, -ENOTSUP, "that had %u bits of physical address, and this has %u",
			       features_address_bits(guest), features_address_bits(host));
	if (warning && found.expected.count)
		buf_printf(warning,
			   "%sthe guest expects %s, which this CPU lacks, so its kernel may be less safe "
			   "from its "
			   "own processes here",
			   warning->len ? "; " : "", (const char *)found.expected.text.data);
	return 0;
}

/* Returns the highest baseline that the guest's host had and that this host can restore, or CPU_NO_MODEL. */
static enum cpu_model find_baseline(const struct cpu_features *guest, uint64_t memory_bytes,
				    const struct cpu_features *host)
{
	static const enum cpu_model baselines[] = { CPU_V4, CPU_V3, CPU_V2 };
	AUTO_FREE struct cpu_features *lower = NEW(struct cpu_features);

	for (size_t i = 0; i < ARRAY_LEN(baselines); i++) {
		if (model_apply(baselines[i], memory_bytes, guest, lower, NULL) == 0 &&
		    check_features(lower, host, NULL, NULL) == 0)
			return baselines[i];
	}
	return CPU_NO_MODEL;
}

/* We check this ourselves, as KVM accepts a faster TSC that it cannot scale, and advances it in jumps. */
static int check_tsc(const struct cpu_features *guest, const struct cpu_features *host, struct buf *warning,
		     struct err *err)
{
	uint64_t gap_khz = MAX(guest->tsc_khz, host->tsc_khz) - MIN(guest->tsc_khz, host->tsc_khz);

	if (!guest->tsc_khz || host->can_scale_tsc ||
	    gap_khz * 1000000 <= (uint64_t)host->tsc_khz * TSC_TOLERANCE_PPM)
		return 0;
	if (guest->tsc_khz < host->tsc_khz || !features_are_unfiltered(guest))
		return err_set(err, -ENOTSUP,
			       REFUSAL
			       "its TSC ran at %u kHz, and this one's cannot be scaled to that from %u; no "
			       "--cpu baseline helps with that",
			       guest->tsc_khz, host->tsc_khz);
	buf_printf(warning,
		   "the guest's TSC ran at %u kHz, and this CPU's cannot be scaled to that from %u, so its "
		   "clock "
		   "will advance in jumps",
		   guest->tsc_khz, host->tsc_khz);
	return 0;
}

int compat_check(const struct cpu_features *guest, uint64_t memory_bytes, const struct cpu_features *host,
		 struct buf *warning, struct err *err)
{
	struct feature_text then = features_vendor(guest), now = features_vendor(host);
	struct err cause;
	enum cpu_model baseline;
	int rc;

	if (strcmp(then.text, now.text) != 0)
		return err_set(err, -ENOTSUP,
			       REFUSAL "that was %s, and this is %s; no --cpu baseline spans two makers",
			       then.text, now.text);
	rc = check_tsc(guest, host, warning, err);
	if (rc < 0 || check_features(guest, host, warning, &cause) == 0)
		return rc;
	baseline = find_baseline(guest, memory_bytes, host);
	if (baseline == CPU_NO_MODEL)
		return err_set(err, -ENOTSUP, REFUSAL "%s; no --cpu baseline suits both", cause.text);
	return err_set(err, -ENOTSUP,
		       REFUSAL "%s; a guest that is booted with --cpu %s can be restored on both", cause.text,
		       model_name(baseline));
}

bool compat_is_within(const struct cpu_features *guest, uint64_t memory_bytes, enum cpu_model model)
{
	AUTO_FREE struct cpu_features *shown = NEW(struct cpu_features);

	return model == CPU_HOST || (model_apply(model, memory_bytes, guest, shown, NULL) == 0 &&
				     check_features(guest, shown, NULL, NULL) == 0);
}
