/* Drops to the user nobody with setpriv, and keeps skopeo's files within the home. */
#include "tests/images/user.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/rig/host.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"

#define NOBODY 65534
/* REGISTRY_LOGIN, hashed with bcrypt. */
#define HTPASSWD "tester:$2b$04$Ycc8syA5KMn54mtRVHt8AujJT8KnFLX/2jXl3tNqwQg8QIxk/uoOe"

static char home[32];
static pid_t home_owner;
static bool drops_root;

static void remove_home(void)
{
	if (getpid() == home_owner)
		temp_remove(home);
}

const char *user_home(const char *const *programs)
{
	const char *bin;

	assert_string_equal(home, "");
	snprintf(home, sizeof(home), "%s/blkd-user-XXXXXX", getenv(RIG_NESTED_MARK) ? "/dev/shm" : "/tmp");
	assert_non_null(mkdtemp(home));
	home_owner = getpid();
	atexit(remove_home);
	/* The root of a user namespace that maps nobody else is an ordinary user already. */
	drops_root = geteuid() == 0 && chown(home, NOBODY, NOBODY) == 0;
	umask(022);
	bin = rig_format("%s/bin", home);
	assert_return_code(mkdir(bin, 0755), 0);
	for (; *programs; programs++)
		RUN_OK("install", program_need(*programs), bin);
	return home;
}

struct process_spec user_command(const char *script)
{
	struct stat kvm;
	const char *groups = stat("/dev/kvm", &kvm) == 0 && kvm.st_gid ? rig_format("--groups=%u", kvm.st_gid)
								       : "--clear-groups";
	const char *const *drop =
		LIST("setpriv", "--reuid=65534", "--regid=65534", groups, "--pdeathsig=keep");

	return (struct process_spec){
		.argv = list_join(drops_root ? drop : NULL, LIST("env", "-C", home, "bash", "-ec", script)),
		.env = list_join(
			LIST(rig_format("HOME=%s", home), rig_format("TMPDIR=%s", home),
			     rig_format("XDG_RUNTIME_DIR=%s", home),
			     rig_format("BLKD_SOCKET=%s/blkd.sock", home), "CONTAINERS_REGISTRIES_CONF",
			     rig_format("PATH=%s/bin:/usr/bin:/bin", home), "XDG_DATA_HOME",
			     "XDG_CONFIG_HOME", "XDG_STATE_HOME", "REGISTRY_AUTH_FILE", "DOCKER_CONFIG"),
			NULL),
	};
}

static void write_in_home(const char *name, const char *text)
{
	const char *path = rig_format("%s/%s", home, name);

	temp_write(path, text, strlen(text));
	assert_return_code(chmod(path, 0644), 0);
}

const char *registry_start(bool is_private)
{
	uint16_t port = port_free();
	const char *address = rig_format("127.0.0.1:%u", port);
	struct process *registry;

	RUN_OK("install", program_need("docker-registry"), rig_format("%s/bin", home));
	program_need("skopeo");
	write_in_home("htpasswd", HTPASSWD "\n");
	write_in_home(
		"registry.yml",
		rig_format("version: 0.1\nlog: {level: error, accesslog: {disabled: true}}\n"
			   "storage: {filesystem: {rootdirectory: %s/registry}}\nhttp: {addr: '%s'}\n%s",
			   home, address,
			   is_private ? "auth: {htpasswd: {realm: test, path: htpasswd}}\n" : ""));
	/* A name with no registry in it, such as debian:12, leads here too. */
	USER_OK("mkdir -p .config/containers; printf '[[registry]]\\nprefix = \"%%s\"\\nlocation = \"%s\"\\n"
		"insecure = true\\n' docker.io %s/alias >.config/containers/registries.conf",
		address, address);
	registry = process_start(user_command("exec docker-registry serve registry.yml"));
	WAIT_UNTIL((process_check(registry), port_is_listening(port)));
	return address;
}
