/* Routes about the read cache: warm, evict, residency, and the one on which peers ask for blocks. */
#include "blkd/ops/fleet.h"

#include <string.h>

#include "blkd/api/handlers.h"
#include "blkd/api/render.h"

struct warm_args {
	struct warm_options options;
	struct warm_report report;
};

static int run_warm(struct api_call *call, void *arg)
{
	struct warm_args *args = arg;

	return ops_warm(call->node, call->ref, &args->options, &args->report, &call->progress, call->err);
}

int handle_warm(struct api_request *request)
{
	struct warm_args args = { 0 };
	int rc;

	field_flag(&request->body, "hot", &args.options.hot);
	if (field_flag(&request->body, "pin", &args.options.pin) && args.options.pin && request->tenant)
		field_forbid(&request->body, "pin",
			     &(struct err){ -EKEYREVOKED,
					    "a pin takes cache from everyone, so a tenant cannot make one" });
	field_size(&request->body, "bandwidth_limit_bytes", &args.options.bandwidth_bytes);
	rc = api_run(request, run_warm, &args);
	if (rc < 0)
		return rc;
	api_reply_done(request);
	put_count(request->reply, "bytes", args.report.bytes);
	put_count(request->reply, "fetched_bytes", args.report.fetched_bytes);
	put(request->reply, "pinned", json_boolean(args.options.pin));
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

struct peer_args {
	struct peer_question question;
	struct buf *answer;
};

static int run_share(struct api_call *call, void *arg)
{
	struct peer_args *args = arg;

	return ops_share(call->node, &args->question, args->answer, call->err);
}

static void read_question(struct fields *query, const char *digits, struct peer_question *out)
{
	size_t len = strlen(digits) / 2;
	AUTO_FREE uint8_t *bytes = mem_alloc(len + 1);
	struct err mistake;

	if (digits[2 * len] || !hex_decode(bytes, len, digits))
		field_refuse(query, "question", "expected an even number of hex digits");
	else if (question_decode(reader_of(bytes, len), out, &mistake) < 0)
		field_refuse(query, "question", "%s", mistake.text);
}

/*
 * The memory that answering takes. Each block is held twice: as it was read, and framed in the answer. Each
 * item asked for is charged 1 KiB more for its bookkeeping.
 */
static uint64_t answer_cost_bytes(const struct peer_question *question)
{
	uint64_t bytes = 0;

	for (size_t i = 0; question->verb != PEER_HAVE && i < question->wants.len; i++)
		bytes += 2 * (uint64_t)__builtin_popcount(question->wants.items[i].blocks) * BLOCK_BYTES;
	return bytes + question->wants.len * KIB;
}

int handle_peer(struct api_request *request)
{
	struct peer_args args = { .answer = &request->text };
	const char *digits;
	int rc;

	field_require(&request->query, "question");
	if (field_text(&request->query, "question", &digits))
		read_question(&request->query, digits, &args.question);
	request->working_bytes = answer_cost_bytes(&args.question);
	rc = api_run(request, run_share, &args);
	free(args.question.wants.items);
	request->text_is_binary = rc == 0;
	return rc < 0 ? rc : api_reply(request, 200, NULL);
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
	put(reply, "volume_id", render_id(&residency.volume_id));
	put(reply, "as_of", render_instant(residency.as_of_unix_ns));
	put_count(reply, "series_epoch", residency.series_epoch);
	put(reply, "replica", json_boolean(residency.is_replica));
	put(reply, "in_use", json_boolean(residency.is_in_use));
	put_count(reply, "epoch", residency.epoch);
	put(reply, "owner", render_text(residency.owner));
	put(reply, "owned_here", json_boolean(residency.is_owned_here));
	put(reply, "store_down", json_boolean(residency.is_store_down));
	put(reply, "node", render_text(residency.node));
	put(reply, "zone", render_text(request->api->zone ? request->api->zone : ""));
	put(reply, "region", render_text(request->api->region ? request->api->region : ""));
	put_count(reply, "cache_bytes", residency.cache_bytes);
	put_count(reply, "free_cache_bytes", residency.free_cache_bytes);
	put_count(reply, "pinned_bytes", residency.pinned_bytes);
	put_count(reply, "attachments", residency.attachments);
	put(reply, "cordoned", json_boolean(residency.is_cordoned));
	put(reply, "commit_problem", render_text(residency.commit_problem));
	return 0;
}
