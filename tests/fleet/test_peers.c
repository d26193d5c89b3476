/* Fetching from peers: between real daemons, and from a peer that hangs or lies. */
#include <string.h>

#include "blkd/pack/peer_wire.h"
#include "blkd/schema/frame.h"
#include "tests/fleet/scene.h"
#include "tests/objstore/proxy.h"
#include "tests/promises/cluster.h"
#include "tests/rig/front_end.h"
#include "tests/rig/temp.h"

#define DISK_BYTES (16 * MIB)
#define KEY "000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f"
enum {
	READS = 300
};

static struct member warm_member(const char *const *options)
{
	struct member warm = member_new((struct node_spec){ .store = store_dir_url(), .options = options });

	scene_import(node_start(warm.node), "base", DISK_BYTES);
	CTL_OK(warm.node, "snapshot", "base@s", "--wait");
	return warm;
}

static struct node *asker_of(const struct member *warm, const char *url, const char *token,
			     const char *const *options)
{
	return NODE(.store = warm->node->spec.store,
		    .options =
			    list_join(options, LIST("--peer", url, "--peer-token-file", token_file(token))));
}

static void a_warm_peer_spares_the_store(void)
{
	const char *const *keyed = list_join(LIST("--key-file", token_file(KEY)), NULL);
	const uint64_t *blocks = scene_scatter(READS, BLOCKS_IN(DISK_BYTES), 1);
	struct member warm = warm_member(keyed);
	uint64_t before = status_of(warm.node, "store.downloaded_bytes");
	struct node *cold = asker_of(&warm, warm.url, FLEET_READ_TOKEN, keyed);

	scene_scan(cold, "base@s", DISK_BYTES);
	assert_in_range(status_of(cold, "store.downloaded_bytes"), 0, DISK_BYTES / 20);
	assert_in_range(status_of(cold, "peers.downloaded_bytes"), DISK_BYTES * 19 / 20,
			DISK_BYTES * 21 / 20);
	assert_in_range(status_of(warm.node, "store.downloaded_bytes") - before, 0, DISK_BYTES / 100);

	scene_boot(warm.node, "base", blocks, READS);
	cold = asker_of(&warm, warm.url, FLEET_READ_TOKEN, keyed);
	CTL_OK(cold, "warm", "base", "--hot");
	scene_boot(cold, "base", blocks, READS);
	assert_in_range(status_of(cold, "store.downloaded_bytes") +
				status_of(warm.node, "store.downloaded_bytes") - before,
			0, READS * SCENE_BLOCK / 20);
}

static void a_peer_with_parts_of_frames_gives_what_it_has(void)
{
	struct member first = warm_member(NULL);
	struct member partial = member_new((struct node_spec){ .store = first.node->spec.store });
	struct node *cold = asker_of(&first, partial.url, FLEET_READ_TOKEN, NULL);

	scene_boot(first.node, "base", scene_scatter(1000, BLOCKS_IN(DISK_BYTES), 1), 1000);
	CTL_OK(node_start(partial.node), "warm", "base", "--hot");
	scene_scan(cold, "base@s", DISK_BYTES);
	assert_int_equal(status_of(cold, "damaged_blocks"), 0);
}

static void a_peer_that_hangs_or_dies_mid_read_harms_nothing(void)
{
	struct member warm = warm_member(NULL);
	struct node *cold = asker_of(&warm, warm.url, FLEET_TOKEN, NULL);
	const uint64_t *blocks = scene_scatter(200, BLOCKS_IN(DISK_BYTES), 1);
	struct vhost_driver *guest;
	struct process *warming;
	json_t *attached;
	uint64_t taken;

	/* Fetching around the misses would add requests, and so errors, that depend on timing. */
	attached = node_ask(cold, "PUT", "/v1/volumes/base@s/attachment", "{\"hot_set\": false}");
	guest = front_end_connect(json_text_at(attached, "path"));
	visit_read(guest, blocks, 10);
	process_signal(warm.node->process, SIGSTOP);
	visit_read(guest, blocks + 10, 50);
	assert_int_equal(status_of(cold, "peers.failing"), 1);
	assert_in_range(status_of(cold, "peers.errors"), 1, 8);
	process_signal(warm.node->process, SIGCONT);

	taken = status_of(cold, "peers.downloaded_bytes");
	warming = process_start(node_command(cold, LIST("warm", "base@s", "--bandwidth", "1M")));
	WAIT_UNTIL(status_of(cold, "peers.downloaded_bytes") > taken + 64 * KIB);
	node_kill(warm.node);
	visit_scan(guest, 0, DISK_BYTES);
	assert_int_equal(process_wait(warming), 0);
	visit_end(cold, "base@s", guest);
}

static struct output call(const struct member *member, const char *token, const char *method,
			  const char *path)
{
	return RUN("curl", "-s", "--noproxy", "*", "-w", " %{http_code}", "-H",
		   token ? rig_format("Authorization: Bearer %s", token) : "Accept: */*", "-X", method,
		   rig_format("%s%s", member->url, path));
}

static void without_the_token_there_is_nothing(void)
{
	struct member warm = warm_member(NULL);
	struct node *cold = asker_of(&warm, warm.url, "another-token-0123456789abcdef", NULL);

	scene_boot(cold, "base@s", scene_scatter(20, BLOCKS_IN(DISK_BYTES), 1), 20);
	assert_int_equal(status_of(cold, "peers.downloaded_bytes"), 0);
	assert_int_equal(status_of(warm.node, "peers.shared_bytes"), 0);
	assert_contains(node_log(cold), "refuses the token");
	assert_contains(call(&warm, NULL, "GET", "/v1/peer?question=424b513100").out, " 401");
	assert_contains(call(&warm, FLEET_READ_TOKEN, "GET", "/v1/peer?question=424b5131").out, " 400");
	assert_contains(call(&warm, FLEET_READ_TOKEN, "GET", "/v1/peer?question=zz").out, " 400");
	assert_contains(call(&warm, FLEET_READ_TOKEN, "POST", "/v1/volumes/base/evict").out, " 403");
}

