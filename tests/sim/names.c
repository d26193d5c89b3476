#include "tests/sim/names.h"

void names_run(void)
{
}

void names_check(struct host *host)
{
	(void)host;
}
