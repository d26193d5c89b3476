/*
 * One mutex guards a sorted array of the tenants in force. Requests keep pointers to tenants without counting
 * references, so none is ever freed. To bound that, a reload allocates only for the sections that changed.
 */
#include "blkd/tenant/tenants.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <pthread.h>
#include <string.h>

#include "base/check.h"

struct tenants {
	pthread_mutex_t lock;
	const struct tenant **current;
	size_t count;
	VEC(const struct tenant *) all; /* keeps those of earlier files reachable */
};

struct tenants *tenants_new(void)
{
	struct tenants *tenants = NEW(struct tenants);

	pthread_mutex_init(&tenants->lock, NULL);
	return tenants;
}

static int compare_with_prefix(const void *volume, const void *entry)
{
	const char *prefix = (*(const struct tenant *const *)entry)->prefix.text;

	return strncmp(volume, prefix, strlen(prefix));
}

const struct tenant *tenants_find_owner(struct tenants *tenants, const char *volume)
{
	const struct tenant *const *entry, *found;

	if (!tenants)
		return NULL;
	pthread_mutex_lock(&tenants->lock);
	entry = tenants->count ? bsearch(volume, tenants->current, tenants->count,
					 sizeof(const struct tenant *), compare_with_prefix)
			       : NULL;
	found = entry ? *entry : NULL;
	pthread_mutex_unlock(&tenants->lock);
	return found;
}

void token_digest(const char *token, uint8_t out[TOKEN_DIGEST_BYTES])
{
	const uint8_t *digest = SHA256((const uint8_t *)token, strlen(token), out);

	ASSERT(digest);
}

static bool has_digest(const struct tenant *tenant, const uint8_t digest[TOKEN_DIGEST_BYTES])
{
	return tenant->has_token && CRYPTO_memcmp(tenant->token_digest, digest, TOKEN_DIGEST_BYTES) == 0;
}

const struct tenant *tenants_find_token(struct tenants *tenants, const char *token)
{
	const struct tenant *found = NULL;
	uint8_t digest[TOKEN_DIGEST_BYTES];

	if (!tenants)
		return NULL;
	token_digest(token, digest);
	pthread_mutex_lock(&tenants->lock);
	for (size_t i = 0; i < tenants->count; i++)
		found = has_digest(tenants->current[i], digest) ? tenants->current[i] : found;
	pthread_mutex_unlock(&tenants->lock);
	return found;
}

bool tenants_gain_sight(struct tenants *tenants, const char *from, const char *to)
{
	bool gains = false;

	if (!tenants)
		return false;
	pthread_mutex_lock(&tenants->lock);
	for (size_t i = 0; i < tenants->count && !gains; i++)
		gains = tenant_may_read(tenants->current[i], to) &&
			!tenant_may_read(tenants->current[i], from);
	pthread_mutex_unlock(&tenants->lock);
	return gains;
}

bool tenant_is_same(const struct tenant *one, const struct tenant *other)
{
	return strcmp(one->name, other->name) == 0 && strcmp(one->prefix.text, other->prefix.text) == 0;
}

static const struct tenant *reuse_or_copy(struct tenants *tenants, const struct tenant *wanted)
{
	const struct tenant *before = tenants_find_owner(tenants, wanted->prefix.text);
	struct tenant *copy;

	if (before && !tenant_is_same(before, wanted))
		before = NULL;
	/* Padding that differs would only cost a copy. */
	if (before && memcmp((const void *)before, (const void *)wanted, offsetof(struct tenant, state)) == 0)
		return before;
	copy = mem_dup(wanted, sizeof(*wanted));
	copy->state = before ? before->state : NEW(struct tenant_state);
	vec_push(&tenants->all, copy);
	return copy;
}

void tenants_replace(struct tenants *tenants, const struct tenant_list *wanted)
{
	const struct tenant **next = mem_zalloc(wanted->list.len + 1, sizeof(const struct tenant *));
	const struct tenant **before = tenants->current;
	size_t before_count = tenants->count;

	for (size_t i = 0; i < wanted->list.len; i++)
		next[i] = reuse_or_copy(tenants, &wanted->list.items[i]);
	pthread_mutex_lock(&tenants->lock);
	tenants->current = next;
	tenants->count = wanted->list.len;
	for (size_t i = 0; i < tenants->count; i++)
		next[i]->state->current = next[i];
	pthread_mutex_unlock(&tenants->lock);
	for (size_t i = 0; i < before_count; i++) {
		const struct tenant *now = tenants_find_owner(tenants, before[i]->prefix.text);

		if (!now || now->state != before[i]->state)
			before[i]->state->current = NULL;
	}
	free(before);
}

const struct tenant *tenant_renew(const struct tenant *tenant, bool by_token)
{
	const struct tenant *now = tenant->state->current;

	if (!now || now == tenant)
		return now;
	return (by_token ? has_digest(now, tenant->token_digest) : strcmp(now->socket, tenant->socket) == 0)
		       ? now
		       : NULL;
}

const char *tenant_file_name(const struct tenant *tenant, const char *path)
{
	size_t len = strlen(tenant->folder);

	return str_starts(path, tenant->folder) && strrchr(path, '/') == path + len ? path + len + 1 : NULL;
}

bool tenant_owns(const struct tenant *tenant, const char *volume)
{
	return !tenant || str_starts(volume, tenant->prefix.text);
}

bool tenant_may_read(const struct tenant *tenant, const char *volume)
{
	for (size_t i = 0; tenant && i < tenant->readable_count; i++)
		if (str_starts(volume, tenant->readable[i].text))
			return true;
	return !tenant;
}
