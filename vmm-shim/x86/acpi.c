/* Encodes the tables and their AML byte by byte. Section numbers refer to ACPI 6.4. */
#include "vmm-shim/x86/acpi.h"

#include <string.h>

#include "base/check.h"
#include "base/wire.h"
#include "vmm-shim/kvm/layout.h"

enum {
	AML_BYTE = 0x0a,
	AML_STRING = 0x0d,
	AML_NAME = 0x08,
	AML_SCOPE = 0x10,
	AML_BUFFER = 0x11,
	AML_PACKAGE = 0x12,
	AML_EXTENDED = 0x5b,
	AML_DEVICE = 0x82,

	RESOURCE_IO = 0x47,
	RESOURCE_END = 0x79,
	RESOURCE_MEMORY32 = 0x86,
	RESOURCE_INTERRUPT = 0x89,

	HEADER_BYTES = 36,
	RSDP_BYTES = 36,
};

static const char OEM_ID[] = "BLKVM ";

static void put_text(struct buf *out, const char *text)
{
	buf_put(out, text, strlen(text));
}

static void pad_to(struct buf *out, size_t len)
{
	while (out->len < len)
		buf_put_u8(out, 0);
}

/* Opens a term whose length follows its opcode (20.2.4), always in the two-byte form. */
static size_t aml_open(struct buf *out, uint8_t opcode)
{
	buf_put_u8(out, opcode);
	buf_put_u16(out, 0);
	return out->len - 2;
}

static void aml_close(struct buf *out, size_t opened)
{
	size_t len = out->len - opened;

	ASSERT(len < 4096);
	out->data[opened] = (uint8_t)(0x40 | (len & 0xf));
	out->data[opened + 1] = (uint8_t)(len >> 4);
}

static void aml_name(struct buf *out, const char *name)
{
	buf_put_u8(out, AML_NAME);
	put_text(out, name);
}

static void aml_byte(struct buf *out, size_t value)
{
	buf_put_u8(out, AML_BYTE);
	buf_put_u8(out, (uint8_t)value);
}

/*
 * Adds an edge-triggered, active-high interrupt (6.4.3.6) to `resources`, and emits a device that has them.
 */
static void aml_device(struct buf *out, const char *hardware_id, unsigned gsi, struct buf *resources)
{
	size_t device, buffer;

	buf_put_u8(resources, RESOURCE_INTERRUPT);
	buf_put_u16(resources, 6);
	buf_put_u8(resources, 0x3);
	buf_put_u8(resources, 1);
	buf_put_u32(resources, gsi);
	buf_put_u16(resources, RESOURCE_END);

	buf_put_u8(out, AML_EXTENDED);
	device = aml_open(out, AML_DEVICE);
	buf_printf(out, "D%03u", gsi);
	aml_name(out, "_HID");
	buf_put_u8(out, AML_STRING);
	buf_put(out, hardware_id, strlen(hardware_id) + 1);
	aml_name(out, "_UID");
	aml_byte(out, gsi);
	aml_name(out, "_CCA");
	aml_byte(out, 1);
	aml_name(out, "_CRS");
	buffer = aml_open(out, AML_BUFFER);
	aml_byte(out, resources->len);
	buf_put(out, resources->data, resources->len);
	aml_close(out, buffer);
	aml_close(out, device);
}

static void aml_serial(struct buf *out)
{
	AUTO_BUF struct buf resources = { 0 };

	buf_put_u8(&resources, RESOURCE_IO);
	buf_put_u8(&resources, 1); /* decodes 16 bits */
	buf_put_u16(&resources, PORT_SERIAL);
	buf_put_u16(&resources, PORT_SERIAL);
	buf_put_u8(&resources, 1); /* alignment */
	buf_put_u8(&resources, SERIAL_PORTS);
	aml_device(out, "PNP0501", GSI_SERIAL, &resources);
}

static void aml_virtio(struct buf *out, unsigned slot)
{
	AUTO_BUF struct buf resources = { 0 };

	buf_put_u8(&resources, RESOURCE_MEMORY32);
	buf_put_u16(&resources, 9);
	buf_put_u8(&resources, 1); /* writable */
	buf_put_u32(&resources, (uint32_t)virtio_slot_addr(slot));
	buf_put_u32(&resources, GUEST_PAGE_BYTES);
	aml_device(out, "LNRO0005", GSI_VIRTIO + slot, &resources);
}

static uint8_t checksum(const uint8_t *data, size_t len)
{
	uint8_t sum = 0;

	for (size_t i = 0; i < len; i++)
		sum -= data[i];
	return sum;
}

static void table_open(struct buf *table, const char *signature, uint8_t revision)
{
	put_text(table, signature);
	buf_put_u32(table, 0);
	buf_put_u16(table, revision);
	put_text(table, OEM_ID);
	put_text(table, "BLKVM   ");
	pad_to(table, HEADER_BYTES);
}

/* Fills in the table's length and checksum, and appends it to the area. Returns its guest address. */
static uint64_t table_close(struct buf *area, struct buf *table)
{
	uint32_t len = (uint32_t)table->len;

	memcpy(table->data + 4, &len, sizeof(len));
	table->data[9] = checksum(table->data, len);
	pad_to(area, roundup(area->len, (size_t)16));
	buf_put(area, table->data, len);
	return ACPI_ADDR + area->len - len;
}

