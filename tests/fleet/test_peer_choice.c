/* Whom a miss asks, among a thousand peers that have nothing; and which URLs may be sent the token. */
#include <arpa/inet.h>
#include <netdb.h>
#include <string.h>
#include <unistd.h>

#include "base/poll.h"
#include "blkd/api/peer_url.h"
#include "blkd/pack/peers.h"
#include "tests/rig/rig.h"

enum {
	PEERS = 1000,
	ZONES = 4,
	FIRST_ID = 1000,
	MISSES = 200,
	/* A poll, a request to the home, and two probes. */
	REQUESTS_MAX = PEERS_POLLED_MAX + 3
};

static struct {
	unsigned asked[PEERS], requests;
	size_t home; /* of the last miss; PEERS if that was the node itself */
	bool are_dead;
} seen;

static int answer_nothing(struct peer_link *link, const char *url, const struct buf *sent,
			  uint64_t timeout_ns, struct buf *answer, struct err *err)
{
	size_t index = strtoul(url, NULL, 10);
	struct peer_question question;

	(void)link;
	(void)timeout_ns;
	question_decode(reader_of(sent->data, sent->len), &question, err);
	seen.asked[index]++;
	seen.requests++;
	if (question.verb == PEER_FETCH)
		seen.home = index;
	answer_begin(answer, FIRST_ID + index);
	for (size_t i = 0; i < question.wants.len; i++)
		answer_add(answer, "", 0);
	free(question.wants.items);
	fiber_yield();
	return seen.are_dead ? err_set(err, -EIO, "it is dead") : 0;
}

/* The view of one of the nodes. Each is in the zone of its number modulo ZONES. */
static struct peers *view_of(size_t own, bool knows_ids)
{
	static struct peer_link link = { answer_nothing };
	static struct peers *kept[8];
	static size_t kept_count;
	static const struct keyring keyring;
	struct peer_address addresses[PEERS];
	uint64_t id = FIRST_ID + own;
	struct peers *peers = peers_new(fiber_loop(), &link, &keyring, rig_keep(mem_dup(&id, sizeof(id))));

	for (size_t i = 0; i < PEERS; i++)
		addresses[i] = (struct peer_address){ rig_format("%zu", i), knows_ids ? FIRST_ID + i : 0,
						      .is_far = i % ZONES != own % ZONES };
	peers_set(peers, addresses, PEERS);
	return kept[kept_count++] = peers;
}

static void miss(struct peers *peers, uint64_t writer_id, uint64_t pack)
{
	struct peer_request request = { .want = { { { writer_id, pack << PACK_INDEX_BITS }, .len = 100 },
						  1 } };

	memset(seen.asked, 0, sizeof(seen.asked));
	seen.requests = 0;
	seen.home = PEERS;
	peers_get(peers, &request, 1, true);
	assert_in_range(seen.requests, 1, REQUESTS_MAX);
}

static void check_zone_and_home(void)
{
	struct peers *one = view_of(0, true), *other = view_of(ZONES, true);

	for (uint64_t pack = 1; pack <= MISSES; pack++) {
		size_t home;

		miss(one, 7, pack);
		home = seen.home == PEERS ? 0 : seen.home;
		for (size_t i = 0; i < PEERS; i++)
			assert_true(!seen.asked[i] || (i % ZONES == 0 && i != 0));
		miss(other, 7, pack);
		assert_int_equal(seen.home == PEERS ? ZONES : seen.home, home);
	}
}

static void check_writer_and_suggestion(void)
{
	struct peers *peers = view_of(0, true);

	peers_suggest(peers, FIRST_ID + 502);
	for (uint64_t pack = 1; pack <= MISSES; pack++) {
		miss(peers, FIRST_ID + 701, pack);
		assert_true(seen.asked[701] && seen.asked[502]);
	}
}

static void check_ids_are_learnt(void)
{
	struct peers *peers = view_of(0, false);

	miss(peers, 7, 1);
	do {
		seen.requests = 0;
		peers_check(peers);
	} while (seen.requests);
	miss(peers, FIRST_ID + 701, 1);
	assert_true(seen.asked[701]);
}

static void leave(void *peers)
{
	peers_set(peers, NULL, 0);
}

static void check_peers_that_die_or_leave(void)
{
	struct peers *peers = view_of(0, true);

	seen.are_dead = true;
	for (uint64_t pack = 1; pack <= 3; pack++)
		miss(peers, 7, pack);
	assert_true(peers_stats(peers).failing_peers >= 3 * (uint64_t)PEERS_POLLED_MAX);
	seen.are_dead = false;
	fiber_start(fiber_loop(), leave, peers);
	miss(peers, 7, 1);
	assert_int_equal(peers_stats(peers).peers, 0);
}

static void run_checks(void *loop)
{
	check_zone_and_home();
	check_writer_and_suggestion();
	check_ids_are_learnt();
	check_peers_that_die_or_leave();
	loop_stop(loop);
}

