/* The XML replies of S3 and STS. Pure functions of untrusted input, for any thread. */
#pragma once

#include "objstore/s3/credentials.h"
#include "objstore/store.h"

/* An error document. Fields that the reply lacks are empty. */
struct s3_fault {
	char code[64];
	char message[400];
	char region[64];
};

void xml_read_fault(const struct buf *body, struct s3_fault *out);
/* Adds a page's keys to reply, with prefix removed, and sets the token. A damaged page gives -EAGAIN. */
int xml_read_listing(const struct buf *body, const char *prefix, struct store_reply *reply);
/* Parses the reply to AssumeRole or AssumeRoleWithWebIdentity. */
int xml_read_credentials(const struct buf *body, struct credentials *out, struct err *err);
