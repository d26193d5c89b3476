/*
 * Tests a user network with the real passt and Linux's own TCP, but no KVM. Three network namespaces stand
 * for the guest, the host and a machine beyond it, and none has a way out. The agent's code sets up the
 * guest's interface, and a child process carries its frames through the filter.
 */
#include <fcntl.h>
#include <linux/if_packet.h>
#include <net/ethernet.h>
#include <net/if.h>
#include <netdb.h>
#include <poll.h>
#include <sched.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/mem.h"
#include "tests/rig/host.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"
#include "tests/vmm-shim/name_server.h"
#include "tests/vmm-shim/sandbox.h"
#include "vmm-shim/agent/agent.h"
#include "vmm-shim/channel/user_net.h"
#include "vmm-shim/jail/confine.h"
#include "vmm-shim/net/answer.h"
#include "vmm-shim/net/passt.h"
#include "vmm-shim/net/stream.h"

#define HOST4 "203.0.113.1"
#define FAR4 "203.0.113.2"
#define HOST6 "2001:db8:1::1"
#define FAR6 "2001:db8:2::2"

static bool has_namespaces;
static int guest_ns, host_ns, far_ns;
static struct user_net net;
static pid_t carrier;
static int passt_pid_fd = -1;

static void enter(int ns)
{
	assert_return_code(setns(ns, CLONE_NEWNET), errno);
}

static int enter_new_namespace(void)
{
	assert_return_code(unshare(CLONE_NEWNET), errno);
	RUN_OK("ip", "link", "set", "lo", "up");
	return open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
}

static void configure(const char *lines)
{
	RUN_OK("ip", "-batch", temp_file(lines));
}

/* The host has only loopback, and so no default route. */
static void make_namespaces(const char *resolv_conf)
{
	program_need("passt");
	if (!has_namespaces)
		rig_skip("this user cannot make namespaces");
	passt_kill(passt_pid_fd); /* in case the previous test failed */
	guest_ns = enter_new_namespace();
	configure("link add eth0 address 02:62:6c:6b:00:02 type veth peer name wire mtu 65520\n"
		  "link set wire arp off addrgenmode none\nlink set wire up\n");
	assert_true(agent_is_on_user_net("eth0") && !agent_is_on_user_net("wire"));
	assert_int_equal(agent_join_user_net("eth0", NULL), 0);
	WAIT_UNTIL(!RUN_OK("ip", "-6", "-o", "address", "show", "tentative")[0]);
	far_ns = enter_new_namespace();
	host_ns = enter_new_namespace();
	resolver_set(resolv_conf);
	net = (struct user_net){ 0 };
}

static void connect_far_machine(void)
{
	configure(rig_format("link add out type veth peer name in netns /proc/%d/fd/%d\n"
			     "address add " HOST4 "/24 dev out\naddress add " HOST6 "/32 dev out nodad\n"
			     "address add fe80::7/64 dev out nodad\nlink set out up\n",
			     getpid(), far_ns));
	enter(far_ns);
	configure("address add " FAR4 "/24 dev in\naddress add " FAR6 "/32 dev in nodad\nlink set in up\n");
	enter(host_ns);
}

static _Noreturn void carry(int wire_fd, int passt_fd)
{
	static struct stream_buffer in, out;
	static struct handshakes handshakes;
	uint8_t answer[ANSWER_BYTES_MAX];
	struct packet packet;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	for (;;) {
		bool has_room = stream_flush_frame(&out, passt_fd);
		struct pollfd fds[] = { { wire_fd, has_room ? POLLIN : 0, 0 },
					{ passt_fd, POLLIN | (has_room ? 0 : POLLOUT), 0 } };
		ssize_t len;

		poll(fds, ARRAY_LEN(fds), -1);
		while ((len = stream_read_frame(&in, passt_fd)) > 0)
			send(wire_fd, stream_frame(&in), len, 0);
		len = has_room ? recv(wire_fd, stream_frame(&out), STREAM_FRAME_BYTES_MAX, MSG_DONTWAIT) : 0;
		if (len <= 0 || filter_judge(&net.policy, stream_frame(&out), len, &packet) != FILTER_PASS)
			continue;
		stream_queue_frame(&out, len);
		len = (ssize_t)answer_handshake(&net.policy, &handshakes, stream_frame(&out), &packet,
						answer);
		if (len)
			send(wire_fd, answer, len, 0);
	}
}

static int start_passt(struct err *err)
{
	struct identity identity;

	assert_int_equal(identity_find(NULL, &identity, NULL), 0);
	return passt_check(&net, err)
		       ?: passt_start(&net, &(struct passt_host){ .uid = identity.uid, .gid = identity.gid },
				      err);
}

