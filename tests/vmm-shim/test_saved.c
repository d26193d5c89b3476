/*
 * Tests a machine's saved state without KVM: a fixture that must always decode, and states that are refused.
 */
#include <stdlib.h>
#include <string.h>

#include "base/mem.h"
#include "tests/api/http.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"
#include "tests/vmm-shim/saving.h"
#include "vmm-shim/snapshot/pager.h"

static struct err why;
static const char *memory_socket;

static struct saved_machine *open_fixture(void)
{
	struct saved_machine *saved;
	size_t len;
	const char *state = temp_read(FIXTURE_STATE, &len);

	assert_return_code(saved_decode(state, len, &saved, NULL), 0);
	return saved;
}

static int dial(void *owner)
{
	(void)owner;
	return unix_dial(memory_socket);
}

static void ignore(void *owner)
{
	(void)owner;
}

static void expect_the_fixture_s_machine(const struct saved_machine *saved)
{
	static const uint32_t ids[] = { VIRTIO_ID_BLOCK, VIRTIO_ID_NET, VIRTIO_ID_VSOCK, VIRTIO_ID_BALLOON };

	assert_int_equal(saved->spec.cpu_count, 2);
	assert_int_equal(saved->spec.memory_bytes, 128 * MIB);
	assert_string_equal(saved->spec.disks[0].id, "vda");
	assert_string_equal(saved->spec.nics[0].id, "eth0");
	assert_true(saved->spec.balloon.free_page_reporting);
	assert_int_equal(saved->device_count, ARRAY_LEN(ids));
	for (size_t i = 0; i < ARRAY_LEN(ids); i++) {
		assert_int_equal(saved->devices[i].id, ids[i]);
		assert_true(saved->devices[i].started);
		assert_int_equal(saved->devices[i].queues[1].size, DEVQ_SIZE_MAX);
	}
	for (size_t i = 0; i < 2; i++) {
		assert_int_equal(saved->cpus[i].registers.system.apic_base >> 12, LAPIC_ADDR >> 12);
		assert_true(saved->cpus[i].registers.system.cs.l);
	}
	assert_int_equal(saved->board.ioapic.base_address, IOAPIC_ADDR);
}

static void the_fixture_opens_from_a_daemon(void)
{
	struct node *node = NODE(.cache_size = "64M");
	struct fault_log faults = { 0 };
	struct saved_machine *saved;
	struct pager *pager;
	struct image image;
	struct ram ram;
	size_t len;
	const char *state = temp_read(FIXTURE_STATE, &len);

	snapshot_assemble(node, "old", state, len);
	memory_socket = node_attach(node, "old@memory", NULL);
	assert_return_code(image_read_state(memory_socket, &saved, NULL), 0);
	expect_the_fixture_s_machine(saved);
	assert_true(pageset_has(&saved->stored, 7) && pageset_has(&saved->stored, 224));

	assert_return_code(ram_init(&ram, saved->spec.memory_bytes, NULL), 0);
	image_init(&image, &ram, (struct image_source){ NULL, dial }, 0);
	pageset_add(&ram.absent, (struct page_run){ 0, 256 });
	assert_return_code(pager_new(&(struct pager_config){ .image = &image,
							     .eager = true,
							     .faults = &faults,
							     .finished = ignore,
							     .tick = ignore },
				     &pager, NULL),
			   0);
	assert_return_code(pager_start(pager, NULL), 0);
	assert_memory_equal(ram_at(&ram, BOOT_PARAMS_ADDR + 0x202, 4), "HdrS", 4);
	assert_memory_equal(ram_at(&ram, ACPI_ADDR, 8), "RSD PTR ", 8);
	pager_free(pager);
	image_destroy(&image);
	ram_destroy(&ram);
	saved_free(saved);
}

static void it_is_written_as_it_was_read_and_never_taken_in_part(void)
{
	struct saved_machine *saved = open_fixture();
	AUTO_BUF struct buf bytes = { 0 };
	size_t len;
	const char *state = temp_read(FIXTURE_STATE, &len);

	saved_encode(saved, &bytes);
	saved_free(saved);
	assert_int_equal(bytes.len, len);
	assert_memory_equal(bytes.data, state, len);
	for (uint32_t body_len = 0; body_len < len - SAVED_HEADER_BYTES; body_len += 37) {
		memcpy(bytes.data + 4, &body_len, sizeof(body_len));
		assert_int_equal(saved_decode(bytes.data, len, &saved, &why), -EBADMSG);
		assert_int_equal(saved_decode(state, body_len, &saved, &why), -EBADMSG);
	}
}

static void the_largest_state_fits_before_the_pages(void)
{
	struct saved_machine *saved = open_fixture();
	AUTO_BUF struct buf bytes = { 0 };

	saved->spec.cpu_count = VM_CPUS_MAX;
	saved->cpus = mem_resize(saved->cpus, VM_CPUS_MAX, sizeof(*saved->cpus));
	memset(saved->cpus, UINT8_MAX, VM_CPUS_MAX * sizeof(*saved->cpus));
	for (size_t i = 0; i < VM_CPUS_MAX; i++) {
		saved->cpus[i].leaves.count = CPU_LEAVES_MAX;
		saved->cpus[i].msrs.count = CPU_MSRS_MAX;
	}
	saved->spec.memory_bytes = 4 * GIB;
	pageset_free(&saved->stored);
	saved->stored = pageset_new(4 * GIB / GUEST_PAGE_BYTES);
	memset(saved->stored.words, 0x55, saved->stored.page_count / 8);
	saved_encode(saved, &bytes);
	saved_free(saved);
	assert_in_range(bytes.len, 2 * MIB, saved_pages_offset(4 * GIB) - 64 * KIB);
	assert_return_code(saved_decode(bytes.data, bytes.len, &saved, NULL), 0);
	assert_int_equal(pageset_count(&saved->stored), saved->stored.page_count / 2);
	saved_free(saved);
}

