/* Drives blkvm's snapshot commands, and has the shell script of the guest's counter. */
#include "tests/vmm-shim/saving.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/mem.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"

void snapshot_assemble(struct node *node, const char *name, const void *state, size_t len)
{
	const char *image = temp_path("memory.raw"), *pages = temp_read(FIXTURE_PAGES, NULL);
	const char *volume = rig_format("%s-memory", name), *disk = rig_format("%s-disk", name);
	AUTO_CLOSE int fd = open(image, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);

	assert_int_equal(pwrite(fd, state, len, 0), len);
	assert_int_equal(pwrite(fd, pages, 4096, 3 * MIB + 7 * 4096), 4096);
	assert_int_equal(pwrite(fd, pages + 4096, 4096, 3 * MIB + 224 * 4096), 4096);
	assert_return_code(ftruncate(fd, 131 * MIB), 0);
	CTL_OK(node, "import", volume, image);
	CTL_OK(node, "create", disk, "--size", "32M");
	RUN_OK("curl", "-sSf", "--unix-socket", node->socket, rig_format("http://blkd/v1/sandboxes/%s", name),
	       "-d",
	       rig_format("{\"parts\": [{\"name\": \"memory\", \"ref\": \"%s\"}, {\"name\": \"disk0\", "
			  "\"ref\": \"%s\"}]}",
			  volume, disk));
}

struct process_spec snapshot_command(const struct sandbox *box, const char *const *args)
{
	return (struct process_spec){
		.argv = list_join(LIST("blkvm", "snapshot", "--json", "--api-sock", box->api), args)
	};
}

json_t *snapshot_take(const struct sandbox *box, const char *const *args)
{
	json_t *result = json_loads(command_check(snapshot_command(box, args)), 0, NULL);

	assert_non_null(result);
	return result;
}

static struct sandbox start(const struct node *node, const char *verb, const char *const *args)
{
	struct sandbox box = { .api = temp_path("api.sock") };

	box.process = process_start((struct process_spec){
		.argv = list_join(LIST("blkvm", verb, "--api-sock", box.api), args),
		.env = LIST(rig_format("BLKD_SOCKET=%s", node->socket),
			    rig_format("BLKVM_GUEST_DIR=%s", sandbox_file("cloud", "."))) });
	WAIT_UNTIL(path_exists(box.api) || !process_is_running(box.process));
	return box;
}

struct sandbox sandbox_restore(const struct node *node, const char *const *args)
{
	return start(node, "restore", args);
}

struct sandbox sandbox_resume(const struct node *node, const char *const *args)
{
	return start(node, "resume", args);
}

void pool_await_ready(const struct sandbox *pool, unsigned count)
{
	const char *wanted = rig_format("\"ready\": %u,", count);

	WAIT_UNTIL((process_check(pool->process), rig_sleep_ms(500),
		    strstr(sandbox_request(pool, "GET", "/", NULL), wanted)));
}

struct sandbox pool_start(const struct node *node, const char *ref, unsigned size)
{
	struct sandbox pool = start(node, "pool", LIST(ref, "--size", rig_format("%u", size)));

	pool_await_ready(&pool, size);
	return pool;
}

struct sandbox pool_claim(const struct sandbox *pool)
{
	const char *line = RUN_OK("blkvm", "claim", "--api-sock", pool->api);

	return (struct sandbox){ .api = rig_format("%.*s", (int)strcspn(line, "\n"), line) };
}

void sandbox_halt(const struct sandbox *box)
{
	BLKVM_OK(box, "stop", "--force");
	if (box->process)
		assert_int_equal(process_wait(box->process), 0);
}

/* The count file is replaced atomically, and each count has a block of its own on the disk. */
void counter_start(const struct sandbox *box)
{
	sandbox_check(
		box,
		"cd /dev/shm; echo 0 >count; cat >counter <<'END'\n"
		"n=0\n"
		"until [ -e enough ]; do\n"
		"  set -- $(dd if=/dev/vdb bs=4k skip=$n count=2 iflag=direct status=none | tr -d '\\0')\n"
		"  [ \"${*:-0}\" = $n ] || { echo \"$n in memory, but $* on disk\" >astray; exit; }\n"
		"  n=$((n + 1))\n"
		"  echo $n | dd of=/dev/vdb bs=4k seek=$n conv=sync oflag=direct status=none\n"
		"  echo $n >next; mv next count; sleep 0.2\n"
		"done; rm count\n"
		"END\n"
		"setsid sh counter </dev/null >/dev/null 2>&1 &");
}

unsigned counter_await_progress(const struct sandbox *box)
{
	const char *out = sandbox_check(
		box,
		"cd /dev/shm; read from <count;"
		"until [ -e astray ] || { read n <count; [ $n -gt $((from + 1)) ]; }; do sleep 0.3; done;"
		"cat astray 2>/dev/null || echo count $n");

	if (strncmp(out, "count ", strlen("count ")) != 0)
		rig_fail("the guest has %s", out);
	return strtoul(out + strlen("count "), NULL, 10);
}

void counter_stop(const struct sandbox *box)
{
	sandbox_check(box,
		      "cd /dev/shm; touch enough; while [ -e count ]; do [ ! -e astray ]; sleep 0.3; done");
}
