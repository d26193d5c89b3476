/*
 * What a tenant may name, and what it is shown. Every name in a request passes access_check, whether it is in
 * the path (routes.c) or in a field (fields.c), and every reply passes access_hide. In all of these functions
 * a NULL tenant is the operator, who may do everything. Any thread may call them.
 */
#pragma once

#include <jansson.h>

#include "blkd/tenant/tenants.h"

/* What a tenant may do with a route, or with a field that holds a name. */
enum tenant_access {
	TENANT_NEVER,  /* it is the operator's alone; so is a route that declares nothing */
	TENANT_OWNS,   /* the name must be the tenant's own */
	TENANT_READS,  /* the name may also be a shared one */
	TENANT_SCOPED, /* the path names no volume, and the handler keeps to what the tenant may see */
};

/* Fails with -EKEYREVOKED. It looks only at the text of the name, and so cannot tell whether that exists. */
int access_check(const struct tenant *tenant, const char *volume, enum tenant_access access, struct err *err);
/* The same for the path at which a disk's socket is to be made. */
int access_check_socket(const struct tenant *tenant, const char *path, struct err *err);

/* Takes out whatever a reply says of names, keys and objects that are not the tenant's to see. */
void access_hide(const struct tenant *tenant, uint64_t key_id, json_t *reply);
/* Takes the keys of the store's objects out of an error's message. The caller frees the result. */
char *access_hide_objects(const struct tenant *tenant, const char *text);
