/* The fields that the routes about a series' writer share with those that take its snapshots. */
#pragma once

#include "blkd/api/fields.h"
#include "blkd/ops/series.h"

/* Reads `writer` and `if_latest`. */
void field_series_terms(struct fields *body, struct series_terms *terms);
/* Reads `state` and `to`, as a snapshot may set them. */
void field_series_state(struct fields *body, struct series_terms *terms);
