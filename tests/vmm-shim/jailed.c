/* Reads /proc with the shell's tools, whose output also makes a failure easy to read. */
#include "tests/vmm-shim/jailed.h"

#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fiber.h"
#include "base/mem.h"
#include "tests/rig/process.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"
#include "vmm-shim/devices/nic.h"
#include "vmm-shim/jail/confine.h"

static int enter(void *owner, uint32_t id, struct err *err)
{
	struct identity identity;
	int rc = identity_find(NULL, &identity, err);

	(void)owner;
	return rc < 0 ? rc : confine(&identity, id == VIRTIO_ID_VSOCK ? CONFINE_VSOCK : CONFINE_NIC, err);
}

struct device_jail jail_for_tests(void)
{
	return (struct device_jail){ .enter = enter };
}

static int make_nic(const void *fd, struct loop *loop, const struct ram *ram, struct virtio **out,
		    struct err *err)
{
	return nic_new(loop, ram, *(const int *)fd, NULL, (uint8_t[]){ 6, 0, 1, 2, 3, 4 }, out, err);
}

struct virtio *jailed_nic_new(struct fake_guest *guest, const char *name, struct device_jail jail,
			      int *wire_fd)
{
	struct virtio *device;
	struct err err;
	int pair[2];

	assert_return_code(socketpair(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair), 0);
	if (proxy_new(guest->loop, &guest->ram,
		      &(struct device_recipe){ name, { pair[1], -1 }, &pair[1], make_nic }, &jail, &device,
		      &err) < 0 ||
	    proxy_await_confined(device, &err) < 0)
		rig_fail("%s", err.text);
	close(pair[1]);
	*wire_fd = pair[0];
	return device;
}

struct holding {
	struct virtio *device;
	bool held, done;
};

static void run_hold(void *arg)
{
	struct holding *holding = arg;

	virtio_hold(holding->device, holding->held);
	holding->done = true;
}

void fake_guest_hold(struct fake_guest *guest, bool held)
{
	struct holding holding = { guest->device, held };

	fiber_start(guest->loop, run_hold, &holding);
	WAIT_UNTIL((fake_guest_turn(guest), holding.done));
}

pid_t child_named(pid_t parent, const char *name)
{
	char *children = temp_read(rig_format("/proc/%d/task/%d/children", parent, parent), NULL);

	for (pid_t child; (child = (pid_t)strtol(children, &children, 10));) {
		if (strcmp(RUN("cat", rig_format("/proc/%d/comm", child)).out, rig_format("%s\n", name)) == 0)
			return child;
	}
	rig_fail("process %d has no child %s", parent, name);
}

/* Runs the script in the process's folder of /proc. */
static const char *inspect(pid_t pid, const char *script)
{
	return RUN_OK("sh", "-c", rig_format("cd /proc/%d && { %s; }", pid, script));
}

pid_t passt_of(int64_t port)
{
	const char *found = RUN_OK("sh", "-c", "grep -la \"/$0[:]\" /proc/[0-9]*/cmdline | cut -d/ -f3",
				   rig_format("%jd", port));

	assert_int_equal(count_lines(found), 1);
	return (pid_t)strtol(found, NULL, 10);
}

bool process_has_ended(pid_t pid)
{
	struct output stat = RUN("cat", rig_format("/proc/%d/stat", pid));

	return stat.status != 0 || strstr(stat.out, ") Z ");
}

const char *descriptor_kinds(pid_t pid)
{
	return inspect(
		pid, "readlink fd/* | sed -E 's/:\\[[0-9]+\\]//; s/.*[[/:]//; s/[] ].*//' | LC_ALL=C sort | "
		     "uniq -c | awk '{ printf \"%s%s*%s\", gap, $2, $1; gap = \" \" }'");
}

void expect_jailed(pid_t pid)
{
	assert_string_equal(
		inspect(pid, "grep -E '^(Cap(Inh|Prm|Eff|Amb)|NoNewPrivs|Seccomp|Threads):' status"),
		"Threads:\t1\nCapInh:\t0000000000000000\nCapPrm:\t0000000000000000\n"
		"CapEff:\t0000000000000000\nCapAmb:\t0000000000000000\nNoNewPrivs:\t1\nSeccomp:\t2\n");
	assert_string_equal(inspect(pid, "awk '$2 ~ /s$/ { print $6 }' maps | sort"),
			    "/memfd:dirty-log\n/memfd:guest-ram\n");
	assert_string_equal(inspect(pid, "tr -d '\\0' <environ"), "");
}

void expect_apart(pid_t one, pid_t other)
{
	const char *script = "for p; do { readlink /proc/$p/fd/* | grep ^socket; "
			     "grep -h ^eventfd-id /proc/$p/fdinfo/*; } | sort -u; done | sort | uniq -d";

	assert_string_equal(RUN_OK("sh", "-c", script, "sh", rig_format("%d", one), rig_format("%d", other)),
			    "");
}
