#include "tools/blkctl/run.h"

int run_ls(struct cli *cli)
{
	return err_set(&cli->err, -ENOSYS, "this command is not built");
}

int run_cat(struct cli *cli)
{
	return err_set(&cli->err, -ENOSYS, "this command is not built");
}

int run_cp(struct cli *cli)
{
	return err_set(&cli->err, -ENOSYS, "this command is not built");
}

int run_diff_files(struct cli *cli)
{
	return err_set(&cli->err, -ENOSYS, "this command is not built");
}
