/*
 * Tests `make image`: the archive is read by other tools, and its programs work with nothing but its own
 * files. tests/fleet/long_kubelet.c runs it under Kubernetes.
 */
#include <string.h>

#include "base/version.h"
#include "tests/package/make.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"

#define NAME "localhost/blkd:" BLKD_VERSION

static const char main_job[] =
	"blkd --cache-size 64M 2>/tmp/blkd.log &\n"
	"blkctl status --wait >/dev/null\n"
	"blkctl create disk --size 4M\n"
	"blkbench $(blkctl attach disk) --pattern write --bytes 1M --verify >/dev/null\n"
	"kill $!; wait $!\n"
	"blkvm --help >/dev/null; passt --version >/dev/null\n"
	"cpio -t <$BLKVM_GUEST_DIR/initrd.cpio | grep -x init\n"
	"test -s $BLKVM_GUEST_DIR/vmlinuz\n"
	"grep -q 'BEGIN CERTIFICATE' /etc/ssl/certs/ca-certificates.crt\n"
	"cd /usr/share/doc; ls blkd/LICENSE linux/copyright libc6/copyright passt/copyright >/dev/null\n";

static void the_image_works_by_itself(void)
{
	const char *archive = temp_path_of_test("image.tar"), *bundle = temp_path_of_test("bundle");
	const char *source = rig_format("oci-archive:%s:" NAME, archive);
	const char *layout = temp_path_of_test("layout");
	const char *enter = "mount --rbind /dev \"$0/dev\"; mount --rbind /proc \"$0/proc\"; "
			    "exec env -i $1 $(command -v unshare) --root \"$0\" sh -ec \"$2\"";
	const char *env;

	if (RUN("unshare", "--map-root-user", "--mount", "true").status != 0)
		rig_skip("this user may not make a user namespace");
	run_make(LIST("image", rig_format("IMAGE=%s", archive)));
	assert_string_equal(RUN_OK("skopeo", "inspect", "--config", "--format={{.Config.Cmd}}", source),
			    "[blkd]\n");
	env = RUN_OK("skopeo", "inspect", "--format={{range .Env}}{{.}} {{end}}", source);
	RUN_OK("tar", "-x", "-f", archive, rig_format("--one-top-level=%s", layout));
	RUN_OK("umoci", "raw", "unpack", "--rootless", "--image", rig_format("%s:" NAME, layout), bundle);
	assert_string_equal(RUN_OK("unshare", "--map-root-user", "--mount", "--pid", "--kill-child",
				   "--mount-proc", "sh", "-ec", enter, bundle, env, main_job),
			    "init\n");
}

static void the_manifests_name_this_version(void)
{
	assert_string_equal(
		RUN_OK("sh", "-c", "grep -rhoE 'localhost/blkd:[0-9.]+' Containerfile docs | sort -u"),
		NAME "\n");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(the_image_works_by_itself),
		rig_test(the_manifests_name_this_version),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
