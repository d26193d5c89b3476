/* Uploads that overlap: a slow pack holds up no other, and nothing is committed without it. */
#include <string.h>

#include "base/mem.h"
#include "tests/promises/cluster.h"

#define IMAGE_MIB 56 /* three rounds of an import, and 14 packs */

static const char *make_image(void)
{
	const char *image = temp_path_of_test("image.raw");

	RUN_OK("dd", "if=/dev/urandom", rig_format("of=%s", image), "bs=1M",
	       rig_format("count=%d", IMAGE_MIB));
	return image;
}

/* Its log is so large that only the import itself starts uploads. */
static struct node *new_node(const struct cluster *cluster)
{
	return NODE(.store = cluster->url, .env = proxy_site(cluster->proxy).env, .cache_size = "512M");
}

static void check_cold(const struct cluster *cluster, const char *image)
{
	const char *copy = temp_path_of_test("copy.raw");

	CTL_OK(cluster_direct_node(cluster), "export", "disk", copy);
	RUN_OK("cmp", image, copy);
}

static uint64_t uploaded_mib(const struct cluster *cluster)
{
	return proxy_count(cluster->proxy, PROXY_PUT, "packs/").bytes_up / MIB;
}

static void an_import_uploads_all_its_rounds_while_the_first_waits(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct node *node = new_node(cluster);
	struct node *other = cluster_direct_node(cluster);
	struct proxy_rule *held =
		PROXY_RULE(cluster->proxy, PROXY_HOLD, .verbs = PROXY_PUT, .prefix = "packs/", .times = 1);
	const char *image = make_image();
	struct process *import = node_begin(node, LIST("import", "disk", image));

	WAIT_UNTIL(uploaded_mib(cluster) >= IMAGE_MIB);
	WAIT_UNTIL(node_shows_state(other, "disk", "pending"));
	assert_true(process_is_running(import));
	proxy_remove(held);
	assert_int_equal(process_wait(import), 0);
	assert_int_equal(uploaded_mib(cluster), IMAGE_MIB);
	check_cold(cluster, image);
}

struct refusal {
	char line[256]; /* the first line of the first request */
	unsigned count;
};

/* Refuses the first pack three times, which is final. */
static bool refuse_first_pack(void *arg, const struct message *request, struct message *reply)
{
	struct refusal *refusal = arg;
	const char *headers = (const char *)request->headers.data;

	if (!refusal->count)
		snprintf(refusal->line, sizeof(refusal->line), "%.*s", (int)strcspn(headers, "\r"), headers);
	if (refusal->count == 3 || !str_starts(headers, refusal->line))
		return false;
	refusal->count++;
	message_fault(reply, 400, "InvalidRequest");
	return true;
}

static void an_import_makes_up_for_a_round_that_failed(void)
{
	static struct refusal refusal;
	struct cluster *cluster = cluster_on_s3();
	struct node *node = new_node(cluster);
	const char *image = make_image();

	PROXY_RULE(cluster->proxy, PROXY_SCRIPT, .verbs = PROXY_PUT, .prefix = "packs/",
		   .script = refuse_first_pack, .arg = &refusal);
	CTL_OK(node, "import", "disk", image);
	proxy_remove_all(cluster->proxy);
	assert_int_equal(refusal.count, 3);
	assert_int_equal(node_count(node, "unsent_bytes"), 0);
	check_cold(cluster, image);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(an_import_uploads_all_its_rounds_while_the_first_waits),
		rig_test(an_import_makes_up_for_a_round_that_failed),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
