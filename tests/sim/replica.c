#include "tests/sim/replica.h"

void replica_run(void)
{
}

void replica_check(struct host *host)
{
	(void)host;
}
