/*
 * Builds the ACPI tables of a hardware-reduced machine: its CPUs, serial port, virtio devices, power-off and
 * reset. Debian's kernels have no other way to find virtio-mmio devices.
 */
#pragma once

#include "vmm-shim/kvm/ram.h"

/* Writes the tables to guest memory at ACPI_ADDR. */
void acpi_install(const struct ram *ram, unsigned cpu_count, unsigned virtio_count);
