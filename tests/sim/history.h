#pragma once

#include <stdint.h>

/* Runs one history in this process, which is of no use afterwards. Returns its digest, or exits. */
uint64_t history_run(uint64_t seed);
