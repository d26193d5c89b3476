/*
 * `blkvm setup` on hosts that are laid out like those of several distributions. Each has the image and the
 * few modules of the tests' cloud kernel, and apt has a folder of its own for a mirror. long_kernels boots a
 * guest.
 */
#include <string.h>
#include <sys/stat.h>

#include "tests/rig/host.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"
#include "tests/vmm-shim/sandbox.h"

/* Every command's working folder. Its path contains a space, to test quoting. */
static const char *work;
static const char *version;

/* Runs the script in the working folder, with the kernel's version in $V. */
static const char *shell(const char *script)
{
	return RUN_OK("env", "-C", work, rig_format("V=%s", version), "sh", "-ec", script);
}

/* Makes a host that has no kernel and no package. "real" gets the image, and "real/tree" the modules. */
static void host_new(const char *distribution)
{
	const char *listing = RUN_OK("ls", sandbox_file("cloud", "lib/modules"));

	if (RUN("unshare", "-rmn", "true").status != 0)
		rig_skip("user namespaces are not allowed here");
	program_need("dpkg-scanpackages");
	version = rig_format("%.*s", (int)strcspn(listing, "\n"), listing);
	work = temp_path("my files");
	assert_return_code(mkdir(work, 0755), 0);
	shell(rig_format("ln -s '%s' cloud; echo ID=%s >os-release", sandbox_file("cloud", "."),
			 distribution));
	shell("mkdir -p real/tree host/boot host/usr/lib/modules mirror apt/etc/apt/apt.conf.d "
	      "  apt/etc/apt/preferences.d apt/var/lib/apt/lists/partial apt/var/cache/apt/archives/partial;"
	      "cpio --quiet -i -D real <cloud/initrd.cpio; cp cloud/vmlinuz real;"
	      "cp -r real/modules real/tree/kernel; cd cloud/lib/modules/$V;"
	      "cp modules.order modules.builtin modules.builtin.modinfo \"$OLDPWD/real/tree\"; cd "
	      "\"$OLDPWD\";"
	      "touch mirror/Packages apt/status;"
	      "echo \"deb [trusted=yes] copy:$(echo \"$PWD\" | sed 's/ /%20/g')/mirror ./\" "
	      ">apt/etc/apt/sources.list;"
	      "echo \"Dir \\\"$PWD/apt\\\"; Dir::State::status \\\"$PWD/apt/status\\\"; "
	      "APT::Sandbox::User root;\" >apt.conf");
}

/* Puts the modules in that folder, packed by a command that takes files, such as xz. */
static void put_modules(const char *folder, const char *packer)
{
	shell(rig_format("mkdir -p %s; cp -r real/tree/. %s; %s %s/kernel/*", folder, folder, packer,
			 folder));
}

/* Publishes the folder of that name as a package. */
static void put_package(const char *name, const char *depends)
{
	shell(rig_format(
		"name=%s; mkdir -p $name/DEBIAN; chmod 755 $name/DEBIAN;"
		"printf '%%s\\n' \"Package: $name\" 'Version: 1' 'Architecture: all' 'Maintainer: nobody' "
		"  'Description: a test' \"Depends: %s\" >$name/DEBIAN/control;"
		"dpkg-deb -Znone -b $name mirror; cd mirror; dpkg-scanpackages . >Packages",
		name, depends));
}

/* Runs the script and then setup on the fake host, with no network and no right to override file modes. */
static struct output setup_after(const char *script, const char *const *args)
{
	const char *line =
		rig_format("[ -d /usr/lib/modules ] || mount -t overlay none -o "
			   "\"lowerdir=$PWD/host/usr/lib:/usr/lib\" /usr/lib;"
			   "mount --bind host/usr/lib/modules /usr/lib/modules; mount --bind host/boot /boot;"
			   "mount --bind os-release /etc/os-release; %s;"
			   "export APT_CONFIG=\"$PWD/apt.conf\" BLKVM_GUEST_DIR='the guest' TMPDIR=\"$PWD\";"
			   "exec setpriv --bounding-set=-all \"$0\" setup \"$@\"",
			   script);

	return command_run(
		(struct process_spec){ .argv = list_join(LIST("env", "-C", work, "unshare", "-rmn", "sh",
							      "-ec", line, program_need("blkvm")),
							 args) });
}

#define SETUP(...) setup_after("true", LIST(__VA_ARGS__))

