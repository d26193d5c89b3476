/* Tests seeded random I/O against the reference model, on each engine and each store. $SEED sets the seed. */
#include "tests/e2e/history.h"
#include "tests/objstore/servers.h"
#include "tests/rig/host.h"
#include "tests/rig/rig.h"

enum {
	REPEATS = 4
};

static void on_directory(const char *const *options, uint64_t seed)
{
	history_of_restarts((struct node_spec){ .store = store_dir_url(), .options = options },
			    rig_setting("SEED", seed), REPEATS);
}

static void on_s3(const char *const *options, uint64_t seed)
{
	struct s3_site site = minio_site("some/prefix");

	history_of_restarts((struct node_spec){ .store = site.url, .env = site.env, .options = options },
			    rig_setting("SEED", seed), REPEATS);
}

static void uring_on_a_directory(void)
{
	need_io_uring();
	on_directory(LIST("--io-engine", "uring", "--checkpoint-interval", "100ms"), 1);
}

static void direct_uring_on_s3(void)
{
	need_io_uring();
	on_s3(LIST("--io-engine", "uring", "--direct"), 2);
}

static void direct_aio_on_a_directory(void)
{
	on_directory(LIST("--io-engine", "aio", "--direct"), 3);
}

static void aio_on_s3(void)
{
	on_s3(LIST("--io-engine", "aio", "--checkpoint-interval", "100ms"), 4);
}

/* An argument picks one test. */
int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		rig_test(uring_on_a_directory),
		rig_test(direct_uring_on_s3),
		rig_test(direct_aio_on_a_directory),
		rig_test(aio_on_s3),
	};

	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
