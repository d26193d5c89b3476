/* The URI on stdout is the sign that the command is ready. */
#include "tests/nbd/server.h"

#include <inttypes.h>
#include <string.h>

#include "tests/rig/temp.h"

struct nbd_server server_start(struct node *node, const char *path, const char *const *args)
{
	struct nbd_server server = { .path = path ? path : temp_path("nbd.sock") };

	server.uri = rig_format("nbd+unix:///?socket=%s", server.path);
	server.process =
		process_start(node_command(node, list_join(LIST("nbd", "--path", server.path), args)));
	WAIT_UNTIL((process_check(server.process), strstr(process_log(server.process), server.uri)));
	return server;
}

void server_stop(struct nbd_server server)
{
	assert_int_equal(process_stop(server.process, SIGTERM), 0);
	assert_false(path_exists(server.path));
}

void server_expect_failure(struct nbd_server server, const char *part)
{
	assert_int_equal(process_wait(server.process), 1);
	assert_contains(process_log(server.process), part);
	assert_false(path_exists(server.path));
}

struct nbd_handle *server_connect(struct nbd_server server)
{
	struct nbd_handle *nbd = nbd_create();

	NBD_OK(nbd_add_meta_context(nbd, LIBNBD_CONTEXT_BASE_ALLOCATION));
	NBD_OK(nbd_set_strict_mode(nbd, 0));
	NBD_OK(nbd_connect_uri(nbd, server.uri));
	return nbd;
}

void write_text(struct nbd_handle *nbd, uint64_t offset_bytes, const char *text)
{
	NBD_OK(nbd_pwrite(nbd, text, strlen(text), offset_bytes, 0));
}

void expect_text(struct nbd_handle *nbd, uint64_t offset_bytes, const char *text)
{
	char *got = rig_format("%*s", (int)strlen(text), "");

	NBD_OK(nbd_pread(nbd, got, strlen(text), offset_bytes, 0));
	assert_string_equal(got, text);
}

const char *data_ranges(struct nbd_server server)
{
	json_t *map = json_loads(RUN_OK("nbdinfo", "--map", "--json", server.uri), 0, NULL), *extent;
	const char *text = "";
	size_t i;

	assert_non_null(map);
	json_array_foreach(map, i, extent)
		if (json_integer_at(extent, "type") != (LIBNBD_STATE_HOLE | LIBNBD_STATE_ZERO))
			text = rig_format("%s%" PRId64 "+%" PRId64 " ", text,
					  json_integer_at(extent, "offset"),
					  json_integer_at(extent, "length"));
	json_decref(map);
	return text;
}
