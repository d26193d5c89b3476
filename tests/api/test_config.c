/* The daemon's start-up: options, the INI file, key files, and the places that it claims. */
#include <string.h>
#include <sys/stat.h>

#include "tests/rig/node.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"

#define HEX_KEY "000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f"

static struct stat stat_of(const char *path)
{
	struct stat found;

	assert_int_equal(stat(path, &found), 0);
	return found;
}

/* Starts a daemon with only these arguments, and none of the rig's usual ones. */
static struct node *start_bare(const char *socket, const char *const *arguments)
{
	struct node *node = node_new((struct node_spec){ 0 });

	node->socket = socket;
	node->process = process_start(
		(struct process_spec){ .argv = list_join(LIST("blkd"), arguments), .graceful = true });
	WAIT_UNTIL(CTL(node, "status").status == 0);
	return node;
}

static void expect_one_message(struct output output, int status, const char *part)
{
	assert_contains(output.err, part);
	assert_int_equal(output.status, status);
	assert_string_equal(strchr(output.err, '\n'), "\n");
}

static void expect_refusal(int status, const char *part, struct node_spec spec)
{
	expect_one_message(node_run(node_new(spec)), status, part);
}

static void expect_socket_refusal(int status, const char *part, const char *data_dir, const char *socket)
{
	struct node *node = node_new((struct node_spec){ .data_dir = data_dir });

	node->socket = socket;
	expect_one_message(node_run(node), status, part);
}

static void an_untidy_file_reads_like_a_clean_one(void)
{
	const char *dir = temp_dir(), *path = rig_format("%s/blkd.ini", dir);
	const char *text = "\xef\xbb\xbf; a comment\r\n[ BLKD ]\r\n  Data_Dir\t=  my data  \r\n\r\n"
			   "    SOCKET = \"api #1.sock\" # here\r\n\tcache size: 96 mb ; small\r\n"
			   "node = from-file\r\nLog-JSON\xc2\xa0= Yes\r\nio_engine = AIO";
	struct node *node;
	json_t *status;

	temp_write(path, text, strlen(text));
	node = start_bare(rig_format("%s/api #1.sock", dir), LIST("--node=from-flag", "--config", path));
	status = CTL_JSON(node, "status");
	assert_string_equal(json_text_at(status, "node"), "from-flag");
	assert_contains(json_text_at(status, "cache.io_engine"), "aio");
	assert_contains(json_text_at(status, "store.url"), "/my data/store");
	assert_int_equal(stat_of(rig_format("%s/my data/cache", dir)).st_size, 96 * MIB);
	assert_contains(node_log(node), "\"level\":\"info\"");
	assert_int_equal(stat_of(rig_format("%s/my data", dir)).st_mode & 0777, 0700);
	assert_int_equal(stat_of(node->socket).st_mode & 0777, 0600);
}

static void a_long_line_is_read_whole(void)
{
	const char *dir = rig_format("%s/%0200d", temp_dir(), 0), *socket = temp_path("api.sock");
	const char *text =
		rig_format("# %0300d\ndata-dir = %s/%0200d ; %0300d\ncache-size = 64M\n", 0, dir, 1, 0);

	RUN_OK("mkdir", dir);
	start_bare(socket, LIST("--socket", socket, "--config", temp_file(text)));
	assert_true(path_exists(rig_format("%s/%0200d/cache", dir, 1)));
}

static void mistakes_are_named_with_their_line(void)
{
	static const char *const files[][2] = {
		{ "direct = no\n\nchache-size = 1G\n",
		  "line 3: unknown option \"chache-size\"; did you mean \"cache-size\"?" },
		{ "# one\r\ngc-grace = soon\r\nbad = 1\r\n", "line 2: gc-grace: \"soon\" is not a time" },
		{ "direct\n", "line 1: expected NAME = VALUE" },
		{ "direct = 1\nDIRECT = 0\n", "line 2: direct is set a second time" },
		{ "[other]\ndirect = 1\n", "line 2: unknown section [other]" },
		{ "config = again.ini\n", "line 1: config is only for the command line" },
		{ "store =\n", "line 1: store: the value is empty" },
		{ "store = ; later\n", "line 1: store: the value is empty" },
		{ "\xff\xfex", "UTF-16" },
	};

	for (size_t i = 0; i < ARRAY_LEN(files); i++)
		expect_refusal(2, files[i][1],
			       (struct node_spec){ .options = LIST("--config", temp_file(files[i][0])) });
	expect_refusal(2, "line 1: the line is longer",
		       (struct node_spec){
			       .options = LIST("--config", temp_file(rig_format("store = %09000d", 0))) });
	expect_refusal(2, "did you mean \"direct\"", (struct node_spec){ .options = LIST("--driect") });
	expect_refusal(2, "--store needs a value", (struct node_spec){ .options = LIST("--store") });
	expect_refusal(2, "auto|uring|aio", (struct node_spec){ .options = LIST("--io-engine", "fast") });
	expect_refusal(2, "64 MiB or more", (struct node_spec){ .cache_size = "63M" });
	expect_refusal(2, "not a valid node name", (struct node_spec){ .name = "a\nb" });
	expect_socket_refusal(2, "longer than 107", NULL, rig_format("%s/%0108d", temp_dir(), 0));
	expect_refusal(1, "not a store URL", (struct node_spec){ .store = "ftp://x" });
	expect_refusal(1, "not a folder", (struct node_spec){ .data_dir = temp_file("") });
}

