/* Sets up stores and nodes, and looks into them. Any failure fails the test. */
#include "tests/promises/cluster.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/mem.h"
#include "client/client.h"
#include "tests/objstore/client.h"

struct cluster *cluster_on_dir(void)
{
	struct cluster *cluster = rig_keep(NEW(struct cluster));

	cluster->url = store_dir_url();
	cluster->dir = cluster->url + strlen("file://");
	return cluster;
}

struct cluster *cluster_on_s3(void)
{
	struct cluster *cluster = rig_keep(NEW(struct cluster));

	cluster->site = minio_site("");
	cluster->url = cluster->site.url;
	cluster->proxy = proxy_start(cluster->site);
	return cluster;
}

struct node *cluster_node(const struct cluster *cluster, const char *const *options)
{
	return NODE(.store = cluster->url, .env = cluster->proxy ? proxy_site(cluster->proxy).env : NULL,
		    .options = list_join(LIST("--checkpoint-interval", "0"), options));
}

struct node *cluster_direct_node(const struct cluster *cluster)
{
	return NODE(.store = cluster->url, .env = cluster->site.env,
		    .options = LIST("--checkpoint-interval", "0"));
}

struct replica *cluster_seed(const struct cluster *cluster, const char *name, uint64_t size_bytes)
{
	struct node *node = cluster_direct_node(cluster);
	struct replica *replica = sandbox_close(sandbox_create(node, name, size_bytes, size_bytes));

	CTL_OK(node, "detach", name);
	node_wipe(node);
	return replica;
}

void cluster_check_cold(const struct cluster *cluster, const char *ref, const struct replica *replica)
{
	struct node *node = cluster_direct_node(cluster);

	replica_check_export(replica, node, ref);
	CTL_OK(node, "drain");
	node_wipe(node);
}

struct stored cluster_stored(const struct cluster *cluster, const char *folder)
{
	char *rest =
		rig_format("%s", RUN_OK("find", cluster->dir, "-name", ".*", "-prune", "-o", "-type", "f",
					"-path", rig_format("%s/%s*", cluster->dir, folder), "-print"));
	struct stored stored = { rig_keep(mem_zalloc(strlen(rest) + 1, sizeof(char *))) };
	struct stat file;

	for (char *path; (path = strsep(&rest, "\n")) && *path;) {
		assert_int_equal(stat(path, &file), 0);
		stored.paths[stored.count++] = path;
		stored.bytes += file.st_size;
		stored.largest_bytes = MAX(stored.largest_bytes, (uint64_t)file.st_size);
	}
	return stored;
}

struct client *cluster_client(const struct cluster *cluster)
{
	return client_open(cluster->url, cluster->proxy ? cluster->site.env : NULL);
}

size_t cluster_count(const struct cluster *cluster, const char *prefix)
{
	struct client *client = cluster_client(cluster);
	size_t count;

	assert_int_equal(client_list(client, prefix), 0);
	count = client->reply.objects.len;
	client_close(client);
	return count;
}

void flip_byte(const char *path, int64_t offset)
{
	AUTO_CLOSE int fd = open(path, O_RDWR | O_CLOEXEC);
	uint8_t byte;

	assert_int_equal(pread(fd, &byte, 1, offset), 1);
	byte ^= 0x10;
	assert_int_equal(pwrite(fd, &byte, 1, offset), 1);
}

json_t *node_ask(struct node *node, const char *method, const char *path, const char *body)
{
	static json_t *kept;
	struct client *client = client_new(node->socket);
	json_t *request = body ? json_loads(body, 0, NULL) : NULL, *reply = NULL;
	struct err err;
	int rc;

	assert_true(request || !body);
	client_set_timeout(client, RIG_TIMEOUT_S * NS_PER_S);
	rc = client_call(client, method, request, &reply, &err, "%s", path);
	client_free(client);
	if (rc < 0)
		rig_fail("%s %s: %s", method, path, err.text);
	kept = kept ? kept : json_array();
	json_array_append_new(kept, reply);
	return reply;
}

int64_t node_count(struct node *node, const char *path)
{
	return json_integer_at(node_ask(node, "GET", "/v1/status", NULL), path);
}

bool node_is_healthy(struct node *node)
{
	return strcmp(json_text_at(node_ask(node, "GET", "/v1/status", NULL), "health"), "ok") == 0;
}

bool node_shows_state(struct node *node, const char *ref, const char *state)
{
	json_t *item = node_ask(node, "GET", rig_format("/v1/volumes/%s", ref), NULL);

	return strcmp(json_text_at(item, "state"), state) == 0;
}

size_t node_snapshot_count(struct node *node, const char *volume)
{
	return json_array_size(json_at(
		node_ask(node, "GET", rig_format("/v1/volumes/%s/snapshots", volume), NULL), "items"));
}

struct process *node_begin(struct node *node, const char *const *args)
{
	return process_start(node_command(node, args));
}

void node_crash_and_restart(struct node *node)
{
	node_kill(node);
	node_start(node);
}

void node_refuses(struct node *node, const char *reason, const char *const *args)
{
	struct output output = command_run(node_command(node, args));

	if (output.status != 1)
		rig_fail("blkctl %s exited with %d, not 1:\n%s%s", args[0], output.status, output.out,
			 output.err);
	assert_contains(output.err, reason);
}
