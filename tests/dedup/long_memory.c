/* What a sandbox snapshot saves on real KVM, after its guest has read 200 MiB of files. */
#include "tests/dedup/disks.h"
#include "tests/vmm-shim/saving.h"

#define FILES_BYTES (200 * MIB)
#define READ_FILES "find /mnt -type f | xargs cat | md5sum"

/* It leaves only the store behind, since a nested test keeps its files in memory. */
static void import_disks(const char *store)
{
	const char *folder = folder_of_files(FILES_BYTES), *image = ext4_image_of(folder);
	struct node *node = NODE(.store = store);

	temp_remove(folder);
	CTL_OK(node, "import", "root", sandbox_root_image(NULL));
	CTL_OK(node, "import", "files", image);
	temp_remove(image);
	node_stop(node);
	node_wipe(node);
}

/* The disks come from another node, so the one that takes the snapshot has uploaded none of their blocks. */
static void memory_shares_the_files_that_the_guest_has_read(void)
{
	const char *store = store_dir_url();
	struct node *node;
	uint64_t before, uploaded, saved;
	struct sandbox box;
	const char *sum;

	import_disks(store);
	node = NODE(.store = store, .cache_size = "1G");
	box = sandbox_run((struct process_spec){ 0 }, LIST("--memory", "512M", "--socket", node->socket,
							   "--volume", "root", "--volume", "files"));
	sandbox_await_boot(&box);
	sum = sandbox_check(&box, "mkdir -p /mnt && mount -r /dev/vdb /mnt && " READ_FILES);
	before = uploaded_bytes(node);
	SNAPSHOT(&box, "saved", "--wait");
	uploaded = uploaded_bytes(node) - before;
	saved = (uint64_t)json_integer_at(CTL_JSON(node, "usage"), "deduplicated_bytes");
	printf("    uploaded %.1f MiB, and saved %.1f MiB\n", (double)uploaded / MIB, (double)saved / MIB);
	assert_true(saved >= FILES_BYTES / 2);
	sandbox_stop(&box);

	CTL_OK(node, "rm", "--force", "files");
	CTL_OK(node, "gc", "--grace", "0");
	node_stop(node);
	node_wipe(node);
	box = RESTORE(NODE(.store = store, .cache_size = "1G"), "saved");
	assert_string_equal(sandbox_check(&box, READ_FILES), sum);
	sandbox_stop(&box);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = { rig_test(memory_shares_the_files_that_the_guest_has_read) };

	(void)argc;
	kvm_enter(argv);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
