/* Builds the daemon's requests, and sends them with the client that all programs share. */
#include "vmm-shim/volumes.h"

#include <stdio.h>
#include <string.h>

#include "base/diag.h"
#include "base/mem.h"
#include "vmm-shim/http.h"

/* So that blkvm reports an outage of the store, rather than hang for as long as it lasts. */
#define DAEMON_TIMEOUT_NS (60 * NS_PER_S)

int daemon_call(const struct volume_set *set, const struct daemon_request *request, json_t **reply,
		struct err *err)
{
	struct client *client = client_new_with(&small_transport, set->daemon_socket);
	int rc;

	client_set_timeout(client, request->is_endless ? 0 : request->timeout_ns ?: DAEMON_TIMEOUT_NS);
	rc = client_call(client, request->method, request->body, reply, err, "/v1/%s/%s%s", request->kind,
			 request->ref, request->below);
	client_free(client);
	return rc;
}

int volume_attach(const struct volume_set *set, const char *ref, bool read_only, char path[UNIX_PATH_BYTES],
		  struct err *err)
{
	struct daemon_request request = { "PUT", "volumes", ref, "/attachment",
					  read_only ? json_pack("{s:b}", "read_only", true) : NULL };
	AUTO_JSON json_t *attachment = NULL;
	const char *socket = "";
	int rc = daemon_call(set, &request, &attachment, err);

	json_unpack(attachment, "{s:s}", "path", &socket);
	return rc < 0 ? rc : unix_set_path(path, socket, err);
}

int volume_name_own(const struct volume_set *set, const char *stem, char name[NAME_SIZE], struct err *err)
{
	struct client *client = client_new_with(&small_transport, set->daemon_socket);
	AUTO_JSON json_t *status = NULL;
	const char *prefix = "";
	int rc;

	client_set_timeout(client, DAEMON_TIMEOUT_NS);
	rc = client_call(client, "GET", NULL, &status, err, "/v1/status");
	client_free(client);
	json_unpack(status, "{s:{s:s}}", "tenant", "prefix", &prefix);
	snprintf(name, NAME_SIZE, "%.64s%.32s", prefix, stem);
	return rc;
}

void volume_remove(const struct volume_set *set, const char *name)
{
	struct err err;

	if (name && daemon_call(set, &(struct daemon_request){ "DELETE", "volumes", name, "?force=true" },
				NULL, &err) < 0)
		diag_warn("cannot remove %s: %s", name, err.text);
}

int volume_set_attach_new(struct volume_set *set, const char *ref, struct vm_disk_spec *disk, struct err *err)
{
	int rc = volume_attach(set, ref, disk->read_only, disk->socket, err);

	set->is_in_use = true;
	if (rc == 0)
		str_copy(set->refs[set->count++].text, REF_SIZE, ref);
	return rc;
}

int volume_set_attach(struct volume_set *set, const char *ref, struct vm_disk_spec *disk, struct err *err)
{
	AUTO_JSON json_t *item = NULL;
	const char *socket = "";
	int rc = daemon_call(set, &(struct daemon_request){ "GET", "volumes", ref, "" }, &item, err);

	if (rc < 0)
		return rc;
	set->is_in_use = true;
	if (json_unpack(item, "{s:{s:s}}", "attachment", "path", &socket) == 0)
		return unix_set_path(disk->socket, socket, err);
	return volume_set_attach_new(set, ref, disk, err);
}

void volume_set_detach(struct volume_set *set)
{
	while (set->count) {
		const char *ref = set->refs[--set->count].text;
		struct err err;

		if (daemon_call(set, &(struct daemon_request){ "DELETE", "volumes", ref, "/attachment" },
				NULL, &err) < 0)
			diag_warn("cannot detach %s: %s", ref, err.text);
	}
}
