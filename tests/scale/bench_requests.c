/* Counts the store requests of each step in a sandbox's life, for the estimate in docs/performance.md. */
#include <inttypes.h>

#include "tests/scale/fork_set.h"

static struct proxy *proxy;

static void count(const char *step)
{
	struct proxy_count all = proxy_count(proxy, 0, NULL);

	printf("%-58s %5" PRIu64 " %5" PRIu64 " %5" PRIu64 " %6" PRIu64 " %7.2f %8.2f\n", step,
	       proxy_count(proxy, PROXY_PUT, NULL).requests, proxy_count(proxy, PROXY_GET, NULL).requests,
	       proxy_count(proxy, PROXY_LIST, NULL).requests, proxy_count(proxy, PROXY_DELETE, NULL).requests,
	       (double)all.bytes_up / MIB, (double)all.bytes_down / MIB);
	proxy_reset_counts(proxy);
}

static void load(const char *socket, const char *pattern, const char *block_size, const char *bytes)
{
	RUN_OK("blkbench", socket, "--pattern", pattern, "--block-size", block_size, "--bytes", bytes,
	       "--depth", "1");
}

static void boot(const char *socket)
{
	load(socket, "randread", "16K", "16M");
}

static struct node *large_node(const struct cluster *cluster)
{
	return NODE(.store = cluster->url, .env = proxy_site(cluster->proxy).env, .cache_size = "2G",
		    .options = LIST("--checkpoint-interval", "0"));
}

/* A snapshot of 256 MiB, with the hot set of one boot. */
static void make_image(const struct cluster *cluster)
{
	struct node *node = large_node(cluster);

	CTL_OK(node, "fork", fork_set_make_base(node, "256M"), "image", "--wait");
	node_stop(node);
	node = large_node(cluster);
	boot(node_attach(node, "image", NULL));
	CTL_OK(node, "snapshot", "image@booted", "--wait");
	CTL_OK(node, "detach", "image");
	node_stop(node);
}

static const char *start_sandbox(struct node *node, const char **socket)
{
	char *name = rig_format("%s", CTL_OK(node, "fork", "image@booted", "--count", "1"));

	name[strcspn(name, "\n")] = '\0';
	*socket = node_attach(node, name, NULL);
	boot(*socket);
	return name;
}

int main(void)
{
	struct cluster *cluster = cluster_on_s3();
	const char *name, *socket;
	struct node *node;

	proxy = cluster->proxy;
	make_image(cluster);
	proxy_reset_counts(proxy);
	printf("%-58s %5s %5s %5s %6s %7s %8s\n", "", "PUT", "GET", "LIST", "DELETE", "MiB up", "MiB down");
	node = large_node(cluster);
	count("a new node joins");
	start_sandbox(node, &socket);
	count("fork, attach and read 16 MiB: the image's first on a node");
	name = start_sandbox(node, &socket);
	count("the same, for a further one");
	load(socket, "randwrite", "4K", "1M");
	CTL_OK(node, "checkpoint", name);
	count("its first checkpoint, of 1 MiB in scattered blocks");
	load(socket, "write", "4K", "1M");
	CTL_OK(node, "checkpoint", name);
	count("a later one, of 1 MiB");
	load(socket, "write", "1M", "64M");
	CTL_OK(node, "checkpoint", name);
	count("one of 64 MiB");
	CTL_OK(node, "snapshot", rig_format("%s@saved", name), "--wait");
	count("a snapshot");
	CTL_OK(node, "detach", name);
	count("detach");
	CTL_OK(node, "rm", name, "--recursive");
	count("rm");
	CTL_OK(node, "gc", "--grace", "0");
	count("gc, with 4 heads and 3 nodes");
	fork_set_attach(node, "image@booted", 100);
	proxy_reset_counts(proxy);
	CTL_OK(node, "gc", "--grace", "0");
	count("gc, with 100 forks more");
	node_stop(node);
	return 0;
}
