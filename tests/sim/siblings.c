#include "tests/sim/siblings.h"

void siblings_run(void)
{
}

void siblings_check(struct host *host)
{
	(void)host;
}
