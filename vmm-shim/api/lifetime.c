/* POST /stop and POST /snapshots. The exchange's thread answers neither. */
#include <unistd.h>

#include "base/diag.h"
#include "base/mem.h"
#include "base/poll.h"
#include "client/client.h"
#include "vmm-shim/api/long_routes.h"
#include "vmm-shim/guest.h"
#include "vmm-shim/monitor.h"
#include "vmm-shim/vm/bridge.h"

/* The clients that wait for the machine's end. Their exchanges never finish, so the sockets stay open. */
static pthread_mutex_t waiters_lock = PTHREAD_MUTEX_INITIALIZER;
static VEC(int) waiters;

static void answer_waiters(const struct monitor *monitor, int exit_status)
{
	bool is_graceful = exit_status == 0 && !machine_is_power_cut(monitor->machine);

	pthread_mutex_lock(&waiters_lock);
	for (size_t i = 0; i < waiters.len; i++)
		http_send_last_reply(
			waiters.items[i], 200,
			json_pack("{s:b s:i}", "graceful", is_graceful, "exit_status", exit_status));
	waiters.len = 0;
	pthread_mutex_unlock(&waiters_lock);
}

static void resume_guest(void *machine)
{
	machine_resume(machine, PAUSE_FOR_USER);
}

/* Takes the steps of `blkvm stop`, and returns only if the machine is still there. */
static void shut_down(struct exchange *exchange, struct monitor *monitor, uint64_t timeout_ns,
		      struct err *err)
{
	uint64_t start_ns;
	int rc;

	if (machine_is_paused(monitor->machine))
		bridge_call(monitor->loop, resume_guest, monitor->machine);
	rc = exchange_dial_agent(exchange, err);
	if (rc < 0)
		return;
	start_ns = clock_now_ns();
	exchange_set_timeout(exchange, timeout_ns);
	frame_send(rc, FRAME_SHUT_DOWN, NULL, 0);
	rc = frame_await_done(rc, err);
	/* A guest may power off before its answer reaches us. */
	if (rc < 0 && rc != -ECONNRESET)
		return;
	while (guest_back_off(start_ns, timeout_ns ?: UINT64_MAX))
		continue;
	err_format(err, -ETIMEDOUT, "the guest has not shut down in time");
}

int api_stop(struct exchange *exchange, struct err *err)
{
	struct monitor *monitor = exchange->host.owner;
	uint64_t timeout_ns = GUEST_STOP_TIMEOUT_NS;
	AUTO_JSON json_t *body = NULL;
	bool force = false;
	const struct field fields[] = { { FIELD_FLAG("force", &force) },
					{ "timeout_seconds", .ns = &timeout_ns },
					{ 0 } };

	exchange->wait_ns = GUEST_STOP_WAIT_NS;
	exchange->outlives_client = true;
	if (exchange_read_head(exchange, NULL, err) < 0 ||
	    !(body = http_read_json(&exchange->request, err)) || fields_read(body, fields, err) < 0)
		return err->code;
	pthread_mutex_lock(&waiters_lock);
	vec_push(&waiters, exchange->request.fd);
	pthread_mutex_unlock(&waiters_lock);
	monitor->last_words = answer_waiters;
	if (!force)
		shut_down(exchange, monitor, timeout_ns, err);
	if (!force && machine_exit_status(monitor->machine) < 0)
		diag_warn("cutting the power: %s", err->text);
	machine_cut_power(monitor->machine);
	for (;;)
		sleep(3600);
}

/*
 * A guest that has taken over the monitor must not be able to name a snapshot, so the privileged process
 * reads this request from the client itself (snapshot/route.h).
 */
int api_snapshot(struct exchange *exchange, struct err *err)
{
	struct monitor *monitor = exchange->host.owner;

	if (privileged_give_client(&monitor->privileged, exchange->request.fd) < 0)
		return err_set(err, -ECONNRESET, "the privileged process, which takes snapshots, has ended");
	exchange_give_away(exchange);
	return 0;
}
