#include "vmm-shim/volumes.h"

#include "base/control.h"
#include "base/diag.h"
#include "base/mem.h"
#include "vmm-shim/http.h"

/* The daemon gives up first, so that it can say what it waited for. */
#define DAEMON_TIMEOUT "?timeout=60s"
#define REPLY_TIMEOUT_NS (70 * NS_PER_S)

static int call_daemon(const struct volume_set *set, const char *method, const char *ref, const char *below,
		       json_t **reply, struct err *err)
{
	AUTO_FREE char *socket = set->daemon_socket ? str_dup(set->daemon_socket) : control_default_socket();
	AUTO_FREE char *path = str_format("/v1/volumes/%s%s" DAEMON_TIMEOUT, ref, below);
	int rc = http_call(&(struct http_call){ socket, method, path, NULL, REPLY_TIMEOUT_NS }, reply, err);

	if (rc == -ECONNREFUSED)
		return err_set(err, rc, "no blkd listens on %s; start it, or name its socket with --socket",
			       socket);
	return rc;
}

int volume_set_attach(struct volume_set *set, const char *ref, char path[UNIX_PATH_BYTES], struct err *err)
{
	AUTO_JSON json_t *item = NULL;
	AUTO_JSON json_t *attachment = NULL;
	struct ref_name name;
	const char *socket = "";
	int rc = ref_parse(ref, &name, err);

	if (rc == 0)
		rc = call_daemon(set, "GET", ref, "", &item, err);
	if (rc == 0 && json_unpack(item, "{s:{s:s}}", "attachment", "path", &socket) < 0) {
		rc = call_daemon(set, "PUT", ref, "/attachment", &attachment, err);
		if (rc == 0)
			set->refs[set->count++] = ref_text(&name);
		json_unpack(attachment, "{s:s}", "path", &socket);
	}
	return rc < 0 ? rc : unix_set_path(path, socket, err);
}

void volume_set_detach(struct volume_set *set)
{
	while (set->count) {
		const char *ref = set->refs[--set->count].text;
		struct err err;

		if (call_daemon(set, "DELETE", ref, "/attachment", NULL, &err) < 0)
			diag_warn("cannot detach %s: %s", ref, err.text);
	}
}
