/* Routes about the read cache: warm, evict and residency. */
#include "blkd/ops/fleet.h"

#include "blkd/api/handlers.h"
#include "blkd/api/render.h"

struct warming {
	struct warm_options options;
	struct warm_report report;
};

static int run_warm(struct api_call *call, void *arg)
{
	struct warming *warming = arg;

	return ops_warm(call->node, call->ref, &warming->options, &warming->report, &call->progress,
			call->err);
}

int handle_warm(struct api_request *request)
{
	struct warming warming = { 0 };
	int rc;

	field_flag(&request->body, "hot", &warming.options.hot);
	field_flag(&request->body, "pin", &warming.options.pin);
	field_size(&request->body, "bandwidth_limit_bytes", &warming.options.bandwidth_bytes);
	rc = api_run(request, run_warm, &warming);
	if (rc < 0)
		return rc;
	api_reply_done(request);
	put_count(request->reply, "bytes", warming.report.bytes);
	put_count(request->reply, "fetched_bytes", warming.report.fetched_bytes);
	put(request->reply, "pinned", json_boolean(warming.options.pin));
	return 0;
}

static int run_evict(struct api_call *call, void *arg)
{
	return ops_evict(call->node, call->ref, arg, call->err);
}

int handle_evict(struct api_request *request)
{
	uint64_t evicted_bytes;
	int rc = api_run(request, run_evict, &evicted_bytes);

	if (rc < 0)
		return rc;
	api_reply_done(request);
	put_count(request->reply, "evicted_bytes", evicted_bytes);
	return 0;
}

static int run_residency(struct api_call *call, void *arg)
{
	return ops_residency(call->node, call->ref, arg, call->err);
}

int handle_residency(struct api_request *request)
{
	struct residency residency;
	int rc = api_run(request, run_residency, &residency);
	json_t *reply;

	if (rc < 0)
		return rc;
	api_reply_done(request);
	reply = request->reply;
	put_count(reply, "bytes", residency.bytes);
	put_count(reply, "cached_bytes", residency.cached_bytes);
	put_count(reply, "hot_bytes", residency.hot_bytes);
	put_count(reply, "hot_cached_bytes", residency.hot_cached_bytes);
	put(reply, "estimated", json_boolean(residency.estimated));
	put(reply, "node", render_text(residency.node));
	put(reply, "zone", render_text(request->api->zone ? request->api->zone : ""));
	put(reply, "region", render_text(request->api->region ? request->api->region : ""));
	put_count(reply, "cache_bytes", residency.cache_bytes);
	put_count(reply, "free_cache_bytes", residency.free_cache_bytes);
	put_count(reply, "pinned_bytes", residency.pinned_bytes);
	put_count(reply, "attachments", residency.attachments);
	return 0;
}
