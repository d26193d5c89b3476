/* The guest's hardware layout: its physical addresses, I/O ports and interrupt lines. */
#pragma once

#include "base/util.h"

#define GUEST_PAGE_BYTES UINT64_C(4096)

#define BOOT_MODE_ADDR UINT64_C(0x472) /* Linux records here whether a restart is warm */
#define GDT_ADDR UINT64_C(0x500)
#define BOOT_PARAMS_ADDR UINT64_C(0x7000)
#define BOOT_STACK_ADDR UINT64_C(0x8ff0)
#define PAGE_TABLES_ADDR UINT64_C(0x9000)
#define CMDLINE_ADDR UINT64_C(0x20000)
#define BASE_RAM_END UINT64_C(0x9fc00)
#define ACPI_ADDR UINT64_C(0xe0000)
#define EXTENDED_RAM_ADDR MIB

/* Memory beyond the first 3 GiB continues at 4 GiB, which leaves a gap for the devices. */
#define LOW_RAM_MAX (3 * GIB)
#define HIGH_RAM_ADDR (4 * GIB)
#define VIRTIO_ADDR UINT64_C(0xd0000000) /* a page for each device */
#define IOAPIC_ADDR UINT32_C(0xfec00000)
#define LAPIC_ADDR UINT32_C(0xfee00000)
#define TSS_ADDR UINT64_C(0xfffbd000)

enum {
	BOOT_MODE_WARM = 0x1234,

	PORT_KEYBOARD = 0x64,
	KEYBOARD_RESET = 0xfe,
	PORT_SERIAL = 0x3f8,
	SERIAL_PORTS = 8,
	PORT_SLEEP = 0x600,
	SLEEP_TYPE_OFF = 5,
	SLEEP_POWER_OFF = SLEEP_TYPE_OFF << 2 | 1 << 5,
	PORT_RESET = 0x601,
	RESET_VALUE = 1,

	GSI_SERIAL = 4,
	GSI_VIRTIO = 5, /* the first of one line for each device */
	GSI_COUNT = 24,
	VIRTIO_SLOTS = GSI_COUNT - GSI_VIRTIO,
};

static inline uint64_t virtio_slot_addr(unsigned slot)
{
	return VIRTIO_ADDR + slot * GUEST_PAGE_BYTES;
}
