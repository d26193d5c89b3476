/* One walk over the fields both encodes and decodes, so that the two cannot drift apart. */
#include "vmm-shim/snapshot/saved.h"

#include <ctype.h>
#include <string.h>

#include "base/mem.h"

#define MAGIC "BKV1"
#define VERSION_AT 3

_Static_assert(sizeof(struct kvm_regs) == 144 && sizeof(struct kvm_sregs) == 312 &&
		       sizeof(struct kvm_xcrs) == 392 && sizeof(struct kvm_debugregs) == 128 &&
		       sizeof(struct kvm_lapic_state) == 1024 && sizeof(struct kvm_vcpu_events) == 64 &&
		       sizeof(struct kvm_ioapic_state) == 216,
	       "these are stored as they are");

/* If `out` is set, the walk encodes and changes no field. Otherwise it decodes from `in`. */
struct codec {
	struct buf *out;
	struct reader in;
};

/*
 * A decoded number that is out of bounds sets in.bad and reads as `min`, so that the walk can safely go on.
 */
static uint64_t code_number(struct codec *codec, uint64_t value, uint64_t min, uint64_t max)
{
	if (codec->out) {
		buf_put_varint(codec->out, value);
		return value;
	}
	value = read_varint(&codec->in);
	codec->in.bad |= value < min || value > max;
	return codec->in.bad ? min : value;
}

static void code_bytes(struct codec *codec, void *data, size_t len)
{
	if (codec->out)
		buf_put(codec->out, data, len);
	else
		read_bytes(&codec->in, data, len);
}

/* The API shows ids in JSON, so decoding replaces any character that is not printable ASCII. */
static void code_id(struct codec *codec, char id[VM_ID_BYTES])
{
	if (codec->out) {
		buf_put_str(codec->out, id);
		return;
	}
	read_str(&codec->in, id, VM_ID_BYTES);
	for (char *c = id; *c; c++)
		*c = isprint((unsigned char)*c) ? *c : '_';
}

#define BOUNDED(field, min, max)                                                   \
	do {                                                                       \
		uint64_t value_ = code_number(codec, (uint64_t)(field), min, max); \
		if (!codec->out)                                                   \
			(field) = (__typeof__(field))value_;                       \
	} while (0)
#define NUMBER(field) BOUNDED(field, 0, (__typeof__(field))UINT64_MAX)
#define BYTES(field) code_bytes(codec, &(field), sizeof(field))

static void code_spec(struct codec *codec, struct vm_spec *spec)
{
	BOUNDED(spec->cpu_count, 1, VM_CPUS_MAX);
	BOUNDED(spec->memory_bytes, MIB, VM_MEMORY_MAX);
	BOUNDED(spec->disk_count, 0, VM_DISKS_MAX);
	for (unsigned i = 0; i < spec->disk_count; i++) {
		code_id(codec, spec->disks[i].id);
		NUMBER(spec->disks[i].is_root);
	}
	BOUNDED(spec->nic_count, 0, VM_NICS_MAX);
	for (unsigned i = 0; i < spec->nic_count; i++)
		code_id(codec, spec->nics[i].id);
	NUMBER(spec->has_vsock);
	NUMBER(spec->has_balloon);
	BOUNDED(spec->balloon.target_bytes, 0, spec->memory_bytes);
	NUMBER(spec->balloon.deflate_on_oom);
	NUMBER(spec->balloon.free_page_reporting);
	codec->in.bad |= spec->memory_bytes % MIB != 0;
}

static void code_cpu(struct codec *codec, struct cpu_state *cpu)
{
	NUMBER(cpu->tsc_khz);
	BOUNDED(cpu->leaves.count, 0, CPU_LEAVES_MAX);
	for (uint32_t i = 0; i < cpu->leaves.count; i++) {
		struct kvm_cpuid_entry2 *leaf = &cpu->leaves.each[i];

		NUMBER(leaf->function);
		NUMBER(leaf->index);
		NUMBER(leaf->flags);
		NUMBER(leaf->eax);
		NUMBER(leaf->ebx);
		NUMBER(leaf->ecx);
		NUMBER(leaf->edx);
	}
	NUMBER(cpu->registers.mode.mp_state);
	BYTES(cpu->registers.general);
	BYTES(cpu->registers.system);
	BYTES(cpu->registers.xsave);
	BYTES(cpu->registers.extended);
	BYTES(cpu->registers.debug);
	BYTES(cpu->registers.apic);
	BYTES(cpu->registers.events);
	BOUNDED(cpu->msrs.count, 0, CPU_MSRS_MAX);
	for (uint32_t i = 0; i < cpu->msrs.count; i++) {
		NUMBER(cpu->msrs.each[i].index);
		NUMBER(cpu->msrs.each[i].data);
	}
}

static void code_uart(struct codec *codec, struct uart_state *uart)
{
	NUMBER(uart->interrupt_enable);
	NUMBER(uart->line_control);
	NUMBER(uart->modem_control);
	NUMBER(uart->scratch);
	NUMBER(uart->divisor[0]);
	NUMBER(uart->divisor[1]);
	NUMBER(uart->fifo_enabled);
	NUMBER(uart->transmit_interrupt);
}

