/* The checksums that go with a PUT, in base64 as their headers want them. For any thread. */
#pragma once

#include "base/util.h"

enum {
	CHECKSUM_TEXT_SIZE = 25 /* an MD5 in base64, and a NUL */
};

void checksum_crc32(char out[CHECKSUM_TEXT_SIZE], const void *data, size_t len);
/* Gives an empty string where OpenSSL forbids MD5, as in FIPS mode. */
void checksum_md5(char out[CHECKSUM_TEXT_SIZE], const void *data, size_t len);
