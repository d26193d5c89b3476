/*
 * Renews credentials well before they expire, and keeps the old ones if that fails. Only a refusal by the
 * store makes them invalid, since this machine's clock may be wrong. All waiting requests share one fetch.
 */
#include "objstore/s3/credential_cache.h"

#include <string.h>

#include "base/diag.h"

/*
 * Renewal starts this long before expiry, or at half of the time left if that is later. That leaves time for
 * many retries if the source is down.
 */
#define RENEW_AHEAD_NS (NS_PER_S * 15 * 60)
#define RENEW_RETRY_NS (30 * NS_PER_S)
/* The least time between fetches, so that a stream of refused requests does not flood the source. */
#define FETCH_GAP_NS (500 * NS_PER_MS)

static void schedule_renewal(struct credential_cache *cache)
{
	uint64_t now_ns = loop_wall_ns(cache->loop), expires_ns = cache->keys.expires_unix_ns;
	uint64_t left_ns = expires_ns > now_ns ? expires_ns - now_ns : 0;
	uint64_t delay_ns = left_ns ? left_ns - MIN(left_ns / 2, RENEW_AHEAD_NS) : RENEW_RETRY_NS;

	if (cache->failure.code)
		delay_ns = MIN(delay_ns, RENEW_RETRY_NS);
	if (expires_ns)
		timer_start(cache->loop, &cache->renewal, MAX(delay_ns, FETCH_GAP_NS));
}

static bool same_keys(const struct credentials *a, const struct credentials *b)
{
	return !strcmp(a->key_id, b->key_id) && !strcmp(a->secret, b->secret) && !strcmp(a->token, b->token);
}

static void fetch_main(void *arg)
{
	struct credential_cache *cache = arg;
	AUTO_FREE struct credentials *fresh = NEW(struct credentials);
	struct err err = { 0 };

	fiber_set_deadline(&cache->deadline);
	if (provider_fetch(cache->provider, cache->http, fresh, &err) == 0) {
		cache->generation += !same_keys(fresh, &cache->keys);
		cache->keys = *fresh;
		cache->refused = false;
		cache->failure.code = 0;
	} else {
		if (cache->generation && !cache->failure.code && !cache->deadline.cancelled)
			diag_warn("%s; trying again, and using the old credentials meanwhile", err.text);
		cache->failure = err;
	}
	cache->fetching = false;
	cache->next_fetch_ns = loop_now_ns(cache->loop) + FETCH_GAP_NS;
	schedule_renewal(cache);
	waitq_wake(&cache->fetched);
}

static void start_fetch(struct credential_cache *cache)
{
	if (cache->fetching)
		return;
	cache->fetching = true;
	fiber_start(cache->loop, fetch_main, cache);
}

static void renewal_due(struct timer *timer)
{
	start_fetch(container_of(timer, struct credential_cache, renewal));
}

void credential_cache_init(struct credential_cache *cache, struct loop *loop, struct http *http,
			   const struct provider *provider)
{
	*cache = (struct credential_cache){
		.loop = loop, .http = http, .provider = provider, .renewal.fire = renewal_due
	};
}

void credential_cache_stop(struct credential_cache *cache)
{
	cache->deadline.cancelled = true;
	while (cache->fetching)
		fiber_wait(&cache->fetched);
	timer_stop(cache->loop, &cache->renewal);
}

int credential_cache_prepare(struct credential_cache *cache, struct err *err)
{
	if (cache->generation && !cache->refused)
		return 0;
	if (loop_now_ns(cache->loop) >= cache->next_fetch_ns)
		start_fetch(cache);
	/* Once the source has failed, keys that may still work are better than another wait for it. */
	while (cache->fetching && !(cache->generation && cache->failure.code)) {
		int rc = fiber_wait_until_deadline(&cache->fetched, "credentials", err);

		if (rc < 0)
			return rc;
	}
	return cache->generation ? 0 : err_set(err, cache->failure.code, "%s", cache->failure.text);
}

void credential_cache_invalidate(struct credential_cache *cache, uint64_t generation)
{
	if (generation == cache->generation)
		cache->refused = true;
}
