/*
 * Builds the programs with conda-forge's newest gcc and libraries, glibc 2.39 and the hardening flags of
 * Fedora and Ubuntu, with warnings as errors. Then they do the main job, on MinIO.
 */
#include <stdlib.h>
#include <string.h>
#include <sys/sysinfo.h>

#include "tests/e2e/model.h"
#include "tests/objstore/servers.h"
#include "tests/package/make.h"
#include "tests/rig/node.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"

#define CONDA "build/newest/conda"
#define TARGET "x86_64-conda-linux-gnu"
#define OUT "build/newest/out"
#define BIN OUT "/bin"
/* For inih and libext2fs, which conda-forge lacks. */
#define HOST_LIBRARIES "/usr/lib/x86_64-linux-gnu"
#define DISK_BYTES (16 * MIB)

static void build(void)
{
	const char *conda = rig_keep(realpath(CONDA, NULL)), *sysroot;

	if (!path_exists(CONDA "/bin/" TARGET "-gcc"))
		rig_skip("conda-forge's gcc is not in " CONDA
			 "; `make setup-package` fetches it with micromamba");
	sysroot = rig_format("%s/" TARGET "/sysroot", conda);
	run_make(LIST(rig_format("-j%d", get_nprocs()), "all", "WERROR=yes", "OUT=" OUT,
		      "CC=" CONDA "/bin/" TARGET "-gcc", "AR=" CONDA "/bin/" TARGET "-gcc-ar",
		      "CPPFLAGS=-isystem " CONDA "/include -idirafter /usr/include -D_FORTIFY_SOURCE=3",
		      "CFLAGS=-O2 -flto=auto -ffat-lto-objects -fexceptions -fstack-clash-protection "
		      "-fcf-protection",
		      rig_format("LDFLAGS=-L%1$s/lib -L%2$s/usr/lib64 -L" HOST_LIBRARIES
				 " -Wl,-z,relro,-z,now "
				 "-Wl,-rpath-link,%2$s/lib64:%1$s/lib:" HOST_LIBRARIES " "
				 "-Wl,--disable-new-dtags,-rpath,%2$s/lib64:%1$s/lib:" HOST_LIBRARIES " "
				 "-Wl,--dynamic-linker,%2$s/lib64/ld-linux-x86-64.so.2",
				 conda, sysroot)));
}

static struct node *start_on(struct s3_site site, const char *engine)
{
	const char *const libraries[] = { "/lib/libcurl.so", "/lib/librocksdb.so", "/lib/liburing.so",
					  "/" TARGET "/sysroot/lib64/libc.so" };
	struct node *node = NODE(.bin_dir = BIN, .store = site.url, .env = site.env,
				 .options = LIST("--io-engine", engine));
	const char *mapped = RUN_OK("cat", rig_format("/proc/%d/maps", node->process->pid));

	for (size_t i = 0; i < ARRAY_LEN(libraries); i++)
		assert_contains(mapped, rig_format(CONDA "%s", libraries[i]));
	return node;
}

static void bench(const char *socket, const char *pattern)
{
	const char *program = BIN "/blkbench";

	RUN_OK(program, socket, "--pattern", pattern, "--offset", "100M", "--span", "8M", "--bytes", "8M",
	       "--verify");
}

static void stop_cleanly(struct node *node)
{
	node_stop(node);
	assert_null(strstr(node_log(node), "seccomp"));
}

static void the_main_job_works(void)
{
	const char *tar = temp_path("root.tar"), *raw = temp_path("box.raw");
	struct model *model = model_new(DISK_BYTES, rig_setting("SEED", 1));
	struct s3_site site;
	struct node *one, *two;

	build();
	site = minio_tls_site();
	one = start_on(site, "auto");
	RUN_OK("tar", "-cf", tar, "--owner=0", "LICENSE");
	CTL_OK(one, "import", "base", tar);
	CTL_OK(one, "snapshot", "base@clean");
	CTL_OK(one, "fork", "base@clean", "box");
	bench(node_attach(one, "box", LIST("--mode", "0660")), "write");
	CTL_OK(one, "create", "data", "--size", "16M");
	model_connect(model, node_attach(one, "data", NULL));
	model_run(model, 2000);
	node_kill(one);
	assert_null(strstr(node_log(one), "seccomp"));
	node_start(one);
	model_run(model, 2000);
	model_flush(model);
	model_disconnect(model);
	stop_cleanly(one);

	two = start_on(site, "aio");
	bench(node_attach(two, "box", LIST("--force")), "read");
	model_connect(model, node_attach(two, "data", LIST("--force")));
	model_verify(model);
	model_disconnect(model);
	CTL_OK(two, "export", "box", raw);
	assert_string_equal(RUN_OK("debugfs", "-R", "cat LICENSE", raw), temp_read("LICENSE", NULL));
	CTL_OK(two, "gc", "--grace", "0");
	stop_cleanly(two);
}

/* Where the CPU and the C library turn them on, the first switch between fibers would end the program. */
static void no_program_asks_for_shadow_stacks(void)
{
	build();
	assert_contains(RUN_OK("readelf", "--notes", OUT "/obj/base/fiber.o"), "SHSTK");
	assert_null(strstr(RUN_OK("readelf", "--notes", OUT "/obj/base/stack.o", BIN "/blkd", BIN "/blkvm"),
			   "SHSTK"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(the_main_job_works),
		rig_test(no_program_asks_for_shadow_stacks),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
