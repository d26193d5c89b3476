/* The options of Firecracker that its SDK and the SDK's users pass to `blkvm --api-sock`. */
#pragma once

#include "vmm-shim/api/reports.h"
#include "vmm-shim/cli/args.h"

struct firecracker_options {
	struct logger_choice logger;
	const char *metrics_path, *seccomp_level, *seccomp_filter;
	bool show_level, show_log_origin, no_seccomp;
};

/* clang-format off */
#define FIRECRACKER_ARGS(options) \
	{ "log-path", "FILE", "log to this file or FIFO, not to stderr", .text = &(options).logger.path }, \
	{ "level", "LEVEL", "Off, Error, Warning, Info, Debug or Trace (Info)", \
	  .text = &(options).logger.level }, \
	{ "show-level", NULL, "has no effect: log lines always show their level", \
	  .flag = &(options).show_level }, \
	{ "show-log-origin", NULL, "has no effect", .flag = &(options).show_log_origin }, \
	{ "metrics-path", "FILE", "is opened, but no metrics are written", \
	  .text = &(options).metrics_path }, \
	{ "no-seccomp", NULL, "has no effect: the filter stays on", .flag = &(options).no_seccomp }, \
	{ "seccomp-level", "N", "has no effect: the filter stays on", .text = &(options).seccomp_level }, \
	{ "seccomp-filter", "FILE", "is refused: blkvm has its own filter", \
	  .text = &(options).seccomp_filter }
/* clang-format on */

/* Applies the options, and warns of those with no effect. One that cannot be applied exits as wrong usage. */
void firecracker_options_apply(const struct firecracker_options *options, const struct usage *usage);