static void plug_in(void)
{
	struct sockaddr_ll wire = { .sll_family = AF_PACKET, .sll_protocol = htons(ETH_P_ALL) };
	struct err err;
	AUTO_CLOSE int passt_fd = start_passt(&err);
	AUTO_CLOSE int wire_fd = -1;

	if (passt_fd < 0)
		rig_fail("%s", err.text);
	passt_pid_fd = passt_hold(&net);
	enter(guest_ns);
	wire.sll_ifindex = (int)if_nametoindex("wire");
	wire_fd = socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0);
	setsockopt(wire_fd, SOL_SOCKET, SO_RCVBUFFORCE, &(int){ 8 * MIB }, sizeof(int));
	assert_return_code(bind(wire_fd, (struct sockaddr *)&wire, sizeof(wire)), errno);
	enter(host_ns);
	carrier = fork();
	if (carrier == 0)
		carry(wire_fd, passt_fd);
}

static void unplug(void)
{
	kill(carrier, SIGKILL);
	waitpid(carrier, NULL, 0);
}

/* `use` is bind or connect. */
static int open_socket(int ns, int type, const char *address, unsigned port, __typeof__(bind) *use)
{
	struct timeval timeout = { .tv_sec = RIG_TIMEOUT_S };
	struct addrinfo *name;
	int fd;

	assert_int_equal(getaddrinfo(address, rig_format("%u", port),
				     &(struct addrinfo){ .ai_flags = AI_NUMERICHOST }, &name),
			 0);
	enter(ns);
	fd = socket(name->ai_family, type | SOCK_CLOEXEC, 0);
	enter(host_ns);
	setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout));
	setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout));
	if (use(fd, name->ai_addr, name->ai_addrlen) < 0)
		rig_fail("cannot use port %u of %s: %m", port, address);
	freeaddrinfo(name);
	return fd;
}

static int listen_in(int ns, const char *address, unsigned port)
{
	int fd = open_socket(ns, SOCK_STREAM, address, port, bind);

	assert_return_code(listen(fd, 8), errno);
	return fd;
}

static void pour(int from_fd, int to_fd)
{
	static uint32_t sent[MIB / 4], got[ARRAY_LEN(sent)];
	pid_t pid;

	for (uint32_t i = 0; i < ARRAY_LEN(sent); i++)
		sent[i] += i;
	pid = fork();
	if (pid == 0)
		_exit(fd_write_all(from_fd, sent, sizeof(sent)) < 0);
	assert_int_equal(fd_read_all(to_fd, got, sizeof(got)), sizeof(got));
	assert_true(memcmp(sent, got, sizeof(sent)) == 0);
	waitpid(pid, NULL, 0);
}

static void talk(int client_ns, const char *address, unsigned port, int listen_fd)
{
	AUTO_CLOSE int client_fd = open_socket(client_ns, SOCK_STREAM, address, port, connect);
	AUTO_CLOSE int server_fd = -1;
	char byte = 0;

	assert_int_equal(write(client_fd, &byte, 1), 1);
	server_fd = accept(listen_fd, NULL, NULL);
	assert_int_equal(read(server_fd, &byte, 1), 1);
	pour(server_fd, client_fd);
	pour(client_fd, server_fd);
}

static void let_the_server_speak_first(const char *address, unsigned port, int listen_fd)
{
	AUTO_CLOSE int client_fd = open_socket(host_ns, SOCK_STREAM, address, port, connect);
	AUTO_CLOSE int server_fd = accept(listen_fd, NULL, NULL);

	assert_return_code(server_fd, errno);
	pour(server_fd, client_fd);
}

static void resolve(const char *name_server)
{
	static const uint8_t query[] = { 1, 2, 1,   0,	 0,   1,   0, 0, 0, 0, 0,
					 0, 4, 't', 'e', 's', 't', 0, 0, 1, 0, 1 };
	AUTO_CLOSE int fd = open_socket(guest_ns, SOCK_DGRAM, name_server, 53, connect);
	uint8_t answer[100];

	assert_int_equal(write(fd, query, sizeof(query)), sizeof(query));
	assert_int_equal(read(fd, answer, sizeof(answer)), sizeof(query) + 16);
	assert_string_equal(ip_text(ip_from_bytes(answer + sizeof(query) + 12, IP4_BYTES)).text, FAR4);
}

static void publish(const char *const *ports)
{
	for (; *ports; ports++)
		assert_int_equal(published_add(&net.published, *ports, NULL), 0);
}

