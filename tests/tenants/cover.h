/*
 * What test_isolation.c has to know of each operation in docs/openapi.yaml. It fails for a route that is not
 * in covered_routes, and for a parameter or a field of type string that is neither in plain_fields nor in
 * covered_fields. In these texts ' stands for ", and test_isolation.c defines the words that begin with $.
 */
#pragma once

#include <stdbool.h>

enum reach {
	FOR_OPERATOR, /* a tenant is refused, whatever it names */
	FOR_OWN,      /* the path must name the tenant's own volume */
	FOR_SHARED,   /* or else a shared one */
	FOR_ALL,      /* the path names no volume, and the reply must show nothing of the others */
};

struct covered_route {
	const char *route; /* the method and the path, as in the document */
	enum reach reach;
	const char *subject; /* what the path names, without a prefix; NULL for "disk" */
	const char *query, *body;
	long status; /* with which it answers for the tenant's own name, if that is no success */
};

/* A request by acme in which VALUE stands for the text of one field. */
struct covered_field {
	const char *route, *field;
	const char *path, *body;
	/*
	 * The answers for another's value and for one that does not exist must be the same, and have this
	 * status.
	 */
	const char *theirs, *missing;
	long status;
	const char *allowed; /* a value with which the request succeeds; or NULL */
};

/* The last entry of each is zeroed. */
extern const struct covered_route covered_routes[];
extern const struct covered_field covered_fields[];
/* The fields that hold nothing that belongs to anybody, in whatever route. */
extern const char *const plain_fields[];
