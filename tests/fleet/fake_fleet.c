/* Each simulated node is a server of libmicrohttpd with one thread, as a connection to blkd is. */
#include "tests/fleet/fake_fleet.h"

#include <arpa/inet.h>
#include <curl/curl.h>
#include <microhttpd.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/mem.h"
#include "base/wire.h"
#include "client/client.h"
#include "tests/fleet/scene.h"
#include "tests/rig/host.h"
#include "tests/rig/temp.h"

#define KUBE_TOKEN "service-account-token"
enum {
	NODES_MAX = 200,
	IMAGES = 50 /* as many as a kubelet reports */
};

struct fake_node {
	size_t index;
	struct MHD_Daemon *server; /* NULL if it is silent */
	int fd;
	const char *object;
};

static struct {
	struct fake_fleet_spec spec;
	struct fake_node nodes[NODES_MAX];
	struct MHD_Daemon *api_server;
	uint16_t port;
	const char *account_dir, *cert, *key;
	CURL *client;
	struct curl_slist *headers;
	atomic_uint latency_ms;
	atomic_ullong requests, connections, lookups;
} fleet;

static enum MHD_Result answer(struct MHD_Connection *connection, unsigned status, const char *text)
{
	struct MHD_Response *response =
		MHD_create_response_from_buffer(strlen(text), (void *)text, MHD_RESPMEM_MUST_COPY);
	enum MHD_Result result;

	MHD_add_response_header(response, "Content-Type", "application/json");
	result = MHD_queue_response(connection, status, response);
	MHD_destroy_response(response);
	return result;
}

static enum MHD_Result answer_residency(const struct fake_node *node, struct MHD_Connection *connection,
					const char *ref)
{
	bool is_own = str_starts(ref, "own-");
	bool is_warm =
		is_own ? strtoul(ref + strlen("own-"), NULL, 10) % (fleet.spec.count - fleet.spec.silent) ==
				 node->index
		       : node->index < FAKE_WARM;
	char text[1024];

	fleet.requests++;
	if (fleet.latency_ms)
		usleep(1000 * fleet.latency_ms);
	if (!is_own && !str_starts(ref, "base/"))
		return answer(connection, 404,
			      "{\"error\":{\"code\":\"not_found\",\"message\":\"no volume\"}}");
	snprintf(text, sizeof(text),
		 "{\"ref\":\"%.*s\",\"bytes\":2147483648,\"cached_bytes\":%u,\"hot_bytes\":134217728,"
		 "\"hot_cached_bytes\":%u,\"estimated\":true,\"volume_id\":"
		 "\"5d41402abc4b2a76b9719d911017c592\","
		 "\"as_of\":\"2026-01-01T00:00:00.000Z\",\"series_epoch\":1,\"replica\":false,\"in_use\":"
		 "false,"
		 "\"epoch\":7,\"owner\":null,\"owned_here\":false,\"store_down\":false,\"node\":\"node-%zu\","
		 "\"zone\":\"eu-west-3a\",\"region\":\"eu-west-3\",\"cache_bytes\":1099511627776,"
		 "\"free_cache_bytes\":%zu,\"pinned_bytes\":0,\"attachments\":%zu,\"commit_problem\":null,"
		 "\"cordoned\":false}",
		 (int)strcspn(ref, "/"), ref, is_warm ? 2147483648U : 0, is_warm ? 134217728U : 0,
		 node->index, (size_t)((500 + node->index) * GIB), node->index % 5);
	return answer(connection, 200, text);
}

/* A node of NULL is the API server. To answer in the first call would close the connection. */
static enum MHD_Result on_request(void *node, struct MHD_Connection *connection, const char *path,
				  const char *method, const char *version, const char *data, size_t *len,
				  void **state)
{
	const char *prefix = node ? "/v1/volumes/" : "/api/v1/nodes/node-";
	const char *token = MHD_lookup_connection_value(connection, MHD_HEADER_KIND, "Authorization");
	size_t index;

	(void)method, (void)version, (void)data;
	*len = 0;
	if (!*state) {
		*state = connection;
		return MHD_YES;
	}
	if (!token || strcmp(token, node ? "Bearer " FLEET_READ_TOKEN : "Bearer " KUBE_TOKEN) != 0)
		return answer(connection, 401, "{\"message\":\"wrong token\"}");
	if (node && str_starts(path, prefix))
		return answer_residency(node, connection, path + strlen(prefix));
	fleet.lookups++;
	index = str_starts(path, prefix) ? strtoul(path + strlen(prefix), NULL, 10) : SIZE_MAX;
	return index < fleet.spec.count ? answer(connection, 200, fleet.nodes[index].object)
					: answer(connection, 404, "{\"message\":\"no such node\"}");
}

static void on_connection(void *node, struct MHD_Connection *connection, void **state,
			  enum MHD_ConnectionNotificationCode code)
{
	(void)connection, (void)state;
	fleet.connections += node && code == MHD_CONNECTION_NOTIFY_STARTED;
}

