/*
 * Carries questions between hosts. They and their answers are delayed, lost and garbled as the store's are.
 */
#include "tests/sim/peers.h"

#include "blkd/ops/fleet.h"
#include "tests/sim/cluster.h"

/* Never freed, since either end may crash or give up while the other still uses it. */
struct exchange {
	struct host *peer;
	struct buf question, answer;
	struct deadline deadline;
	struct err err;
	struct latch answered;
};

static void travel(void)
{
	fiber_sleep(chance_below(chance(conditions.store_stalls) ? 2 * NS_PER_S : 2 * NS_PER_MS));
}

static void answer_question(void *arg)
{
	struct exchange *exchange = arg;
	struct peer_question question = { 0 };
	int rc;

	travel();
	fiber_set_deadline(&exchange->deadline);
	if (question_decode(reader_of(exchange->question.data, exchange->question.len), &question,
			    &exchange->err) < 0)
		violation("a peer cannot read a question: %s", exchange->err.text);
	rc = ops_share(exchange->peer->node, &question, &exchange->answer, &exchange->err);
	free(question.wants.items);
	travel();
	if (rc == 0 && chance(conditions.store_garbles))
		exchange->answer.data[chance_below(exchange->answer.len)] ^= 0x20;
	latch_open(&exchange->answered, rc < 0 ? -EIO : 0);
}

static int exchange_with(struct peer_link *link, const char *url, const struct buf *question,
			 uint64_t timeout_ns, struct buf *answer, struct err *err)
{
	struct exchange *exchange = NEW(struct exchange);

	(void)link;
	exchange->peer = &hosts[url[1] - '0'];
	exchange->deadline.at_ns = world_now_ns() + timeout_ns;
	buf_put(&exchange->question, question->data, question->len);
	if (!exchange->peer->node || chance(conditions.store_fails)) {
		travel();
		return err_set(err, -EAGAIN, "the connection failed");
	}
	fiber_start(exchange->peer->loop, answer_question, exchange);
	fiber_wait_for(&exchange->answered.queue, timeout_ns);
	if (!exchange->answered.open)
		return err_set(err, -EAGAIN, "it did not answer in time");
	*answer = exchange->answer;
	return exchange->answered.result < 0 ? err_set(err, -EIO, "%s", exchange->err.text) : 0;
}

struct peer_link fake_peer_link = { exchange_with };

static void list_hosts(struct peers *peers, bool is_discovered)
{
	struct peer_address addresses[HOSTS];
	size_t count = 0;

	for (const struct host *host = hosts; host < hosts + HOSTS; host++) {
		if (!is_discovered)
			addresses[count++] = (struct peer_address){ host->name };
		else if (chance(800))
			addresses[count++] =
				(struct peer_address){ host->name, host->id, host->life, chance(200) };
	}
	peers_set(peers, addresses, count);
}

static void discover(void *arg)
{
	for (uint64_t pause_ns = 200 * NS_PER_MS;; pause_ns += pause_ns / 4) {
		list_hosts(arg, true);
		peers_check(arg);
		fiber_sleep(chance_below(pause_ns));
	}
}

void fake_peers_start(struct peers *peers)
{
	if (chance(500))
		fiber_start(fiber_loop(), discover, peers);
	else
		list_hosts(peers, false);
}
