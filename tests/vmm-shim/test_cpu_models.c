/* Tests what guests see on the CPUs of hosts.c, and where their snapshots restore. It needs no KVM. */
#include <string.h>

#include "base/mem.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"
#include "tests/vmm-shim/hosts.h"
#include "tests/vmm-shim/saving.h"
#include "vmm-shim/snapshot/saved.h"
#include "vmm-shim/x86/compat.h"
#include "vmm-shim/x86/model.h"

#define REFUSAL "it was taken on an incompatible CPU: "
#define HOST_COUNT (GENERATION_COUNT * KERNEL_COUNT)

static struct err why;
static const char *warning;

static struct cpu_features *nth_host(unsigned n)
{
	return host_offer(n / KERNEL_COUNT, n % KERNEL_COUNT);
}

/* Returns what a guest sees, or NULL if the host refuses the model. */
static struct cpu_features *boot(const struct cpu_features *host, enum cpu_model model)
{
	struct cpu_features *guest = rig_keep(NEW(struct cpu_features));

	return model_apply(model, GIB, host, guest, &why) == 0 ? guest : NULL;
}

static bool restores(const struct cpu_features *guest, const struct cpu_features *host)
{
	AUTO_BUF struct buf text = { 0 };
	int rc = compat_check(guest, GIB, host, &text, &why);

	warning = rig_format("%s", text.len ? (const char *)text.data : "");
	assert_true(rc == 0 || rc == -ENOTSUP);
	return rc == 0;
}

/* Linux enables every XCR0 bit that CPUID lists, and KVM injects a fault unless these rules hold. */
static bool kvm_accepts_xcr0(uint64_t xcr0)
{
	static const uint64_t groups[] = { 0x18, 0xe0, 0x60000 }; /* MPX, AVX-512, AMX */

	for (size_t i = 0; i < ARRAY_LEN(groups); i++) {
		if ((xcr0 & groups[i]) && (xcr0 & groups[i]) != groups[i])
			return false;
	}
	return (xcr0 & BIT(0)) && (!(xcr0 & BIT(2)) || (xcr0 & BIT(1))) &&
	       (!(xcr0 & 0xe0) || (xcr0 & BIT(2)));
}

static void expect_sound_xsave(const struct cpu_features *guest)
{
	uint64_t xcr0 = features_word(guest, WORD_XCR0);
	uint32_t size_bytes = 576;

	assert_int_equal(!!(features_word(guest, WORD_1_ECX) & BIT(26)), xcr0 != 0);
	assert_int_equal(!!(features_word(guest, WORD_1_ECX) & BIT(28)), !!(xcr0 & BIT(2)));
	assert_int_equal(!!(features_word(guest, WORD_7_EBX) & BIT(16)), !!(xcr0 & BIT(5)));
	assert_int_equal(!!(features_word(guest, WORD_7_ECX) & BIT(3)), !!(xcr0 & BIT(9)));
	if (!xcr0) {
		assert_null(features_leaf(guest, LEAF_XSAVE, 0));
		return;
	}
	assert_true(kvm_accepts_xcr0(xcr0));
	for (uint32_t bit = 2; bit < 64; bit++) {
		const struct kvm_cpuid_entry2 *part = features_leaf(guest, LEAF_XSAVE, bit);

		assert_int_equal(part != NULL, xcr0 >> bit & 1);
		if (part)
			size_bytes = MAX(size_bytes, part->ebx + part->eax);
	}
	assert_int_equal(features_leaf(guest, LEAF_XSAVE, 0)->ecx, size_bytes);
	assert_in_range(size_bytes, 576, 4096);
	assert_int_equal(features_leaf(guest, LEAF_XSAVE, 0)->edx, 0);
	assert_int_equal(features_leaf(guest, LEAF_XSAVE, 1)->ecx, 0);
}

