/*
 * `blkvm pool`. The pool has one thread, so it hands each member out at most once. A member
 * is a child process that restores the snapshot, and talks to the pool over a socket (pool_fd in
 * snapshot/resume.h), on which it first sends the host ports that it has published. An unclaimed member ends
 * when that socket closes, even if the pool is killed. A claimed member keeps running.
 */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/diag.h"
#include "base/poll.h"
#include "base/units.h"
#include "vmm-shim/api/server.h"
#include "vmm-shim/cli/commands.h"
#include "vmm-shim/cli/launch.h"
#include "vmm-shim/cli/remote.h"

enum {
	/*
	 * Each machine is a process with its own memory, so a larger size is more likely a mistake than a
	 * need.
	 */
	POOL_SIZE_MAX = 512,
	/* Restores at once. More would refill faster, but take CPU time from the running guests. */
	STARTING_MAX = 4,
	/*
	 * Each waiting claim holds a descriptor. With the members', they stay under the usual limit of 1,024.
	 */
	CLAIMS_MAX = 256,
	MEMBER_FD = STDERR_FILENO + 1,
};

struct member {
	struct pool *pool;
	struct link link;
	int fd;
	bool is_ready;
	struct published published; /* empty until the member has sent its ports */
	char *api_path;
};

struct claim {
	struct link link;
	int fd; /* the client's connection */
};

struct pool {
	struct launch launch; /* the options that each member starts with */
	const char *ref, *api_path;
	uint64_t size;
	char *member_prefix;
	struct server *server;
	int signal_fd;
	uint64_t refill_due_ns; /* 0 while no refill is scheduled */
	struct list members, claims;
	uint64_t ready_count, starting_count, waiting_count, started_total, claimed_total;
	bool has_worked, is_ending;
	bool has_new_claim; /* it is served once the server has let go of its connection */
	int exit_status;
};

static void send_ports(const struct published *published)
{
	uint16_t ports[POLICY_PORTS_MAX];

	for (unsigned i = 0; i < published->count; i++)
		ports[i] = published->each[i].port;
	send(MEMBER_FD, ports, published->count * sizeof(*ports), MSG_NOSIGNAL);
}

static bool receive_ports(struct member *member, const struct published *asked)
{
	uint16_t ports[POLICY_PORTS_MAX];
	size_t len = asked->count * sizeof(*ports);

	if (read(member->fd, ports, len) != (ssize_t)len)
		return false;
	member->published = *asked;
	for (unsigned i = 0; i < asked->count; i++)
		member->published.each[i].port = ports[i];
	return true;
}

static _Noreturn void member_main(struct pool *pool, const char *api_path, int fd)
{
	struct launch *launch = &pool->launch;
	int null_fd = open("/dev/null", O_RDWR);
	struct err err;
	sigset_t none;
	int rc;

	setsid();
	dup2(null_fd, STDIN_FILENO);
	dup2(null_fd, STDOUT_FILENO);
	dup2(fd, MEMBER_FD);
	closefrom(MEMBER_FD + 1);
	signal(SIGCHLD, SIG_DFL);
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	launch->api_path = api_path;
	launch->resume.pool_fd = MEMBER_FD;
	launch->monitor.snapshots.forks.are_temporary = true;
	rc = launch_open_host(launch, &err);
	if (rc == 0)
		rc = launch_restore(launch, pool->ref, &err);
	if (rc == 0)
		send_ports(&launch->monitor.spec.user_net.published);
	launch_finish(launch, rc, &err);
}

static void member_free(struct member *member)
{
	(*(member->is_ready ? &member->pool->ready_count : &member->pool->starting_count))--;
	link_remove(&member->link);
	close(member->fd);
	free(member->api_path);
	free(member);
}

static json_t *fault(const char *message)
{
	return json_pack("{s:s}", "fault_message", message);
}

static bool has_hung_up(const struct claim *claim)
{
	return poll(&(struct pollfd){ .fd = claim->fd, .events = POLLRDHUP }, 1, 0) > 0;
}

/* Claims a ready member. Returns the answer to the claim, or NULL if none is ready. */
static json_t *take_member(struct pool *pool)
{
	list_each(member, &pool->members, struct member, link) {
		json_t *answer = NULL;

		if (!member->is_ready)
			continue;
		if (send(member->fd, "", 1, MSG_NOSIGNAL) == 1)
			answer = json_pack("{s:s s:o}", "api_socket", member->api_path, "published",
					   published_json(&member->published));
		member_free(member);
		if (answer)
			return answer;
	}
	return NULL;
}

/*
 * Schedules a refill. Callers delay it to leave the CPU to a claimed guest's first command, or to back off.
 */
static void refill_after(struct pool *pool, uint64_t delay_ms)
{
	if (!pool->refill_due_ns)
		pool->refill_due_ns = clock_now_ns() + delay_ms * NS_PER_MS;
}