static void expect_refusal(struct node *node, const char *complaint, const char *const *args)
{
	struct output output = command_run((struct process_spec){
		.argv = list_join(list_join(LIST("blkvm"), args), LIST("--socket", node->socket)) });

	assert_contains(output.err, complaint);
	assert_int_equal(output.status, 1);
}

static void a_restore_that_is_refused_says_why_and_leaves_nothing(void)
{
	struct node *node = NODE(.cache_size = "64M");
	const char *folder = temp_dir(), *pool = rig_format("%s/pool.sock", folder), *volumes;
	size_t len;
	char *state = temp_read(FIXTURE_STATE, &len);

	snapshot_assemble(node, "good", state, len);
	state[3] = '2';
	snapshot_assemble(node, "newer", state, len);
	snapshot_assemble(node, "foreign", "other", 5);
	volumes = CTL_OK(node, "list");
	expect_refusal(node, "cannot restore newer@1: it has the newer format BKV2",
		       LIST("restore", "newer"));
	expect_refusal(node, "no state that blkvm saved", LIST("restore", "foreign"));
	expect_refusal(node, "cannot restore missing", LIST("restore", "missing"));
	expect_refusal(node, "cannot restore good-disk", LIST("restore", "good-disk"));
	expect_refusal(node, "none for --tap b", LIST("restore", "good", "--tap", "a", "--tap", "b"));
	expect_refusal(node, "none for --net user", LIST("restore", "good", "--tap", "a", "--net", "user"));
	expect_refusal(node, "no tap device no-such-tap", LIST("restore", "good", "--tap", "no-such-tap"));
	expect_refusal(node, "cannot be changed", LIST("restore", "good", "--cpus", "3"));
	expect_refusal(node, "not booted with --cpu x86-64-v2",
		       LIST("restore", "good", "--cpu", "x86-64-v2"));
	expect_refusal(node, "newer format", LIST("pool", "newer", "--size", "3", "--api-sock", pool));
	assert_string_equal(RUN_OK("ls", folder), "");
	assert_int_equal(count_lines(CTL_OK(node, "list")), count_lines(volumes));
}

static void a_resume_that_cannot_work_leaves_the_earlier_copy_alone(void)
{
	struct node *node = NODE(.cache_size = "64M");
	size_t len, count;
	const char *state = temp_read(FIXTURE_STATE, &len);

	snapshot_assemble(node, "good", state, len);
	EXPECT(node, 201, "POST", "/v1/sandboxes/job",
	       "{'parts': [{'name': 'memory', 'ref': 'good-memory'}, {'name': 'disk0', 'ref': 'good-disk'}], "
	       "'keep': 3, 'writer': 'earlier', 'first': true, 'wait': true}");
	count = count_lines(CTL_OK(node, "list"));
	expect_refusal(node, "none for --tap b", LIST("resume", "job", "--tap", "a", "--tap", "b"));
	expect_refusal(node, "no tap device no-such-tap", LIST("resume", "job", "--tap", "no-such-tap"));
	expect_refusal(node, "not booted with --cpu", LIST("resume", "job", "--cpu", "x86-64-v2"));
	expect_refusal(node, "need cgroup v2",
		       LIST("resume", "job", "--cpu-limit", "1", "--cgroup", temp_dir()));
	assert_string_equal(json_text_at(EXPECT(node, 200, "GET", "/v1/sandboxes/job/writer"), "writer"),
			    "earlier");
	assert_int_equal(count_lines(CTL_OK(node, "list")), count);
}

static bool blocks_sigterm(const struct process *process)
{
	const char *status = temp_read(rig_format("/proc/%d/status", process->pid), NULL);

	return strtoull(strstr(status, "SigBlk:") + strlen("SigBlk:"), NULL, 16) & (1U << (SIGTERM - 1));
}

static void a_signal_while_the_forks_are_made_leaves_nothing(void)
{
	struct node *node = NODE(.cache_size = "64M");
	struct sandbox box;
	size_t len, count;
	const char *state = temp_read(FIXTURE_STATE, &len);

	snapshot_assemble(node, "good", state, len);
	count = count_lines(CTL_OK(node, "list"));
	process_signal(node->process, SIGSTOP);
	box.api = temp_path("api.sock");
	box.process = process_start((struct process_spec){
		.argv = LIST("blkvm", "restore", "good", "--socket", node->socket, "--api-sock", box.api) });
	WAIT_UNTIL(path_exists(box.api) && blocks_sigterm(box.process));
	rig_sleep_ms(100);
	process_signal(box.process, SIGTERM);
	process_signal(node->process, SIGCONT);
	assert_int_equal(process_wait(box.process), 128 + SIGTERM);
	assert_false(path_exists(box.api));
	assert_int_equal(count_lines(CTL_OK(node, "list")), count);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(the_fixture_opens_from_a_daemon),
		rig_test(it_is_written_as_it_was_read_and_never_taken_in_part),
		rig_test(the_largest_state_fits_before_the_pages),
		rig_test(a_restore_that_is_refused_says_why_and_leaves_nothing),
		rig_test(a_resume_that_cannot_work_leaves_the_earlier_copy_alone),
		rig_test(a_signal_while_the_forks_are_made_leaves_nothing),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
