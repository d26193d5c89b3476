/* A real sandbox, on real KVM, through a tenant's socket. The guest counts in memory and on disk. */
#include "base/mem.h"
#include "tests/api/http.h"
#include "tests/rig/temp.h"
#include "tests/vmm-shim/saving.h"

static struct node *node, *acme, *zeta;

static struct node *seen_through(const char *socket)
{
	struct node *view = rig_keep(mem_dup(node, sizeof(*node)));

	view->socket = socket;
	return view;
}

static void start_node(void)
{
	const char *first = temp_path("blkd.sock"), *second = temp_path("blkd.sock");
	const char *tenants =
		rig_format("[acme]\nsocket = %s\nprefix = acme-\nshared = base-\nkey = %s\nmax-volumes = 6\n"
			   "[zeta]\nsocket = %s\nprefix = zeta-\n",
			   first, temp_file(rig_format("%064d", 1)), second);

	node = NODE(.cache_size = "512M", .options = LIST("--tenants", temp_file(tenants)));
	acme = seen_through(first);
	zeta = seen_through(second);
}

/* One tenant boots a machine, and the operator then shares its snapshot. */
static void make_template(void)
{
	struct sandbox box;

	CTL_OK(zeta, "import", "zeta-root", sandbox_root_image(NULL));
	CTL_OK(zeta, "create", "zeta-counts", "--size", "1G");
	box = sandbox_run((struct process_spec){ 0 },
			  LIST("--memory", "128M", "--socket", zeta->socket, "--volume", "zeta-root",
			       "--volume", "zeta-counts"));
	sandbox_await_boot(&box);
	counter_start(&box);
	SNAPSHOT(&box, "zeta-ready", "--wait");
	sandbox_halt(&box);
	EXPECT(node, 201, "POST", "/v1/sandboxes/base-ready",
	       "{'wait': true, 'parts': [{'name': 'memory', 'ref': 'zeta-ready@memory'}, "
	       "{'name': 'disk0', 'ref': 'zeta-ready@disk0'}, {'name': 'disk1', 'ref': "
	       "'zeta-ready@disk1'}]}");
}

static struct sandbox resume(void)
{
	struct sandbox box = sandbox_resume(acme, LIST("acme-job", "--from", "base-ready", "--every", "0"));

	sandbox_await_boot(&box);
	return box;
}

static void a_tenant_runs_a_sandbox_from_a_shared_template(void)
{
	struct sandbox box;
	unsigned count;

	start_node();
	STEP(make_template());
	box = STEP(resume());
	sandbox_check(&box, "echo saved >/dev/shm/mark");
	count = counter_await_progress(&box);
	assert_int_equal(process_stop(box.process, SIGTERM), 0);
	assert_true(json_equal(json_at(CTL_JSON(node, "info", "acme-job@memory"), "key_id"),
			       json_at(CTL_JSON(acme, "status"), "key_id")));

	box = STEP(resume());
	assert_string_equal(sandbox_check(&box, "cat /dev/shm/mark"), "saved");
	assert_true(counter_await_progress(&box) > count);
	SNAPSHOT(&box, "acme-job");
	assert_int_equal(process_stop(box.process, SIGTERM), 0);

	box = STEP(RESTORE(acme, "base-ready"));
	sandbox_await_boot(&box);
	counter_await_progress(&box);
	sandbox_halt(&box);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = { rig_test(a_tenant_runs_a_sandbox_from_a_shared_template) };

	(void)argc;
	kvm_enter(argv);
	RUN_OK("ip", "link", "set", "lo", "up");
	return cmocka_run_group_tests(tests, NULL, NULL);
}
