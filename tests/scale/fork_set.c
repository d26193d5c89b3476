/* Calls the API directly, because blkctl would need a process for each volume. */
#include "tests/scale/fork_set.h"

#include <string.h>
#include <sys/resource.h>

#include "base/mem.h"
#include "tests/rig/host.h"

enum {
	FILES_PER_DRIVER = 8,	  /* in this process, with some to spare */
	FILES_PER_CONNECTION = 4, /* in the daemon, with one queue */
	FILES_FIXED = 1024	  /* the daemon's own, with many to spare */
};

const char *fork_set_make_base(struct node *node, const char *size)
{
	CTL_OK(node, "create", "base", "--size", size);
	RUN_OK("blkbench", node_attach(node, "base", NULL), "--pattern", "write", "--block-size", "1M",
	       "--depth", "4", "--bytes", size);
	CTL_OK(node, "snapshot", "base@full", "--wait");
	CTL_OK(node, "detach", "base");
	return "base@full";
}

void import_repeated_text(struct node *node, const char *name, uint64_t len_bytes)
{
	RUN_OK("sh", "-c",
	       "yes | head -c \"$1\" | \"$0\" --socket \"$2\" import \"$3\" - --size 1T --dedup off",
	       program_need("blkctl"), rig_format("%zu", (size_t)len_bytes), node->socket, name);
}

struct fork_set *fork_set_attach(struct node *node, const char *snapshot, size_t count)
{
	struct fork_set *fork_set = rig_keep(NEW(struct fork_set));
	char *names = rig_format(
		"%s", CTL_OK(node, "fork", snapshot, "--count", rig_format("%zu", count), "--wait"));

	*fork_set = (struct fork_set){ .node = node,
				       .count = count,
				       .names = rig_keep(mem_zalloc(count + 1, sizeof(char *))),
				       .sockets = rig_keep(mem_zalloc(count + 1, sizeof(char *))),
				       .drivers = rig_keep(mem_zalloc(count, sizeof(void *))) };
	for (size_t i = 0; i < count; i++) {
		fork_set->names[i] = strsep(&names, "\n");
		fork_set->sockets[i] = json_text_at(
			node_ask(node, "PUT", rig_format("/v1/volumes/%s/attachment", fork_set->names[i]),
				 "{}"),
			"path");
	}
	return fork_set;
}

struct fork_set fork_set_part(const struct fork_set *fork_set, size_t first, size_t count)
{
	return (struct fork_set){ fork_set->node, MIN(count, fork_set->count - first),
				  fork_set->names + first, fork_set->sockets + first,
				  fork_set->drivers + first };
}

size_t fork_set_connections_max(size_t attached)
{
	struct rlimit files;

	assert_return_code(getrlimit(RLIMIT_NOFILE, &files), errno);
	files.rlim_cur = files.rlim_max;
	assert_return_code(setrlimit(RLIMIT_NOFILE, &files), errno);
	return MIN(files.rlim_max / FILES_PER_DRIVER,
		   (files.rlim_max - MIN(files.rlim_max, attached + FILES_FIXED)) / FILES_PER_CONNECTION);
}

void fork_set_connect(struct fork_set *fork_set)
{
	uint8_t written[4 * KIB], read[sizeof(written)];
	struct err err;

	if (fork_set_connections_max(fork_set->count) < fork_set->count)
		rig_skip("the hard limit on open files is too low for %zu guests", fork_set->count);
	for (size_t i = 0; i < fork_set->count; i++) {
		struct vhost_driver **driver = &fork_set->drivers[i];

		if (vhost_driver_open(fork_set->sockets[i], NULL, driver, &err) < 0 ||
		    vhost_driver_read(*driver, 0, written, sizeof(written), &err) < 0)
			rig_fail("%s: %s", fork_set->names[i], err.text);
		memcpy(written, fork_set->names[i], strlen(fork_set->names[i]));
		if (vhost_driver_write(*driver, sizeof(written), written, sizeof(written), &err) < 0 ||
		    vhost_driver_flush(*driver, &err) < 0)
			rig_fail("%s: %s", fork_set->names[i], err.text);
		/* Otherwise the driver's buffer would still have the bytes, whatever the read did. */
		memset((*driver)->bounce, 0, sizeof(read));
		if (vhost_driver_read(*driver, sizeof(read), read, sizeof(read), &err) < 0)
			rig_fail("%s: %s", fork_set->names[i], err.text);
		assert_memory_equal(read, written, sizeof(read));
	}
}

void fork_set_checkpoint(const struct fork_set *fork_set, size_t count)
{
	for (size_t i = 0; i < count; i++)
		node_ask(fork_set->node, "POST", rig_format("/v1/volumes/%s/checkpoint", fork_set->names[i]),
			 "{}");
}

void fork_set_disconnect(struct fork_set *fork_set)
{
	for (size_t i = 0; i < fork_set->count; i++) {
		vhost_driver_close(fork_set->drivers[i]);
		fork_set->drivers[i] = NULL;
	}
}
