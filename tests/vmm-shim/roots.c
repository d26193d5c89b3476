/* Builds the disks with the filesystems' own tools, which need no privileges. */
#include "tests/vmm-shim/roots.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "tests/rig/host.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"
#include "tests/vmm-shim/sandbox.h"

#define PASSED "passed: "

/* mkfs.xfs takes no folder, but a description of one. */
#define DESCRIBE_FOR_XFS                                                                     \
	"list() { for f in \"$1\"/*; do"                                                     \
	"  if [ -L \"$f\" ]; then echo \"${f##*/} l--777 0 0 $(readlink \"$f\")\";"          \
	"  elif [ -d \"$f\" ]; then echo \"${f##*/} d--755 0 0\"; list \"$f\";"              \
	"  elif [ -f \"$f\" ]; then echo \"${f##*/} ---755 0 0 $f\"; fi; done; echo '$'; };" \
	"printf 'none\\n0 0\\nd--755 0 0\\n'; list \"$0\""

const char *root_tree(const char *script)
{
	const char *tree = temp_dir();

	RUN_OK("cpio", "--quiet", "-i", "--no-preserve-owner", "-D", tree, "-F",
	       sandbox_file("cloud", "initrd.cpio"), "--nonmatching", "*modules*", "init", "dev", "proc",
	       "sys", "tmp");
	RUN_OK("sh", "-ec",
	       ("cd \"$0\"; mkdir etc sbin; ln -s ../bin/busybox sbin/init; echo \"$1\" >check;"
		"echo '::once:/bin/sh /etc/once' >etc/inittab; echo \"$2\" >etc/once"),
	       tree, script,
	       ("PATH=/bin:/old/bin; out=$(sh -e /check 2>&1) && echo " PASSED
		"$out || echo failed: $out; poweroff -f"));
	return tree;
}

const char *root_filesystem(const char *type, const char *tree, unsigned size_mib)
{
	const char *image = temp_path_of_test("root.raw");

	temp_write(image, "", 0);
	disk_resize(image, size_mib);
	if (strcmp(type, "xfs") == 0)
		RUN_OK("mkfs.xfs", "-qL", "my root", "-m", ("uuid=" ROOT_UUID), "-p",
		       temp_file(RUN_OK("sh", "-c", (DESCRIBE_FOR_XFS), tree)), image);
	else
		RUN_OK(rig_format("mkfs.%s", type), "-qL", "my root", "-U", ROOT_UUID,
		       strcmp(type, "btrfs") == 0 ? "-r" : "-d", tree, image);
	return image;
}

const char *disk_partitioned(const char *script, unsigned size_mib)
{
	const char *disk = temp_path_of_test("disk.raw");

	temp_write(disk, "", 0);
	disk_resize(disk, size_mib);
	RUN_OK("sh", "-c", "echo \"$1\" | \"$0\" -q --no-tell-kernel \"$2\"", program_need("sfdisk"), script,
	       disk);
	return disk;
}

void disk_put(const char *disk, unsigned at_mib, const char *image)
{
	RUN_OK("dd", rig_format("if=%s", image), rig_format("of=%s", disk), "bs=1M", "conv=notrunc,sparse",
	       rig_format("seek=%u", at_mib));
}

void disk_resize(const char *disk, unsigned size_mib)
{
	assert_return_code(truncate(disk, (off_t)(size_mib * MIB)), 0);
}

struct process *root_start(const char *const *disks, const char *cmdline)
{
	/* clang-format off */
	const char *const *argv = LIST("qemu-system-x86_64", "-accel", "tcg", "-cpu", "max,-erms,-fsrm", "-m", "256M",
		"-machine", "microvm,acpi=on", "-nodefaults", "-no-user-config", "-no-reboot", "-display", "none",
		"-serial", "stdio", "-global", "virtio-mmio.force-legacy=false",
		"-kernel", sandbox_file("cloud", "vmlinuz"), "-initrd", sandbox_file("cloud", "initrd.cpio"),
		"-append", rig_format("console=ttyS0 panic=-1 reboot=t no_timer_check tsc_early_khz=2000000 "
				      SANDBOX_CMDLINE " %s", cmdline));
	/* clang-format on */

	for (size_t i = 0; disks[i]; i++)
		argv = list_join(
			argv, LIST("-drive",
				   rig_format("if=none,id=d%zu,format=raw,cache=unsafe,file=%s", i, disks[i]),
				   "-device", rig_format("virtio-blk-device,drive=d%zu", i)));
	if (strstr(cmdline, ROOT_ON_USER_NET))
		argv = list_join(argv, LIST("-netdev", "hubport,id=n,hubid=0", "-device",
					    "virtio-net-device,netdev=n,mac=02:62:6c:6b:00:02"));
	return process_start((struct process_spec){ .argv = argv });
}

const char *root_boot(const char *const *disks, const char *cmdline)
{
	struct process *qemu = root_start(disks, cmdline);

	assert_int_equal(process_wait_long(qemu), 0);
	return process_log(qemu);
}

const char *root_check(const char *const *disks, const char *cmdline)
{
	const char *console = root_boot(disks, cmdline), *result = strstr(console, PASSED);

	if (!result || strstr(console, "blkvm-agent:"))
		rig_fail("the guest's check failed, or its agent warned:\n%s", console);
	result += strlen(PASSED);
	return rig_format("%.*s", (int)strcspn(result, "\r\n"), result);
}

void root_put_config(const char *image, const struct image_config *config)
{
	AUTO_CLOSE int fd = open(image, O_WRONLY | O_CLOEXEC);
	AUTO_BUF struct buf encoded = { 0 };
	AUTO_BUF struct buf bytes = { 0 };

	image_config_encode(&encoded, config);
	image_locator_encode(&bytes, IMAGE_LOCATOR_OFFSET + IMAGE_LOCATOR_BYTES, (uint32_t)encoded.len);
	buf_put(&bytes, encoded.data, encoded.len);
	assert_true(IMAGE_LOCATOR_OFFSET + bytes.len <= KIB);
	assert_int_equal(pwrite(fd, bytes.data, bytes.len, IMAGE_LOCATOR_OFFSET), bytes.len);
}
