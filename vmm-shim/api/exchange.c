/* An exchange's thread, its connection to the agent, and its deadline. */
#include "vmm-shim/api/exchange.h"

#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/diag.h"
#include "base/mem.h"
#include "base/poll.h"
#include "base/units.h"
#include "client/client.h"
#include "vmm-shim/guest.h"

/* How long a client may go on sending after its reply. Many read nothing until they have sent all. */
#define LINGER_NS (10 * NS_PER_S)

enum {
	WAIT_S_MAX = 24 * 3600,
};

int exchange_read_head(struct exchange *exchange, const struct field *fields, struct err *err)
{
	int rc = http_read_head(&exchange->request, err);
	AUTO_JSON json_t *query = rc == 0 ? http_parse_query(&exchange->request, err) : NULL;
	const char *wait = json_string_value(json_object_get(query, "wait_seconds"));
	uint64_t wait_s;

	if (!query)
		return err->code;
	if (wait) {
		if (count_parse(wait, 0, WAIT_S_MAX, &wait_s, err) < 0)
			return err_prefix(err, "wait_seconds");
		exchange->wait_ns = wait_s * NS_PER_S;
		json_object_del(query, "wait_seconds");
	}
	return fields_read(query, fields ?: &(struct field){ 0 }, err);
}

void exchange_set_timeout(struct exchange *exchange, uint64_t timeout_ns)
{
	pthread_mutex_lock(&exchange->lock);
	exchange->deadline_ns = timeout_ns ? clock_now_ns() + timeout_ns : 0;
	exchange->is_overdue = false;
	pthread_mutex_unlock(&exchange->lock);
	eventfd_write(exchange->wake_fd, 1);
}

/* Takes over fd, which may be -1, and closes the connection before it. Returns false after a hang-up. */
static bool set_agent(struct exchange *exchange, int fd)
{
	bool has_client;

	pthread_mutex_lock(&exchange->lock);
	cleanup_close(&exchange->agent_fd);
	exchange->agent_fd = fd;
	has_client = !exchange->has_hung_up || exchange->outlives_client;
	pthread_mutex_unlock(&exchange->lock);
	return has_client;
}

static int try_agent(void *arg, struct err *err)
{
	struct exchange *exchange = arg;
	int fd = exchange->host.dial_vsock(exchange->host.owner, err);
	bool is_accepted;

	if (!set_agent(exchange, MAX(fd, -1)))
		return err_set(err, -ECONNABORTED, "the client has hung up");
	if (fd < 0)
		return fd;
	exchange_set_timeout(exchange, MAX(exchange->wait_ns, FRAME_CONNECT_TIMEOUT_NS));
	is_accepted = frame_connect(fd);
	exchange_set_timeout(exchange, 0);
	return is_accepted ? fd : -EAGAIN;
}

int exchange_dial_agent(struct exchange *exchange, struct err *err)
{
	return guest_await_agent(try_agent, exchange, exchange->wait_ns, err);
}

void exchange_reply(struct exchange *exchange, int rc, const struct err *err)
{
	if (exchange->has_replied)
		return;
	exchange_set_timeout(exchange, 0);
	if (exchange->agent_fd >= 0)
		shutdown(exchange->agent_fd, SHUT_RDWR);
	if (rc < 0 && rc != -ECONNABORTED && exchange->reply.has_begun)
		diag_warn("the reply to %s %s breaks off: %s", exchange->request.method,
			  exchange->request.path, err->text);
	http_stream_end(&exchange->reply, rc < 0 ? err : NULL);
	shutdown(exchange->request.fd, SHUT_WR);
	exchange->has_replied = true;
	exchange_set_timeout(exchange, LINGER_NS);
}

void exchange_give_away(struct exchange *exchange)
{
	exchange->has_replied = true;
	exchange->request.stage = HTTP_AT_END;
}

static void *exchange_main(void *arg)
{
	struct exchange *exchange = arg;
	char unwanted[4096];
	struct err err;

	pthread_setname_np(pthread_self(), "api-exchange");
	exchange_reply(exchange, exchange->run(exchange, &err), &err);
	set_agent(exchange, -1);
	while (exchange->request.stage != HTTP_AT_END &&
	       read(exchange->request.fd, unwanted, sizeof(unwanted)) > 0)
		continue;
	exchange->is_done = true;
	eventfd_write(exchange->wake_fd, 1);
	return NULL;
}

struct exchange *exchange_start(exchange_fn *run, const struct exchange_host *host, int fd, int wake_fd)
{
	struct exchange *exchange = NEW(struct exchange);

	*exchange = (struct exchange){ .host = *host,
				       .request.fd = fd,
				       .reply.request = &exchange->request,
				       .wait_ns = GUEST_WAIT_NS,
				       .run = run,
				       .wake_fd = wake_fd,
				       .lock = PTHREAD_MUTEX_INITIALIZER,
				       .agent_fd = -1 };
	if (pthread_create(&exchange->thread, NULL, exchange_main, exchange) == 0)
		return exchange;
	free(exchange);
	return NULL;
}

void exchange_note_hang_up(struct exchange *exchange)
{
	if (exchange->outlives_client)
		return;
	pthread_mutex_lock(&exchange->lock);
	exchange->has_hung_up = true;
	if (exchange->agent_fd >= 0)
		shutdown(exchange->agent_fd, SHUT_RDWR);
	pthread_mutex_unlock(&exchange->lock);
}

uint64_t exchange_check_deadline(struct exchange *exchange, uint64_t now_ns)
{
	uint64_t next_ns;

	pthread_mutex_lock(&exchange->lock);
	if (exchange->deadline_ns && now_ns >= exchange->deadline_ns) {
		exchange->deadline_ns = 0;
		exchange->is_overdue = true;
		shutdown(exchange->has_replied ? exchange->request.fd : exchange->agent_fd, SHUT_RDWR);
	}
	next_ns = exchange->deadline_ns ?: UINT64_MAX;
	pthread_mutex_unlock(&exchange->lock);
	return next_ns;
}

void exchange_free(struct exchange *exchange)
{
	pthread_join(exchange->thread, NULL);
	http_request_reset(&exchange->request);
	free(exchange);
}
