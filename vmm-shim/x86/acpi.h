/*
 * The ACPI tables of a hardware-reduced machine: its CPUs, serial port, virtio devices, power-off and
 * reset. Debian's kernels find virtio-mmio devices in no other way.
 */
#pragma once

#include "vmm-shim/kvm/ram.h"

/* Writes them at ACPI_ADDR. */
void acpi_install(const struct ram *ram, unsigned cpu_count, unsigned virtio_count);
