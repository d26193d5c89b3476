/*
 * The options are those that every passt since March 2023 has. Its first process exits once the one in the
 * background is ready, so waiting for that tells us whether it started.
 */
#include "vmm-shim/net/passt.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/diag.h"
#include "base/mem.h"
#include "base/wire.h"
#include "vmm-shim/channel/user_net.h"
#include "vmm-shim/net/greet.h"
#include "vmm-shim/net/survey.h"

enum {
	PASST_FD = STDERR_FILENO + 1,
	EXIT_MISSING = 127,
	KILL_WAIT_MS = 5000,
	OUTPUT_BYTES_MAX = 16 * 1024,
	/* passt began to forward DNS over TCP in the course of 2024. */
	RECENT_YEAR = 2025,
	/* passt drops frames for which its socket has no room. The kernel cuts this to net.core.wmem_max. */
	SEND_BUFFER_BYTES = 4 * 1024 * 1024,
};

struct command {
	VEC(char *) words;
};

static void add_words(struct command *command, const char *text)
{
	AUTO_FREE char *copy = str_dup(text);

	for (char *rest = copy, *word; (word = strsep(&rest, " "));)
		vec_push(&command->words, str_dup(word));
}

static _Noreturn void exec_passt(char **argv, const struct passt_host *host, int socket_fd, int output_fd)
{
	struct err err;
	sigset_t ending;

	dup2(output_fd, STDOUT_FILENO);
	dup2(output_fd, STDERR_FILENO);
	if (host->prepare && host->prepare(host->owner, &err) < 0) {
		dprintf(STDERR_FILENO, "%s\n", err.text);
		_exit(EXIT_FAILURE);
	}
	if (dup2(socket_fd, PASST_FD) == PASST_FD)
		fcntl(PASST_FD, F_SETFD, 0);
	closefrom(socket_fd < 0 ? PASST_FD : PASST_FD + 1);
	/*
	 * A signal to every process of a service is meant for the monitor, whose guest runs on until it is
	 * saved. Ignoring it would not do, as passt installs a handler.
	 */
	sigemptyset(&ending);
	sigaddset(&ending, SIGTERM);
	sigprocmask(SIG_SETMASK, &ending, NULL);
	/* passt reads what the guest sends, and our environment may hold secrets. */
	execvpe(argv[0], argv, (char *[]){ NULL });
	dprintf(STDERR_FILENO, "%m\n");
	_exit(errno == ENOENT ? EXIT_MISSING : EXIT_FAILURE);
}

/* Puts passt's lines in one, without its complaints that the host has no system log. */
static int refuse_with_output(char *output, struct err *err)
{
	AUTO_BUF struct buf text = { 0 };

	for (char *line; (line = strsep(&output, "\n"));) {
		if (line[0] && !strstr(line, "syslog"))
			buf_printf(&text, "%s%s", text.len ? "; " : "", line);
	}
	return err_set(
		err, -EIO, "passt did not start: %s%s", text.len ? (char *)text.data : "it gave no reason",
		text.len && (strstr((char *)text.data, "namespace") || strstr((char *)text.data, "sandbox"))
			? ". It must be allowed to make a user namespace, and to mount in that"
			: "");
}