/* A thread that encodes a frame keeps its compressor until exit, and the mock's threads end sooner. */
const char *__lsan_default_suppressions(void); /* NOLINT */

const char *__lsan_default_suppressions(void) /* NOLINT */
{
	return "leak:libzstd";
}

enum lie {
	LIE_DAMAGED,
	LIE_ANOTHER_BLOCK,
	LIE_UNSEALED,
	LIES
};

static void put_lie(struct buf *answer, const struct peer_want *want, enum lie lie, const struct key *key)
{
	static uint8_t zeroes[SCENE_BLOCK];
	struct frame frame = {
		.count = 1, .items = { { want->ptr.addr } }, .data = zeroes, .len = SCENE_BLOCK
	};
	AUTO_BUF struct buf bytes = { 0 };

	frame.items[0].addr.number += lie == LIE_ANOTHER_BLOCK ? FRAME_BLOCKS_MAX : 0;
	frame_encode(&bytes, &frame, lie == LIE_UNSEALED ? NULL : key, zeroes);
	bytes.data[bytes.len - 1] ^= lie == LIE_DAMAGED;
	answer_add(answer, bytes.data, bytes.len);
}

static bool tell_lies(void *arg, const struct message *request, struct message *reply)
{
	const char *digits = strchr((const char *)request->headers.data, '=') + 1;
	size_t len = strcspn(digits, " ") / 2;
	AUTO_FREE uint8_t *bytes = mem_alloc(len);
	AUTO_BUF struct buf answer = { 0 };
	struct keyring ring = { 0 };
	struct peer_question question;
	uint8_t secret[KEY_BYTES];

	hex_decode(secret, KEY_BYTES, KEY);
	keyring_add(&ring, secret);
	hex_decode(bytes, len, digits);
	question_decode(reader_of(bytes, len), &question, NULL);
	answer_begin(&answer, 7);
	for (size_t i = 0; i < question.wants.len; i++)
		put_lie(&answer, &question.wants.items[i], *(enum lie *)arg, ring.keys.items);
	message_answer(reply, 200, NULL, "");
	buf_put(&reply->body, answer.data, answer.len);
	free(question.wants.items);
	free(ring.keys.items);
	return true;
}

static void a_wrong_peer_is_never_believed(void)
{
	static const char *const causes[LIES] = { "does not authenticate", "not the one that was asked for",
						  "not sealed" };
	const char *const *keyed = list_join(LIST("--key-file", token_file(KEY)), NULL);
	struct member warm = warm_member(keyed);

	for (enum lie lie = 0; lie < LIES; lie++) {
		struct proxy *liar = proxy_start((struct s3_site){ 0 });
		struct node *cold = asker_of(&warm, proxy_url(liar), FLEET_TOKEN, keyed);

		PROXY_RULE(liar, PROXY_SCRIPT, .script = tell_lies, .arg = &lie);
		scene_boot(cold, "base@s", scene_scatter(20, BLOCKS_IN(DISK_BYTES), 1), 20);
		assert_contains(node_log(cold), causes[lie]);
		node_stop(cold);
		proxy_stop(liar);
	}
}

static void peers_speak_tls_and_check_the_certificate(void)
{
	const char *cert = temp_path("cert.pem"), *key = temp_path("key.pem"), *url;
	const uint64_t *blocks = scene_scatter(20, BLOCKS_IN(DISK_BYTES), 1);
	struct node *trusting, *wary;
	struct member warm;

	RUN_OK("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
	       "-subj", "/CN=node", "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", cert);
	warm = warm_member(LIST("--tls-cert", cert, "--tls-key", key));
	url = rig_format("https%s", warm.url + strlen("http"));
	trusting = asker_of(&warm, url, FLEET_READ_TOKEN, LIST("--tls-ca", cert));
	wary = asker_of(&warm, url, FLEET_READ_TOKEN, NULL);
	scene_boot(trusting, "base@s", blocks, 20);
	scene_boot(wary, "base@s", blocks, 20);
	assert_true(status_of(trusting, "peers.downloaded_bytes") > 20 * SCENE_BLOCK);
	assert_int_equal(status_of(wary, "peers.downloaded_bytes"), 0);
}

static void mistaken_peers_are_refused_at_the_start(void)
{
	static const char *const cases[][2] = { { "127.0.0.1:1", "not a node's URL" },
						{ "http://127.0.0.1:1/v1", "not a node's URL" },
						{ "http://me:secret@127.0.0.1:1", "use a token file" },
						{ "http://127.0.0.1:1", "needs --peer-token-file" } };

	for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
		struct output run =
			node_run(node_new((struct node_spec){ .options = LIST("--peer", cases[i][0]) }));

		assert_int_equal(run.status, 2);
		assert_contains(run.err, cases[i][1]);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_warm_peer_spares_the_store),
		rig_test(a_peer_with_parts_of_frames_gives_what_it_has),
		rig_test(a_peer_that_hangs_or_dies_mid_read_harms_nothing),
		rig_test(without_the_token_there_is_nothing),
		rig_test(a_wrong_peer_is_never_believed),
		rig_test(peers_speak_tls_and_check_the_certificate),
		rig_test(mistaken_peers_are_refused_at_the_start),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
