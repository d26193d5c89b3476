/* A guard says all by its key, so a listing is the only way in which it is read. */
#include "blkd/schema/guard.h"

#include <endian.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define KEY_FORMAT GUARDS_PREFIX "%s.%016" PRIx64

int guard_put(struct bucket *bucket, const char *name, uint64_t number, struct err *err)
{
	AUTO_FREE char *key = str_format(KEY_FORMAT, name, number);

	return bucket_call(bucket, &(struct store_request){ STORE_PUT, key, .data = "" }, BUCKET_DEMAND, NULL,
			   err);
}

int guard_delete(struct bucket *bucket, const char *name, uint64_t number, struct err *err)
{
	AUTO_FREE char *key = str_format(KEY_FORMAT, name, number);

	return object_delete(bucket, key, err);
}

bool guard_key_parse(const char *key, char name[NAME_SIZE], uint64_t *number)
{
	const char *start = key + strlen(GUARDS_PREFIX), *dot = strrchr(key, '.');
	uint64_t bytes;

	if (!str_starts(key, GUARDS_PREFIX) || !dot || dot - start > NAME_LEN_MAX ||
	    strlen(dot + 1) != 2 * sizeof(bytes) || !hex_decode(&bytes, sizeof(bytes), dot + 1))
		return false;
	snprintf(name, NAME_SIZE, "%.*s", (int)(dot - start), start);
	*number = be64toh(bytes);
	return true;
}
