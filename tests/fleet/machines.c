/* The test's program has three roles: on this machine, in the guest, and there as each stand-in for a
 * kubelet. */
#include "tests/fleet/machines.h"

#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "tests/fleet/kube.h"
#include "tests/fleet/scene.h"
#include "tests/fleet/stand_in.h"
#include "tests/guest/guest.h"
#include "tests/objstore/servers.h"
#include "tests/rig/host.h"
#include "tests/rig/temp.h"
#include "tests/vmm-shim/sandbox.h"

#define GUEST_HOST "10.0.0.15"
#define STORE_ADDRESS "10.0.0.4:9000"

struct machine machines[MACHINES];

/* What the program is told in the guest. */
static const char *self, *kube_cert, *daemon_cert, *daemon_key, *store_url;
static char **daemon_ports;

static const char *path_in(const char *dir, const char *name)
{
	return rig_format("%s/%s", dir, name);
}

static void control(const struct machine *machine, const char *name, const char *value)
{
	temp_write(path_in(machine->cgroup, name), value, strlen(value));
}

static void enter(void *arg)
{
	const struct machine *machine = arg;

	control(machine, "cgroup.procs", "0");
	if (unshare(CLONE_NEWNS) < 0 || mount(path_in(machine->dir, "run"), "/run", NULL, MS_BIND, NULL) < 0)
		abort();
}

/* cgroup.events would never say "frozen", because KVM puts a kernel thread into the cgroup. */
void machine_freeze(struct machine *machine)
{
	control(machine, "cgroup.freeze", "1");
	machine->is_down = true;
}

void machine_thaw(struct machine *machine)
{
	control(machine, "cgroup.freeze", "0");
	machine->is_down = false;
}

void machine_kill(struct machine *machine)
{
	machine_freeze(machine);
	node_wipe(machine->daemon);
	control(machine, "cgroup.kill", "1");
}

static void start_daemon(struct machine *machine, const char *port)
{
	machine->daemon =
		NODE(.name = machine->name, .store = store_url, .cache_size = "256M",
		     .prepare = { enter, machine },
		     .env = LIST("AWS_ENDPOINT_URL=http://" STORE_ADDRESS, "AWS_REGION=us-east-1",
				 "AWS_ACCESS_KEY_ID=" S3_TEST_KEY_ID,
				 "AWS_SECRET_ACCESS_KEY=" S3_TEST_SECRET),
		     .options =
			     LIST("--config=docs/kubernetes/blkd.ini", "--listen",
				  rig_format(GUEST_HOST ":%s", port), "--token-file", token_file(FLEET_TOKEN),
				  "--read-token-file", token_file(FLEET_READ_TOKEN), "--peer-token-file",
				  token_file(FLEET_READ_TOKEN), "--tls-cert", daemon_cert, "--tls-key",
				  daemon_key, "--tls-ca", daemon_cert, "--tls-name=blkd"));
}

void machines_start(void)
{
	for (size_t i = 0; i < MACHINES; i++) {
		struct machine *machine = &machines[i];
		const char *url = rig_format("https://127.0.0.1:%s", daemon_ports[i]);

		machine->name = rig_format("node-%zu", i);
		machine->dir = temp_dir();
		machine->cgroup = path_in("/sys/fs/cgroup", machine->name);
		assert_return_code(mkdir(machine->cgroup, 0755), errno);
		assert_return_code(mkdir(path_in(machine->dir, "run"), 0755), errno);
		start_daemon(machine, daemon_ports[i]);
		process_start((struct process_spec){
			.argv = LIST(self, "kubelet", kube_cert, machine->name, machine->dir, url),
			.prepare = { enter, machine } });
	}
}

struct node *any_daemon(void)
{
	struct machine *machine = machines;

	while (machine->is_down)
		machine++;
	return machine->daemon;
}

void machine_switch(const struct machine *machine, const char *name, bool is_on)
{
	if (is_on)
		temp_write(path_in(machine->dir, name), "", 0);
	else
		temp_remove(path_in(machine->dir, name));
}

/* The sandbox waits with no replica until the guest has made its template. */
static struct process *start_control_plane(void)
{
	uint16_t extender_port = extender_start(LIST("--tls-ca", daemon_cert, "--tls-name=blkd"));

	kube_start_controllers(NULL);
	kube_apply("docs/kubernetes/namespace.yaml");
	kube_apply("docs/kubernetes/scheduler.yaml");
	kube_apply("docs/kubernetes/sandbox.yaml");
	KUBECTL_OK("scale", "-n", "acme", "replicaset", "--all", "--replicas=0");
	return kube_start_blkd_scheduler(extender_port);
}

static void the_tests_in_the_guest_pass(void)
{
	struct s3_site site = minio_site("region");
	/* With restrict=on, QEMU drops every packet but those of the forwarded ports. */
	const char *network = rig_format("user,model=virtio-net-pci,restrict=on,ipv6=off,net=10.0.0.0/16,"
					 "guestfwd=tcp:" KUBE_SERVICE_HOST ":443-cmd:busybox nc 127.0.0.1 %u,"
					 "guestfwd=tcp:" STORE_ADDRESS "-cmd:busybox nc 127.0.0.1 %u",
					 kube_start(), site.port);
	const char *const *argv;
	struct process *scheduler;
	struct guest *guest;

	daemon_cert = temp_path("cert.pem");
	daemon_key = temp_path("key.pem");
	RUN_OK("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1",
	       "-nodes", "-subj", "/CN=blkd", "-addext", "subjectAltName=DNS:blkd", "-keyout", daemon_key,
	       "-out", daemon_cert);
	argv = list_join(LIST(self, "nodes", kube_certificate(), daemon_cert, daemon_key, site.url), NULL);
	for (size_t i = 0; i < MACHINES; i++) {
		const char *port = rig_format("%u", port_free());

		network = rig_format("%s,hostfwd=tcp:127.0.0.1:%s-" GUEST_HOST ":%s", network, port, port);
		argv = list_join(argv, LIST(port));
	}
	scheduler = start_control_plane();
	guest = GUEST(.with_kvm = true, .qemu_options = LIST("-nic", network));
	guest_check(guest, "ip link set eth0 up && ip address add " GUEST_HOST "/16 dev eth0");
	assert_int_equal(guest_relay(guest, nested_line(argv)), 0);
	process_check(scheduler);
}

void machines_enter(int argc, char **argv)
{
	const struct CMUnitTest tests[] = { rig_test(the_tests_in_the_guest_pass) };

	self = argv[0];
	if (!getenv(RIG_NESTED_MARK))
		exit(cmocka_run_group_tests(tests, NULL, NULL));
	assert_true(argc > 5);
	kube_cert = argv[2];
	kube_join(kube_cert);
	if (strcmp(argv[1], "kubelet") == 0)
		stand_in_main(argv[3], argv[4], argv[5]);
	daemon_cert = argv[3];
	daemon_key = argv[4];
	store_url = argv[5];
	daemon_ports = argv + 6;
}
