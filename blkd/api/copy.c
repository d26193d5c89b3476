/* The route that copies volumes to another store. */
#include "blkd/ops/copy.h"

#include <string.h>

#include "blkd/api/handlers.h"
#include "blkd/api/render.h"
#include "blkd/api/settings.h"

#define DEFAULT_INTERVAL_NS (10 * NS_PER_S)
/* Enough for the largest window of packs. */
#define MEMORY_BYTES_MAX (640 * MIB)

enum {
	REFS_MAX = 10000,
	FOLLOWERS_MAX = 4, /* each keeps an eighth of the API's pool of memory */
	URL_LEN_MAX = 1500 /* as for the node's own store */
};

/* Only the owner thread uses these. */
static struct list destinations;
static unsigned followers;

struct copy {
	struct copy_options options;
	struct copy_report report;
};

static int run_copy(struct api_call *call, void *arg)
{
	struct copy *copy = arg;
	bool follows = copy->options.follow_ns != 0;
	int rc;

	if (follows && followers == FOLLOWERS_MAX)
		return err_set(call->err, -EUSERS,
			       "this node is running %d copies that follow, which is the most; give one of "
			       "them several REFs, or --all",
			       FOLLOWERS_MAX);
	followers += follows;
	rc = ops_copy(call->node, &copy->options, &copy->report, &call->progress, call->err);
	followers -= follows;
	return rc;
}

static size_t len_without_slashes(const char *url)
{
	size_t len = strlen(url);

	while (len > strlen("file:///") && url[len - 1] == '/')
		len--;
	return len;
}

/* A copy writes with the daemon's rights and credentials, so only a local client may choose where. */
static int check_allowed(struct api_request *request, const char *url)
{
	const struct api *api = request->api;

	if (!request->is_remote && !api->read_only)
		return 0;
	for (size_t i = 0; i < api->copy_url_count; i++) {
		if (len_without_slashes(api->copy_urls[i]) == strlen(url) &&
		    str_starts(api->copy_urls[i], url))
			return 0;
	}
	return err_set(&request->err, -EKEYREVOKED, "%s only to the stores that blkd's --copy-to names",
		       request->is_remote ? "a client over TCP may copy" : "a --read-only daemon copies");
}

/* The caller frees the REFs. */
static struct ref_name *read_fields(struct fields *body, struct copy_options *options, const char **url)
{
	struct ref_name *refs = NULL;
	bool takes_all = false, follows = false;

	field_require(body, "to");
	if (field_text(body, "to", url) && strlen(*url) > URL_LEN_MAX)
		field_refuse(body, "to", "the URL is longer than %d bytes", URL_LEN_MAX);
	field_flag(body, "all", &takes_all);
	if (!takes_all)
		refs = field_refs(body, "refs", REFS_MAX, &options->ref_count);
	else if (field_value(body, "refs"))
		field_refuse(body, "refs", "give either this or all");
	field_key_id(body, &options->key_id);
	field_flag(body, "follow", &follows);
	options->follow_ns = follows ? DEFAULT_INTERVAL_NS : 0;
	if (field_duration(body, "interval_seconds", &options->follow_ns) &&
	    (!follows || !options->follow_ns))
		field_refuse(body, "interval_seconds", "it must be above 0, and goes only with follow");
	return refs;
}

int handle_copy(struct api_request *request)
{
	struct copy copy = { { &destinations, { .instance_metadata = request->api->instance_metadata } } };
	const char *given = "";
	AUTO_FREE struct ref_name *refs = read_fields(&request->body, &copy.options, &given);
	AUTO_FREE char *url = str_format("%.*s", (int)len_without_slashes(given), given);
	json_t *reply;
	int rc = api_check(request);

	copy.options.refs = refs;
	copy.options.store.url = url;
	/* A follower keeps its memory while it waits, and mostly has little to send. */
	copy.options.memory_bytes = request->working_bytes =
		MIN(api_budget_pool_bytes() / (copy.options.follow_ns ? 8 : 3), MEMORY_BYTES_MAX);
	if (rc == 0)
		rc = check_allowed(request, url);
	if (rc == 0)
		rc = api_run(request, run_copy, &copy);
	if (rc < 0)
		return rc;
	reply = json_object();
	put(reply, "to", render_text(url));
	put_count(reply, "copied_volumes", copy.report.copied_volumes);
	put_count(reply, "unchanged_volumes", copy.report.unchanged_volumes);
	put_count(reply, "pending_volumes", copy.report.pending_volumes);
	put_count(reply, "data_bytes", copy.report.data_bytes);
	put_count(reply, "sent_bytes", copy.report.sent_bytes);
	return api_reply(request, 200, reply);
}
