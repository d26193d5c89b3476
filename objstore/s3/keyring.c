/*
 * Renews keys well before they expire, and keeps the old ones if that fails. Only the store decides that
 * keys are no good, since this machine's clock may be wrong. One fetch serves all who wait.
 */
#include "objstore/s3/keyring.h"

#include <string.h>

#include "base/diag.h"

#define RENEW_AHEAD_NS (NS_PER_S * 15 * 60)
#define RENEW_RETRY_NS (30 * NS_PER_S)
#define REST_NS (500 * NS_PER_MS)

static void schedule_renewal(struct keyring *keyring)
{
	uint64_t now_ns = loop_wall_ns(keyring->loop), expires_ns = keyring->keys.expires_unix_ns;
	uint64_t left_ns = expires_ns > now_ns ? expires_ns - now_ns : 0;
	uint64_t delay_ns = left_ns ? left_ns - MIN(left_ns / 2, RENEW_AHEAD_NS) : RENEW_RETRY_NS;

	if (keyring->failure.code)
		delay_ns = MIN(delay_ns, RENEW_RETRY_NS);
	if (expires_ns)
		timer_start(keyring->loop, &keyring->renewal, MAX(delay_ns, REST_NS));
}

static bool same_keys(const struct credentials *a, const struct credentials *b)
{
	return !strcmp(a->key_id, b->key_id) && !strcmp(a->secret, b->secret) && !strcmp(a->token, b->token);
}

static void fetch_main(void *arg)
{
	struct keyring *keyring = arg;
	AUTO_FREE struct credentials *fresh = NEW(struct credentials);
	struct err err = { 0 };

	fiber_set_deadline(&keyring->deadline);
	if (provider_fetch(keyring->provider, keyring->http, fresh, &err) == 0) {
		keyring->generation += !same_keys(fresh, &keyring->keys);
		keyring->keys = *fresh;
		keyring->doubted = false;
		keyring->failure.code = 0;
	} else {
		if (keyring->generation && !keyring->failure.code && !keyring->deadline.cancelled)
			diag_warn("%s; trying again, and using the old ones meanwhile", err.text);
		keyring->failure = err;
	}
	keyring->fetching = false;
	keyring->rested_ns = loop_now_ns(keyring->loop) + REST_NS;
	schedule_renewal(keyring);
	waitq_wake(&keyring->fetched);
}

static void start_fetch(struct keyring *keyring)
{
	if (keyring->fetching)
		return;
	keyring->fetching = true;
	fiber_start(keyring->loop, fetch_main, keyring);
}

static void renewal_due(struct timer *timer)
{
	start_fetch(container_of(timer, struct keyring, renewal));
}

void keyring_init(struct keyring *keyring, struct loop *loop, struct http *http,
		  const struct provider *provider)
{
	*keyring = (struct keyring){
		.loop = loop, .http = http, .provider = provider, .renewal.fire = renewal_due
	};
}

void keyring_stop(struct keyring *keyring)
{
	keyring->deadline.cancelled = true;
	while (keyring->fetching)
		fiber_wait(&keyring->fetched);
	timer_stop(keyring->loop, &keyring->renewal);
}

int keyring_prepare(struct keyring *keyring, struct err *err)
{
	if (keyring->generation && !keyring->doubted)
		return 0;
	if (loop_now_ns(keyring->loop) >= keyring->rested_ns)
		start_fetch(keyring);
	/* Once the source has failed, keys that may still work are better than another wait for it. */
	while (keyring->fetching && !(keyring->generation && keyring->failure.code)) {
		int rc = fiber_wait_until_deadline(&keyring->fetched, "credentials", err);

		if (rc < 0)
			return rc;
	}
	return keyring->generation ? 0 : err_set(err, keyring->failure.code, "%s", keyring->failure.text);
}

void keyring_doubt(struct keyring *keyring, uint64_t generation)
{
	if (generation == keyring->generation)
		keyring->doubted = true;
}
