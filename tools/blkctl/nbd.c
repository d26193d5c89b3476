#include "tools/blkctl/run.h"

int run_nbd(struct cli *cli)
{
	return err_set(&cli->err, -ENOSYS, "this command is not built");
}