static void every_guest_gets_an_xcr0_that_kvm_accepts_and_a_snapshot_holds(void)
{
	static const uint64_t xcr0[GENERATION_COUNT] = {
		0, 0x7, 0x2e7, 0x2e7, 0x2e7, 0x2e7, 0x7, 0x207, 0x2e7
	};

	assert_false(kvm_accepts_xcr0(features_word(host_offer(SAPPHIRE_RAPIDS, LINUX_6_1), WORD_XCR0)));
	for (unsigned n = 0; n < HOST_COUNT; n++) {
		assert_int_equal(features_word(boot(nth_host(n), CPU_HOST), WORD_XCR0),
				 xcr0[n / KERNEL_COUNT]);
		for (enum cpu_model model = CPU_V2; model <= CPU_HOST; model++) {
			const struct cpu_features *guest = boot(nth_host(n), model);

			if (guest)
				expect_sound_xsave(guest);
		}
	}
	assert_int_equal(features_word(boot(host_offer(GENOA, LINUX_6_1), CPU_V2), WORD_XCR0), 0);
	assert_int_equal(features_word(boot(host_offer(GENOA, LINUX_6_1), CPU_V3), WORD_XCR0), 0x7);
	assert_int_equal(features_word(boot(host_offer(GENOA, LINUX_6_1), CPU_V4), WORD_XCR0), 0xe7);
}

static void that_holds_whichever_registers_the_host_offers(void)
{
	static const unsigned bits[] = { 0, 1, 2, 3, 4, 5, 6, 7, 9, 17, 18 };
	struct cpu_features *host = host_offer(GRANITE_RAPIDS, LINUX_6_18), guest;

	for (unsigned choice = 0; choice < 1U << ARRAY_LEN(bits); choice++) {
		uint64_t offered = 0;

		for (size_t i = 0; i < ARRAY_LEN(bits); i++)
			offered |= (uint64_t)(choice >> i & 1) << bits[i];
		features_set_word(host, WORD_XCR0, offered);
		assert_return_code(model_apply(CPU_HOST, GIB, host, &guest, NULL), 0);
		assert_int_equal(features_word(&guest, WORD_XCR0) & ~offered, 0);
		expect_sound_xsave(&guest);
	}
	/* Registers that lie beyond what a snapshot holds take their feature with them. */
	host_leaf(host, LEAF_XSAVE, 9)->ebx = 4092;
	assert_int_equal(features_word(boot(host, CPU_HOST), WORD_XCR0), 0xe7);
	expect_sound_xsave(boot(host, CPU_HOST));
}

static void a_cpu_that_has_every_bit_shows_only_what_is_allowed(void)
{
	static const struct {
		enum feature_word word;
		uint64_t bits;
	} hidden[] = {
		{ WORD_1_ECX, BIT(2) | BIT(3) | BIT(5) | BIT(15) },    /* DTES64, MONITOR, VMX, PDCM */
		{ WORD_1_EDX, BIT(21) },			       /* DS */
		{ WORD_7_EBX, BIT(2) | BIT(14) | BIT(22) | BIT(25) },  /* SGX, MPX, no name, PT */
		{ WORD_7_ECX, BIT(5) | BIT(7) | BIT(24) },	       /* WAITPKG, shadow stacks, bus locks */
		{ WORD_7_EDX, BIT(19) | BIT(20) | BIT(22) | BIT(24) }, /* LBR, IBT, AMX */
		{ WORD_7_1_EAX, BIT(17) | BIT(21) },		       /* FRED, AMX */
		{ WORD_7_1_EDX, BIT(19) | BIT(21) },		       /* AVX10, APX */
		{ WORD_D_1_EAX, BIT(4) },			       /* XFD */
		{ WORD_EXT_1_ECX, BIT(2) | BIT(10) | BIT(23) },	       /* SVM, IBS, counters */
		{ WORD_XCR0, ~UINT64_C(0x2e7) },
	};
	struct cpu_features *host = host_offer(GRANITE_RAPIDS, LINUX_6_18), *guest;

	for (enum feature_word word = 0; word < WORD_COUNT; word++)
		features_set_word(host, word, UINT64_MAX);
	guest = boot(host, CPU_HOST);
	expect_sound_xsave(guest);
	for (size_t i = 0; i < ARRAY_LEN(hidden); i++)
		assert_int_equal(features_word(guest, hidden[i].word) & hidden[i].bits, 0);
	assert_int_equal(features_leaf(guest, 0, 0)->eax, 0x1f);
	assert_null(features_leaf(guest, 0xa, 0));
	assert_null(features_leaf(guest, 0x1d, 0));
	assert_null(features_leaf(guest, 0x24, 0));
	assert_null(features_leaf(guest, 0x80000022, 0));
	assert_false(features_are_unfiltered(guest));
}

static void the_table_has_each_name_and_bit_once(void)
{
	for (const struct feature *feature = known_features; feature->name; feature++) {
		const struct feature *next = feature + 1;

		assert_ptr_equal(feature_named(feature->name), feature);
		assert_true(!next->name || next->word > feature->word ||
			    (next->word == feature->word && next->bit > feature->bit));
	}
}

