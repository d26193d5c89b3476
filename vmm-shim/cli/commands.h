/* blkvm's commands. Each takes an argv that starts with its own name, and returns the exit status. */
#pragma once

int command_run_machine(int argc, char **argv);
int command_await_api(int argc, char **argv);
int command_exec(int argc, char **argv);
int command_copy(int argc, char **argv);
int command_stop(int argc, char **argv);
int command_list(int argc, char **argv);
int command_freeze(int argc, char **argv);
int command_thaw(int argc, char **argv);
int command_snapshot(int argc, char **argv);
int command_restore(int argc, char **argv);
int command_resume(int argc, char **argv);
int command_migrate(int argc, char **argv);
int command_pool(int argc, char **argv);
int command_claim(int argc, char **argv);
int command_setup(int argc, char **argv);

/* Returns the folder where `blkvm setup` puts the default kernel and initramfs. The caller frees it. */
char *default_guest_dir(void);
