/*
 * Fuzzes a machine's routes into the guest from both sides. The input is an HTTP request, and after "\n@@"
 * the agent's frames. Whatever they hold, the exchange must end, and a reply that claims to be JSON must be
 * JSON.
 */
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/check.h"
#include "base/diag.h"
#include "base/file.h"
#include "base/mem.h"
#include "vmm-shim/api/long_routes.h"

#define SEPARATOR "\n@@"

enum {
	/* It must fit a socket's buffer. */
	INPUT_BYTES_MAX = 32 * 1024
};

struct guest {
	const uint8_t *frames;
	size_t len;
	int fd;
};

/* Returns a socket that has this data and then its end. A write to it fails, rather than wait, when it is
 * full. */
static int socket_with(const char *greeting, const uint8_t *data, size_t len, int *other_fd)
{
	int pair[2];

	ASSERT(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair) == 0);
	ASSERT(fd_write_all(pair[0], greeting, strlen(greeting)) == 0 &&
	       fd_write_all(pair[0], data, len) == 0);
	shutdown(pair[0], SHUT_WR);
	*other_fd = pair[0];
	return pair[1];
}

static int dial_vsock(void *owner, struct err *err)
{
	struct guest *guest = owner;

	(void)err;
	return socket_with("OK 1\n", guest->frames, guest->len, &guest->fd);
}

static exchange_fn *choose_exchange(const struct http_request *request)
{
	bool is_put = strcmp(request->method, "PUT") == 0;

	if (str_starts(request->path, "/exec"))
		return request->path[strlen("/exec")] ? api_exec_stream : api_exec;
	if (str_starts(request->path, "/archive"))
		return is_put ? api_put_archive : api_get_archive;
	return is_put ? api_put_file : api_get_file;
}

static void check_reply(int fd)
{
	static char text[64 * KIB];
	ssize_t len = read(fd, text, sizeof(text) - 1);
	const char *body;
	json_t *json;

	ASSERT(len > 0);
	text[len] = '\0';
	body = strstr(text, "Content-Type: application/json\r\nContent-Length: ");
	if (!body || len == sizeof(text) - 1 || strstr(text, "Content-Type: application/") != body)
		return;
	json = json_loads(strstr(body, "\r\n\r\n"), JSON_ALLOW_NUL, NULL);
	ASSERT(json);
	json_decref(json);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	size_t len = MIN(size, INPUT_BYTES_MAX);
	const uint8_t *separator = memmem(data, len, SEPARATOR, strlen(SEPARATOR));
	const uint8_t *frames = separator ? separator + strlen(SEPARATOR) : data + len;
	struct guest guest = { frames, data + len - frames, -1 };
	AUTO_CLOSE int client_fd = -1;
	AUTO_CLOSE int fd = socket_with("", data, (separator ?: frames) - data, &client_fd);
	struct http_request request = { .fd = fd };
	struct err err;

	diag_configure(DIAG_SILENT, false);
	signal(SIGPIPE, SIG_IGN);
	if (http_peek(&request, &err) == 0) {
		exchange_free(exchange_start(choose_exchange(&request),
					     &(struct exchange_host){ &guest, dial_vsock }, fd, -1));
		check_reply(client_fd);
	}
	http_request_reset(&request);
	cleanup_close(&guest.fd);
	return 0;
}