/* A row for each source and a letter for each target: y restores, a dot is refused, a dash does not boot. */
static void expect_restores(enum cpu_model model, enum kernel from, enum kernel to, const char *const *rows)
{
	for (enum generation source = 0; source < GENERATION_COUNT; source++) {
		const struct cpu_features *guest = boot(host_offer(source, from), model);
		char row[GENERATION_COUNT + 1] = "";

		for (enum generation target = 0; target < GENERATION_COUNT; target++)
			row[target] = ".y-"[guest ? restores(guest, host_offer(target, to)) : 2];
		assert_string_equal(row, rows[source]);
	}
}

static void with_the_host_s_features_a_snapshot_moves_to_newer_cpus_and_kernels(void)
{
	const char *const *rows = LIST("yyyyyy...", ".yyyyy...", "..yyyy...", "...yyy...", "....yy...",
				       ".....y...", "......yyy", ".......yy", "........y");

	for (enum kernel from = 0; from < KERNEL_COUNT; from++) {
		for (enum kernel to = from; to < KERNEL_COUNT; to++)
			expect_restores(CPU_HOST, from, to, rows);
	}
}

static void with_a_baseline_it_moves_both_ways_between_all_that_reach_it(void)
{
	for (unsigned n = 0; n < KERNEL_COUNT * KERNEL_COUNT; n++) {
		enum kernel from = n / KERNEL_COUNT, to = n % KERNEL_COUNT;

		expect_restores(CPU_V2, from, to,
				LIST("yyyyyy...", "yyyyyy...", "yyyyyy...", "yyyyyy...", "yyyyyy...",
				     "yyyyyy...", "......yyy", "......yyy", "......yyy"));
		expect_restores(CPU_V3, from, to,
				LIST("---------", ".yyyyy...", ".yyyyy...", ".yyyyy...", ".yyyyy...",
				     ".yyyyy...", "......yyy", "......yyy", "......yyy"));
		expect_restores(CPU_V4, from, to,
				LIST("---------", "---------", "..yyyy...", "..yyyy...", "..yyyy...",
				     "..yyyy...", "---------", "---------", "........y"));
	}
}

static void a_refusal_names_the_highest_baseline_that_works(void)
{
	unsigned refusals = 0;

	for (unsigned n = 0; n < HOST_COUNT * HOST_COUNT; n++) {
		const struct cpu_features *source = nth_host(n / HOST_COUNT),
					  *target = nth_host(n % HOST_COUNT);
		const char *advice = "no --cpu baseline spans two makers";

		for (enum cpu_model model = CPU_V2; model < CPU_HOST; model++) {
			if (boot(source, model) && restores(boot(source, model), target))
				advice = rig_format("booted with --cpu %s can be restored on both",
						    model_name(model));
		}
		if (restores(boot(source, CPU_HOST), target))
			continue;
		assert_contains(why.text, advice);
		refusals++;
	}
	assert_true(refusals > HOST_COUNT * HOST_COUNT / 2);
}

static void a_refusal_names_what_is_lacking(void)
{
	struct cpu_features *milan = host_offer(MILAN, LINUX_6_1);
	struct cpu_features *guest = boot(host_offer(ICE_LAKE, LINUX_6_1), CPU_HOST);

	assert_false(restores(guest, host_offer(CASCADE_LAKE, LINUX_6_1)));
	assert_string_equal(why.text,
			    REFUSAL "this one lacks sha_ni, avx512vbmi, la57; a guest that is booted with "
				    "--cpu x86-64-v4 can be restored on both");
	assert_false(restores(guest, host_offer(NEHALEM, LINUX_6_1)));
	assert_contains(why.text, " and more; a guest that is booted with --cpu x86-64-v2 can");
	assert_false(restores(guest, milan));
	assert_contains(why.text, "that was GenuineIntel, and this is AuthenticAMD");
	assert_false(restores(boot(host_offer(GRANITE_RAPIDS, LINUX_6_1), CPU_HOST),
			      host_offer(SAPPHIRE_RAPIDS, LINUX_6_1)));
	assert_contains(why.text, "that had 52 bits of physical address, and this has 46; a guest");
	assert_false(restores(boot(host_offer(GENOA, LINUX_6_18), CPU_HOST), host_offer(GENOA, LINUX_6_1)));
	assert_contains(why.text, "lacks auto_ibrs; a guest that is booted with --cpu x86-64-v4");

	guest = boot(milan, CPU_HOST);
	host_leaf(guest, 1, 0)->ecx |= BIT(27); /* The guest sets OSXSAVE itself. */
	assert_true(restores(guest, milan));
	host_leaf(guest, 7, 0)->ebx |= BIT(22);
	host_leaf(milan, 1, 0)->ecx &= ~BIT(20);
	assert_false(restores(guest, milan));
	assert_string_equal(why.text,
			    REFUSAL "this one lacks sse4_2, bit 22 of EBX in CPUID leaf 0x7.0; no --cpu "
				    "baseline suits both");

	assert_null(boot(host_offer(NEHALEM, LINUX_6_1), CPU_V4));
	assert_contains(why.text, "avx512vl, abm, which x86-64-v4 needs; use --cpu x86-64-v2");
	assert_null(boot(milan, CPU_V2));
	assert_string_equal(why.text, "this CPU lacks sse4_2, which x86-64-v2 needs; use --cpu host");
}