static void serve_claims(struct pool *pool)
{
	pool->has_new_claim = false;
	list_each(claim, &pool->claims, struct claim, link) {
		bool is_gone = has_hung_up(claim);
		json_t *answer = is_gone ? NULL : take_member(pool);

		if (!is_gone && !answer)
			continue;
		http_send_last_reply(
			claim->fd, is_gone ? 400 : 200,
			answer ?: fault("a client must keep its connection open while it waits"));
		close(claim->fd);
		pool->claimed_total += !is_gone;
		pool->waiting_count--;
		link_remove(&claim->link);
		free(claim);
	}
	refill_after(pool, pool->ready_count ? 250 : 0);
}

static void member_spoke(struct member *member)
{
	struct pool *pool = member->pool;
	const struct published *asked = &pool->launch.monitor.spec.user_net.published;
	bool awaits_ports = member->published.count < asked->count;
	char byte;

	if (awaits_ports && receive_ports(member, asked))
		return;
	if (!awaits_ports && read(member->fd, &byte, 1) == 1 && !member->is_ready) {
		member->is_ready = pool->has_worked = true;
		pool->starting_count--;
		pool->ready_count++;
		serve_claims(pool);
		return;
	}
	diag_warn("the machine at %s ended before it was claimed", member->api_path);
	member_free(member);
	refill_after(pool, 1000);
	if (!pool->has_worked) {
		pool->exit_status = EXIT_FAILURE;
		pool->is_ending = true;
	}
}

static int start_member(struct pool *pool, struct err *err)
{
	AUTO_FREE char *api_path = str_format("%s%jx", pool->member_prefix, pool->started_total++);
	struct member *member;
	int pair[2];
	pid_t pid;

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
		return err_sys(err, "cannot make a socket for a machine");
	pid = fork();
	if (pid == 0)
		member_main(pool, api_path, pair[1]);
	close(pair[1]);
	if (pid < 0) {
		close(pair[0]);
		return err_sys(err, "cannot start a machine");
	}
	member = NEW(struct member);
	*member = (struct member){ .pool = pool, .fd = pair[0], .api_path = str_dup(api_path) };
	list_push(&pool->members, &member->link);
	pool->starting_count++;
	return 0;
}

/* Until one member has become ready they start one at a time, so that a mistake is reported only once. */
static void refill(struct pool *pool)
{
	struct err err;

	pool->refill_due_ns = 0;
	while (pool->ready_count + pool->starting_count < pool->size &&
	       pool->starting_count < (pool->has_worked ? STARTING_MAX : 1)) {
		if (start_member(pool, &err) < 0) {
			diag_warn("%s", err.text);
			refill_after(pool, 1000);
			return;
		}
	}
}

static void add_claim(struct pool *pool, struct vm_request *request)
{
	struct claim *claim;

	if (pool->waiting_count == CLAIMS_MAX)
		serve_claims(pool);
	if (pool->waiting_count == CLAIMS_MAX) {
		request->status = 503;
		request->reply = fault("too many claims are waiting; give the pool a greater --size");
		return;
	}
	claim = NEW(struct claim);
	claim->fd = request->fd;
	request->is_taken = true;
	list_push(&pool->claims, &claim->link);
	pool->waiting_count++;
	pool->has_new_claim = true;
}

static void halt(void *pool)
{
	((struct pool *)pool)->is_ending = true;
}

static bool is_request(const struct vm_request *request, const char *method, const char *path)
{
	return strcmp(request->method, method) == 0 && strcmp(request->path, path) == 0;
}

static void serve(void *owner, struct vm_request *request)
{
	AUTO_JSON json_t *body = json_loadb(request->body, request->body_len, 0, NULL);
	struct pool *pool = owner;

	if (is_request(request, "POST", "/claims")) {
		add_claim(pool, request);
	} else if (is_request(request, "GET", "/")) {
		request->status = 200;
		request->reply = json_pack(
			"{s:s s:s s:I s:I s:I s:I}", "pool", pool->ref, "state", "A pool", "size",
			(json_int_t)pool->size, "ready", (json_int_t)pool->ready_count, "waiting",
			(json_int_t)pool->waiting_count, "claimed", (json_int_t)pool->claimed_total);
	} else if (is_request(request, "PUT", "/actions") &&
		   strcmp(reply_text(body, "action_type"), "InstanceHalt") == 0) {
		request->status = 204;
		request->then = halt;
	} else {
		request->status = 400;
		request->reply =
			fault("this is a pool; `blkvm claim` or POST /claims takes a machine from it");
	}
}

