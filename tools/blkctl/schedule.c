/*
 * Kubernetes' scheduler sends whole node objects, or with nodeCacheCapable only their names, and expects the
 * same form back. It calls filter and then prioritize for one pod at a time. A pod without any of our
 * annotations passes on every node, and no node is asked about it.
 */
#include "tools/blkctl/schedule.h"

#include <arpa/inet.h>
#include <string.h>

#include "base/poll.h"

#define REF_ANNOTATION "blkd/ref"
#define SANDBOX_ANNOTATION "blkd/sandbox"
#define VOLUME_ANNOTATION "blkd/volume"

/* The highest score that Kubernetes lets an extender give. */
#define PRIORITY_MAX 10.0
/* Pods that come within this time of the last answer were waiting in the scheduler's queue. */
#define BURST_GAP_NS (100 * NS_PER_MS)
/* In a burst, one answer about a REF serves all its pods for this long. */
#define REUSE_NS NS_PER_S
/* A prioritize that comes later than this after its filter belongs to another try. */
#define SAME_TRY_NS (10 * NS_PER_S)
/*
 * Each recent pod beyond the first few costs a node this much. So a node that has everything cached takes
 * about 30 pods of a burst before one that has nothing gets any.
 */
#define POINTS_PER_POD 3.0
#define FREE_PODS 4.0
enum {
	BURST_PODS = 10, /* fewer in a row are soon placed even if every node is asked about each */
	NODE_NAME_LEN_MAX = 253,
	URL_LEN_MAX = 300,
	REASONS_MAX = 3 /* in the error about a pod that no node can take */
};

struct evaluation {
	const json_t *pod, *nodes; /* objects or names */
	bool by_name, annotated;
	struct wish wish;
	struct err annotation_error;
	struct ranking ranking;
};

/* Finds a member regardless of case, as Go's decoder does. Releases of Kubernetes differ in case. */
static json_t *member(const json_t *object, const char *name)
{
	const char *key;
	json_t *value = json_object_get(object, name);

	if (value && !json_is_null(value))
		return value;
	json_object_foreach((json_t *)object, key, value) {
		if (strcasecmp(key, name) == 0 && !json_is_null(value))
			return value;
	}
	return NULL;
}

/* Returns NULL if there is none. One with a NUL in it reads as empty, rather than as its first part. */
static const char *annotation(const json_t *object, const char *name)
{
	const json_t *value = json_object_get(member(member(object, "metadata"), "annotations"), name);
	const char *text = json_string_value(value);

	return text && strlen(text) != json_string_length(value) ? "" : text;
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

	while (*pattern) {
		size_t len = 1 + strcspn(pattern + 1, "{");

		if (str_starts(pattern, "{name}")) {
			buf_put(&url, name, strlen(name));
			len = strlen("{name}");
		} else if (str_starts(pattern, "{ip}")) {
			buf_printf(&url, strchr(ip, ':') ? "[%s]" : "%s", ip);
			len = strlen("{ip}");
		} else {
			buf_put(&url, pattern, len);
		}
		pattern += len;
	}
	buf_put_u8(&url, 0);
	return (char *)url.data;
}

static bool is_node_name(const char *name)
{
	size_t len = strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._");

	return len > 0 && len <= NODE_NAME_LEN_MAX && !name[len] && *name != '.';
}

static bool is_ip(const char *text)
{
	struct in6_addr address;

	return inet_pton(AF_INET, text, &address) == 1 || inet_pton(AF_INET6, text, &address) == 1;
}

static int check_given_url(const char *url, struct err *err)
{
	if (!url)
		return err_set(err, -EINVAL, "it has no annotation " URL_ANNOTATION);
	if (strlen(url) > URL_LEN_MAX)
		return err_set(err, -EINVAL, "its annotation " URL_ANNOTATION " is too long for a URL");
	return 0;
}

/* With a pattern the annotation is ignored, so that a node cannot have the token sent elsewhere. */
static struct host *find_host(const struct scheduler *scheduler, const json_t *node, struct err *err)
{
	const char *pattern = scheduler->url_pattern, *name = node_name(node), *ip;
	bool needs_ip = pattern && strstr(pattern, "{ip}");
	AUTO_FREE char *url = NULL;

	if (!is_node_name(name)) {
		err_format(err, -EINVAL, "its name is not a host name");
		return NULL;
	}
	if (json_is_string(node) && (needs_ip || !pattern)) {
		if (!scheduler->kube_nodes)
			err_format(err, -EINVAL,
				   "the scheduler sent only its name; give the extender --kube-api");
		if (!scheduler->kube_nodes || !(node = kube_nodes_get(scheduler->kube_nodes, name, err)))
			return NULL;
	}
	ip = node_ip(node);
	if (needs_ip && !is_ip(ip)) {
		err_format(err, -EINVAL, "it has no valid InternalIP");
		return NULL;
	}
	if (!pattern && check_given_url(annotation(node, URL_ANNOTATION), err) < 0)
		return NULL;
	url = pattern ? schedule_url(pattern, name, ip) : str_dup(annotation(node, URL_ANNOTATION));
	return hosts_get(scheduler->ranker.hosts, url, err);
}

