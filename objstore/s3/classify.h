/*
 * Classifies an S3 response as one of the results of store.h. A "fault" is the error document of a response
 * that is not a success. These functions keep no state.
 */
#pragma once

#include "objstore/s3/http.h"
#include "objstore/s3/settings.h"
#include "objstore/s3/xml.h"

/* Checks a response with a 2xx status strictly, and moves its content into reply. */
int classify_success(const struct s3_settings *settings, const struct store_request *request,
		     struct http_exchange *exchange, struct store_reply *reply);
/* Classifies a response with any other status, and puts the cause and a remedy in err. */
int classify_fault(const struct s3_settings *settings, const struct store_request *request, long status,
		   const struct s3_fault *fault, struct err *err);

/*
 * Parses the fault. Its message is dropped if it quotes the token that was sent, since messages are logged.
 */
void fault_read(const struct http_exchange *exchange, const char *token, struct s3_fault *out);
/* Adds the status and the server's own words to err's text. Returns err's code. */
int fault_append(long status, const struct s3_fault *fault, struct err *err);

bool fault_is_transient(long status, const struct s3_fault *fault);
bool fault_is_throttling(long status, const struct s3_fault *fault);
bool fault_blames_crc(long status, const struct s3_fault *fault);
bool fault_blames_clock(const struct s3_fault *fault);
bool fault_blames_keys(const struct s3_fault *fault);
bool fault_blames_region(long status, const struct s3_fault *fault);
