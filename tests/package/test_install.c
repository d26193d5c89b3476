/*
 * Tests `make install` and `make deb`. The installed files must work by themselves, outside the checkout, for
 * an ordinary user.
 */
#include <jansson.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/version.h"
#include "tests/package/make.h"
#include "tests/rig/node.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"

/* The installed programs are given no path but a home and their own folder. */
static const char main_job[] =
	"mkdir -p root/etc; echo hello >root/etc/motd; tar -cf root.tar --owner=0 -C root .\n"
	"setpriv --pdeathsig KILL blkd --cache-size 64M 2>blkd.log &\n"
	"daemon=$!\n"
	"blkctl status --wait >/dev/null\n"
	"blkctl import base root.tar\n"
	"blkctl snapshot base@clean\n"
	"blkctl fork base@clean box >/dev/null\n"
	"blkbench $(blkctl attach box) --pattern write --offset 100M --span 1M --bytes 1M --verify "
	">/dev/null\n"
	"blkctl checkpoint box\n"
	"blkctl export box box.raw\n"
	"/sbin/debugfs -R 'cat etc/motd' box.raw\n"
	"setpriv --pdeathsig KILL blkctl nbd base@clean --path nbd.sock >uri &\n"
	"until [ -s uri ]; do kill -0 $!; sleep 0.1; done\n"
	"nbdinfo --is read-only $(cat uri)\n"
	"kill $!; wait $!\n"
	"blkvm setup --keep-kernel --dir guest >/dev/null\n"
	"cpio --quiet -t <guest/initrd.cpio | grep -x init\n"
	"kill $daemon; wait $daemon\n";

/* A folder that any user can reach. */
static const char *open_dir(void)
{
	const char *dir = temp_dir();

	assert_int_equal(chmod(dir, 0777), 0);
	assert_int_equal(chmod(rig_format("%s/..", dir), 0711), 0);
	return dir;
}

static void do_the_main_job(const char *prefix)
{
	const char *home = open_dir();
	const char *const *as_user = geteuid() == 0 ? LIST("setpriv", "--reuid=65534", "--regid=65534",
							   "--clear-groups", "--pdeathsig=KILL")
						    : NULL;
	const char *const *shell =
		LIST("env", "-i", "-C", home, rig_format("HOME=%s", home), rig_format("TMPDIR=%s", home),
		     rig_format("PATH=%s/bin:/usr/bin:/bin", prefix), "sh", "-ec", main_job);

	RUN_OK("cp", "-r", "build/kernel/cloud", rig_format("%s/guest", home));
	RUN_OK("chmod", "-R", "a+rwX", home);
	assert_string_equal(command_check((struct process_spec){ .argv = list_join(as_user, shell) }),
			    "hello\ninit\n");
}

static const char *text_below(const char *folder, const char *path)
{
	return temp_read(rig_format("%s/%s", folder, path), NULL);
}

static void an_installed_tree_works_and_uninstalls(void)
{
	const char *prefix = rig_format("%s/opt", open_dir()), *choice = rig_format("PREFIX=%s", prefix);
	const char *config = rig_format("%s/etc/blkd/blkd.ini", prefix);
	json_t *descriptor, *capabilities;

	run_make(LIST("install", choice));
	do_the_main_job(prefix);
	assert_contains(text_below(prefix, "lib/systemd/system/blkd.service"),
			rig_format("ExecStart=%s/bin/blkd --config %s\n", prefix, config));
	assert_contains(text_below(prefix, "share/man/man8/blkd.8"), ".TH \"blkd\" \"8\"");
	descriptor = json_loads(text_below(prefix, "share/qemu/vhost-user/50-blkd.json"), 0, NULL);
	capabilities =
		json_loads(RUN_OK(json_text_at(descriptor, "binary"), "--print-capabilities"), 0, NULL);
	assert_string_equal(json_text_at(descriptor, "type"), "block");
	assert_string_equal(json_text_at(capabilities, "type"), "block");
	json_decref(descriptor);
	json_decref(capabilities);

	temp_write(config, "direct = true\n", strlen("direct = true\n"));
	run_make(LIST("install", choice));
	run_make(LIST("uninstall", choice));
	assert_string_equal(RUN_OK("find", prefix, "!", "-type", "d"), rig_format("%s\n", config));
	assert_string_equal(temp_read(config, NULL), "direct = true\n");
}

static void the_deb_works(void)
{
	const char *root = open_dir(), *deb = temp_path("blkd.deb");

	run_make(LIST("deb", rig_format("DEB=%s", deb)));
	assert_string_equal(RUN_OK("dpkg-deb", "--field", deb, "Version"), BLKD_VERSION "\n");
	assert_contains(RUN_OK("dpkg-deb", "--field", deb, "Depends"), "librocksdb");
	assert_contains(RUN_OK("dpkg-deb", "--field", deb, "Depends"), "libext2fs");
	assert_contains(RUN_OK("dpkg-deb", "--field", deb, "Recommends"), "nbdkit, skopeo");
	RUN_OK("dpkg-deb", "--extract", deb, root);
	assert_contains(text_below(root, "usr/lib/systemd/system/blkd.service"),
			"ExecStart=/usr/bin/blkd --config /etc/blkd/blkd.ini\n");
	assert_string_equal(text_below(root, "etc/blkd/blkd.ini"), text_below("docs/examples", "blkd.ini"));
	do_the_main_job(rig_format("%s/usr", root));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(an_installed_tree_works_and_uninstalls),
		rig_test(the_deb_works),
	};

	unsetenv("TMPDIR"); /* which another user may not be able to enter */
	return cmocka_run_group_tests(tests, NULL, NULL);
}
