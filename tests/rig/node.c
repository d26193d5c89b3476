/* Runs blkd and blkctl from this build as child processes. */
#include "tests/rig/node.h"

#include <string.h>

#include "base/mem.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"

const char *store_dir_url(void)
{
	return rig_format("file://%s", temp_path_of_test("store"));
}

struct node *node_new(struct node_spec spec)
{
	static unsigned count;
	struct node *node = rig_keep(NEW(struct node));

	spec.name = spec.name ? spec.name : rig_format("node%u", ++count);
	spec.data_dir = spec.data_dir ? spec.data_dir : temp_path_of_test("data");
	spec.cache_size = spec.cache_size ? spec.cache_size : "64M";
	spec.options = list_join(spec.options, NULL);
	spec.env = list_join(spec.env, NULL);
	node->spec = spec;
	node->socket = temp_path("api.sock");
	return node;
}

static const char *program_of(const struct node *node, const char *name)
{
	return node->spec.bin_dir ? rig_format("%s/%s", node->spec.bin_dir, name) : name;
}

/* Under ThreadSanitizer every daemon of this build has queue threads. TEST_IO_THREADS asks for any number. */
static const char *default_io_threads(void)
{
#ifdef __SANITIZE_THREAD__
	return getenv("TEST_IO_THREADS") ?: "2";
#else
	return getenv("TEST_IO_THREADS");
#endif
}

static bool has_option(const struct node_spec *spec, const char *name)
{
	for (const char *const *option = spec->options; option && *option; option++) {
		if (str_starts(*option, name))
			return true;
	}
	return false;
}

static struct process_spec daemon_command(const struct node *node)
{
	const struct node_spec *spec = &node->spec;
	const char *const *argv =
		LIST(program_of(node, "blkd"), "--node", spec->name, "--data-dir", spec->data_dir, "--socket",
		     node->socket, "--cache-size", spec->cache_size);

	if (default_io_threads() && !spec->bin_dir && !has_option(spec, "--io-threads"))
		argv = list_join(argv, LIST("--io-threads", default_io_threads()));
	if (spec->store)
		argv = list_join(argv, LIST("--store", spec->store));
	return (struct process_spec){ .argv = list_join(argv, spec->options),
				      .env = spec->env,
				      .prepare = spec->prepare };
}

void node_spawn(struct node *node)
{
	struct process_spec command = daemon_command(node);

	command.graceful = true;
	node->process = process_start(command);
	node->process->lingers = true;
	node->process->name = rig_format("blkd %s", node->spec.name);
}

struct node *node_start(struct node *node)
{
	node_spawn(node);
	WAIT_UNTIL(CTL(node, "status").status == 0);
	return node;
}

struct output node_run(struct node *node)
{
	return command_run(daemon_command(node));
}

void node_kill(struct node *node)
{
	process_check(node->process);
	assert_int_equal(process_stop(node->process, SIGKILL), 128 + SIGKILL);
}

void node_stop(struct node *node)
{
	process_check(node->process);
	assert_int_equal(process_stop(node->process, SIGTERM), 0);
}

void node_stop_at_once(struct node *node)
{
	process_check(node->process);
	assert_int_equal(process_stop_twice(node->process), 0);
}

void node_wipe(struct node *node)
{
	if (node->process && node->process->graceful)
		node_kill(node);
	temp_remove(node->spec.data_dir);
}

const char *node_log(const struct node *node)
{
	return process_log(node->process);
}

struct process_spec node_command(struct node *node, const char *const *args)
{
	if (node->process && node->process->graceful)
		process_check(node->process);
	return (struct process_spec){ .argv = list_join(LIST(program_of(node, "blkctl")), args),
				      .env = list_join(LIST(rig_format("BLKD_SOCKET=%s", node->socket)),
						       NULL) };
}

json_t *node_json(struct node *node, const char *const *args)
{
	static json_t *kept;
	const char *text = command_check(node_command(node, list_join(args, LIST("--json"))));
	json_error_t error;
	json_t *reply = json_loads(text, JSON_DECODE_ANY, &error);

	if (!reply)
		rig_fail("blkctl %s --json printed no JSON (%s):\n%s", args[0], error.text, text);
	if (!kept)
		kept = json_array();
	json_array_append_new(kept, reply);
	return reply;
}

struct output node_times_out(struct node *node, const char *cause, const char *const *args)
{
	for (uint64_t since_ns = rig_now_ns();;) {
		struct output output =
			command_run(node_command(node, list_join(args, LIST("--timeout", "300ms"))));

		if (output.status != 1)
			rig_fail("blkctl %s exited with %d, not 1:\n%s", args[0], output.status, output.err);
		if (strstr(output.err, cause))
			return output;
		rig_wait_more(since_ns, rig_format("\"%s\" in %s", cause, output.err));
	}
}

const char *node_attach(struct node *node, const char *ref, const char *const *options)
{
	const char *path = rig_format("%s.%s", node->socket, ref);
	const char *const *args = list_join(LIST("attach", ref, "--path", path), options);

	assert_string_equal(command_check(node_command(node, args)), rig_format("%s\n", path));
	return path;
}

static _Noreturn void fail_at(json_t *root, const char *path, const char *kind)
{
	rig_fail("no %s at \"%s\" in %s", kind, path, (char *)rig_keep(json_dumps(root, JSON_ENCODE_ANY)));
}

json_t *json_at(json_t *root, const char *path)
{
	char *rest = rig_format("%s", path);
	json_t *value = root;

	for (char *key; (key = strsep(&rest, "."));)
		value = json_is_array(value) ? json_array_get(value, strtoul(key, NULL, 10))
					     : json_object_get(value, key);
	if (!value)
		fail_at(root, path, "value");
	return value;
}

const char *json_text_at(json_t *root, const char *path)
{
	if (!json_is_string(json_at(root, path)))
		fail_at(root, path, "string");
	return json_string_value(json_at(root, path));
}

int64_t json_integer_at(json_t *root, const char *path)
{
	if (!json_is_integer(json_at(root, path)))
		fail_at(root, path, "integer");
	return json_integer_value(json_at(root, path));
}
