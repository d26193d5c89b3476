/*
 * The tenants that are in force; docs/tenants.md says what they may do. A tenant owns the names that begin
 * with its prefix. Any thread may call these functions.
 */
#pragma once

#include <stdatomic.h>

#include "base/mem.h"
#include "client/names.h"

enum {
	/* Generated names and those of fenced volumes keep at least 40 characters of the original. */
	PREFIX_LEN_MAX = 32,
	SHARED_PREFIXES_MAX = 16,
	TOKEN_DIGEST_BYTES = 32,
	TENANT_PATH_SIZE = 108 /* the size of sun_path */
};

/* How much a client has of what the API shares out. The file that limits a thing guards its count. */
struct api_load {
	_Atomic uint64_t drawn_bytes;
	struct connection_load {
		unsigned open, working, following;
	} connections[2]; /* on a unix socket, and over TCP */
	size_t running_jobs, ended_jobs, instants;
	uint64_t ended_job_bytes;
};

/*
 * Whether a client that has `own` of the `used` places may take another: up to half of what the others leave.
 */
static inline bool load_has_room(size_t own, size_t used, size_t max)
{
	return own + used + 2 <= max;
}

/* What a tenant keeps when its section changes, for as long as it has the same name and prefix. */
struct tenant_state {
	const struct tenant *_Atomic current; /* NULL once the tenant is removed */
	struct api_load load;
	struct quota *quota; /* for the owner thread, which makes it when it is needed */
};

struct prefix {
	char text[PREFIX_LEN_MAX + 1];
};

/* One section of the tenants file. Once it is in force it never changes, and it lasts until exit. */
struct tenant {
	char name[NAME_SIZE];
	struct prefix prefix;
	/*
	 * The prefixes that it may read, its own among them. They are sorted, and none begins with another.
	 */
	struct prefix readable[1 + SHARED_PREFIXES_MAX];
	size_t readable_count;
	uint64_t key_id;				     /* 0 for the node's */
	uint64_t max_volumes, max_size_bytes, max_snapshots; /* UINT64_MAX for no limit */

	bool has_token;
	uint8_t token_digest[TOKEN_DIGEST_BYTES];
	char socket[TENANT_PATH_SIZE]; /* or empty */
	char folder[TENANT_PATH_SIZE]; /* for its disks' sockets */
	bool shares_folder;	       /* with another tenant, or with the daemon's own sockets */
	uint32_t mode, group;	       /* of its sockets; the group is UINT32_MAX for none */

	struct tenant_state *state;
};

struct tenant_list {
	VEC(struct tenant) list; /* in order of prefix; no prefix begins with another */
};

struct tenants;

/* Makes an empty set, which lasts until exit. */
struct tenants *tenants_new(void);
/* Puts copies of these tenants in force, in place of all earlier ones. */
void tenants_replace(struct tenants *tenants, const struct tenant_list *wanted);

/* These return NULL if there is no such tenant, or if `tenants` is NULL. */
const struct tenant *tenants_find_owner(struct tenants *tenants, const char *volume);
const struct tenant *tenants_find_token(struct tenants *tenants, const char *token);
/* Whether some tenant may read the name `to`, but not the name `from`. */
bool tenants_gain_sight(struct tenants *tenants, const char *from, const char *to);
void token_digest(const char *token, uint8_t out[TOKEN_DIGEST_BYTES]);

/* Whether two sections, of different files, are of one tenant. */
bool tenant_is_same(const struct tenant *one, const struct tenant *other);

/*
 * Returns the present terms of a tenant that was let in by its token, or else by its socket. Returns NULL if
 * that way in has been closed or changed since.
 */
const struct tenant *tenant_renew(const struct tenant *tenant, bool by_token);

/* Returns the last part of the path if that lies directly in the tenant's folder, and otherwise NULL. */
const char *tenant_file_name(const struct tenant *tenant, const char *path);

/* In these two, a NULL tenant stands for the operator, who may use every name. */
bool tenant_owns(const struct tenant *tenant, const char *volume);
bool tenant_may_read(const struct tenant *tenant, const char *volume);