static void code_device(struct codec *codec, struct virtio_saved *device)
{
	NUMBER(device->id);
	NUMBER(device->features);
	NUMBER(device->started);
	NUMBER(device->state.status);
	NUMBER(device->state.device_select);
	NUMBER(device->state.driver_select);
	NUMBER(device->state.queue_select);
	NUMBER(device->state.driver_features);
	NUMBER(device->state.config_generation);
	NUMBER(device->state.config_changed);
	BYTES(device->config);
	BOUNDED(device->queue_count, 1, VIRTIO_QUEUES_MAX);
	for (struct devq_state *queue = device->queues; queue < device->queues + device->queue_count;
	     queue++) {
		NUMBER(queue->size);
		NUMBER(queue->ready);
		NUMBER(queue->desc_addr);
		NUMBER(queue->avail_addr);
		NUMBER(queue->used_addr);
		NUMBER(queue->next_avail);
		NUMBER(queue->next_used);
	}
	/*
	 * A started device needs DRIVER_OK, as only that bit keeps the guest from changing the checked
	 * queues.
	 */
	codec->in.bad |= device->started && !(device->state.status & VIRTIO_CONFIG_S_DRIVER_OK);
}

/* The set is stored as alternating lengths of gaps and of runs, up to the last page. */
static void code_stored(struct codec *codec, const struct pageset *stored)
{
	for (uint64_t page = 0, end = stored->page_count; page < end && !codec->in.bad;) {
		struct page_run run =
			codec->out ? pageset_run(stored, page, end, end) : (struct page_run){ page, 0 };

		run.first = page + code_number(codec, run.first - page, 0, end - page);
		run.count = code_number(codec, run.count, run.first < end, end - run.first);
		if (!codec->out)
			pageset_add(stored, run);
		page = run.first + run.count;
	}
}

static void code_machine(struct codec *codec, struct saved_machine *saved)
{
	const struct vm_spec *spec = &saved->spec;

	code_spec(codec, &saved->spec);
	if (codec->in.bad)
		return;
	if (!codec->out) {
		saved->cpus = mem_zalloc(spec->cpu_count, sizeof(*saved->cpus));
		saved->stored = pageset_new(spec->memory_bytes / GUEST_PAGE_BYTES);
		saved->device_count =
			spec->disk_count + spec->nic_count + spec->has_vsock + spec->has_balloon;
	}
	for (unsigned i = 0; i < spec->cpu_count; i++)
		code_cpu(codec, &saved->cpus[i]);
	NUMBER(saved->board.clock_ns);
	BYTES(saved->board.ioapic);
	code_uart(codec, &saved->uart);
	for (unsigned i = 0; i < saved->device_count; i++)
		code_device(codec, &saved->devices[i]);
	code_stored(codec, &saved->stored);
}

/* The list of stored pages takes at most a byte for each page, and the rest of the state under 2 MiB. */
uint64_t saved_pages_offset(uint64_t memory_bytes)
{
	return 2 * MIB + div_round_up(memory_bytes / GUEST_PAGE_BYTES, MIB) * MIB;
}

void saved_encode(const struct saved_machine *saved, struct buf *out)
{
	AUTO_BUF struct buf body = { 0 };

	code_machine(&(struct codec){ .out = &body }, (struct saved_machine *)saved);
	buf_put(out, MAGIC, strlen(MAGIC));
	buf_put_u32(out, (uint32_t)body.len);
	buf_put(out, body.data, body.len);
}

static int refuse_damage(struct err *err)
{
	return err_set(err, -EBADMSG, "its saved state is damaged");
}

int saved_measure(const void *header, size_t *len, struct err *err)
{
	struct reader in = reader_of(header, SAVED_HEADER_BYTES);
	const uint8_t *magic = read_span(&in, strlen(MAGIC));

	if (memcmp(magic, MAGIC, VERSION_AT) != 0 || !isalnum(magic[VERSION_AT]))
		return err_set(err, -EBADMSG, "its memory part holds no state that blkvm saved");
	if (magic[VERSION_AT] != MAGIC[VERSION_AT])
		return err_set(err, -EPROTONOSUPPORT,
			       "it has the newer format %.4s, and this blkvm reads only " MAGIC
			       "; upgrade blkvm",
			       (const char *)magic);
	*len = SAVED_HEADER_BYTES + (size_t)read_u32(&in);
	return *len > saved_pages_offset(VM_MEMORY_MAX) ? refuse_damage(err) : 0;
}

int saved_decode(const void *data, size_t len, struct saved_machine **out, struct err *err)
{
	struct saved_machine *saved;
	struct codec codec = { 0 };
	size_t whole = 0;
	int rc = len < SAVED_HEADER_BYTES ? refuse_damage(err) : saved_measure(data, &whole, err);

	if (rc < 0)
		return rc;
	if (whole > len)
		return refuse_damage(err);
	saved = NEW(struct saved_machine);
	codec.in = reader_of((const uint8_t *)data + SAVED_HEADER_BYTES, whole - SAVED_HEADER_BYTES);
	code_machine(&codec, saved);
	if (codec.in.bad || codec.in.left) {
		saved_free(saved);
		return refuse_damage(err);
	}
	*out = saved;
	return 0;
}

void saved_free(struct saved_machine *saved)
{
	if (!saved)
		return;
	pageset_free(&saved->stored);
	free(saved->cpus);
	free(saved);
}