static uint64_t add_dsdt(struct buf *area, unsigned virtio_count)
{
	AUTO_BUF struct buf table = { 0 };
	size_t opened;

	table_open(&table, "DSDT", 2);
	opened = aml_open(&table, AML_SCOPE);
	put_text(&table, "\\_SB_");
	aml_serial(&table);
	for (unsigned slot = 0; slot < virtio_count; slot++)
		aml_virtio(&table, slot);
	aml_close(&table, opened);

	aml_name(&table, "_S5_");
	opened = aml_open(&table, AML_PACKAGE);
	buf_put_u8(&table, 2);
	aml_byte(&table, SLEEP_TYPE_OFF);
	aml_byte(&table, 0);
	aml_close(&table, opened);
	return table_close(area, &table);
}

/* A generic address (5.2.3.2) of one byte in port space. */
static void put_port(struct buf *table, uint16_t port)
{
	buf_put(table, (uint8_t[]){ 1, 8, 0, 1 }, 4);
	buf_put_u64(table, port);
}

/* The fixed description table (5.2.9). */
static uint64_t add_fadt(struct buf *area, uint64_t dsdt_addr)
{
	enum {
		BOOT_FLAGS_AT = 109,
		NO_VGA = 1 << 2,
		NO_CMOS_CLOCK = 1 << 5,
		FLAGS_AT = 112,
		NO_FIXED_BUTTONS = 1 << 4 | 1 << 5,
		HAS_RESET = 1 << 10,
		HARDWARE_REDUCED = 1 << 20,
		DSDT_AT = 140,
		SLEEP_CONTROL_AT = 244,
		FADT_BYTES = 276,
	};
	AUTO_BUF struct buf table = { 0 };

	table_open(&table, "FACP", 6);
	pad_to(&table, BOOT_FLAGS_AT);
	buf_put_u16(&table, NO_VGA | NO_CMOS_CLOCK);
	pad_to(&table, FLAGS_AT);
	buf_put_u32(&table, NO_FIXED_BUTTONS | HAS_RESET | HARDWARE_REDUCED);
	put_port(&table, PORT_RESET);
	buf_put_u8(&table, RESET_VALUE);
	pad_to(&table, DSDT_AT);
	buf_put_u64(&table, dsdt_addr);
	pad_to(&table, SLEEP_CONTROL_AT);
	put_port(&table, PORT_SLEEP);
	put_port(&table, PORT_SLEEP); /* the status register */
	pad_to(&table, FADT_BYTES);
	return table_close(area, &table);
}

/* The table of interrupt controllers (5.2.12). */
static uint64_t add_madt(struct buf *area, unsigned cpu_count)
{
	enum {
		LOCAL_APIC = 0,
		IO_APIC = 1,
		ENABLED = 1
	};
	AUTO_BUF struct buf table = { 0 };

	table_open(&table, "APIC", 5);
	buf_put_u32(&table, LAPIC_ADDR);
	buf_put_u32(&table, 0);
	buf_put(&table, (uint8_t[]){ IO_APIC, 12, 0, 0 }, 4);
	buf_put_u32(&table, IOAPIC_ADDR);
	buf_put_u32(&table, 0); /* the first interrupt line of the I/O APIC */
	for (unsigned cpu = 0; cpu < cpu_count; cpu++) {
		buf_put(&table, (uint8_t[]){ LOCAL_APIC, 8, (uint8_t)cpu, (uint8_t)cpu }, 4);
		buf_put_u32(&table, ENABLED);
	}
	return table_close(area, &table);
}

/* The root pointer (5.2.5.3). */
static void fill_rsdp(struct buf *area, uint64_t xsdt_addr)
{
	AUTO_BUF struct buf rsdp = { 0 };

	put_text(&rsdp, "RSD PTR ");
	buf_put_u8(&rsdp, 0);
	put_text(&rsdp, OEM_ID);
	buf_put_u8(&rsdp, 2);
	buf_put_u32(&rsdp, 0);
	rsdp.data[8] = checksum(rsdp.data, rsdp.len);
	buf_put_u32(&rsdp, RSDP_BYTES);
	buf_put_u64(&rsdp, xsdt_addr);
	buf_put_u32(&rsdp, checksum(rsdp.data, rsdp.len));
	memcpy(area->data, rsdp.data, RSDP_BYTES);
}

void acpi_install(const struct ram *ram, unsigned cpu_count, unsigned virtio_count)
{
	AUTO_BUF struct buf area = { 0 };
	AUTO_BUF struct buf xsdt = { 0 };

	pad_to(&area, RSDP_BYTES);
	table_open(&xsdt, "XSDT", 1);
	buf_put_u64(&xsdt, add_fadt(&area, add_dsdt(&area, virtio_count)));
	buf_put_u64(&xsdt, add_madt(&area, cpu_count));
	fill_rsdp(&area, table_close(&area, &xsdt));
	memcpy(ram_at(ram, ACPI_ADDR, area.len), area.data, area.len);
}
