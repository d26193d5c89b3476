/* The directory store, on a real filesystem. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "tests/objstore/client.h"
#include "tests/rig/process.h"
#include "tests/rig/temp.h"

enum {
	COUNTERS = 4,
	COUNTS_EACH = 25
};

static struct client *open_at(const char *root)
{
	return client_open(rig_format("file://%s", root), NULL);
}

static void keeps_the_contract_and_passes_the_probe(void)
{
	const char *root = temp_path("a b/%41 é");
	struct client *client = open_at(root);

	client_check_contract(client, 60);
	assert_int_equal(client_probe(client), 0);
	assert_int_equal(client_list(client, "probe/"), 0);
	assert_int_equal(client->reply.objects.len, 0);
	assert_string_equal(RUN_OK("ls", rig_format("%s/.drafts", root)), "");
	client_close(client);
}

static void lists_many_pages_without_foreign_files(void)
{
	const char *root = temp_dir();
	struct client *client = open_at(root);
	const char *seed = rig_format("%s/gc", root);
	const char *folders[] = { "packs/a", "packs/a.b", "packs/a0" };

	client_put(client, "gc", "x");
	for (size_t i = 0; i < ARRAY_LEN(folders); i++)
		client_put(client, rig_format("%s/first", folders[i]), "x");
	for (size_t i = 0; i < 12000; i++) {
		AUTO_FREE char *path = str_format("%s/%s/%zu", root, folders[i % 3], i);

		assert_int_equal(link(seed, path), 0);
	}
	temp_write(rig_format("%s/packs/a/notes (copy).txt", root), "x", 1);
	assert_int_equal(client_list(client, "packs/"), 0);
	assert_int_equal(client->reply.objects.len, 12003);
	assert_int_equal(bucket_stats(client->bucket)->requests[STORE_LIST], 3);
	for (size_t i = 1; i < client->reply.objects.len; i++)
		assert_true(strcmp(client->reply.objects.items[i - 1].key,
				   client->reply.objects.items[i].key) < 0);
	client_close(client);
}

static void etags_never_repeat_even_if_the_clock_steps_back(void)
{
	const char *root = temp_dir();
	struct client *client = open_at(root);
	struct timespec future = { .tv_sec = time(NULL) + 86400 };
	const char *etags[20];

	client_put(client, "gc", "same");
	assert_int_equal(
		utimensat(AT_FDCWD, rig_format("%s/gc", root), (struct timespec[]){ future, future }, 0), 0);
	for (size_t i = 0; i < ARRAY_LEN(etags); i++) {
		client_put(client, "gc", "same");
		etags[i] = rig_format("%s", client->reply.etag);
		assert_true(i == 0 || strcmp(etags[i - 1], etags[i]) < 0);
	}
	assert_int_equal(
		client_do(client, PUT_OF("gc", "new", .condition = STORE_IF_MATCH, .etag = etags[0])),
		-ESTALE);
	client_close(client);
}

/* The body of a child process. Each success makes the object one byte longer. */
static int count_up(const char *root)
{
	static const char filler[COUNTERS * COUNTS_EACH];
	struct client *client = open_at(root);

	for (int counted = 0; counted < COUNTS_EACH;) {
		struct store_request put = {
			.verb = STORE_PUT, .key = "gc", .data = filler, .condition = STORE_IF_MATCH
		};

		if (client_do(client, GET_OF("gc")) < 0)
			return 1;
		put.len = client->reply.body.len + 1;
		put.etag = rig_format("%s", client->reply.etag);
		counted += client_do(client, put) == 0;
	}
	client_close(client);
	return 0;
}

static void processes_lose_no_conditional_update(void)
{
	const char *root = temp_dir();
	const char *self = rig_keep(realpath("/proc/self/exe", NULL));
	struct client *client = open_at(root);
	struct process *counters[COUNTERS];

	client_put(client, "gc", "");
	for (size_t i = 0; i < COUNTERS; i++)
		counters[i] = process_start((struct process_spec){ .argv = LIST(self, root) });
	for (size_t i = 0; i < COUNTERS; i++)
		assert_int_equal(process_wait(counters[i]), 0);
	assert_int_equal(client_do(client, GET_OF("gc")), 0);
	assert_int_equal(client->reply.body.len, COUNTERS * COUNTS_EACH);
	client_close(client);
}

static void a_vanished_root_is_not_an_empty_store(void)
{
	const char *root = temp_path("store"), *away = temp_path("away");
	struct client *client = open_at(root);

	client_put(client, "heads/a", "here");
	assert_int_equal(rename(root, away), 0);
	assert_int_equal(client_try(client, GET_OF("heads/a")), -ENXIO);
	assert_contains(client->err.text, root);
	assert_int_equal(mkdir(root, 0700), 0); /* as an unmount leaves it */
	assert_int_equal(client_try(client, GET_OF("heads/a")), -ENXIO);
	assert_int_equal(client_try(client, PUT_OF("heads/a", "new", .condition = STORE_IF_ABSENT)), -ENXIO);
	assert_int_equal(client_try(client, (struct store_request){ .verb = STORE_DELETE, .key = "gc" }),
			 -ENXIO);
	assert_int_equal(client_list(client, "heads/"), -ENXIO);
	assert_int_equal(rename(away, root), 0);
	client_expect(client, "heads/a", "here");
	assert_int_equal(bucket_stats(client->bucket)->failing_since_ns, 0);
	client_close(client);
}

static void opening_removes_only_dead_writers_drafts(void)
{
	const char *root = temp_dir();
	const char *dead = rig_format("%s/.drafts/dead", root), *live = rig_format("%s/.drafts/live", root);
	AUTO_CLOSE int writer = -1;

	client_close(open_at(root));
	temp_write(dead, "x", 1);
	writer = open(live, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
	assert_int_equal(flock(writer, LOCK_EX), 0);
	client_close(open_at(root));
	assert_false(path_exists(dead));
	assert_true(path_exists(live));
}

static void refuses_bad_keys_and_urls(void)
{
	const char *keys[] = { "",	 "../x", "a/../b",
			       "/a",	 "a/",	 "a//b",
			       ".locks", "a b",	 rig_format("%0256d", 1) };
	const char *urls[] = { "", "/tmp/x", "file://relative", "http://me:hunter2@host/bucket" };
	struct client *client = open_at(temp_dir());
	struct err err;

	for (size_t i = 0; i < ARRAY_LEN(keys); i++)
		assert_int_equal(client_try(client, PUT_OF(keys[i], "x")), -EINVAL);
	client_close(client);
	for (size_t i = 0; i < ARRAY_LEN(urls); i++) {
		assert_int_equal(client_try_open((struct store_config){ .url = urls[i] }, &client, &err),
				 -EINVAL);
		assert_contains(err.text, "file:///DIR");
		assert_null(strstr(err.text, "hunter2"));
	}
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		rig_test(keeps_the_contract_and_passes_the_probe),
		rig_test(lists_many_pages_without_foreign_files),
		rig_test(etags_never_repeat_even_if_the_clock_steps_back),
		rig_test(processes_lose_no_conditional_update),
		rig_test(a_vanished_root_is_not_an_empty_store),
		rig_test(opening_removes_only_dead_writers_drafts),
		rig_test(refuses_bad_keys_and_urls),
	};

	return argc == 2 ? count_up(argv[1]) : cmocka_run_group_tests(tests, NULL, NULL);
}
