/* Each build finds its kernel and initramfs through BLKVM_GUEST_DIR. */
#include "tests/vmm-shim/builds.h"

#include "base/mem.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"

#define RATIO_MAX 1.15

struct build build_of_this_tree(void)
{
	return (struct build){ "blkvm", sandbox_file("cloud", ".") };
}

struct build build_at(const char *blkvm)
{
	struct build build = { blkvm, temp_dir() };

	RUN_OK("ln", "-sr", sandbox_file("cloud", "vmlinuz"), sandbox_file("cloud", "lib"), build.guest_dir);
	RUN_OK(blkvm, "setup", "--keep-kernel", "--dir", build.guest_dir);
	return build;
}

struct sandbox build_start(struct build build, const struct node *node, const char *const *args)
{
	struct sandbox box = { .api = temp_path("api.sock") };

	box.process = process_start((struct process_spec){
		.argv = list_join(list_join(LIST(build.blkvm), args),
				  LIST("--api-sock", box.api, "--socket", node->socket)),
		.env = LIST(rig_format("BLKVM_GUEST_DIR=%s", build.guest_dir)) });
	WAIT_UNTIL(path_exists(box.api) || !process_is_running(box.process));
	return box;
}

static int compare(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

double median_of(double *values, size_t count)
{
	qsort(values, count, sizeof(*values), compare);
	return (values[count / 2] + values[(count - 1) / 2]) / 2;
}

bool build_keeps_up(const char *what, const double *ours, const double *theirs, size_t count)
{
	AUTO_FREE double *ratios = mem_zalloc(count, sizeof(*ratios));
	double median;

	for (size_t i = 0; i < count; i++)
		ratios[i] = ours[i] / theirs[i];
	median = median_of(ratios, count);
	printf("%s, this build / the other: %.2f (%.2f to %.2f; goal: at most %.2f)\n", what, median,
	       ratios[0], ratios[count - 1], RATIO_MAX);
	return median <= RATIO_MAX;
}
