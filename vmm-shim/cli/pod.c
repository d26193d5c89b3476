/*
 * The request is made by a child process, which loads libcurl for it. If blkvm were linked with libcurl and
 * TLS, every machine would start later and need more memory.
 */
#include "vmm-shim/cli/pod.h"

#include <curl/curl.h>
#include <dlfcn.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/file.h"
#include "base/mem.h"
#include "client/client.h"
#include "client/in_cluster.h"

#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyz0123456789-."
#define TIMEOUT_S 30L
#define CURL_FUNCTION(library, name) ((typeof(&(name)))dlsym(library, #name))

enum {
	HTTP_OK = 200,
	HTTP_UNAUTHORIZED = 401,
	HTTP_NOT_FOUND = 404,
};

int pod_parse(const char *text, struct pod *out, struct err *err)
{
	size_t len = strspn(text, NAME_LETTERS);
	const char *uid = text + len + (text[len] == ':');

	if (!len || len >= sizeof(out->name) || !*uid || uid[strspn(uid, NAME_LETTERS)] ||
	    !STR_SET(out->uid, uid))
		return err_set(err, -EINVAL, "\"%s\" is not a pod's name, a colon and its uid", text);
	snprintf(out->name, sizeof(out->name), "%.*s", (int)len, text);
	snprintf(out->tag, sizeof(out->tag), "%016jx", (uintmax_t)XXH64(uid, strlen(uid), 0));
	return 0;
}

static size_t collect(char *data, size_t size, size_t count, void *body)
{
	buf_put(body, data, size * count);
	return size * count;
}

/* Returns the HTTP status. */
static int fetch(const char *url, const char *token, struct buf *body, struct err *err)
{
	void *library = dlopen("libcurl.so.4", RTLD_NOW);
	char problem[CURL_ERROR_SIZE] = "";
	typeof(&curl_easy_setopt) set;
	long status = 0;
	CURL *easy;

	if (!library)
		return err_set(err, -ENOENT, "--pod needs libcurl: %s", dlerror());
	easy = CURL_FUNCTION(library, curl_easy_init)();
	set = CURL_FUNCTION(library, curl_easy_setopt);
	set(easy, CURLOPT_URL, url);
	set(easy, CURLOPT_PROXY, "");
	set(easy, CURLOPT_CAINFO, IN_CLUSTER_ACCOUNT_DIR "/ca.crt");
	set(easy, CURLOPT_CAPATH, NULL);
	set(easy, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
	set(easy, CURLOPT_XOAUTH2_BEARER, token);
	set(easy, CURLOPT_TIMEOUT, TIMEOUT_S);
	set(easy, CURLOPT_WRITEFUNCTION, collect);
	set(easy, CURLOPT_WRITEDATA, body);
	set(easy, CURLOPT_ERRORBUFFER, problem);
	if (CURL_FUNCTION(library, curl_easy_perform)(easy) != CURLE_OK)
		return err_set(err, -EHOSTUNREACH, "%s", problem);
	CURL_FUNCTION(library, curl_easy_getinfo)(easy, CURLINFO_RESPONSE_CODE, &status);
	return (int)status;
}

static int judge(const struct pod *pod, int status, const json_t *reply, struct err *err)
{
	const json_t *metadata = json_object_get(reply, "metadata");
	const char *phase = reply_text(json_object_get(reply, "status"), "phase");

	if (status == HTTP_UNAUTHORIZED)
		return err_set(err, -EACCES, "it refuses the pod's token, as it does once a pod is deleted");
	if (status != HTTP_OK && status != HTTP_NOT_FOUND)
		return err_set(err, -EREMOTEIO, "it answers with status %d: %s", status,
			       reply_text(reply, "message"));
	if (strcmp(reply_text(metadata, "uid"), pod->uid) != 0 || *reply_text(metadata, "deletionTimestamp"))
		return err_set(err, -EIDRM, "the pod %s has been deleted", pod->name);
	if (strcmp(phase, "Failed") == 0 || strcmp(phase, "Succeeded") == 0)
		return err_set(err, -EIDRM, "the pod %s has ended", pod->name);
	return 0;
}

static int ask(const struct pod *pod, struct err *err)
{
	AUTO_BUF struct buf token = { 0 }, namespace = { 0 }, body = { 0 };
	AUTO_JSON json_t *reply = NULL;
	AUTO_FREE char *server = NULL, *url = NULL;
	int rc = in_cluster_url(&server, err);

	if (rc == 0)
		rc = file_read(IN_CLUSTER_ACCOUNT_DIR "/token", 64 * KIB, &token, err);
	if (rc >= 0)
		rc = file_read(IN_CLUSTER_ACCOUNT_DIR "/namespace", KIB, &namespace, err);
	if (rc < 0)
		return rc;
	url = str_format("%s/api/v1/namespaces/%s/pods/%s", server, str_trim((char *)namespace.data),
			 pod->name);
	rc = fetch(url, str_trim((char *)token.data), &body, err);
	if (rc < 0)
		return rc;
	reply = json_loadb((const char *)body.data, body.len, 0, NULL);
	return judge(pod, rc, reply, err);
}

int pod_check(const struct pod *pod, struct err *err)
{
	struct err *shared =
		mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pid_t pid;

	if (shared == MAP_FAILED)
		return err_sys(err, "cannot ask Kubernetes about the pod %s", pod->name);
	err_format(shared, -ECHILD, "the process that asks did not start, or was killed");
	pid = fork();
	if (pid == 0) {
		shared->code = ask(pod, shared);
		_exit(EXIT_SUCCESS);
	}
	if (pid > 0)
		TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
	*err = *shared;
	munmap(shared, sizeof(*shared));
	if (err->code < 0 && err->code != -EIDRM)
		return err_prefix(err, "cannot ask Kubernetes' API server whether the pod %s is still wanted",
				  pod->name);
	return err->code;
}
