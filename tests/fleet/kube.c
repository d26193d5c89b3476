/* One self-signed certificate serves TLS and signs the tokens of service accounts. */
#include "tests/fleet/kube.h"

#include <curl/curl.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>

#include "tests/rig/host.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"

#define ADMIN_TOKEN "kubernetes-admin-token"

static const char *api_url, *cert, *admin_config, *kubectl, *cache_dir, *account_dir;

/* The connection is kept, as a handshake is slow under emulation. */
struct output kube_request(const char *method, const char *path, const char *body)
{
	static CURL *easy;
	bool is_patch = strcmp(method, "PATCH") == 0;
	struct curl_slist *headers =
		curl_slist_append(NULL, is_patch ? "Content-Type: application/strategic-merge-patch+json"
						 : "Content-Type: application/yaml");
	struct output output = { 0 };
	char *text = NULL;
	FILE *reply = open_memstream(&text, &output.out_len);
	long status = 0;

	easy = easy ?: curl_easy_init();
	curl_easy_setopt(easy, CURLOPT_URL, rig_format("%s%s", api_url, path));
	curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, method);
	curl_easy_setopt(easy, CURLOPT_POSTFIELDS, body ?: "");
	curl_easy_setopt(easy, CURLOPT_HTTPHEADER,
			 curl_slist_append(headers, "Authorization: Bearer " ADMIN_TOKEN));
	curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
	curl_easy_setopt(easy, CURLOPT_WRITEDATA, reply);
	curl_easy_setopt(easy, CURLOPT_CAINFO, cert);
	curl_easy_setopt(easy, CURLOPT_PROXY, "");
	curl_easy_setopt(easy, CURLOPT_TIMEOUT, (long)RIG_TIMEOUT_S);
	output.err = curl_easy_strerror(curl_easy_perform(easy));
	curl_easy_getinfo(easy, CURLINFO_RESPONSE_CODE, &status);
	curl_slist_free_all(headers);
	fclose(reply);
	output.out = rig_keep(text);
	output.status = status / 100 != 2;
	return output;
}

json_t *kube_call(const char *method, const char *path, const char *body)
{
	static json_t *kept;
	struct output output = kube_request(method, path, body);
	json_t *reply = output.status == 0 ? json_loads(output.out, 0, NULL) : NULL;

	if (!reply)
		rig_fail("%s %s failed: %s", method, path, output.out_len ? output.out : output.err);
	kept = kept ?: json_array();
	json_array_append_new(kept, reply);
	return reply;
}

const char *kube_certificate(void)
{
	return cert;
}

void kube_join(const char *certificate)
{
	api_url = "https://" KUBE_SERVICE_HOST;
	cert = certificate;
}

struct process_spec kube_command(const char *const *args)
{
	return (struct process_spec){
		.argv = list_join(LIST(kubectl, "--kubeconfig", admin_config, "--cache-dir", cache_dir), args)
	};
}

void kube_apply(const char *path)
{
	KUBECTL_OK("apply", "--warnings-as-errors", "--validate=strict", "-f", path);
}

static const char *config_of(const char *server_url, const char *token)
{
	return temp_file(rig_format("{apiVersion: v1, kind: Config, current-context: it,\n"
				    " clusters: [{name: it, cluster: {server: '%s', tls-server-name: kube,\n"
				    "                                 certificate-authority-data: '%s'}}],\n"
				    " users: [{name: it, user: {token: '%s'}}],\n"
				    " contexts: [{name: it, context: {cluster: it, user: it}}]}\n",
				    server_url, RUN_OK("base64", "-w0", cert), token));
}

const char *kube_config_for(const char *server_url)
{
	return config_of(server_url, ADMIN_TOKEN);
}

static const char *start_etcd(void)
{
	const char *clients = rig_format("http://127.0.0.1:%u", port_free());
	const char *peers = rig_format("http://127.0.0.1:%u", port_free());

	process_start((struct process_spec){
		.argv = LIST("etcd", "--data-dir", temp_path_of_test("etcd"), "--log-level=error",
			     "--unsafe-no-fsync", "--listen-client-urls", clients, "--advertise-client-urls",
			     clients, "--listen-peer-urls", peers, "--initial-advertise-peer-urls", peers,
			     "--initial-cluster", rig_format("default=%s", peers)) });
	return clients;
}