/* Runs the command until its first process exits, and frees it. `output` gets what it printed. */
static int run(struct command *command, const struct passt_host *host, int socket_fd,
	       char output[OUTPUT_BYTES_MAX], struct err *err)
{
	AUTO_CLOSE int output_fd = memfd_create("passt", MFD_CLOEXEC);
	/* If we inherited SIGCHLD as ignored, there would be no status to wait for. */
	sighandler_t on_child = signal(SIGCHLD, SIG_DFL);
	int status = 0, rc = 0;
	ssize_t len;
	pid_t pid;

	vec_push(&command->words, NULL);
	pid = output_fd < 0 ? -1 : fork();
	if (pid == 0)
		exec_passt(command->words.items, host, socket_fd, output_fd);
	if (pid < 0 || TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
		rc = err_sys(err, "cannot run passt");
	signal(SIGCHLD, on_child);
	for (size_t i = 0; i < command->words.len; i++)
		free(command->words.items[i]);
	free(command->words.items);
	len = pread(output_fd, output, OUTPUT_BYTES_MAX - 1, 0);
	output[MAX(len, 0)] = '\0';
	if (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_MISSING)
		return err_set(err, -ENOENT,
			       "--net user needs the program passt; install the package of that name");
	return status ? refuse_with_output(output, err) : rc;
}

/* A version is a date, in a form that the distribution chooses. Debian 12's is "unknown version". */
int passt_check(struct user_net *net, struct err *err)
{
	struct command command = { 0 };
	char output[OUTPUT_BYTES_MAX], year[sizeof("2025")];
	int rc;

	add_words(&command, "passt --version");
	rc = run(&command, &(struct passt_host){ 0 }, -1, output, err);
	output[strcspn(output, "\n")] = '\0';
	STR_SET(year, strstr(output, "20") ?: "");
	net->policy.has_recent_passt = strtol(year, NULL, 10) >= RECENT_YEAR;
	return rc;
}

/*
 * passt copies its addresses from an interface, by default the one with the default route. We give all the
 * addresses, so any interface will do, but IPv6 works only if that has a link-local address.
 */
static void compose(struct command *command, const struct user_net *net, const struct passt_host *host,
		    const char *ip6_interface)
{
	AUTO_BUF struct buf text = { 0 };
	const uint8_t *mac = (const uint8_t *)USER_NET_GATEWAY_MAC;

	buf_printf(&text, "passt --quiet --fd %d --interface %s --mtu %d", PASST_FD,
		   ip6_interface[0] ? ip6_interface : "lo", USER_NET_MTU);
	buf_printf(&text, " --mac-addr %02x:%02x:%02x:%02x:%02x:%02x", mac[0], mac[1], mac[2], mac[3], mac[4],
		   mac[5]);
	buf_printf(&text, " --no-dhcp-dns --no-dhcp-search --no-dhcpv6 --no-ra --address " USER_NET_GUEST4
			  " --netmask " USER_NET_NETMASK4 " --gateway " USER_NET_GATEWAY4
			  " --dns-forward " USER_NET_NAME_SERVER4);
	if (ip6_interface[0])
		buf_printf(&text, " --address " USER_NET_GUEST6 " --gateway " USER_NET_GATEWAY6
				  " --dns-forward " USER_NET_NAME_SERVER6);
	else
		buf_printf(&text, " --ipv4-only");
	if (host->uid != geteuid())
		buf_printf(&text, " --runas %u:%u", host->uid, host->gid);
	for (unsigned i = 0; i < net->published.count; i++) {
		const struct published_port *port = &net->published.each[i];

		buf_printf(&text, " --tcp-ports %s/%u:%u", ip_text(port->address).text, port->port,
			   port->guest_port);
	}
	add_words(command, (char *)text.data);
}

static int run_on_ports(struct user_net *net, const struct passt_host *host, const char *ip6_interface,
			int socket_fd, struct err *err)
{
	int reserved_fds[POLICY_PORTS_MAX], rc = 0;
	struct command command = { 0 };
	char output[OUTPUT_BYTES_MAX];
	unsigned count = 0;

	for (; rc >= 0 && count < net->published.count; count++) {
		struct published_port *port = &net->published.each[count];

		if (port->address.len == IP6_BYTES && !ip6_interface[0])
			rc = err_set(err, -EAFNOSUPPORT,
				     "cannot publish on %s: passt needs an interface with an IPv6 link-local "
				     "address",
				     ip_text(port->address).text);
		else
			rc = published_reserve(port, host->port_wait_s, err);
		reserved_fds[count] = rc;
		net->policy.published_ports[count] = port->guest_port;
	}
	net->policy.published_count = count;
	if (rc >= 0) {
		compose(&command, net, host, ip6_interface);
		rc = run(&command, host, socket_fd, output, err);
	}
	while (count)
		cleanup_close(&reserved_fds[--count]);
	return rc;
}

int passt_start(struct user_net *net, const struct passt_host *host, struct err *err)
{
	struct net_policy *policy = &net->policy;
	char ip6_interface[IFNAMSIZ];
	int pair[2], rc = survey_interfaces(policy, ip6_interface, err);

	if (rc < 0)
		return rc;
	policy_set_links(policy);
	survey_name_servers(policy);
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
		return err_sys(err, "cannot make a socket for passt");
	setsockopt(pair[1], SOL_SOCKET, SO_SNDBUF, &(int){ SEND_BUFFER_BYTES }, sizeof(int));
	rc = run_on_ports(net, host, ip6_interface, pair[1], err);
	close(pair[1]);
	if (rc == 0)
		rc = greet_passt(pair[0], &net->passt_pid, err);
	if (rc < 0) {
		close(pair[0]);
		return rc;
	}
	for (unsigned i = 0; i < net->published.count; i++)
		diag_info("the guest's port %u is published on port %u of %s",
			  net->published.each[i].guest_port, net->published.each[i].port,
			  ip_text(net->published.each[i].address).text);
	if (!policy->link4.has_name_server && !(policy->link6.has_name_server && ip6_interface[0]))
		diag_warn("the guest cannot resolve names: /etc/resolv.conf has no name server that passt "
			  "can use");
	return pair[0];
}

int passt_hold(const struct user_net *net)
{
	return net->passt_pid ? (int)syscall(SYS_pidfd_open, net->passt_pid, 0) : -1;
}

void passt_kill(int pid_fd)
{
	if (pid_fd >= 0 && syscall(SYS_pidfd_send_signal, pid_fd, SIGKILL, NULL, 0) == 0)
		poll(&(struct pollfd){ .fd = pid_fd, .events = POLLIN }, 1, KILL_WAIT_MS);
}
