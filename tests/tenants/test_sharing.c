/* What two tenants that fork one template do not have in common: names, keys, blocks and lessons. */
#include <string.h>

#include "tests/dedup/forks.h"
#include "tests/fleet/scene.h"
#include "tests/tenants/site.h"

static const char *fork_once(struct node *node, const char *ref, const char *body)
{
	return json_text_at(EXPECT(node, 201, "POST", rig_format("/v1/volumes/%s/forks", ref), body),
			    "names.0");
}

static const char *key_of(const struct site *site, const char *ref)
{
	return json_text_at(EXPECT(site->node, 200, "GET", rig_format("/v1/volumes/%s", ref)), "key_id");
}

static void generated_names_begin_with_the_prefix(void)
{
	struct site *site = site_start(cluster_on_dir(), "", "", NULL);
	const char *once = "{'count': 1, 'request_id': 'same'}", *name;
	struct node *odd = rig_keep(mem_dup(site->acme, sizeof(*odd)));

	EXPECT(site->node, 201, "PUT", "/v1/volumes/base-a", "{'size_bytes': 4096}");
	name = fork_once(site->acme, "base-a", once);
	assert_true(str_starts(name, "acme-base-a-"));
	assert_string_equal(fork_once(site->acme, "base-a", once), name);
	assert_true(str_starts(fork_once(site->zeta, "base-a", once), "zeta-base-a-"));
	assert_int_equal(strlen(fork_once(site->acme, name, "{'count': 1}")), strlen(name));

	/* The names of these volumes' forks would be a tenant's own, or shared with one. */
	CTL_OK(site->node, "fork", "base-a", "acme", "base");
	EXPECT_ERROR(site->node, "invalid", "cannot read acme", "POST", "/v1/volumes/acme/forks",
		     "{'count': 1}");
	EXPECT_ERROR(site->node, "invalid", "cannot read base", "POST", "/v1/volumes/base/forks",
		     "{'count': 1}");
	assert_true(str_starts(fork_once(site->node, "base-a", "{'count': 1}"), "base-a-"));

	/* A fork's name replaces the last 16 digits of its parent's, and this prefix reaches into those. */
	site_reload(site, "[odd]\nsocket = odd/blkd.sock\nprefix = odd-0123\n");
	odd->socket = site_path(site, "odd/blkd.sock");
	EXPECT(odd, 201, "PUT", "/v1/volumes/odd-0123456789abcdef", "{'size_bytes': 4096}");
	assert_true(str_starts(fork_once(odd, "odd-0123456789abcdef", "{'count': 1}"), "odd-0123"));
}

static void a_listing_goes_through_own_and_shared_names_in_order(void)
{
	struct site *site = site_start(cluster_on_dir(), "shared = tools-, base-old-", "", NULL);
	const char *after = "", *all = "";

	EXPECT(site->node, 201, "PUT", "/v1/volumes/base-old-1", "{'size_bytes': 4096}");
	CTL_OK(site->node, "fork", "base-old-1", "acme", "acme-1", "acme-2", "b", "tools-1", "tools-2",
	       "zeta-1");
	do {
		json_t *page = EXPECT(site->acme, 200, "GET",
				      rig_format("/v1/volumes?limit=2&after=%s", after)),
		       *item;
		size_t i;

		json_array_foreach(json_at(page, "items"), i, item)
			all = rig_format("%s %s", all, json_text_at(item, "ref"));
		after = json_string_value(json_at(page, "next"));
	} while (after);
	assert_string_equal(all, " acme-1 acme-2 base-old-1 tools-1 tools-2");
	assert_int_equal(
		json_array_size(json_at(EXPECT(site->acme, 200, "GET", "/v1/volumes?prefix=t"), "items")), 2);
	assert_int_equal(json_array_size(json_at(CTL_JSON(site->acme, "tree"), "items")), 5);
	CTL_OK(site->node, "checkpoint", "acme-1");
	assert_string_equal(json_text_at(CTL_JSON(site->acme, "usage"), "items.0.ref"), "acme-1");
	assert_null(strstr(CTL_OK(site->acme, "usage"), "Stored"));
	assert_contains(CTL_OK(site->acme, "status", "--wait"), "tools-*");
}

