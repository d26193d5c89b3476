/* A block's contents follow from its number, so that a read can be checked without a copy of the disk. */
#include "tests/fleet/scene.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/mem.h"
#include "base/table.h"
#include "tests/fleet/kube.h"
#include "tests/rig/host.h"
#include "tests/rig/temp.h"

enum {
	WORDS = SCENE_BLOCK / sizeof(uint64_t),
	SCAN_BYTES = 256 * 1024
};

static uint64_t written_seen;

/* This runs without the sanitizers' checks, which would take most of a test's time. */
__attribute__((no_sanitize("address", "thread", "undefined"))) static void
block_make(uint64_t *words, uint64_t block, bool written)
{
	uint64_t state = hash_u64(2 * block + written + 1);

	for (size_t i = 0; i < WORDS; i++) {
		state = state * 6364136223846793005U + 1442695040888963407U;
		words[i] = state ^ state >> 29;
	}
}

static void block_check(const void *data, uint64_t block)
{
	uint64_t words[WORDS];

	block_make(words, block, false);
	if (memcmp(data, words, SCENE_BLOCK) == 0)
		return;
	block_make(words, block, true);
	if (memcmp(data, words, SCENE_BLOCK) != 0)
		rig_fail("block %" PRIu64 " is wrong", block);
	written_seen++;
}

uint64_t scene_written_blocks_seen(void)
{
	return written_seen;
}

void scene_import(struct node *node, const char *name, uint64_t bytes)
{
	const char *path = temp_path("image");
	FILE *file = fopen(path, "we");
	uint64_t words[WORDS];

	assert_non_null(file);
	for (uint64_t block = 0; block < BLOCKS_IN(bytes); block++) {
		block_make(words, block, false);
		assert_int_equal(fwrite(words, SCENE_BLOCK, 1, file), 1);
	}
	assert_int_equal(fclose(file), 0);
	CTL_OK(node, "import", name, path, "--format", "raw");
	temp_remove(path);
}

const uint64_t *scene_scatter(size_t count, uint64_t among_blocks, uint64_t seed)
{
	uint64_t *blocks = rig_keep(mem_zalloc(count, sizeof(*blocks)));
	AUTO_FREE bool *taken = mem_zalloc(among_blocks, sizeof(bool));

	for (uint64_t i = 0, draw = seed << 32; i < count; i++) {
		do
			blocks[i] = hash_u64(++draw) % among_blocks;
		while (taken[blocks[i]]);
		taken[blocks[i]] = true;
	}
	return blocks;
}

struct vhost_driver *visit_begin(struct node *node, const char *ref)
{
	struct vhost_driver *guest;
	struct err err;

	if (vhost_driver_open(node_attach(node, ref, NULL), NULL, &guest, &err) < 0)
		rig_fail("%s", err.text);
	return guest;
}

void visit_end(struct node *node, const char *ref, struct vhost_driver *guest)
{
	vhost_driver_close(guest);
	CTL_OK(node, "detach", ref);
}

void visit_scan(struct vhost_driver *guest, uint64_t offset_bytes, uint64_t len_bytes)
{
	static uint8_t data[SCAN_BYTES];
	struct err err;

	for (uint64_t at = offset_bytes, end = at + len_bytes; at < end; at += SCAN_BYTES) {
		size_t len = MIN(end - at, SCAN_BYTES);

		if (vhost_driver_read(guest, at, data, len, &err) < 0)
			rig_fail("%s", err.text);
		for (size_t i = 0; i < len; i += SCENE_BLOCK)
			block_check(data + i, BLOCKS_IN(at + i));
	}
}

void visit_read(struct vhost_driver *guest, const uint64_t *blocks, size_t count)
{
	for (size_t i = 0; i < count; i++)
		visit_scan(guest, blocks[i] * SCENE_BLOCK, SCENE_BLOCK);
}

void visit_write(struct vhost_driver *guest, const uint64_t *blocks, size_t count)
{
	uint64_t words[WORDS];
	struct err err;

	for (size_t i = 0; i < count; i++) {
		block_make(words, blocks[i], true);
		if (vhost_driver_write(guest, blocks[i] * SCENE_BLOCK, words, SCENE_BLOCK, &err) < 0)
			rig_fail("%s", err.text);
	}
}