static void a_repeated_option_is_warned_of_and_its_last_value_counts(void)
{
	const char *last = temp_path("last"), *key = temp_file(HEX_KEY);
	struct node *node =
		NODE(.name = "same",
		     .options = LIST(rig_format("--data-dir=%s", last), "--node", "same", "--key-file", key,
				     "--key-file", temp_file(rig_format("%064d", 1)), "--log-json"));
	const char *log = node_log(node);

	assert_contains(log, "--data-dir takes one value");
	assert_contains(log, rig_format("%s\\u0022 replaces \\u0022%s", last, node->spec.data_dir));
	assert_int_equal(*log, '{');
	assert_null(strstr(log, "--node"));
	assert_null(strstr(log, "--key-file"));
	assert_true(path_exists(rig_format("%s/cache", last)));
}

static void too_small_a_budget_is_refused_with_one_that_works(void)
{
	struct node *node = node_new((struct node_spec){ .options = LIST("--memory", "50M") });
	struct output output = node_run(node);
	char advice[16];

	assert_int_equal(output.status, 1);
	assert_contains(output.err, "give --memory ");
	assert_int_equal(sscanf(strstr(output.err, "give --memory "), "give --memory %15s", advice), 1);
	node->spec.options = LIST("--memory", advice);
	CTL_OK(node_start(node), "create", "a", "--size", "1M");
	CTL_OK(node, "list");
}

static void what_is_in_use_is_left_alone(void)
{
	struct node *node = NODE();
	const char *precious = temp_file("precious");

	expect_socket_refusal(1, "in use by another blkd", node->spec.data_dir, node->socket);
	expect_socket_refusal(1, "is in use; stop that daemon", NULL, node->socket);
	expect_socket_refusal(1, "not a socket", NULL, precious);
	assert_string_equal(temp_read(precious, NULL), "precious");
	CTL_OK(node, "status");
	node_kill(node);
	node_stop(node_start(node));
	assert_false(path_exists(node->socket));
}

static void a_restart_keeps_the_cache_size_and_the_store(void)
{
	struct node *node = NODE(.cache_size = "80M", .store = store_dir_url());
	const char *cache = rig_format("%s/cache", node->spec.data_dir);
	struct node *again;

	CTL_OK(node, "create", "a", "--size", "1M");
	node_stop(node);
	again = start_bare(node->socket,
			   LIST("--data-dir", node->spec.data_dir, "--socket", node->socket, "--store",
				rig_format("FILE%s//", node->spec.store + strlen("file"))));
	assert_int_equal(stat_of(cache).st_size, 80 * MIB);
	CTL_OK(again, "info", "a");
	assert_int_equal(process_stop(again->process, SIGINT), 0);
	expect_refusal(1, node->spec.store,
		       (struct node_spec){ .data_dir = node->spec.data_dir, .store = store_dir_url() });
}

static void a_data_directory_moves_with_its_embedded_store(void)
{
	struct node *node = NODE();
	const char *moved = temp_path("moved");

	CTL_OK(node, "import", "a", temp_file("plain"));
	node_stop(node);
	RUN_OK("mv", node->spec.data_dir, moved);
	expect_refusal(1, "the store embedded in it",
		       (struct node_spec){ .data_dir = moved, .store = store_dir_url() });
	assert_string_equal(CTL_OK(NODE(.data_dir = moved), "export", "a", "-"), "plain");
}

static void every_spelling_of_a_key_is_the_same_key(void)
{
	const char *raw = temp_path("raw"), *other = temp_file(rig_format("%064d", 1));
	const char *const spellings[] = {
		raw,
		temp_file("\xef\xbb\xbf 0x" HEX_KEY " \r\n\r\n"),
		temp_file("00 01 02 03 04 05 06 07 08 09 0A 0B 0C 0D 0E "
			  "0F\r\n101112131415161718191A1B1C1D1E1F"),
	};
	struct node *node = NODE(.store = store_dir_url(), .options = LIST("--key-file", temp_file(HEX_KEY)));
	const char *id = json_text_at(CTL_JSON(node, "import", "a", temp_file("plain")), "key_id");
	uint8_t bytes[32];

	for (size_t i = 0; i < sizeof(bytes); i++)
		bytes[i] = i;
	temp_write(raw, bytes, sizeof(bytes));
	for (size_t i = 0; i < ARRAY_LEN(spellings); i++) {
		struct node *reader = NODE(.store = node->spec.store,
					   .options = LIST("--key-file", other, "--key-file", spellings[i]));

		assert_string_equal(json_text_at(CTL_JSON(reader, "status"), "key_ids.1"), id);
		assert_string_not_equal(json_text_at(CTL_JSON(reader, "status"), "key_id"), id);
		assert_string_equal(CTL_OK(reader, "export", "a", "-"), "plain");
	}
	expect_refusal(1, "neither exactly 32 bytes nor 64 hex digits",
		       (struct node_spec){ .options = LIST("--key-file", temp_file(HEX_KEY "0")) });
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(an_untidy_file_reads_like_a_clean_one),
		rig_test(a_long_line_is_read_whole),
		rig_test(mistakes_are_named_with_their_line),
		rig_test(a_repeated_option_is_warned_of_and_its_last_value_counts),
		rig_test(too_small_a_budget_is_refused_with_one_that_works),
		rig_test(what_is_in_use_is_left_alone),
		rig_test(a_restart_keeps_the_cache_size_and_the_store),
		rig_test(a_data_directory_moves_with_its_embedded_store),
		rig_test(every_spelling_of_a_key_is_the_same_key),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