static void a_lost_immunity_is_a_warning(void)
{
	struct cpu_features *old = host_offer(CASCADE_LAKE, LINUX_6_1),
			    *new = host_offer(SAPPHIRE_RAPIDS, LINUX_6_1);

	assert_true(restores(boot(old, CPU_V4), new));
	assert_string_equal(warning, "");
	assert_true(restores(boot(new, CPU_V4), old));
	assert_contains(warning, "the guest expects sbdr_ssdp_no, fbsdp_no, psdp_no, which this CPU lacks");
	new->arch_capabilities |= BIT(19);
	assert_true(restores(boot(old, CPU_V4), new));
	assert_contains(warning, "the guest expects freedom from rrsba,");
	assert_true(restores(boot(host_offer(GENOA, LINUX_6_1), CPU_V3), host_offer(NAPLES, LINUX_6_1)));
	assert_contains(warning, "null_sel_clr_base");
}

static void a_baseline_s_addresses_grow_with_its_memory(void)
{
	struct cpu_features *host = host_offer(GRANITE_RAPIDS, LINUX_6_18), guest;
	static const uint64_t cases[][2] = { { MIB, 39 }, { 255 * GIB, 39 }, { 256 * GIB, 40 }, { TIB, 42 } };

	for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
		assert_return_code(model_apply(CPU_V4, cases[i][0], host, &guest, NULL), 0);
		assert_int_equal(features_leaf(&guest, LEAF_SIZES, 0)->eax, 48 << 8 | cases[i][1]);
		assert_true(compat_is_within(&guest, cases[i][0], CPU_V4));
		assert_false(compat_is_within(&guest, cases[i][0], CPU_V3));
	}
}

static void another_tsc_rate_needs_a_cpu_that_scales(void)
{
	struct cpu_features *fixed = host_offer(HASWELL, LINUX_6_1), *guest = boot(fixed, CPU_V3);

	for (int sign = -1; sign <= 1; sign += 2) {
		guest->tsc_khz = fixed->tsc_khz + sign * 625; /* 250 in a million */
		assert_true(restores(guest, fixed));
		guest->tsc_khz += sign;
		assert_false(restores(guest, fixed));
		assert_contains(why.text, "cannot be scaled to that from 2500000");
		assert_true(restores(guest, host_offer(ICE_LAKE, LINUX_6_1)));
	}
	/* The first release accepted a faster TSC. */
	guest = host_offer(HASWELL, LINUX_6_1);
	guest->tsc_khz = 3000000;
	assert_true(restores(guest, fixed));
	assert_contains(warning, "its clock will advance in jumps");
	guest->tsc_khz = 2000000;
	assert_false(restores(guest, fixed));
}

static bool first_release_restores(const struct cpu_features *guest, const struct cpu_features *host)
{
	for (enum feature_word word = 0; word <= WORD_EXT_8_EBX; word++) {
		if (features_word(guest, word) & ~features_word(host, word))
			return false;
	}
	return features_are_amd(guest) == features_are_amd(host) &&
	       features_address_bits(guest) <= features_address_bits(host);
}