/* Checks that setup produced the cloud kernel's image and the same modules, unpacked. */
static void expect_cloud_guest(struct output setup)
{
	if (setup.status != 0)
		rig_fail("setup failed: %s", setup.err);
	assert_null(strstr(setup.err, "blkvm:"));
	assert_string_equal(shell("ls 'the guest' | xargs"), "initrd.cpio lib vmlinuz\n");
	shell("rm -rf made; mkdir made; cpio --quiet -i -D made <'the guest/initrd.cpio';"
	      "cmp real/vmlinuz 'the guest/vmlinuz'; diff -r real/modules made/modules >&2;"
	      "grep -q virtio_blk made/load-modules; sort made/load-modules >made/sorted;"
	      "sort real/load-modules | diff - made/sorted >&2");
}

static const char *guest_fingerprint(void)
{
	return shell("find 'the guest' -mindepth 1 -printf '%i %s %T@ %p\\n'");
}

static void expect_failure(struct output setup, const char *complaint, const char *fingerprint)
{
	assert_contains(setup.err, complaint);
	assert_int_not_equal(setup.status, 0);
	assert_null(strstr(setup.out, "are in"));
	assert_string_equal(guest_fingerprint(), fingerprint);
}

static void fedora_and_arch_keep_the_image_among_packed_modules(void)
{
	for (const char *const *packer = LIST("xz -0", "zstd -q --rm", "gzip -1"); *packer; packer++) {
		struct output setup;

		host_new("fedora");
		put_modules("host/usr/lib/modules/$V", *packer);
		/* With what an upgrade leaves of a kernel, a file for root alone, and headers. */
		shell("cp real/vmlinuz host/usr/lib/modules/$V; cd host/usr/lib/modules; mkdir 99.0 $V/build;"
		      "install -m 0 /dev/null $V/System.map");
		setup = SETUP(NULL);
		expect_cloud_guest(setup);
		assert_contains(setup.out,
				rig_format("the host's kernel /usr/lib/modules/%s/vmlinuz", version));
	}
	shell("[ ! -e \"the guest/lib/modules/$V/build\" ]; rm -r host/usr/lib/modules/*");
	expect_cloud_guest(SETUP("--keep-kernel"));
	expect_failure(SETUP(NULL), "This host has no kernel", guest_fingerprint());
}

static void ubuntu_s_kernel_is_for_root_alone(void)
{
	host_new("ubuntu");
	put_modules("host/usr/lib/modules/$V", "true");
	shell("cp real/vmlinuz host/boot/vmlinuz-$V");
	expect_cloud_guest(SETUP("--host-kernel"));
	shell("chmod 0 host/boot/*");
	expect_failure(SETUP(NULL), "lets only root read its kernels", guest_fingerprint());

	/* Its packages are a meta-package, the image and the modules, which depend on the image in turn. */
	shell("mkdir -p linux-image-$V/boot; cp real/vmlinuz linux-image-$V/boot/vmlinuz-$V");
	put_modules("linux-modules-$V/lib/modules/$V", "zstd -q --rm");
	put_package("linux-image-virtual", "linux-image-$V");
	put_package("linux-image-$V", "kmod, linux-base, linux-modules-$V");
	put_package("linux-modules-$V", "linux-image-$V | linux-image-unsigned-$V");
	expect_cloud_guest(SETUP("--kernel-package", "linux-image-virtual"));
	shell("rm -r 'the guest'");
	expect_cloud_guest(SETUP(NULL));
}

static void debian_13_has_its_packed_modules_below_usr(void)
{
	const char *before;

	host_new("debian");
	shell("mkdir -p linux-image-$V/boot; cp real/vmlinuz linux-image-$V/boot/vmlinuz-$V");
	put_modules("linux-image-$V/usr/lib/modules/$V", "xz -0");
	put_package("linux-image-$V", "kmod");
	put_package("linux-image-cloud-amd64", "linux-image-$V");
	put_package("hello", "kmod");
	expect_cloud_guest(SETUP(NULL));

	before = guest_fingerprint();
	expect_failure(SETUP("--generic"), "apt cannot fetch linux-image-amd64", before);
	expect_failure(SETUP("--kernel-package", "linux-image-cloud.amd64"), "apt cannot fetch", before);
	expect_failure(SETUP("--kernel-package", "-o x"), "is not the name of a package", before);
	expect_failure(SETUP("--kernel-package", "hello"), "hello has no kernel", before);
}