uint16_t kube_start(void)
{
	const char *key = temp_path("key.pem");
	uint16_t port = port_free();
	struct process *server;

	/* One on PATH may be of another version, or a cloud's wrapper that calls the cloud's own tools. */
	kubectl = rig_format("%s/kubectl", dirname(rig_format("%s", program_need("kube-apiserver"))));
	if (!path_exists(kubectl))
		rig_skip("%s is missing; run `make setup-kubernetes`", kubectl);
	cert = temp_path("cert.pem");
	cache_dir = temp_dir();
	api_url = rig_format("https://127.0.0.1:%u", port);
	RUN_OK("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=kube", "-addext",
	       "subjectAltName=IP:127.0.0.1,IP:10.0.0.1,DNS:kube", "-keyout", key, "-out", cert);
	admin_config = kube_config_for(api_url);
	account_dir = temp_dir();
	RUN_OK("cp", cert, rig_format("%s/ca.crt", account_dir));
	server = process_start((struct process_spec){
		.argv = LIST("kube-apiserver", "--etcd-servers", start_etcd(), "--bind-address=127.0.0.1",
			     "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none",
			     "--secure-port", rig_format("%u", port), "--cert-dir", temp_dir(),
			     "--tls-cert-file", cert, "--tls-private-key-file", key,
			     "--service-account-key-file", cert, "--service-account-signing-key-file", key,
			     "--service-account-issuer", api_url, "--service-cluster-ip-range=10.0.0.0/24",
			     "--token-auth-file", temp_file(ADMIN_TOKEN ",admin,1,system:masters\n"),
			     "--authorization-mode=RBAC", "--allow-privileged") });
	WAIT_UNTIL(
		(process_check(server), rig_sleep_ms(500), kube_request("GET", "/readyz", NULL).status == 0));
	return port;
}

static struct process *start_component(const char *program, const char *const *options)
{
	return process_start(
		(struct process_spec){ .argv = list_join(LIST(program, "--kubeconfig", admin_config,
							      "--secure-port=0", "--leader-elect=false"),
							 options) });
}

/* Its default folder for volume plugins is one of the machine's, which it would create. */
struct process *kube_start_controllers(const char *const *options)
{
	return start_component(
		"kube-controller-manager",
		list_join(LIST("--root-ca-file", cert, "--flex-volume-plugin-dir", temp_dir()), options));
}

struct process *kube_start_scheduler(void)
{
	return start_component("kube-scheduler", NULL);
}

const char *text_replace(const char *text, const char *old, const char *new)
{
	const char *at = strstr(text, old);

	if (!at)
		rig_fail("there is no \"%s\" in: %s", old, text);
	return rig_format("%.*s%s%s", (int)(at - text), text, new, at + strlen(old));
}

const char *const *kube_extender_options(void)
{
	return api_url ? list_join(LIST("--kube-api", api_url, "--kube-account", account_dir), NULL) : NULL;
}

struct process *kube_start_blkd_scheduler(uint16_t extender_port)
{
	const char *token = KUBECTL_OK("create", "token", "blkd-scheduler", "-n", "blkd", "--duration=24h");
	const char *access = config_of(api_url, rig_format("%.*s", (int)strcspn(token, "\n"), token));
	const char *config = temp_read("docs/kubernetes/scheduler-config.yaml", NULL);
	const char *command = KUBECTL_OK("get", "-n", "blkd", "deployment/blkd-scheduler", "-o",
					 "jsonpath={.spec.template.spec.containers[0].command[*]}");
	const char *const *argv = NULL;

	temp_write(rig_format("%s/token", account_dir), token, strlen(token));
	config = text_replace(config, "kubeconfig: \"\"", rig_format("kubeconfig: \"%s\"", access));
	config = text_replace(config, ":7071", rig_format(":%u", extender_port));
	command = text_replace(command, "/etc/scheduler/scheduler-config.yaml", temp_file(config));
	for (char *rest = rig_format("%s", command), *word; (word = strsep(&rest, " "));)
		argv = list_join(argv, LIST(word));
	return process_start((struct process_spec){ .argv = argv });
}
