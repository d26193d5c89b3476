/* Builds the node's root disk and boots it. kubelet.sh does the rest, inside the guest. */
#include "tests/fleet/kubelet.h"

#include "tests/fleet/kube.h"
#include "tests/rig/host.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"

#define API_ADDRESS KUBE_SERVICE_HOST ":443"

/* A container's root cannot be made below an initramfs, so the node needs a disk. */
static const char *make_root_disk(const char *const *images)
{
	static const char *const programs[] = { "kubelet",    "containerd", "containerd-shim-runc-v2",
						"ctr",	      "runc",	    "ptp",
						"host-local", "loopback" };
	const char *tree = temp_path_of_test("tree"), *cpio = temp_path_of_test("root.cpio");
	const char *disk = temp_path_of_test("root.raw");
	const char *const *pack =
		LIST("tools/setup/initramfs.sh", cpio, "build/kernel/generic", "tests/guest/init.sh", "");

	for (size_t i = 0; i < ARRAY_LEN(programs); i++)
		pack = list_join(pack, LIST(program_need(programs[i])));
	command_check((struct process_spec){ .argv = pack });
	RUN_OK("install", "-D", kube_config_for("https://" API_ADDRESS), rig_format("%s/kubeconfig", tree));
	for (size_t i = 0; images[i]; i++)
		RUN_OK("install", "-D", images[i], rig_format("%s/images/%zu.tar", tree, i));
	RUN_OK("cp", "tests/fleet/kubelet.sh", tree);
	RUN_OK("cpio", "--quiet", "-i", "--no-preserve-owner", "-D", tree, "-F", cpio);
	RUN_OK("mke2fs", "-q", "-t", "ext4", "-E", "root_owner=0:0", "-d", tree, disk, "6G");
	return disk;
}

struct guest *kubelet_start(uint16_t api_port, uint16_t store_port, const char *const *images)
{
	const char *pause =
		image_of_program("localhost/pause:1", "busybox", LIST("busybox", "sleep", "1000000"));
	const char *disk = make_root_disk(list_join(images, LIST(pause)));
	/* With restrict=on, QEMU drops every packet but those to the two forwarded addresses. */
	const char *network = rig_format("user,model=virtio-net-pci,restrict=on,ipv6=off,net=10.0.0.0/16,"
					 "guestfwd=tcp:" API_ADDRESS "-cmd:busybox nc 127.0.0.1 %u,"
					 "guestfwd=tcp:10.0.0.4:9000-cmd:busybox nc 127.0.0.1 %u",
					 api_port, store_port);
	const char *drive = rig_format("file=%s,format=raw,if=virtio,cache=unsafe", disk);
	struct guest *node =
		GUEST(.with_kvm = true, .root_on_disk = true, .initramfs = "build/guest/kubelet.cpio",
		      .cpus = 2, .memory = "5G", .qemu_options = LIST("-nic", network, "-drive", drive));

	assert_int_equal(guest_relay(node, "sh /kubelet.sh"), 0);
	return node;
}

const char *image_of_program(const char *name, const char *program, const char *const *command)
{
	const char *root = temp_path_of_test("root"), *archive = temp_path_of_test("image.tar");
	const char *const *argv =
		LIST("tools/package/oci-archive.sh", root, name, archive, "--config.env=PATH=/bin");
	const char *path = program_need(program);
	/* ldd does not name the loader of a program that needs no library. */
	const char *copy = "ldd \"$0\" | awk '/=>/ { print $3 }' | "
			   "xargs cp -L --parents -t \"$1\" /lib64/ld-linux-x86-64.so.2";

	RUN_OK("install", "-D", "-t", rig_format("%s/bin", root), path);
	RUN_OK("sh", "-c", copy, path, root);
	for (; command && *command; command++)
		argv = list_join(argv, LIST("--config.cmd", *command));
	command_check((struct process_spec){ .argv = argv });
	return archive;
}

const char *kubelet_exec_line(const char *container_id, const char *line)
{
	return rig_format("runc --root /run/containerd/runc/k8s.io exec %s sh -ec '%s'", container_id, line);
}

const char *kubelet_logs(struct guest *node, const char *namespace)
{
	return guest_run(node, rig_format("tail -v -n 200 /var/log/pods/%s_*/*/*.log", namespace)).out;
}
