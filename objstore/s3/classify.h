/* What a reply from S3 means, in the terms of store.h. */
#pragma once

#include "objstore/s3/http.h"
#include "objstore/s3/settings.h"
#include "objstore/s3/xml.h"

/* For a status of 2xx. Checks it strictly, and moves the result into reply. */
int classify_success(const struct s3_settings *settings, const struct store_request *request,
		     struct http_exchange *exchange, struct store_reply *reply);
/* For any other. */
int classify_fault(const struct s3_settings *settings, const struct store_request *request, long status,
		   const struct s3_fault *fault, struct err *err);

/* Drops a message that quotes the token which was sent, as messages go into logs. */
void fault_read(const struct http_exchange *exchange, const char *token, struct s3_fault *out);
/* Adds the status and the server's own words to err's text. Returns err's code. */
int fault_append(long status, const struct s3_fault *fault, struct err *err);

bool fault_is_transient(long status, const struct s3_fault *fault);
bool fault_is_throttling(long status, const struct s3_fault *fault);
bool fault_blames_crc(long status, const struct s3_fault *fault);
bool fault_blames_clock(const struct s3_fault *fault);
bool fault_blames_keys(const struct s3_fault *fault);
bool fault_blames_region(long status, const struct s3_fault *fault);