static void the_first_release_s_snapshots_restore_wherever_they_did(void)
{
	struct cpu_features fixture;
	struct saved_machine *saved;
	size_t len;
	const char *state = temp_read(FIXTURE_STATE, &len);

	for (unsigned n = 0; n < HOST_COUNT * HOST_COUNT; n++) {
		const struct cpu_features *guest = nth_host(n / HOST_COUNT), *host = nth_host(n % HOST_COUNT);

		assert_true(restores(guest, host) || !first_release_restores(guest, host));
	}
	assert_true(restores(host_offer(MILAN, LINUX_6_1), host_offer(MILAN, LINUX_6_18)));
	assert_false(restores(host_offer(CASCADE_LAKE, LINUX_6_1), host_offer(ICE_LAKE, LINUX_6_1)));
	assert_contains(why.text, "this one lacks mpx; a guest");
	/* A leaf that the first release did not compare. */
	fixture = *host_offer(GENOA, LINUX_6_1);
	host_leaf(&fixture, 0x80000021, 0)->eax |= BIT(27);
	assert_true(restores(&fixture, host_offer(GENOA, LINUX_6_1)));
	assert_contains(warning, "sbpb");

	assert_return_code(saved_decode(state, len, &saved, NULL), 0);
	cpu_features_of(&saved->cpus[0], &fixture);
	saved_free(saved);
	assert_true(features_are_unfiltered(&fixture));
}

static const char *kept_msrs(const struct cpu_features *guest)
{
	/*
	 * TSC, ARCH_CAPABILITIES, TSX_CTRL, PERF_CAPABILITIES, BNDCFGS, LSTAR, TSC_RATIO, and an AMD
	 * counter's control.
	 */
	static const uint32_t indexes[] = { 0x10,  0x10a,      0x122,	   0x345,
					    0xd90, 0xc0000082, 0xc0000104, 0xc0000301 };
	struct cpu_msrs msrs = { 0 };
	const char *text = "";

	for (; msrs.count < ARRAY_LEN(indexes); msrs.count++)
		msrs.each[msrs.count].index = indexes[msrs.count];
	msrs_keep_needed(&msrs, guest);
	for (uint32_t i = 0; i < msrs.count; i++)
		text = rig_format("%s %x", text, msrs.each[i].index);
	return text;
}

static void a_snapshot_has_only_the_msrs_of_the_guest_s_features(void)
{
	const struct cpu_features *intel = host_offer(CASCADE_LAKE, LINUX_6_1);

	assert_string_equal(kept_msrs(boot(intel, CPU_HOST)), " 10 10a 122 c0000082");
	assert_string_equal(kept_msrs(boot(intel, CPU_V4)), " 10 10a c0000082");
	assert_string_equal(kept_msrs(boot(host_offer(GENOA, LINUX_6_18), CPU_HOST)), " 10 c0000082");
	assert_string_equal(kept_msrs(intel), " 10 10a 122 345 d90 c0000082 c0000104 c0000301");
}

static void counters_that_are_in_use_are_noticed(void)
{
	struct cpu_msrs msrs = { 2, { { .index = MSR_TSC, .data = 1 }, { .index = 0xc0010004 } } };

	assert_false(msrs_use_counters(&msrs));
	msrs.each[1].data = 1;
	msrs_keep_needed(&msrs, boot(host_offer(MILAN, LINUX_5_10), CPU_V3));
	assert_true(msrs_use_counters(&msrs));
}

static void a_model_is_named_in_any_case(void)
{
	enum cpu_model model = CPU_HOST;

	assert_return_code(model_parse("X86-64-V3", &model, NULL), 0);
	assert_int_equal(model, CPU_V3);
	assert_contains(RUN("blkvm", "run", "--cpu", "4").err,
			"--cpu: \"4\" is not a CPU model; use host, x86-64-v2, x86-64-v3 or x86-64-v4");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(every_guest_gets_an_xcr0_that_kvm_accepts_and_a_snapshot_holds),
		rig_test(that_holds_whichever_registers_the_host_offers),
		rig_test(a_cpu_that_has_every_bit_shows_only_what_is_allowed),
		rig_test(the_table_has_each_name_and_bit_once),
		rig_test(with_the_host_s_features_a_snapshot_moves_to_newer_cpus_and_kernels),
		rig_test(with_a_baseline_it_moves_both_ways_between_all_that_reach_it),
		rig_test(a_refusal_names_the_highest_baseline_that_works),
		rig_test(a_refusal_names_what_is_lacking),
		rig_test(a_lost_immunity_is_a_warning),
		rig_test(a_baseline_s_addresses_grow_with_its_memory),
		rig_test(another_tsc_rate_needs_a_cpu_that_scales),
		rig_test(the_first_release_s_snapshots_restore_wherever_they_did),
		rig_test(a_snapshot_has_only_the_msrs_of_the_guest_s_features),
		rig_test(counters_that_are_in_use_are_noticed),
		rig_test(a_model_is_named_in_any_case),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
