/* Only what the shipped sandbox uses is here. Any other kind of volume or variable fails the test. */
#include "tests/fleet/container.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <sched.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/fleet/kube.h"
#include "tests/rig/host.h"
#include "tests/rig/node.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"

#define CONTAINER "spec.containers.0."

enum {
	SLOWDOWN = 10 /* a probe gets this many times as long, as it runs under two levels of emulation */
};

static const char *pod_path(json_t *pod, const char *node_dir, const char *name)
{
	return rig_format("%s/%s/%s", node_dir, json_text_at(pod, "metadata.name"), name);
}

/* The token is bound to the pod, as a kubelet's is. */
static const char *request_token(json_t *pod)
{
	const char *path = rig_format("/api/v1/namespaces/%s/serviceaccounts/%s/token",
				      json_text_at(pod, "metadata.namespace"),
				      json_text_at(pod, "spec.serviceAccountName"));
	const char *body =
		rig_format("spec: {boundObjectRef: {apiVersion: v1, kind: Pod, name: %s, uid: '%s'}}",
			   json_text_at(pod, "metadata.name"), json_text_at(pod, "metadata.uid"));

	return json_text_at(kube_call("POST", path, body), "status.token");
}

static void project(json_t *pod, json_t *source, const char *dir)
{
	const char *name, *text;

	if (json_object_get(source, "serviceAccountToken")) {
		name = json_text_at(source, "serviceAccountToken.path");
		text = request_token(pod);
	} else if (json_object_get(source, "configMap")) {
		json_t *map = kube_call("GET",
					rig_format("/api/v1/namespaces/%s/configmaps/%s",
						   json_text_at(pod, "metadata.namespace"),
						   json_text_at(source, "configMap.name")),
					NULL);

		name = json_text_at(source, "configMap.items.0.path");
		text = json_string_value(
			json_object_get(json_at(map, "data"), json_text_at(source, "configMap.items.0.key")));
	} else {
		name = json_text_at(source, "downwardAPI.items.0.path");
		text = json_text_at(pod, json_text_at(source, "downwardAPI.items.0.fieldRef.fieldPath"));
	}
	temp_write(rig_format("%s/%s", dir, name), text, strlen(text));
}

void container_prepare(json_t *pod, const char *node_dir)
{
	json_t *volume, *source;
	size_t i, j;

	assert_return_code(mkdir(pod_path(pod, node_dir, ""), 0755), errno);
	temp_write(pod_path(pod, node_dir, "exits"), "", 0);
	json_array_foreach(json_at(pod, "spec.volumes"), i, volume) {
		const char *dir = pod_path(pod, node_dir, json_text_at(volume, "name"));

		if (json_object_get(volume, "hostPath")) {
			assert_return_code(
				symlink(rig_format("%s%s", node_dir, json_text_at(volume, "hostPath.path")),
					dir),
				errno);
			continue;
		}
		assert_return_code(mkdir(dir, 0777), errno);
		if (json_object_get(volume, "emptyDir"))
			continue;
		json_array_foreach(json_at(volume, "projected.sources"), j, source)
			project(pod, source, dir);
	}
}

static const char *value_of(json_t *pod, json_t *variable)
{
	return json_string_value(json_object_get(variable, "value"))
		       ?: json_text_at(pod, json_text_at(variable, "valueFrom.fieldRef.fieldPath"));
}

static const char *const *environment_of(json_t *pod)
{
	const char *const *env = list_join(
		LIST(rig_format("PATH=%s:/usr/bin", dirname(rig_format("%s", program_need("blkvm")))),
		     "KUBERNETES_SERVICE_HOST=" KUBE_SERVICE_HOST, "KUBERNETES_SERVICE_PORT=443"),
		NULL);
	json_t *variable;
	size_t i;

	json_array_foreach(json_at(pod, CONTAINER "env"), i, variable)
		env = list_join(env, LIST(rig_format("%s=%s", json_text_at(variable, "name"),
						     value_of(pod, variable))));
	return env;
}

/* Replaces each $(NAME) by that variable's value. */
static const char *const *command_at(json_t *pod, const char *path)
{
	const char *const *argv = NULL;
	json_t *item, *variable;
	size_t i, j;

	json_array_foreach(json_at(pod, path), i, item) {
		const char *word = json_string_value(item);

		json_array_foreach(json_at(pod, CONTAINER "env"), j, variable) {
			const char *reference = rig_format("$(%s)", json_text_at(variable, "name"));

			while (strstr(word, reference))
				word = text_replace(word, reference, value_of(pod, variable));
		}
		argv = list_join(argv, LIST(word));
	}
	return argv;
}

/* 128 is the status with which containerd reports a container that could not start. */
static void must(int rc, const char *what)
{
	if (rc < 0) {
		perror(what);
		_exit(128);
	}
}

static void make_folders(const char *path)
{
	if (!path_exists(path)) {
		make_folders(dirname(rig_format("%s", path)));
		must(mkdir(path, 0755), path);
	}
}

/* The machine's root is read-only, so every mount must lie below /run. */
static void mount_volumes(json_t *pod, const char *node_dir)
{
	json_t *wanted;
	size_t i;

	must(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL), "/");
	must(mount("proc", "/proc", "proc", 0, NULL), "/proc");
	must(mount("tmpfs", "/run", "tmpfs", 0, NULL), "/run");
	json_array_foreach(json_at(pod, CONTAINER "volumeMounts"), i, wanted) {
		const char *path = json_text_at(wanted, "mountPath");

		make_folders(path);
		must(mount(pod_path(pod, node_dir, json_text_at(wanted, "name")), path, NULL, MS_BIND, NULL),
		     path);
		if (json_is_true(json_object_get(wanted, "readOnly")))
			must(mount(NULL, path, NULL, MS_BIND | MS_REMOUNT | MS_RDONLY, NULL), path);
	}
	must(mount(NULL, "/run", NULL, MS_REMOUNT | MS_RDONLY, NULL), "/run");
}

pid_t container_start(json_t *pod, const char *node_dir)
{
	const char *const *argv = command_at(pod, CONTAINER "command"), *const *env = environment_of(pod);
	const char *program = program_need(argv[0]), *log = pod_path(pod, node_dir, "log"), *pid_text;
	long network = path_exists(rig_format("%s/unplugged", node_dir)) ? CLONE_NEWNET : 0;
	pid_t pid = (pid_t)syscall(SYS_clone, CLONE_NEWPID | CLONE_NEWNS | network | SIGCHLD, 0, 0, 0, 0);

	assert_return_code(pid, errno);
	if (pid == 0) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		must(dup2(open(log, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644), STDOUT_FILENO), log);
		must(dup2(STDOUT_FILENO, STDERR_FILENO), log);
		mount_volumes(pod, node_dir);
		must(execve(program, (char *const *)argv, (char *const *)env), program);
	}
	pid_text = rig_format("%d", pid);
	temp_write(pod_path(pod, node_dir, "pid"), pid_text, strlen(pid_text));
	return pid;
}

struct process *container_probe(json_t *pod, pid_t pid)
{
	int64_t timeout_s = json_integer_at(pod, CONTAINER "readinessProbe.timeoutSeconds") * SLOWDOWN;
	const char *const *enter = LIST("nsenter", "--mount", "--pid", "--target", rig_format("%d", pid),
					"timeout", "--signal=KILL", rig_format("%jd", (intmax_t)timeout_s));

	return process_start((struct process_spec){
		.argv = list_join(enter, command_at(pod, CONTAINER "readinessProbe.exec.command")),
		.env = environment_of(pod) });
}
