/*
 * Kubernetes' scheduler sends whole node objects, or with nodeCacheCapable only their names, and expects the
 * same form back. A pod without the blkd/ref annotation passes on every node, and no node is asked about it.
 */
#include "tools/blkctl/schedule.h"

#include <string.h>

#include "client/node_url.h"

/* The highest score that Kubernetes lets an extender give. */
#define PRIORITY_MAX 10.0

struct evaluation {
	const json_t *nodes; /* objects or names */
	bool by_name, annotated;
	struct err annotation_error; /* set if the pod's annotation is no valid REF */
	struct candidate *candidates;
	char **urls;
	size_t count;
};

/* Finds a member regardless of case, as Go's decoder does. Releases of Kubernetes differ in case. */
static json_t *member(const json_t *object, const char *name)
{
	const char *key;
	json_t *value;

	json_object_foreach((json_t *)object, key, value) {
		if (strcasecmp(key, name) == 0 && !json_is_null(value))
			return value;
	}
	return NULL;
}

static const char *annotation(const json_t *object, const char *name)
{
	return json_string_value(json_object_get(member(member(object, "metadata"), "annotations"), name));
}

static const char *node_name(const json_t *node)
{
	return json_is_string(node) ? json_string_value(node) : reply_text(member(node, "metadata"), "name");
}

static const char *node_ip(const json_t *node)
{
	const json_t *address;
	size_t index;

	json_array_foreach(member(member(node, "status"), "addresses"), index, address) {
		if (strcmp(reply_text(address, "type"), "InternalIP") == 0)
			return reply_text(address, "address");
	}
	return "";
}

char *schedule_url(const char *pattern, const char *name, const char *ip)
{
	struct buf url = { 0 };

	buf_printf(&url, "%s", "");
	while (*pattern) {
		size_t len = 1;

		if (str_starts(pattern, "{name}")) {
			buf_printf(&url, "%s", name);
			len = strlen("{name}");
		} else if (str_starts(pattern, "{ip}")) {
			buf_printf(&url, strchr(ip, ':') ? "[%s]" : "%s", ip);
			len = strlen("{ip}");
		} else {
			buf_printf(&url, "%c", *pattern);
		}
		pattern += len;
	}
	return (char *)url.data;
}

/* With a pattern, the node's annotation is ignored, so that a node cannot have the token sent elsewhere. */
static char *find_url(const struct scheduler *scheduler, const json_t *node, struct err *err)
{
	const char *given = annotation(node, URL_ANNOTATION);
	char *url = scheduler->url_pattern
			    ? schedule_url(scheduler->url_pattern, node_name(node), node_ip(node))
		    : given ? str_dup(given)
			    : NULL;

	if (!url)
		err_format(err, -EINVAL, "it has no annotation " URL_ANNOTATION);
	else if (node_url_check(url, err) == 0)
		return url;
	free(url);
	return NULL;
}

/* A sandbox that has no snapshot yet will start from its REF. */
static bool is_unknown(const struct evaluation *evaluation)
{
	bool is_denied = false;

	for (size_t i = 0; i < evaluation->count; i++) {
		if (evaluation->candidates[i].residency)
			return false;
		is_denied |= evaluation->candidates[i].problem.code == -ENOENT;
	}
	return is_denied;
}

static bool evaluate(struct evaluation *evaluation, const struct scheduler *scheduler, const json_t *args)
{
	const char *from = annotation(member(args, "pod"), REF_ANNOTATION);
	const char *text = annotation(member(args, "pod"), SANDBOX_ANNOTATION) ?: from;
	struct ref_name ref;

	*evaluation = (struct evaluation){ .by_name = !member(args, "nodes"), .annotated = text != NULL };
	evaluation->nodes =
		evaluation->by_name ? member(args, "nodenames") : member(member(args, "nodes"), "items");
	if (!member(args, "pod") || !json_is_array(evaluation->nodes))
		return false;
	evaluation->count = json_array_size(evaluation->nodes);
	evaluation->candidates = mem_zalloc(evaluation->count, sizeof(*evaluation->candidates));
	evaluation->urls = mem_zalloc(evaluation->count, sizeof(*evaluation->urls));
	if (!text || ref_parse(text, &ref, &evaluation->annotation_error) < 0)
		return true;
	for (size_t i = 0; i < evaluation->count; i++)
		evaluation->candidates[i].url = evaluation->urls[i] = find_url(
			scheduler, json_array_get(evaluation->nodes, i), &evaluation->candidates[i].problem);
	rank(&scheduler->ranker, &ref, evaluation->candidates, evaluation->count);
	if (from && text != from && is_unknown(evaluation) &&
	    ref_parse(from, &ref, &evaluation->annotation_error) == 0)
		rank(&scheduler->ranker, &ref, evaluation->candidates, evaluation->count);
	return true;
}

static void evaluation_free(struct evaluation *evaluation)
{
	for (size_t i = 0; i < evaluation->count; i++)
		free(evaluation->urls[i]);
	free(evaluation->urls);
	candidates_free(evaluation->candidates, evaluation->count);
}

#define AUTO_EVALUATION __attribute__((cleanup(evaluation_free)))

/*
 * A truncated message may end in half a character, which is not valid JSON. Then only the context is given.
 */
static json_t *reason(const char *context, const struct err *err)
{
	AUTO_FREE char *text = str_format("%s: %s", context, err->text);
	json_t *whole = json_string(text);

	return whole ? whole : json_string(context);
}

/* Failed nodes are reported as unresolvable, because evicting other pods would not make a daemon answer. */
json_t *schedule_filter(const struct scheduler *scheduler, const json_t *args)
{
	AUTO_EVALUATION struct evaluation evaluation = { 0 };
	json_t *passed, *failed;

	if (!evaluate(&evaluation, scheduler, args))
		return NULL;
	passed = json_array();
	failed = json_object();
	for (size_t i = 0; i < evaluation.count; i++) {
		json_t *node = json_array_get(evaluation.nodes, i);

		if (!evaluation.annotated || evaluation.candidates[i].residency)
			json_array_append(passed, node);
		else
			json_object_set_new(failed, node_name(node),
					    evaluation.annotation_error.code
						    ? reason(REF_ANNOTATION, &evaluation.annotation_error)
						    : reason("blkd", &evaluation.candidates[i].problem));
	}
	if (evaluation.by_name)
		return json_pack("{s:o, s:o}", "NodeNames", passed, "FailedAndUnresolvableNodes", failed);
	return json_pack("{s:{s:o}, s:o}", "Nodes", "items", passed, "FailedAndUnresolvableNodes", failed);
}

/* Priorities are whole numbers from 0 to 10. They are rounded down, so that only the best node gets 10. */
json_t *schedule_prioritize(const struct scheduler *scheduler, const json_t *args)
{
	AUTO_EVALUATION struct evaluation evaluation = { 0 };
	json_t *priorities;
	double best = 0;

	if (!evaluate(&evaluation, scheduler, args))
		return NULL;
	priorities = json_array();
	for (size_t i = 0; i < evaluation.count; i++)
		best = MAX(best, evaluation.candidates[i].score);
	for (size_t i = 0; i < evaluation.count; i++) {
		double behind = (best - evaluation.candidates[i].score) / SCORE_MAX;
		int priority = evaluation.candidates[i].residency ? (int)(PRIORITY_MAX * (1 - behind)) : 0;

		json_array_append_new(priorities, json_pack("{s:s, s:i}", "Host",
							    node_name(json_array_get(evaluation.nodes, i)),
							    "Score", priority));
	}
	return priorities;
}
