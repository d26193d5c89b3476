/* Checks the example configuration against the daemon, and the example alerts with Prometheus' promtool. */
#include <fcntl.h>
#include <string.h>

#include "base/mem.h"
#include "tests/api/http.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"

#define ALERTS "docs/examples/alerts.yaml"
#define CONFIG "docs/examples/blkd.ini"

static void metrics_and_alerts_pass_promtool(void)
{
	const char *metrics = HTTP(NODE(), "GET", "/metrics").text, *path = temp_path("metrics");
	size_t names = 0;

	temp_write(path, metrics, strlen(metrics));

	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);

	command_check((struct process_spec){ .argv = LIST("promtool", "check", "metrics"), .stdin_fd = fd });
	assert_contains(RUN_OK("promtool", "check", "rules", ALERTS), "SUCCESS");
	for (const char *at = temp_read(ALERTS, NULL); (at = strstr(at, "blkd_")); names++) {
		int len = (int)strspn(at, "abcdefghijklmnopqrstuvwxyz_");

		assert_contains(metrics, rig_format("\n%.*s%c", len, at, at[len] == '{' ? '{' : ' '));
		at += len;
	}
	assert_true(names > 0);
}

/* With every setting turned on, the file is accepted, and the daemon gets as far as its first secret. */
static void the_example_configuration_is_valid(void)
{
	const char *all = RUN_OK("sed", "s/^#\\([a-z]\\)/\\1/", CONFIG), *path = temp_path("blkd.ini");
	struct output output;

	NODE(.options = LIST("--config", CONFIG));
	temp_write(path, all, strlen(all));
	output = node_run(
		node_new((struct node_spec){ .store = store_dir_url(), .options = LIST("--config", path) }));
	assert_contains(output.err, "store.key");
	assert_int_equal(output.status, 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(metrics_and_alerts_pass_promtool),
		rig_test(the_example_configuration_is_valid),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
