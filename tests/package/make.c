/* Runs make in the checkout, in a clean environment. */
#include "tests/package/make.h"

#include "tests/rig/rig.h"

struct process_spec make_command(const char *const *arguments, const char *const *env)
{
	return (struct process_spec){
		.argv = list_join(LIST("make", "-s"), arguments),
		.env = list_join(
			LIST("MAKEFLAGS", "MAKELEVEL", "VARIANT", "WERROR", "CPPFLAGS", "CFLAGS", "LDFLAGS"),
			env),
	};
}

void run_make(const char *const *arguments)
{
	struct process *process = process_start(make_command(arguments, NULL));

	if (process_wait_long(process) != 0)
		rig_fail("make exited with %d", process->status);
}
