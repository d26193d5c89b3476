/* The route that recovers a dead node's volumes. It first asks at that node's URL whether it is alive. */
#include "blkd/ops/recover.h"

#include <inttypes.h>
#include <string.h>

#include "blkd/api/handlers.h"
#include "blkd/api/peer_url.h"
#include "blkd/api/render.h"
#include "blkd/api/settings.h"
#include "client/control.h"
#include "client/node_url.h"

/* A live node answers at once, and a host that is gone never does. */
#define PROBE_TIMEOUT_MS 2000L

struct recover_args {
	const char *who;
	struct dead_node dead;
	struct recover_options options;
	struct recover_report report;
};

struct probe {
	char *expected; /* the header of the node that is sought, without the line's end */
	bool has_answered;
};

static size_t on_header(char *line, size_t one, size_t len, void *arg)
{
	struct probe *probe = arg;

	(void)one;
	probe->has_answered |= len > strlen(probe->expected) &&
			       strncasecmp(line, probe->expected, strlen(probe->expected)) == 0;
	return len;
}

/*
 * It sends no token, because the URL comes from the store. The refusal that it gets has the node's id, which
 * tells the node from another that has its address now.
 */
static int check_silent(const struct api *api, const struct dead_node *dead, struct err *err)
{
	AUTO_FREE char *expected = str_format(CONTROL_NODE_ID_HEADER ": %016" PRIx64, dead->id);
	struct node_access access = { .ca_path = api->tls_ca, .tls_name = api->tls_name };
	struct probe probe = { expected };
	struct node_target *target;
	struct err ignored;
	CURLcode code;
	CURL *curl;

	if (peer_url_check(dead->url, &ignored) < 0 ||
	    node_target_new(dead->url, &access, &target, &ignored) < 0)
		return 0;
	curl = curl_easy_init();
	node_target_apply(target, curl, "/v1/health");
	curl_easy_setopt(curl, CURLOPT_OPENSOCKETFUNCTION, peer_socket_open);
	curl_easy_setopt(curl, CURLOPT_NOBODY, 1L);
	curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, PROBE_TIMEOUT_MS);
	curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
	curl_easy_setopt(curl, CURLOPT_HEADERDATA, &probe);
	code = curl_easy_perform(curl);
	curl_easy_cleanup(curl);
	node_target_free(target);
	if (probe.has_answered) {
		AUTO_FREE char *evidence = str_format("it answers at %s", dead->url);

		return recover_refuse_alive(dead, evidence, err);
	}
	if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE)
		return err_set(
			err, -EBUSY,
			"node %s may be alive: a server answers at %s, with a certificate that this node "
			"does not trust; check blkd's --tls-ca and --tls-name, or use --force",
			dead->name, dead->url);
	return 0;
}

static int run_find(struct api_call *call, void *arg)
{
	struct recover_args *args = arg;

	return ops_recover_find(call->node, args->who, &args->dead, call->err);
}

static int run_recover(struct api_call *call, void *arg)
{
	struct recover_args *args = arg;

	return ops_recover(call->node, &args->dead, &args->options, &args->report, &call->progress,
			   call->err);
}

static json_t *render_volume(const struct recovered_volume *volume)
{
	static const char *const outcomes[] = { "attached", "taken", "skipped", "failed" };
	json_t *out = json_object();

	put(out, "ref", render_text(volume->name));
	put(out, "outcome", json_string(outcomes[volume->outcome]));
	put(out, "path", render_text(volume->path));
	put(out, "recovered_at", render_instant(volume->recovered_unix_ns));
	put(out, "reason", render_text(volume->reason ?: ""));
	return out;
}

static json_t *render_recovery(const struct recover_args *args)
{
	json_t *out = json_object(), *volumes = json_array();
	uint64_t failures = 0;

	for (size_t i = 0; i < args->report.volumes.len; i++) {
		json_array_append_new(volumes, render_volume(&args->report.volumes.items[i]));
		failures += args->report.volumes.items[i].outcome == RECOVERY_FAILED;
	}
	put(out, "node", render_text(args->dead.name));
	put(out, "node_id", render_hex(args->dead.id));
	put(out, "volumes", volumes);
	put_count(out, "failed_volumes", failures);
	return out;
}

int handle_recover(struct api_request *request)
{
	struct recover_args args = { .who = request->id };
	int rc;

	field_text(&request->body, "prefix", &args.options.prefix);
	field_flag(&request->body, "force", &args.options.force);
	field_socket_access(&request->body, &args.options.mode, &args.options.group);
	rc = api_run(request, run_find, &args);
	if (rc == 0 && !args.options.force)
		rc = check_silent(request->api, &args.dead, &request->err);
	if (rc == 0)
		rc = api_run(request, run_recover, &args);
	if (rc == 0)
		api_reply(request, 200, render_recovery(&args));
	recover_report_free(&args.report);
	return rc;
}
