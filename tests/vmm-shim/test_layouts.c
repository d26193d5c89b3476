/*
 * Tests the agent's code for partition tables, superblocks and /etc/hosts on the host, against the usual
 * tools.
 */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "tests/rig/host.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"
#include "tests/vmm-shim/roots.h"
#include "vmm-shim/agent/agent.h"
#include "vmm-shim/agent/extend.h"
#include "vmm-shim/agent/superblock.h"

#define SECTORS_PER_MIB 2048
/* As Debian's: the root is number 1, but lies last. */
#define GPT                                                                                          \
	"label: gpt\nstart=4MiB,size=4MiB,type=4F68BCE3-E8CD-4DB1-96E7-FBCAF984B709,uuid=" ROOT_UUID \
	",name=\"é€ x\"\n1MiB,1MiB,U\n2MiB,1MiB,L\n"                                              \
	"start=3MiB,size=1MiB,type=4F68BCE3-E8CD-4DB1-96E7-FBCAF984B709,attrs=GUID:63"
#define BACKUP_ONLY "its GPT partition table is damaged, though the backup is sound"
#define MBR "label: dos\nlabel-id: 0x1234abcd\n1MiB,1MiB,L\n2MiB,7MiB,E\n3MiB,1MiB,S\n5MiB,2MiB,L"

/* Returns each partition's number, role, start and size, or the error. */
static const char *list(const char *path)
{
	AUTO_PARTITION_TABLE struct partition_table table = { 0 };
	const char *text = "";
	struct drive disk;
	struct err err;

	assert_return_code(drive_open(path, O_RDONLY, &disk, NULL), 0);
	if (drive_read_table(&disk, &table, &err) < 0)
		text = rig_format("%s", err.text);
	else
		for (const struct partition *each = table.list.items;
		     each < table.list.items + table.list.len; each++)
			text = rig_format("%s%u %s %ju+%ju;", text, each->number,
					  LIST("any", "root", "other")[each->role],
					  each->first_sector / SECTORS_PER_MIB,
					  each->sectors / SECTORS_PER_MIB);
	close(disk.fd);
	return text;
}

static struct partition extend(const char *path, unsigned number)
{
	struct partition partition;
	struct output verdict;
	struct drive disk;

	assert_return_code(drive_open(path, O_RDWR, &disk, NULL), 0);
	assert_return_code(partition_extend(&disk, number, &partition, NULL), 0);
	close(disk.fd);
	verdict = RUN("sfdisk", "--verify", path);
	assert_string_equal(verdict.err, "");
	assert_contains(verdict.out, "No errors detected");
	return partition;
}

static void overwrite(const char *path, off_t offset, const void *data, size_t len)
{
	AUTO_CLOSE int fd = open(path, O_WRONLY | O_CLOEXEC);

	assert_int_equal(pwrite(fd, data, len, offset), len);
}

static void a_gpt_is_read_and_extended(void)
{
	const char *disk = disk_partitioned(GPT, 10), *table;
	struct partition root;

	assert_string_equal(list(disk), "1 root 4+4;2 other 1+1;3 any 2+1;4 other 3+1;");
	assert_int_equal(extend(disk, 4).sectors, SECTORS_PER_MIB);
	disk_resize(disk, 100);
	root = extend(disk, 1);
	assert_string_equal(root.uuid, ROOT_UUID);
	assert_string_equal(root.label, "é€ x");
	assert_string_equal(list(disk), "1 root 4+95;2 other 1+1;3 any 2+1;4 other 3+1;");
	assert_int_equal(extend(disk, 1).sectors, root.sectors);

	/* sfdisk finds the same table in the backup. */
	table = RUN_OK("sfdisk", "-d", disk);
	overwrite(disk, 1024, "?", 1);
	assert_string_equal(list(disk), BACKUP_ONLY);
	overwrite(disk, 512 + 40, "?", 1);
	assert_string_equal(list(disk), BACKUP_ONLY);
	assert_string_equal(RUN_OK("sfdisk", "-d", disk), table);
}