/* The published ports come first, while the guest has not said a word. */
static void both_families_work_in_both_directions(void)
{
	AUTO_CLOSE int guest_fd = -1, far_fd = -1;
	struct ip_address address;

	make_namespaces("nameserver ::1\nnameserver " FAR4 "\n");
	name_server_start("::1", FAR4);
	connect_far_machine();
	enter(far_ns);
	name_server_start(FAR4, FAR4);
	enter(host_ns);
	publish(LIST("[::1]:0:80", "0:80", "0.0.0.0:8080:80", "[::]:8086:80"));
	plug_in();
	guest_fd = listen_in(guest_ns, "::", 80);
	STEP(talk(host_ns, "::1", net.published.each[0].port, guest_fd));
	STEP(talk(host_ns, "127.0.0.1", net.published.each[1].port, guest_fd));
	STEP(talk(host_ns, HOST4, 8080, guest_fd));
	STEP(talk(far_ns, HOST4, 8080, guest_fd));
	STEP(talk(far_ns, HOST6, 8086, guest_fd));
	STEP(let_the_server_speak_first(HOST4, 8080, guest_fd));
	STEP(let_the_server_speak_first("::1", 8086, guest_fd));
	far_fd = listen_in(far_ns, "::", 443);
	STEP(talk(guest_ns, FAR4, 443, far_fd));
	STEP(talk(guest_ns, FAR6, 443, far_fd));
	STEP(resolve(USER_NET_NAME_SERVER4));
	STEP(resolve(USER_NET_NAME_SERVER6));
	for (const char *const *own = LIST(HOST4, HOST6, "2001:db8:1::abcd"); *own; own++)
		assert_true(ip_parse(*own, &address) && !policy_allows(&net.policy, address));
	unplug();
}

static void a_host_with_only_loopback_will_do_and_passt_ends_with_its_socket(void)
{
	AUTO_CLOSE int host_fd = -1;

	make_namespaces("# systemd's\nnameserver 127.0.0.53\noptions edns0\n");
	name_server_start("127.0.0.53", FAR4);
	assert_int_equal(policy_add_rule(&net.policy, "127.0.0.1", true, NULL), 0);
	publish(LIST("8080:80"));
	plug_in();
	host_fd = listen_in(host_ns, "127.0.0.1", 3000);
	talk(guest_ns, USER_NET_GATEWAY4, 3000, host_fd);
	resolve(USER_NET_NAME_SERVER4);
	assert_contains(RUN_OK("ss", "-Hltn", "sport = 8080"), "127.0.0.1:8080");
	unplug();
	WAIT_UNTIL(!RUN_OK("ss", "-Hltn", "sport = 8080")[0]);
}

/* systemd sends SIGTERM to every process of a service, and the guest runs on until it is saved. */
static void passt_leaves_ending_signals_to_the_monitor(void)
{
	AUTO_CLOSE int guest_fd = -1;

	make_namespaces("");
	publish(LIST("8080:80"));
	plug_in();
	guest_fd = listen_in(guest_ns, "0.0.0.0", 80);
	assert_return_code(kill(net.passt_pid, SIGTERM), errno);
	talk(host_ns, "127.0.0.1", 8080, guest_fd);
	unplug();
}

static void a_passt_that_hangs_can_be_killed(void)
{
	make_namespaces("");
	publish(LIST("8080:80"));
	plug_in();
	assert_contains(temp_read(rig_format("/proc/%d/comm", net.passt_pid), NULL), "passt");
	assert_return_code(kill(net.passt_pid, SIGSTOP), errno);
	unplug();
	passt_kill(passt_pid_fd);
	WAIT_UNTIL(!RUN_OK("ss", "-Hltn", "sport = 8080")[0]);
}

static void expect_failure(const char *port, const char *complaint)
{
	struct err err;

	net = (struct user_net){ 0 };
	publish(LIST(port));
	assert_true(start_passt(&err) < 0);
	assert_contains(err.text, complaint);
}

static void what_keeps_passt_from_starting_is_named(void)
{
	const char *path = rig_format("%s", getenv("PATH")), *folder = temp_dir();
	const char *script =
		"#!/bin/sh\necho Failed to send 9 bytes to syslog; echo no user namespace >&2; exit 1";
	int busy_fd;

	make_namespaces("");
	busy_fd = listen_in(host_ns, "0.0.0.0", 8080);
	expect_failure("8080:80", "cannot publish on port 8080 of 127.0.0.1: it is in use");
	close(busy_fd);
	expect_failure(FAR4 ":8081:80", "this host does not have that address");
	expect_failure("[::1]:8081:80", "passt needs an interface with an IPv6 link-local address");
	setenv("PATH", folder, 1);
	expect_failure("0:80", "needs the program passt");
	temp_write(rig_format("%s/passt", folder), script, strlen(script));
	chmod(rig_format("%s/passt", folder), 0755);
	expect_failure("0:80", "passt did not start: no user namespace. It must be allowed");
	temp_write(rig_format("%s/passt", folder), "#!/bin/sh\n", strlen("#!/bin/sh\n"));
	expect_failure("0:80", "passt started, but has ended");
	setenv("PATH", path, 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(both_families_work_in_both_directions),
		rig_test(a_host_with_only_loopback_will_do_and_passt_ends_with_its_socket),
		rig_test(passt_leaves_ending_signals_to_the_monitor),
		rig_test(a_passt_that_hangs_can_be_killed),
		rig_test(what_keeps_passt_from_starting_is_named),
	};

	has_namespaces = sandbox_enter_namespaces();
	return cmocka_run_group_tests(tests, NULL, NULL);
}
