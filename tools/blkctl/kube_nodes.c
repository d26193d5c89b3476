/* A node that cannot be read again stays as it was last seen, so pods are placed while the server is away. */
#include "tools/blkctl/kube_nodes.h"

#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "base/list.h"
#include "base/poll.h"
#include "base/table.h"
#include "client/node_url.h"
#include "tools/blkctl/hosts.h"

/* A node's address seldom changes, but a name may be used again for another machine. */
#define READ_EVERY_NS (10 * NS_PER_S)
/* After a failure the server is left alone, so that a pod waits for one timeout and not for one a node. */
#define PAUSE_NS (2 * NS_PER_S)
#define TIMEOUT_MS 3000L

struct kube_node {
	struct table_link by_name;
	struct link by_age;
	char *name;
	json_t *object;
	uint64_t read_ns, used_ns;
};

struct kube_nodes {
	CURL *easy;
	struct node_target *server;
	char *token_path;
	struct table by_name;
	struct list by_age; /* the one that was read longest ago is first */
	struct err failure;
	uint64_t paused_until_ns;
	char detail[CURL_ERROR_SIZE];
};

int kube_nodes_new(const char *api_url, const char *account_dir, struct kube_nodes **out, struct err *err)
{
	AUTO_FREE char *ca_path = str_format("%s/ca.crt", account_dir);
	struct node_access access = { .ca_path = ca_path };
	struct node_target *server;
	struct kube_nodes *nodes;

	if (node_access_check(&access, err) < 0 || node_target_new(api_url, &access, &server, err) < 0)
		return err->code;
	nodes = *out = NEW(struct kube_nodes);
	nodes->easy = curl_easy_init();
	nodes->server = server;
	nodes->token_path = str_format("%s/token", account_dir);
	curl_easy_setopt(nodes->easy, CURLOPT_TIMEOUT_MS, TIMEOUT_MS);
	curl_easy_setopt(nodes->easy, CURLOPT_ERRORBUFFER, nodes->detail);
	return 0;
}

/* The token is read each time, because Kubernetes replaces it every hour. */
static int get(struct kube_nodes *nodes, const char *name, json_t **out, struct err *err)
{
	AUTO_FREE char *path = str_format("/api/v1/nodes/%s", name), *body = NULL;
	AUTO_BUF struct buf token = { 0 };
	size_t len = 0;
	long status = 0;
	CURLcode outcome;
	FILE *stream;

	if (file_read_text(nodes->token_path, MIB, &token, err) < 0)
		return err_set(err, -EIO, "%s", err->text);
	if (!(stream = open_memstream(&body, &len)))
		return err_sys(err, "cannot make a buffer");
	node_target_apply(nodes->server, nodes->easy, path);
	curl_easy_setopt(nodes->easy, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
	curl_easy_setopt(nodes->easy, CURLOPT_XOAUTH2_BEARER, str_trim((char *)token.data));
	curl_easy_setopt(nodes->easy, CURLOPT_WRITEDATA, stream);
	outcome = curl_easy_perform(nodes->easy);
	fclose(stream);
	if (outcome != CURLE_OK)
		return err_set(err, -EAGAIN, "%s",
			       *nodes->detail ? nodes->detail : curl_easy_strerror(outcome));
	curl_easy_getinfo(nodes->easy, CURLINFO_RESPONSE_CODE, &status);
	*out = json_loadb(body, len, JSON_ALLOW_NUL, NULL);
	if (status == 200 && json_is_object(*out))
		return 0;
	return err_set(err, status == 404 ? -ENOENT : -EIO, "HTTP status %ld: %s", status,
		       reply_text(*out, "message"));
}

/* Returns NULL if that fails. */
static json_t *read_node(struct kube_nodes *nodes, const char *name, struct err *err)
{
	AUTO_JSON json_t *whole = NULL;
	bool is_paused = clock_now_ns() < nodes->paused_until_ns;
	int rc = is_paused ? nodes->failure.code : get(nodes, name, &whole, &nodes->failure);

	if (rc == 0)
		return json_pack(
			"{s:{s:{s:O?}}, s:{s:O?}}", "metadata", "annotations", URL_ANNOTATION,
			json_object_get(json_object_get(json_object_get(whole, "metadata"), "annotations"),
					URL_ANNOTATION),
			"status", "addresses",
			json_object_get(json_object_get(whole, "status"), "addresses"));
	if (!is_paused && rc != -ENOENT)
		nodes->paused_until_ns = clock_now_ns() + PAUSE_NS;
	err_format(err, rc, "cannot read the node from the API server: %s", nodes->failure.text);
	return NULL;
}

const json_t *kube_nodes_get(struct kube_nodes *nodes, const char *name, struct err *err)
{
	uint64_t hash = hash_str(name);
	struct kube_node *node;
	json_t *object;

	table_each(known, &nodes->by_name, hash, struct kube_node, by_name) {
		if (strcmp(known->name, name) == 0) {
			known->used_ns = clock_now_ns();
			return known->object;
		}
	}
	if (!(object = read_node(nodes, name, err)))
		return NULL;
	node = NEW(struct kube_node);
	*node = (struct kube_node){ .name = str_dup(name), object, clock_now_ns(), clock_now_ns() };
	table_add(&nodes->by_name, &node->by_name, hash);
	list_push(&nodes->by_age, &node->by_age);
	return object;
}

static void forget(struct kube_nodes *nodes, struct kube_node *node)
{
	table_remove(&nodes->by_name, &node->by_name);
	link_remove(&node->by_age);
	json_decref(node->object);
	free(node->name);
	free(node);
}

void kube_nodes_tend(struct kube_nodes *nodes)
{
	uint64_t now_ns = clock_now_ns();
	struct kube_node *oldest;
	json_t *object;
	struct err err;

	list_each(node, &nodes->by_age, struct kube_node, by_age) {
		if (nodes->by_name.len > HOSTS_MAX || now_ns - node->used_ns > HOST_FORGET_NS)
			forget(nodes, node);
	}
	oldest = list_first(&nodes->by_age, struct kube_node, by_age);
	if (!oldest || now_ns - oldest->read_ns < READ_EVERY_NS)
		return;
	object = read_node(nodes, oldest->name, &err);
	if (!object && err.code == -ENOENT)
		forget(nodes, oldest);
	if (!object)
		return;
	json_decref(oldest->object);
	oldest->object = object;
	oldest->read_ns = now_ns;
	link_remove(&oldest->by_age);
	list_push(&nodes->by_age, &oldest->by_age);
}
