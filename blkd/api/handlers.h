/* The handlers that routes.c calls, grouped by file. request.h says how a handler works. */
#pragma once

#include "blkd/api/request.h"

/* volumes.c */
int handle_list(struct api_request *request);
int handle_info(struct api_request *request);
int handle_create(struct api_request *request);
int handle_configure(struct api_request *request);
int handle_resize(struct api_request *request);
int handle_checkpoint(struct api_request *request);
int handle_remove(struct api_request *request);
int handle_remove_many(struct api_request *request);

/* remove_labelled.c */
int handle_remove_labelled(struct api_request *request);

/* attachments.c */
int handle_attach(struct api_request *request);
int handle_detach(struct api_request *request);
int handle_handover(struct api_request *request);

/* lineage.c */
int handle_snapshot(struct api_request *request);
int handle_snapshot_many(struct api_request *request);
int handle_rollback(struct api_request *request);
int handle_fork(struct api_request *request);

/* series.c */
int handle_series_status(struct api_request *request);
int handle_series_claim(struct api_request *request);
int handle_series_set_state(struct api_request *request);

/* sandboxes.c */
int handle_sandbox_reserve(struct api_request *request);
int handle_sandbox_take(struct api_request *request);
int handle_sandbox_fork(struct api_request *request);
int handle_hot(struct api_request *request);
int handle_hot_add(struct api_request *request);

/* inspect.c */
int handle_tree(struct api_request *request);
int handle_extents(struct api_request *request);
int handle_diff(struct api_request *request);
int handle_verify(struct api_request *request);

/* usage.c and space.c */
int handle_usage(struct api_request *request);
int handle_pack(struct api_request *request);

/* import.c, image.c and instants.c */
int handle_import(struct api_request *request);
int handle_export(struct api_request *request);
int handle_instant_open(struct api_request *request);
int handle_instant_close(struct api_request *request);

/* status.c and metrics.c */
int api_node_status(struct api_request *request, struct node_status *out);
int handle_status(struct api_request *request);
int handle_health(struct api_request *request);
int handle_events(struct api_request *request);
int handle_rejoin(struct api_request *request);
int handle_metrics(struct api_request *request);

/* fleet.c */
int handle_warm(struct api_request *request);
int handle_evict(struct api_request *request);
int handle_residency(struct api_request *request);
int handle_peer(struct api_request *request);

/* maintenance.c */
int handle_gc(struct api_request *request);
int handle_drain(struct api_request *request);
int handle_retire(struct api_request *request);

/* nodes.c and recover.c */
int handle_nodes(struct api_request *request);
int handle_cordon(struct api_request *request);
int handle_uncordon(struct api_request *request);
int handle_recover(struct api_request *request);

/* copy.c */
int handle_copy(struct api_request *request);

/* jobs.c. api_start_job replaces *request, as described at api_dispatch. */
int api_start_job(struct api_request **request);
int handle_jobs(struct api_request *request);
int handle_job(struct api_request *request);
int handle_job_cancel(struct api_request *request);