static void a_miss_asks_a_few_likely_peers(void **state)
{
	static struct loop *loop;

	(void)state;
	assert_int_equal(loop_new(&loop, NULL), 0);
	fiber_start(loop, run_checks, loop);
	loop_run(loop);
}

/* Nothing is sent to any of these. */
static void only_safe_urls_may_get_the_token(void **state)
{
	static const char *const allowed[] = { "https://10.1.2.3:7070",	 "https://node-7.example.com",
					       "https://[fd12::7]:7070", "http://127.0.0.1:7070",
					       "http://localhost:7070/", "http://[::1]:7070",
					       "HTTPS://169.253.0.1" };
	static const char *const refused[] = {
		"",
		"http://10.1.2.3:7070",
		"http://example.com",
		"http://127.0.0.1.example.com",
		"http://localhost.example.com",
		"http://127.0.0.1@example.com",
		"http://127.0.0.1#@example.com",
		"http://[::ffff:10.0.0.1]",
		"https://169.254.169.254",
		"https://169.254.1.1:7070",
		"https://2852039166",
		"https://0xa9fea9fe",
		"https://0251.0376.0251.0376",
		"https://169.254.43518",
		"https://%31%36%39.254.169.254",
		"https://[::ffff:169.254.169.254]",
		"https://[::a9fe:a9fe]",
		"https://[64:ff9b::a9fe:a9fe]",
		"https://[fe80::1]",
		"https://[fe80::1%25eth0]",
		"https://[fd00:ec2::254]",
		"https://100.100.100.200",
		"https://168.63.129.16",
		"https://Metadata.Google.Internal.",
		"https://0.0.0.0:7070",
		"https://[::]:7070",
		"https://224.0.0.1",
		"https://[ff02::1]",
		"file:///etc/passwd",
		"ftp://127.0.0.1",
		"https://a.example/path",
		"https://a.example?x",
		"https://a.example\r\nHost: b",
		"https://10.0.0.1 as b.example",
		"https://\xc3\xa9.example",
	};
	struct err err;

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(allowed); i++)
		if (peer_url_check(allowed[i], &err) < 0)
			rig_fail("%s is refused: %s", allowed[i], err.text);
	for (size_t i = 0; i < ARRAY_LEN(refused); i++)
		if (peer_url_check(refused[i], &err) == 0)
			rig_fail("%s is allowed", refused[i]);
	assert_int_equal(peer_url_check(rig_format("https://%0300d.example", 0), &err), -EINVAL);
}

static void a_record_cannot_lead_the_token_past_the_certificate(void **state)
{
	(void)state;
	assert_int_equal(peer_url_check_stored("HTTPS://10.1.2.3:7070", true, NULL), 0);
	assert_int_equal(peer_url_check_stored("http://127.0.0.1:7070", true, NULL), -EINVAL);
	assert_int_equal(peer_url_check_stored("https://169.254.1.1:7070", true, NULL), -EINVAL);
	assert_int_equal(peer_url_check_stored("HTTPS://10.1.2.3:7070", false, NULL), -EINVAL);
	assert_int_equal(peer_url_check_stored("http://127.0.0.1:7070", false, NULL), 0);
}

/* This is what holds when a name leads to such an address. It only makes sockets, and connects none. */
static void no_socket_is_made_for_a_link_local_address(void **state)
{
	struct curl_sockaddr address = { AF_INET, SOCK_STREAM };
	struct sockaddr_in four = { AF_INET, .sin_addr = { inet_addr("169.254.1.1") } };
	curl_socket_t fd;

	(void)state;
	memcpy(&address.addr, &four, sizeof(four));
	assert_int_equal(peer_socket_open(NULL, CURLSOCKTYPE_IPCXN, &address), CURL_SOCKET_BAD);
	four.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
	memcpy(&address.addr, &four, sizeof(four));
	fd = peer_socket_open(NULL, CURLSOCKTYPE_IPCXN, &address);
	assert_int_equal(close(fd), 0);
}

static void the_own_url_follows_from_listen(void **state)
{
	static const char *const cases[][2] = { { "10.0.0.1:70", "https://10.0.0.1:70" },
						{ "[fd12::7]:70", "https://[fd12::7]:70" },
						{ "fd12::7:70", "https://[fd12::7]:70" },
						{ "node:70", "https://node:70" },
						{ "0.0.0.0:70", "" },
						{ "[::]:70", "" },
						{ ":70", "" } };

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
		AUTO_FREE char *url = peer_url_of_listen(cases[i][0], true);

		assert_string_equal(url ?: "", cases[i][1]);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_miss_asks_a_few_likely_peers),
		cmocka_unit_test(only_safe_urls_may_get_the_token),
		cmocka_unit_test(a_record_cannot_lead_the_token_past_the_certificate),
		cmocka_unit_test(no_socket_is_made_for_a_link_local_address),
		cmocka_unit_test(the_own_url_follows_from_listen),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