static void all_that_a_tenant_stores_is_under_its_key(void)
{
	struct cluster *cluster = cluster_on_dir();
	const char *key = key_file('a'), *id, *name;
	struct site *site = site_start(cluster, rig_format("key = %s", key), "", NULL);
	const uint8_t *data = random_bytes(1, 16 * BLOCK);
	struct node *acme = site->acme, *keyless = cluster_node(cluster, NULL);
	json_t *forks;

	id = json_text_at(CTL_JSON(acme, "status"), "key_id");
	assert_true(json_is_null(json_at(CTL_JSON(site->node, "status"), "key_id")));
	CTL_OK(site->node, "import", "base-a", file_of(random_bytes(2, 32 * BLOCK), 32 * BLOCK));
	CTL_OK(acme, "import", "acme-imported", file_of(data, BLOCK));
	CTL_OK(acme, "create", "acme-created", "--size", "1M");
	CTL_OK(site->node, "fork", "base-a", "acme-given", "zeta-given");
	EXPECT(acme, 201, "PUT", "/v1/volumes/acme-memory", "{'size_bytes': '1M', 'ephemeral': true}");
	name = fork_once(acme, "base-a", "{'count': 1}");
	disk_write(site->node, name, 0, data, 16 * BLOCK);
	disk_write(site->node, "acme-memory", 0, data, 16 * BLOCK);
	EXPECT(acme, 201, "POST", "/v1/sandboxes/acme-box",
	       "{'wait': true, 'parts': [{'name': 'memory', 'ref': 'acme-memory'}, {'name': 'disk0', 'ref': "
	       "'base-a'}]}");
	forks = EXPECT(acme, 201, "POST", "/v1/sandboxes/acme-box/forks");
	for (const char *const *ref =
		     LIST("acme-imported", "acme-created", "acme-given", name, "acme-box", "acme-box@memory",
			  json_text_at(forks, "parts.0.volume"), json_text_at(forks, "parts.1.volume"));
	     *ref; ref++)
		assert_string_equal(key_of(site, *ref), id);
	assert_true(json_is_null(json_at(CTL_JSON(site->node, "info", "zeta-given"), "key_id")));

	CTL_OK(acme, "detach", name);
	CTL_REFUSED(keyless, "encrypted under key", "export", name, temp_path("out"));
	CTL_REFUSED(keyless, "encrypted under key", "export", "acme-box@memory", temp_path("out"));
	keyless->spec.options = LIST("--key-file", key);
	node_crash_and_restart(keyless);
	disk_check(keyless, name, 0, data, 16 * BLOCK);
	disk_check(keyless, name, 16 * BLOCK, random_bytes(2, 32 * BLOCK) + 16 * BLOCK, 16 * BLOCK);
}

/* A node refuses a peer's answer that is not sealed, if the block was. */
static void a_node_with_only_tenants_keys_seals_its_answers_to_peers(void)
{
	struct cluster *cluster = cluster_on_dir();
	const char *key = key_file('a');
	struct site *site = site_start(cluster, rig_format("key = %s", key), "", NULL);
	struct node *asker;

	scene_import(site->node, "acme-a", MIB);
	CTL_OK(site->acme, "snapshot", "acme-a@s", "--wait");
	asker = cluster_node(cluster, LIST("--key-file", key, "--peer", site->origin, "--peer-token-file",
					   token_file(READ_TOKEN)));
	scene_scan(asker, "acme-a@s", MIB);
	assert_true(status_of(asker, "peers.downloaded_bytes") > MIB / 2);
	assert_null(strstr(node_log(asker), "bad frame"));
}