static void a_named_kernel_s_modules_are_found_or_named(void)
{
	struct output setup;

	host_new("arch");
	setup = SETUP("--kernel", "real/vmlinuz");
	assert_int_equal(setup.status, 0);
	assert_contains(setup.err, "must be built in");
	assert_null(strstr(shell("cpio --quiet -t <'the guest/initrd.cpio'"), ".ko"));
	expect_failure(SETUP("--keep-kernel", "--module", "xfs"), "--module-dir", guest_fingerprint());

	expect_cloud_guest(SETUP("--kernel", "real/vmlinuz", "--module-dir", "real/tree"));
	put_modules("built/lib/modules/$V", "true");
	shell("mkdir built/boot; cp real/vmlinuz 'built/boot/my kernel'");
	expect_cloud_guest(SETUP("--kernel", "built/boot/my kernel"));
	put_modules("host/usr/lib/modules/$V", "true");
	shell(rig_format("mv '%s' real/vmlinuz", sandbox_extract_vmlinux()));
	expect_cloud_guest(SETUP("--kernel", "real/vmlinuz"));
}

static void drivers_are_built_in_or_their_lack_is_named(void)
{
	const char *const *args = LIST("--kernel", "real/vmlinuz", "--module-dir", "real/tree");
	struct output setup;

	host_new("arch");
	shell("cd real/tree; rm kernel/virtio_blk.ko kernel/virtio_net.ko; "
	      "echo kernel/drivers/block/virtio_blk.ko >>modules.builtin");
	setup = setup_after("true", args);
	assert_int_equal(setup.status, 0);
	assert_contains(setup.err, "no driver virtio_net");
	assert_null(strstr(setup.err, "virtio_blk"));
	expect_failure(SETUP("--keep-kernel", "--module", "no_such"), "no driver no_such",
		       guest_fingerprint());
	shell("rm real/tree/kernel/virtio_mmio.ko");
	expect_failure(setup_after("true", args), "no driver virtio_mmio", guest_fingerprint());
}

static void a_failure_is_named_and_leaves_the_former_guest(void)
{
	static const char *const tools[][2] = { { "busybox", "busybox-static" },
						{ "cpio", "program cpio" },
						{ "depmod", "package kmod" },
						{ "xz", "program xz" } };
	const char *before;

	host_new("arch");
	put_modules("host/usr/lib/modules/$V", "xz -0");
	shell("cp real/vmlinuz host/usr/lib/modules/$V");
	expect_cloud_guest(SETUP(NULL));
	before = guest_fingerprint();
	for (size_t i = 0; i < ARRAY_LEN(tools); i++) {
		/* Where depmod is a link, this hides all of kmod. */
		const char *hide = rig_format("mount --bind /dev/null '%s'", program_need(tools[i][0]));

		expect_failure(setup_after(hide, NULL), tools[i][1], before);
	}
	expect_failure(SETUP("--kernel", "absent"), "There is no file", before);
	expect_failure(SETUP("--kernel", "os-release"), "not an x86 Linux kernel", before);
	expect_failure(SETUP("--kernel", program_need("busybox")), "not an x86 Linux kernel", before);
	expect_failure(SETUP("--kernel", "real/vmlinuz", "--module-dir", "real"), "no modules.builtin",
		       before);
	expect_failure(SETUP("--kernel", sandbox_file("generic", "vmlinuz"), "--module-dir", "real/tree"),
		       rig_format("are for Linux %s, but", version), before);
	expect_failure(SETUP("--kernel", "real/vmlinuz", "--host-kernel"), "only one of", before);
	expect_failure(SETUP("--module-dir", "real/tree"), "needs --kernel", before);
	expect_failure(SETUP("--dir", "host/usr"), "is not from an earlier setup", before);
	shell("ls host/usr/lib/modules/$V/vmlinuz");
	shell("mkdir -p built/lib/modules/mine; cp real/vmlinuz built");
	expect_failure(SETUP("--kernel", "built/vmlinuz", "--dir", "built"), "is not from an earlier setup",
		       before);
	shell("ls -d built/lib/modules/mine");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(fedora_and_arch_keep_the_image_among_packed_modules),
		rig_test(ubuntu_s_kernel_is_for_root_alone),
		rig_test(debian_13_has_its_packed_modules_below_usr),
		rig_test(a_named_kernel_s_modules_are_found_or_named),
		rig_test(drivers_are_built_in_or_their_lack_is_named),
		rig_test(a_failure_is_named_and_leaves_the_former_guest),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