static void read_wish(struct evaluation *evaluation)
{
	const char *ref = annotation(evaluation->pod, REF_ANNOTATION);
	const char *sandbox = annotation(evaluation->pod, SANDBOX_ANNOTATION);
	const char *volume = annotation(evaluation->pod, VOLUME_ANNOTATION);
	struct err *err = &evaluation->annotation_error;
	struct ref_name parsed = { "" };

	evaluation->annotated = ref || sandbox || volume;
	if (ref && ref_parse(ref, &parsed, err) < 0)
		err_prefix(err, REF_ANNOTATION);
	else if (sandbox && name_check(sandbox, "sandbox", err) < 0)
		err_prefix(err, SANDBOX_ANNOTATION);
	else if (volume && name_check(volume, "volume", err) < 0)
		err_prefix(err, VOLUME_ANNOTATION);
	STR_SET(evaluation->wish.ref, ref_text(&parsed).text);
	STR_SET(evaluation->wish.sandbox, sandbox ?: "");
	STR_SET(evaluation->wish.volume, volume ?: "");
}

/* Returns false if args is not a request of Kubernetes' scheduler. */
static bool evaluation_begin(struct evaluation *evaluation, const json_t *args)
{
	evaluation->pod = member(args, "pod");
	evaluation->by_name = !member(args, "nodes");
	evaluation->nodes =
		evaluation->by_name ? member(args, "nodenames") : member(member(args, "nodes"), "items");
	if (!evaluation->pod || !json_is_array(evaluation->nodes) ||
	    json_array_size(evaluation->nodes) > HOSTS_MAX)
		return false;
	evaluation->ranking.count = json_array_size(evaluation->nodes);
	evaluation->ranking.candidates = mem_zalloc(evaluation->ranking.count, sizeof(struct candidate));
	evaluation->ranking.since_ns = clock_now_ns();
	read_wish(evaluation);
	return true;
}

static void evaluate(struct evaluation *evaluation, const struct scheduler *scheduler,
		     const struct wish *wish)
{
	struct candidate *candidates = evaluation->ranking.candidates;

	if (!evaluation->annotated || evaluation->annotation_error.code)
		return;
	for (size_t i = 0; i < evaluation->ranking.count; i++)
		candidates[i].host =
			find_host(scheduler, json_array_get(evaluation->nodes, i), &candidates[i].problem);
	rank(&scheduler->ranker, wish, &evaluation->ranking);
}

static void evaluation_free(struct evaluation *evaluation)
{
	ranking_free(&evaluation->ranking);
}

#define AUTO_EVALUATION __attribute__((cleanup(evaluation_free)))

/* A truncated message may end in half a character, which is not valid JSON. */
static json_t *valid_text(const char *text)
{
	return json_string(text) ?: json_string("blkd: the reason is not UTF-8 text");
}

static json_t *reason(const struct evaluation *evaluation, const struct candidate *candidate)
{
	AUTO_FREE char *text = evaluation->annotation_error.code
				       ? str_dup(evaluation->annotation_error.text)
				       : str_format("blkd: %s", candidate->problem.text);

	return valid_text(text);
}

/* Gives the first few different reasons, each with one node that it applies to. */
static json_t *summarise(json_t *failed)
{
	AUTO_JSON json_t *seen = json_object();
	AUTO_BUF struct buf text = { 0 };
	const char *name;
	json_t *why;

	buf_printf(&text, "no node can take the pod yet");
	json_object_foreach(failed, name, why) {
		if (json_object_size(seen) == REASONS_MAX || json_object_get(seen, json_string_value(why)))
			continue;
		json_object_set(seen, json_string_value(why), why);
		buf_printf(&text, "; %s: %s", name, json_string_value(why));
	}
	return valid_text((char *)text.data);
}

static const char *pod_uid(const struct evaluation *evaluation)
{
	return reply_text(member(evaluation->pod, "metadata"), "uid");
}

static void remember_pod(struct scheduler *scheduler, const struct evaluation *evaluation)
{
	const struct ranking *ranking = &evaluation->ranking;
	struct last_pod *last = &scheduler->last;

	*last = (struct last_pod){ .wish = evaluation->wish,
				   .since_ns = ranking->burst_since_ns ?: ranking->since_ns };
	STR_SET(last->uid, pod_uid(evaluation));
	STR_SET(last->ranked, ranking->ranked);
	scheduler->answered_ns = clock_now_ns();
}

