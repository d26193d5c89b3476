/* The functions that run the commands in commands.c, grouped by the file that defines them. */
#pragma once

#include "tools/blkctl/cli.h"

/* volumes.c */
int run_create(struct cli *cli);
int run_attach(struct cli *cli);
int run_detach(struct cli *cli);
int run_handover(struct cli *cli);
int run_checkpoint(struct cli *cli);
int run_resize(struct cli *cli);
int run_rm(struct cli *cli);
int run_limit(struct cli *cli);
int run_set(struct cli *cli);
/* Turns the name in --group, if there is one, into the number that the API takes. */
int resolve_group(struct cli *cli);

/* lineage.c */
int run_snapshot(struct cli *cli);
int run_fork(struct cli *cli);
int run_rollback(struct cli *cli);
int run_tree(struct cli *cli);

/* list.c */
int run_list(struct cli *cli);
int run_info(struct cli *cli);
/* Appends all the items of a listing, page by page. */
int list_fetch(struct cli *cli, const char *path, json_t *items);

/* extents.c */
int run_extents(struct cli *cli);
int run_diff(struct cli *cli);
void extents_print(const json_t *extents);

/* files.c */
int run_ls(struct cli *cli);
int run_cat(struct cli *cli);
int run_cp(struct cli *cli);
int run_diff_files(struct cli *cli);

/* cache.c */
int run_warm(struct cli *cli);
int run_evict(struct cli *cli);
int run_residency(struct cli *cli);

/* space.c */
int run_usage(struct cli *cli);
int run_pack(struct cli *cli);

/* maintenance.c */
int run_verify(struct cli *cli);
int run_gc(struct cli *cli);
int run_drain(struct cli *cli);
int run_retire(struct cli *cli);
int run_rejoin(struct cli *cli);

/* nodes.c */
int run_nodes(struct cli *cli);
int run_recover(struct cli *cli);
int run_cordon(struct cli *cli);
int run_uncordon(struct cli *cli);

/* copy.c */
int run_copy(struct cli *cli);
/* Returns the value of --to as a URL, which the caller frees; or NULL if there is none. */
char *copy_destination(const struct cli *cli);

/* Each of these is in the file of its name. */
int run_status(struct cli *cli);
int run_top(struct cli *cli);
int run_events(struct cli *cli);
int run_place(struct cli *cli);
int run_extender(struct cli *cli);
int run_import(struct cli *cli);
int run_export(struct cli *cli);
int run_nbd(struct cli *cli);
int run_completion(struct cli *cli);
