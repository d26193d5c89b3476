/* Extends a disk's last partition, in a GPT or an MBR. */
#pragma once

#include "vmm-shim/agent/drive.h"

/*
 * Extends a partition to the end of the disk, and returns its new place in *out. It changes nothing if
 * another partition lies after it. A power cut leaves a valid table.
 */
int partition_extend(const struct drive *disk, unsigned number, struct partition *out, struct err *err);