static uint64_t import_on_base(struct site *site, struct node *as, const char *name, const uint8_t *data)
{
	uint64_t before = uploaded_bytes(site->node);

	CTL_OK(as, "import", name, file_of(data, DATA_BYTES), "--base", "base-a");
	return uploaded_bytes(site->node) - before;
}

static void blocks_are_shared_with_the_template_but_not_between_tenants(void)
{
	struct site *site = site_start(cluster_on_dir(), "", "", NULL);
	const uint8_t *template = random_bytes(1, DATA_BYTES), *secret = random_bytes(2, DATA_BYTES);
	struct forks forks = { .node = site->node };

	CTL_OK(site->node, "import", "base-a", file_of(template, DATA_BYTES));
	CTL_OK(site->node, "fork", "base-a", "acme-1", "acme-2", "zeta-1", "private");
	assert_uploaded(forks_store(&forks, "acme-1", 0, secret, DATA_BYTES));
	assert_shared(forks_store(&forks, "acme-2", 0, secret, DATA_BYTES));
	assert_uploaded(forks_store(&forks, "private", 0, secret, DATA_BYTES));
	assert_uploaded(import_on_base(site, site->zeta, "zeta-guess", secret));
	CTL_OK(site->zeta, "rm", "zeta-guess");
	assert_uploaded(forks_store(&forks, "zeta-1", 0, secret, DATA_BYTES));
	assert_shared(import_on_base(site, site->zeta, "zeta-copy", template));
	disk_check(site->node, "zeta-copy", 0, template, DATA_BYTES);
}

static void a_tenant_neither_teaches_nor_pins_a_shared_template(void)
{
	struct site *site = site_start(cluster_on_dir(), "", "", NULL);
	const uint64_t *reads = scene_scatter(64, BLOCKS_IN(2 * MIB), 1);

	scene_import(site->node, "base-a", 2 * MIB);
	CTL_OK(site->acme, "fork", "base-a", "acme-1", "--ephemeral");
	scene_boot(site->node, "acme-1", reads, 64);
	assert_int_equal(residency_of(site->node, "base-a", "hot_bytes"), 0);
	CTL_OK(site->node, "fork", "base-a", "trial", "--ephemeral");
	scene_boot(site->node, "trial", reads, 64);
	assert_int_equal(residency_of(site->node, "base-a", "hot_bytes"), 64 * SCENE_BLOCK);

	CTL_OK(site->acme, "warm", "base-a");
	CTL_REFUSED(site->acme, "a tenant cannot make one", "warm", "base-a", "--pin");
	CTL_REFUSED(site->acme, "can only read it and fork it", "attach", "base-a", "--read-only");
}

static void the_read_only_token_reads_usage(void)
{
	struct site *site = site_start(cluster_on_dir(), "", "", NULL);
	json_t *job;

	EXPECT(site->acme, 201, "PUT", "/v1/volumes/acme-a/image", "an image");
	job = EXPECT(site->node, 202, "POST", "/v1/usage?async=true", .origin = site->origin,
		     .token = READ_TOKEN);
	job = EXPECT(site->node, 200, "GET", rig_format("/v1/jobs/%s?wait=90s", json_text_at(job, "id")),
		     .origin = site->origin, .token = READ_TOKEN);
	assert_string_equal(json_text_at(job, "result.items.0.ref"), "acme-a");
	assert_true(json_integer_at(job, "result.stored_bytes") > 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(generated_names_begin_with_the_prefix),
		rig_test(a_listing_goes_through_own_and_shared_names_in_order),
		rig_test(all_that_a_tenant_stores_is_under_its_key),
		rig_test(a_node_with_only_tenants_keys_seals_its_answers_to_peers),
		rig_test(blocks_are_shared_with_the_template_but_not_between_tenants),
		rig_test(a_tenant_neither_teaches_nor_pins_a_shared_template),
		rig_test(the_read_only_token_reads_usage),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
