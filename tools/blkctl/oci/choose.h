/* Picks the image that --image names, or the only one, from those that an archive lists. */
#pragma once

#include <jansson.h>

#include "base/err.h"
#include "base/wire.h"

/* Set `wanted`, and zero the rest. */
struct choice {
	const char *wanted;		     /* or "" */
	char first_id[256], first_name[256]; /* of the first image that matched */
	bool found, is_ambiguous;
	struct buf names; /* of all, for messages */
};

void choice_free(struct choice *choice);
#define AUTO_CHOICE __attribute__((cleanup(choice_free)))

/*
 * Returns whether an image with this list of names and this id matches. Entries count as one image if they
 * have the same id, or if each is for one platform and they have the same name.
 */
bool choice_offer(struct choice *choice, const json_t *names, const char *id, bool is_for_one_platform);
/* Fails unless exactly one image has matched. */
int choice_check(const struct choice *choice, struct err *err);