void scene_boot(struct node *node, const char *ref, const uint64_t *blocks, size_t count)
{
	struct vhost_driver *guest = visit_begin(node, ref);

	visit_read(guest, blocks, count);
	visit_end(node, ref, guest);
}

void scene_scan(struct node *node, const char *ref, uint64_t bytes)
{
	struct vhost_driver *guest = visit_begin(node, ref);

	visit_scan(guest, 0, bytes);
	visit_end(node, ref, guest);
}

uint64_t status_of(struct node *node, const char *path)
{
	return json_integer_at(CTL_JSON(node, "status"), path);
}

uint64_t residency_of(struct node *node, const char *ref, const char *name)
{
	return json_integer_at(CTL_JSON(node, "residency", ref), name);
}

void wait_until_hot(struct node *node, const char *ref)
{
	uint64_t hot_bytes = residency_of(node, ref, "hot_bytes");

	WAIT_UNTIL(residency_of(node, ref, "hot_cached_bytes") == hot_bytes);
}

const char *token_file(const char *token)
{
	const char *path = temp_path("token");

	temp_write(path, token, strlen(token));
	return path;
}

struct member member_new(struct node_spec spec)
{
	const char *address = rig_format("127.0.0.1:%u", port_free());

	spec.options =
		list_join(spec.options, LIST("--listen", address, "--token-file", token_file(FLEET_TOKEN),
					     "--read-token-file", token_file(FLEET_READ_TOKEN)));
	return (struct member){ node_new(spec), rig_format("http://%s", address) };
}

struct member *members_start(size_t count, struct node_spec spec, bool mesh)
{
	struct member *members = rig_keep(mem_zalloc(count, sizeof(*members)));

	spec.store = spec.store ? spec.store : store_dir_url();
	for (size_t i = 0; i < count; i++)
		members[i] = member_new(spec);
	for (size_t i = 0; i < count; i++) {
		for (size_t j = 0; mesh && j < count; j++)
			member_add_peer(&members[i], members[j].url);
		node_start(members[i].node);
	}
	return members;
}

void member_add_peer(struct member *member, const char *url)
{
	member->node->spec.options = list_join(member->node->spec.options, LIST("--peer", url));
}

uint16_t extender_start(const char *const *options)
{
	uint16_t port = port_free();
	struct process *extender = process_start((struct process_spec){
		.argv = list_join(LIST("blkctl", "extender", "--port", rig_format("%u", port), "--token-file",
				       token_file(FLEET_READ_TOKEN), "--patience", "8s"),
				  list_join(kube_extender_options(), options)),
		.graceful = true });

	WAIT_UNTIL((process_check(extender), port_is_listening(port)));
	return port;
}

json_t *extender_call(uint16_t port, const char *verb, const char *body)
{
	static json_t *kept;

	json_decref(kept);
	return kept = json_loads(RUN_OK("curl", "-s", "--noproxy", "*", "-d", body,
					rig_format("http://127.0.0.1:%u/%s", port, verb)),
				 0, NULL);
}

const char *extender_filter(uint16_t port, const char *annotations, const struct member *nodes, size_t count)
{
	const char *items = "", *names = "";
	json_t *reply, *node;
	size_t index;

	for (size_t i = 0; i < count; i++)
		items = rig_format(
			"%s%s{\"metadata\":{\"name\":\"%s\",\"annotations\":{\"blkd/url\":\"%s\"}}}", items,
			i ? "," : "", nodes[i].node->spec.name, nodes[i].url);
	reply = extender_call(
		port, "filter-or-retry",
		rig_format("{\"Pod\":{\"metadata\":{\"annotations\":{%s}}},\"Nodes\":{\"items\":[%s]}}",
			   annotations, items));
	json_array_foreach(json_at(reply, "Nodes.items"), index, node)
		names = rig_format("%s%s ", names, json_text_at(node, "metadata.name"));
	return json_object_get(reply, "Error") ? rig_format("%s", json_text_at(reply, "Error")) : names;
}
