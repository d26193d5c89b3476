/* Applies Firecracker's logging options. Its seccomp options never weaken blkvm's own filter. */
#include "vmm-shim/cli/firecracker.h"

#include "base/diag.h"

void firecracker_options_apply(const struct firecracker_options *options, const struct usage *usage)
{
	struct err err;

	if (options->seccomp_filter)
		args_refuse(usage, "a filter for Firecracker does not fit blkvm, which always has its own; "
				   "leave out --seccomp-filter");
	if (reports_set_logger(&options->logger, &err) < 0 ||
	    (options->metrics_path && reports_set_metrics(options->metrics_path, &err) < 0))
		args_refuse(usage, "%s", err.text);
	/* The SDK passes one of these by default, so it does not mean that the user wants no filter. */
	if (options->no_seccomp || options->seccomp_level)
		diag_warn("%s has no effect: blkvm's seccomp filter stays on",
			  options->no_seccomp ? "--no-seccomp" : "--seccomp-level");
	if (options->show_log_origin)
		diag_warn("--show-log-origin has no effect: log lines name no source file");
}