static int listen_at(uint32_t host)
{
	struct sockaddr_in address = { AF_INET, htons(fleet.port), { htonl(INADDR_LOOPBACK - 1 + host) } };
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int));
	if (bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 || listen(fd, SOMAXCONN) < 0)
		rig_fail("cannot listen on 127.0.0.%u:%u", host, fleet.port);
	return fd;
}

static struct MHD_Daemon *serve(int fd, struct fake_node *node)
{
	struct MHD_Daemon *server = MHD_start_daemon(
		MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_TLS, 0, NULL, NULL, on_request, node,
		MHD_OPTION_LISTEN_SOCKET, fd, MHD_OPTION_HTTPS_MEM_CERT, fleet.cert, MHD_OPTION_HTTPS_MEM_KEY,
		fleet.key, MHD_OPTION_NOTIFY_CONNECTION, on_connection, node, MHD_OPTION_END);

	if (!server)
		rig_fail("cannot start a simulated node");
	return server;
}

/* Most of a real Node is its list of images. */
static const char *node_object(size_t index)
{
	struct buf text = { 0 };

	buf_printf(
		&text,
		"{\"metadata\":{\"name\":\"node-%zu\",\"labels\":{\"kubernetes.io/arch\":\"amd64\","
		"\"kubernetes.io/os\":\"linux\"},\"annotations\":{\"node.alpha.kubernetes.io/ttl\":\"0\"}},"
		"\"spec\":{},\"status\":{\"capacity\":{\"cpu\":\"64\",\"memory\":\"256Gi\",\"pods\":\"110\"},"
		"\"addresses\":[{\"type\":\"Hostname\",\"address\":\"node-%zu\"},"
		"{\"type\":\"InternalIP\",\"address\":\"127.0.0.%zu\"}],\"images\":[",
		index, index, index + 2);
	for (size_t i = 0; i < IMAGES; i++)
		buf_printf(&text,
			   "%s{\"names\":[\"registry.example/platform/service-%zu@sha256:%064zx\","
			   "\"registry.example/platform/service-%zu:v1.20.3\"],\"sizeBytes\":123456789}",
			   i ? "," : "", i, i, i);
	buf_printf(&text, "]}}");
	return rig_keep(text.data);
}

static void make_certificate(void)
{
	const char *names = "subjectAltName=DNS:blkd,IP:127.0.0.1,IP:::ffff:127.0.0.1",
		   *key = temp_path("key.pem");

	for (size_t i = 0; fleet.spec.names_addresses && i < fleet.spec.count; i++)
		names = rig_format("%s,IP:127.0.0.%zu", names, i + 2);
	RUN_OK("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
	       "-subj", "/CN=blkd", "-addext", names, "-keyout", key, "-out", fake_fleet_ca());
	fleet.cert = temp_read(fake_fleet_ca(), NULL);
	fleet.key = temp_read(key, NULL);
}

void fake_fleet_start(struct fake_fleet_spec spec)
{
	assert_true(spec.count <= NODES_MAX && spec.silent < spec.count);
	memset(&fleet, 0, sizeof(fleet));
	signal(SIGPIPE, SIG_IGN);
	fleet.spec = spec;
	fleet.port = port_free();
	fleet.account_dir = temp_dir();
	temp_write(rig_format("%s/token", fleet.account_dir), KUBE_TOKEN, strlen(KUBE_TOKEN));
	make_certificate();
	for (size_t i = 0; i < spec.count; i++) {
		struct fake_node *node = &fleet.nodes[i];

		*node = (struct fake_node){ i, NULL, listen_at(i + 2), node_object(i) };
		node->server = i < spec.count - spec.silent ? serve(node->fd, node) : NULL;
	}
	fleet.api_server = serve(listen_at(1), NULL);
	fleet.client = curl_easy_init();
	fleet.headers =
		curl_slist_append(curl_slist_append(NULL, "Expect:"), "Content-Type: application/json");
}

void fake_fleet_stop(void)
{
	for (size_t i = 0; i < fleet.spec.count; i++) {
		if (fleet.nodes[i].server)
			MHD_stop_daemon(fleet.nodes[i].server);
		else
			close(fleet.nodes[i].fd);
	}
	MHD_stop_daemon(fleet.api_server);
	curl_easy_cleanup(fleet.client);
	curl_slist_free_all(fleet.headers);
}

void fake_fleet_set_latency(unsigned ms)
{
	fleet.latency_ms = ms;
}

struct fake_counts fake_fleet_counts(void)
{
	return (struct fake_counts){ fleet.requests, fleet.connections, fleet.lookups };
}

const char *fake_fleet_ca(void)
{
	return rig_format("%s/ca.crt", fleet.account_dir);
}

const char *fake_node_url(size_t index)
{
	return rig_format("https://127.0.0.%zu:%u", index + 2, fleet.port);
}

size_t fake_node_bytes(void)
{
	return strlen(fleet.nodes[0].object);
}