/* Handles one member at most, since that may free others. */
static void turn(struct pool *pool)
{
	struct pollfd fds[POOL_SIZE_MAX + 2] = { { pool->signal_fd, POLLIN },
						 { server_fd(pool->server), POLLIN } };
	uint64_t now_ns = clock_now_ns(), due_ns = pool->refill_due_ns ?: now_ns + NS_PER_S;
	nfds_t count = 2, at = 2;

	if (due_ns <= now_ns) {
		refill(pool);
		return;
	}
	list_each(member, &pool->members, struct member, link)
		fds[count++] = (struct pollfd){ member->fd, POLLIN };
	poll(fds, count, (int)div_round_up(due_ns - now_ns, NS_PER_MS));
	pool->is_ending = fds[0].revents;
	list_each(member, &pool->members, struct member, link) {
		if (fds[at++].revents) {
			member_spoke(member);
			return;
		}
	}
	server_turn(pool->server, false);
	if (pool->has_new_claim)
		serve_claims(pool);
}

static int watch_signals(struct pool *pool, struct err *err)
{
	sigset_t set;

	signal(SIGCHLD, SIG_IGN);
	monitor_block_ending_signals(&set);
	pool->signal_fd = signalfd(-1, &set, SFD_CLOEXEC);
	return pool->signal_fd < 0 ? err_sys(err, "cannot watch for signals") : 0;
}

/*
 * Chooses the prefix of the members' sockets. It is absolute, so that it works from any folder, and has a
 * random part, so that a later pool on the same socket does not reuse a path.
 */
static int name_members(struct pool *pool, struct err *err)
{
	AUTO_FREE char *folder = pool->api_path[0] == '/' ? NULL : get_current_dir_name();
	AUTO_FREE char *longest = NULL;
	AUTO_JSON json_t *text = NULL;
	uint32_t random;

	if (getrandom(&random, sizeof(random), 0) != sizeof(random))
		return err_sys(err, "cannot generate a name for the machines' sockets");
	pool->member_prefix =
		str_format("%s%s%s.%08x", folder ? folder : "", folder ? "/" : "", pool->api_path, random);
	longest = str_format("%sffffff.vsock", pool->member_prefix);
	text = json_string(longest);
	if (strlen(longest) >= UNIX_PATH_BYTES || !text)
		return err_set(
			err, -ENAMETOOLONG,
			"%s is too long, or not UTF-8, for the machines' sockets; choose another --api-sock",
			longest);
	return 0;
}

static int open_pool(struct pool *pool, struct err *err)
{
	int fd, rc = name_members(pool, err);

	if (rc == 0)
		rc = watch_signals(pool, err);
	fd = rc < 0 ? rc : unix_listen(pool->api_path, err);
	if (fd < 0)
		return fd;
	pool->server = server_new(fd, &(struct server_host){ { pool }, .serve = serve }, err);
	return pool->server ? 0 : err->code;
}

/* Ends the unclaimed members. Each has removed its volumes by the time that its socket closes. */
static void end_members(struct pool *pool)
{
	char byte;

	list_each(member, &pool->members, struct member, link)
		shutdown(member->fd, SHUT_WR);
	list_each(member, &pool->members, struct member, link) {
		while (read(member->fd, &byte, 1) > 0)
			continue;
		member_free(member);
	}
}

static int take_size(void *launch, const char *value, struct err *err)
{
	return count_parse(value, 1, POOL_SIZE_MAX, &container_of(launch, struct pool, launch)->size, err);
}

int command_pool(int argc, char **argv)
{
	static struct pool pool;
	const struct arg args[] = {
		{ "size", "N", "how many machines to keep ready", .take = take_size },
		{ "api-sock", "PATH", "the pool's API socket; the machines' sockets go beside it",
		  .text = &pool.api_path },
		DAEMON_ARG(pool.launch),
		NET_ARGS,
		JAIL_ARGS(pool.launch),
		{ 0 },
	};
	struct usage usage = { "pool NAME[@NUMBER] --size N --api-sock PATH [OPTION]...",
			       "Keeps restored machines ready for `blkvm claim`, until it is stopped.",
			       args,
			       &pool.launch,
			       1,
			       EXIT_USAGE };
	struct err err;

	monitor_init(&pool.launch.monitor);
	pool.ref = args_parse(&usage, argc, argv)[0];
	if (!pool.size || !pool.api_path)
		args_refuse(&usage, "%s is missing", pool.size ? "--api-sock" : "--size");
	if (ref_parse(pool.ref, &(struct ref_name){ 0 }, &err) < 0)
		args_refuse(&usage, "%s", err.text);
	if (launch_check_pool_network(&pool.launch, &err) < 0)
		args_refuse(&usage, "%s", err.text);
	if (open_pool(&pool, &err) < 0)
		return args_fail(&err, EXIT_FAILURE);
	refill_after(&pool, 0);
	while (!pool.is_ending)
		turn(&pool);
	end_members(&pool);
	unlink(pool.api_path);
	return pool.exit_status;
}
