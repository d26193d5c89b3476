/* Finds out who has sent a request: the operator, a holder of the read-only token, or a tenant. */
#pragma once

#include <microhttpd.h>

#include "blkd/api/request.h"

/* Call it for each request, so that a kept connection does not outlast its token or its tenant. */
int sender_identify(const struct api_listener *listener, struct MHD_Connection *connection,
		    struct api_request *request);
/* After api_route: refuses what the read-only token does not allow. */
int sender_check_read_token(struct api_request *request);