const char *const *fake_fleet_options(bool is_first_release)
{
	const char *api_url =
		fleet.spec.is_in_cluster ? "in-cluster" : rig_format("https://127.0.0.1:%u", fleet.port);

	return list_join(
		LIST("--node-url", rig_format("https://{ip}:%u", fleet.port), "--tls-ca", fake_fleet_ca()),
		is_first_release ? NULL
				 : LIST("--tls-name", "blkd", "--kube-account", fleet.account_dir,
					"--kube-api", api_url));
}

struct fake_scheduler fake_scheduler_as_shipped(uint16_t port)
{
	const char *config = temp_read("docs/kubernetes/scheduler-config.yaml", NULL);
	const char *verb = strstr(config, "filterVerb: ");

	assert_non_null(verb);
	verb += strlen("filterVerb: ");
	return (struct fake_scheduler){ port, rig_format("%.*s", (int)strcspn(verb, " \n"), verb),
					strstr(config, "nodeCacheCapable: true") != NULL, fleet.spec.count };
}

static json_t *call(const struct fake_scheduler *scheduler, const char *verb, const char *pod,
		    const bool *is_offered)
{
	AUTO_FREE char *url = str_format("http://127.0.0.1:%u/%s", scheduler->port, verb), *text = NULL;
	AUTO_BUF struct buf body = { 0 };
	const char *comma = "";
	size_t len;
	FILE *reply = open_memstream(&text, &len);
	CURLcode outcome;

	buf_printf(&body, "{\"Pod\":%s,%s", pod,
		   scheduler->by_name ? "\"Nodes\":null,\"NodeNames\":["
				      : "\"NodeNames\":null,\"Nodes\":{\"items\":[");
	for (size_t i = 0; i < scheduler->count; i++) {
		if (is_offered && !is_offered[i])
			continue;
		if (scheduler->by_name)
			buf_printf(&body, "%s\"node-%zu\"", comma, i);
		else
			buf_printf(&body, "%s%s", comma, fleet.nodes[i].object);
		comma = ",";
	}
	buf_printf(&body, "%s", scheduler->by_name ? "]}" : "]}}");
	curl_easy_setopt(fleet.client, CURLOPT_URL, url);
	curl_easy_setopt(fleet.client, CURLOPT_PROXY, "");
	curl_easy_setopt(fleet.client, CURLOPT_HTTPHEADER, fleet.headers);
	curl_easy_setopt(fleet.client, CURLOPT_POSTFIELDS, body.data);
	curl_easy_setopt(fleet.client, CURLOPT_WRITEDATA, reply);
	curl_easy_setopt(fleet.client, CURLOPT_FAILONERROR, 1L);
	curl_easy_setopt(fleet.client, CURLOPT_TIMEOUT, (long)RIG_TIMEOUT_S);
	outcome = curl_easy_perform(fleet.client);
	fclose(reply);
	if (outcome != CURLE_OK)
		rig_fail("the extender's %s failed: %s", verb, curl_easy_strerror(outcome));
	return json_loadb(text, len, 0, NULL);
}

/* About as large as the shipped sandbox's pod. */
static char *pod_object(const char *annotations)
{
	static unsigned pods;
	struct buf text = { 0 };

	pods++;
	buf_printf(&text,
		   "{\"metadata\":{\"name\":\"pod-%u\",\"uid\":\"%036u\",\"annotations\":{%s}},\"spec\":{"
		   "\"schedulerName\":\"blkd\",\"containers\":[{\"name\":\"vm\",\"image\":\"blkd\",\"env\":[",
		   pods, pods, annotations);
	for (int i = 0; i < 60; i++)
		buf_printf(&text, "%s{\"name\":\"SETTING_%d\",\"value\":\"/run/blkd/tenants/acme\"}",
			   i ? "," : "", i);
	buf_printf(&text, "]}]}}");
	return (char *)text.data;
}

static int index_of(const char *name)
{
	return (int)strtol(name + strlen("node-"), NULL, 10);
}

int fake_schedule(const struct fake_scheduler *scheduler, const char *annotations)
{
	AUTO_FREE char *pod = pod_object(annotations);
	AUTO_JSON json_t *filtered = call(scheduler, scheduler->filter_verb, pod, NULL), *priorities = NULL;
	json_t *passed = json_at(filtered, scheduler->by_name ? "NodeNames" : "Nodes.items"), *each;
	bool is_offered[NODES_MAX] = { false };
	int best = -1;
	int64_t best_score = -1;
	size_t index;

	json_array_foreach(passed, index, each) {
		best = index_of(json_string_value(each) ?: json_text_at(each, "metadata.name"));
		is_offered[best] = true;
	}
	if (json_array_size(passed) < 2)
		return best;
	priorities = call(scheduler, "prioritize", pod, is_offered);
	json_array_foreach(priorities, index, each) {
		if ((int64_t)reply_count(each, "Score") > best_score) {
			best_score = (int64_t)reply_count(each, "Score");
			best = index_of(reply_text(each, "Host"));
		}
	}
	return best;
}