/* Failed nodes are reported as unresolvable, because evicting other pods would not make a daemon answer. */
json_t *schedule_filter(struct scheduler *scheduler, const json_t *args, bool retries)
{
	AUTO_EVALUATION struct evaluation evaluation = { 0 };
	struct ranking *ranking = &evaluation.ranking;
	json_t *passed, *failed, *reply;

	if (!evaluation_begin(&evaluation, args))
		return NULL;
	scheduler->pods_in_row =
		ranking->since_ns - scheduler->answered_ns < BURST_GAP_NS ? scheduler->pods_in_row + 1 : 1;
	if (scheduler->pods_in_row > BURST_PODS)
		ranking->burst_since_ns = ranking->since_ns - MIN(REUSE_NS, ranking->since_ns);
	evaluate(&evaluation, scheduler, &evaluation.wish);
	remember_pod(scheduler, &evaluation);
	passed = json_array();
	failed = json_object();
	for (size_t i = 0; i < ranking->count; i++) {
		json_t *node = json_array_get(evaluation.nodes, i);

		if (!evaluation.annotation_error.code && !ranking->candidates[i].problem.code)
			json_array_append(passed, node);
		else
			json_object_set_new(failed, node_name(node),
					    reason(&evaluation, &ranking->candidates[i]));
	}
	reply = evaluation.by_name ? json_pack("{s:o}", "NodeNames", passed)
				   : json_pack("{s:{s:o}}", "Nodes", "items", passed);
	if (retries && !json_array_size(passed) && ranking->count && !evaluation.annotation_error.code)
		json_object_set_new(reply, "Error", summarise(failed));
	json_object_set_new(reply, "FailedAndUnresolvableNodes", failed);
	return reply;
}

/* The filter's answers are used again, so that no node is asked twice about one pod. */
static void evaluate_after_filter(struct evaluation *evaluation, struct scheduler *scheduler)
{
	const struct last_pod *last = &scheduler->last;
	struct wish wish = evaluation->wish;

	if (memcmp(&wish, &last->wish, sizeof(wish)) == 0 && strcmp(pod_uid(evaluation), last->uid) == 0 &&
	    evaluation->ranking.since_ns - scheduler->answered_ns < SAME_TRY_NS) {
		evaluation->ranking.since_ns = last->since_ns;
		if (strcmp(last->ranked, wish.volume) != 0) {
			wish = (struct wish){ "" };
			STR_SET(wish.ref, last->ranked);
		}
	}
	evaluate(evaluation, scheduler, &wish);
	scheduler->last = (struct last_pod){ "" };
	scheduler->answered_ns = clock_now_ns();
}

static bool is_ranked(const struct candidate *candidate)
{
	return candidate->host && !candidate->problem.code;
}

/*
 * A node's answer does not count the pods that are still on their way to it. The scheduler does not say where
 * it binds a pod, so the pod is counted for the best node, or shared among those that tie.
 */
static double count_recent_pods(struct ranking *ranking)
{
	struct candidate *candidates = ranking->candidates;
	uint64_t now_ns = clock_now_ns();
	double best = 0, ties = 0;

	for (size_t i = 0; i < ranking->count; i++) {
		if (!is_ranked(&candidates[i]))
			continue;
		candidates[i].score -=
			POINTS_PER_POD * MAX(host_recent_pods(candidates[i].host, now_ns) - FREE_PODS, 0);
		if (ties == 0 || candidates[i].score > best) {
			best = candidates[i].score;
			ties = 0;
		}
		ties += candidates[i].score == best;
	}
	for (size_t i = 0; i < ranking->count; i++) {
		if (is_ranked(&candidates[i]) && candidates[i].score == best)
			host_add_pods(candidates[i].host, 1 / ties, now_ns);
	}
	return best;
}

/* Priorities are whole numbers from 0 to 10. They are rounded down, so that only the best node gets 10. */
json_t *schedule_prioritize(struct scheduler *scheduler, const json_t *args)
{
	AUTO_EVALUATION struct evaluation evaluation = { 0 };
	json_t *priorities;
	double best;

	if (!evaluation_begin(&evaluation, args))
		return NULL;
	evaluate_after_filter(&evaluation, scheduler);
	best = count_recent_pods(&evaluation.ranking);
	priorities = json_array();
	for (size_t i = 0; i < evaluation.ranking.count; i++) {
		const struct candidate *candidate = &evaluation.ranking.candidates[i];
		double behind = is_ranked(candidate) ? MIN((best - candidate->score) / SCORE_MAX, 1) : 1;

		json_array_append_new(priorities, json_pack("{s:s, s:i}", "Host",
							    node_name(json_array_get(evaluation.nodes, i)),
							    "Score", (int)(PRIORITY_MAX * (1 - behind))));
	}
	return priorities;
}

void schedule_tend(struct scheduler *scheduler)
{
	hosts_tend(scheduler->ranker.hosts);
	if (scheduler->kube_nodes)
		kube_nodes_tend(scheduler->kube_nodes);
}
