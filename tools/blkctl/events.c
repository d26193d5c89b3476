/* `events`: prints the node's events as they come, and resumes after the last one whenever the stream ends.
 */
#include <string.h>
#include <unistd.h>

#include "base/poll.h"
#include "tools/blkctl/print.h"
#include "tools/blkctl/run.h"

/* Each request ends after this long, so that a connection which has died in silence is noticed. */
#define REQUEST_NS (30 * NS_PER_S)
#define RETRY_MIN_NS (50 * NS_PER_MS)
#define RETRY_MAX_NS NS_PER_S
#define LINE_BYTES_MAX (64 * KIB)

struct follower {
	struct buf line; /* what has come of the next one */
	char *last_id;	 /* or NULL */
	bool has_connected;
	uint64_t retry_ns; /* 0 unless the stream is broken */
};

static int take_line(struct follower *follower, struct err *err)
{
	AUTO_JSON json_t *event = json_loadb((const char *)follower->line.data, follower->line.len, 0, NULL);

	if (!*reply_text(event, "id"))
		return err_set(err, -EBADMSG, "the daemon sent a line that is not an event");
	if (strcmp(reply_text(event, "type"), "heartbeat") != 0 &&
	    (fwrite(follower->line.data, follower->line.len, 1, stdout) != 1 || fflush(stdout) != 0))
		return err_sys(err, "cannot write the events");
	free(follower->last_id);
	follower->last_id = str_dup(reply_text(event, "id"));
	follower->has_connected = true;
	follower->retry_ns = 0;
	follower->line.len = 0;
	return 0;
}

static int consume(void *arg, const void *data, size_t len, struct err *err)
{
	struct follower *follower = arg;
	int rc = 0;

	for (const uint8_t *at = data; rc == 0 && at < (const uint8_t *)data + len; at++) {
		buf_put_u8(&follower->line, *at);
		if (*at == '\n' || follower->line.len > LINE_BYTES_MAX)
			rc = take_line(follower, err);
	}
	return rc;
}

static int request_events(struct cli *cli, struct follower *follower)
{
	AUTO_BUF struct buf path = { 0 };

	follower->line.len = 0;
	buf_printf(&path, "/v1/events");
	client_add_query(&path, "after", follower->last_id);
	client_add_query(&path, "follow", cli_has(cli, "no_follow") ? "false" : NULL);
	return client_transfer(cli->client, (const char *)path.data,
			       &(struct body_stream){ .consume = consume, .arg = follower }, NULL, &cli->err);
}

/* A failure of the first request is reported, as it is likely to be a mistake. */
static bool may_pass(const struct follower *follower, int rc)
{
	return follower->has_connected && !ferror(stdout) &&
	       (rc == -ECONNREFUSED || rc == -ECONNRESET || rc == -ETIMEDOUT || rc == -ESHUTDOWN ||
		rc == -EUSERS || rc == -EIO);
}

static uint64_t left_ns(uint64_t until_ns)
{
	return until_ns - MIN(until_ns, clock_now_ns());
}

static int follow(struct cli *cli, struct follower *follower)
{
	uint64_t until_ns = cli_timeout_ns(cli) ? clock_now_ns() + cli_timeout_ns(cli) : UINT64_MAX;
	int rc;

	do {
		client_set_timeout(cli->client, MAX(MIN(left_ns(until_ns), REQUEST_NS), 1));
		rc = request_events(cli, follower);
		if (rc == 0)
			continue;
		if (!may_pass(follower, rc))
			return rc;
		if (!follower->retry_ns)
			print_notice("%s; trying again", cli->err.text);
		follower->retry_ns = MIN(MAX(2 * follower->retry_ns, RETRY_MIN_NS), RETRY_MAX_NS);
		usleep((useconds_t)(MIN(follower->retry_ns, left_ns(until_ns)) / NS_PER_US));
	} while (left_ns(until_ns));
	return rc;
}

int run_events(struct cli *cli)
{
	const char *after = cli_option(cli, "after");
	struct follower follower = { .last_id = after ? str_dup(after) : NULL };
	int rc = cli_has(cli, "no_follow") ? request_events(cli, &follower) : follow(cli, &follower);

	buf_free(&follower.line);
	free(follower.last_id);
	return rc;
}