static void an_mbr_is_read_and_extended(void)
{
	const char *disk = disk_partitioned(MBR, 100),
		   *plain = disk_partitioned("1MiB,1MiB,L", 3 * 1024 * 1024);
	const char *before = "1 any 1+1;2 other 2+7;5 other 3+1;6 any 5+2;";
	struct drive huge;

	assert_string_equal(list(disk), before);
	extend(disk, 1);
	extend(disk, 5);
	assert_string_equal(list(disk), before);
	assert_string_equal(extend(disk, 6).uuid, "1234abcd-06");
	assert_string_equal(list(disk), "1 any 1+1;2 other 2+98;5 other 3+1;6 any 5+95;");
	/* The first link now points at itself. */
	overwrite(disk, 2 * MIB + 446 + 16 + 8, (uint32_t[]){ 0 }, 4);
	assert_string_equal(list(disk), "its partition table is damaged: the logical partitions form a loop");

	/* An MBR ends at 2 TiB. */
	assert_return_code(drive_open(plain, O_RDWR, &huge, NULL), 0);
	assert_return_code(partition_extend(&huge, 1, &(struct partition){ 0 }, NULL), 0);
	close(huge.fd);
	assert_string_equal(list(plain), "1 any 1+2097150;");
}

static void superblocks_give_ids_and_sizes(void)
{
	const char *zeroes = temp_file("");

	for (const char *const *type = LIST("ext4", "xfs", "btrfs"); *type; type++) {
		const char *image = root_filesystem(*type, temp_dir(), 304);
		struct superblock found = superblock_read(image);

		assert_string_equal(found.driver, *type);
		assert_string_equal(found.uuid, ROOT_UUID);
		assert_string_equal(found.label, "my root");
		assert_int_equal(found.size_bytes, 304 * MIB);
		assert_false(device_is_unformatted(image));
	}
	disk_resize(zeroes, 1);
	assert_int_equal(superblock_read(zeroes).type, FILESYSTEM_UNKNOWN);
	assert_true(device_is_unformatted(zeroes));
	assert_false(device_is_unformatted("/no/such"));
}

static void only_known_signatures_count_as_formatted(void)
{
#define PUT(mib) "| dd of=d bs=1M seek=" #mib " conv=notrunc status=none"
#define LOGICAL "printf '1M,7M,E\\n2M\\n' | sfdisk -q d; "
	static const struct {
		const char *script;
		bool is_unformatted;
	} cases[] = {
		{ "seq 99999" PUT(0), true },
		{ "seq 99 >a; tar -c a" PUT(0), true },
		{ "seq 99 | gzip" PUT(0), true },
		{ "echo label: dos | sfdisk -q d", true },
		{ "echo 1M | sfdisk -q -X gpt d; seq 99999" PUT(1), true },
		{ LOGICAL "seq 99999" PUT(2), true },
		{ LOGICAL "printf 'LUKS\\272\\276'" PUT(2), false },
		{ LOGICAL "truncate -s 2M a; echo , | sfdisk -q a; cat a" PUT(2), false },
		{ "printf %512sLABELONE ''" PUT(0), false },
		{ "qemu-img create -q -f qcow2 d 1G", false },
		{ "mformat -i d ::", false },
		{ "echo 1M | sfdisk -q -X gpt d; head -c 512 /dev/zero" PUT(0), false },
		{ "echo 1M | sfdisk -q -X gpt d; printf x | dd of=d bs=1 seek=512 conv=notrunc", false },
	};

	program_need("mformat");
	program_need("qemu-img");
	for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
		const char *dir = temp_dir();

		RUN_OK("env", "-C", dir, "sh", "-ec", rig_format("truncate -s 8M d; %s", cases[i].script));
		if (device_is_unformatted(rig_format("%s/d", dir)) != cases[i].is_unformatted)
			rig_fail("the wrong verdict after: %s", cases[i].script);
	}
}

static void hosts_get_only_the_names_that_they_lack(void)
{
#define LOCALHOST "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n"
	static const char *const cases[][3] = {
		{ "", "box", LOCALHOST "127.0.1.1\tbox\n" },
		{ "", "localhost", LOCALHOST },
		{ "# localhost\n::1 localhost6", NULL, "\n" LOCALHOST },
		{ "127.0.0.1 localhost", "box", "\n127.0.1.1\tbox\n" },
		{ "127.0.0.1\tLocalhost\r\n10.0.0.1 a box# b\r\n", "box", "" },
	};

	for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
		AUTO_BUF struct buf hosts = { 0 };

		buf_printf(&hosts, "%s", cases[i][0]);
		hosts_add_missing(&hosts, cases[i][1]);
		assert_string_equal((char *)hosts.data, rig_format("%s%s", cases[i][0], cases[i][2]));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_gpt_is_read_and_extended),
		rig_test(an_mbr_is_read_and_extended),
		rig_test(superblocks_give_ids_and_sizes),
		rig_test(only_known_signatures_count_as_formatted),
		rig_test(hosts_get_only_the_names_that_they_lack),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
