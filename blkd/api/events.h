/* What the rest of the API needs of the event stream, which docs/events.md describes. */
#pragma once

#include "blkd/api/request.h"

/* Chooses what sets the ids of this run of the daemon apart from all others. */
uint64_t events_new_run(struct loop *loop);
json_t *render_event_id(const struct api *api, uint64_t number);
/* Any thread may call it, and it does not wait. tenant started the job, and may be NULL. */
void events_post_job_end(struct api *api, const struct tenant *tenant, const char *id, const char *state);
