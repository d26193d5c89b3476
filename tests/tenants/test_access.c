/*
 * The ways in: tenants' sockets and their disks', what a SIGHUP does to them, and each tenant's share of the
 * API.
 */
#include <netinet/in.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/mem.h"
#include "tests/daemon/supervisor.h"
#include "tests/dedup/disks.h"
#include "tests/e2e/model.h"
#include "tests/tenants/site.h"

#define HEALTH "GET /v1/health HTTP/1.1\r\nHost: blkd\r\nAuthorization: Bearer acme-token\r\n\r\n"

static int connect_over_tcp(const struct site *site)
{
	struct sockaddr_in address = { AF_INET,
				       htons((uint16_t)strtoul(strrchr(site->origin, ':') + 1, NULL, 10)),
				       { htonl(INADDR_LOOPBACK) } };
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

	assert_int_equal(connect(fd, (struct sockaddr *)&address, sizeof(address)), 0);
	return fd;
}

static const char *ask_again(int fd)
{
	send(fd, HEALTH, strlen(HEALTH), MSG_NOSIGNAL);
	return http_read_raw(fd, "}\n");
}

/* Starts a job that lasts until it is cancelled, since the volume's front end never stops. */
static const char *start_handover(struct node *as, const char *volume)
{
	return json_text_at(EXPECT(as, 202, "POST", rig_format("/v1/volumes/%s/handover?async=true", volume),
				   "{'to': 'other'}"),
			    "id");
}

static const char *state_of_job(const struct site *site, const char *id)
{
	return json_text_at(EXPECT(site->node, 200, "GET", rig_format("/v1/jobs/%s", id)), "state");
}

static struct model *start_guest(struct node *as, const char *volume)
{
	struct model *model = model_new(8 * MIB, 1);

	EXPECT(as, 201, "PUT", rig_format("/v1/volumes/%s", volume), "{'size_bytes': '8M'}");
	model_connect_for_good(
		model,
		json_text_at(EXPECT(as, 200, "PUT", rig_format("/v1/volumes/%s/attachment", volume)), "path"),
		0);
	model_run(model, 20);
	return model;
}

static void a_hangup_ends_access_at_once(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct site *site = site_start(cluster, "", "", NULL);
	const char *zeta = site_section(site, "zeta", ""),
		   *acme = site_section(site, "acme", "max-volumes = 1"), *job;
	AUTO_CLOSE int by_socket = http_open_raw(site->acme, ""), by_token = connect_over_tcp(site),
		       upload = -1;
	struct model *guest = start_guest(site->acme, "acme-a");

	NODE(.name = "other", .store = cluster->url);
	job = start_handover(site->acme, "acme-a");
	upload = http_open_raw(site->acme,
			       "PUT /v1/volumes/acme-b/image HTTP/1.1\r\nHost: blkd\r\nContent-Length: 2\r\n"
			       "Expect: 100-continue\r\n\r\n");
	assert_contains(http_read_raw(upload, "\r\n\r\n"), " 100 ");

	assert_contains(site_reload(site, rig_format("%s%s[acme]\n", acme, zeta)),
			"there is a section [acme] already");
	assert_contains(site_reload(site, rig_format("%s[new]\nprefix = n-\nsocket = new/s\n[old]\nprefix = "
						     "o-\nsocket = acme.token/s\n",
						     zeta)),
			"stay as they were");
	assert_false(path_exists(site_path(site, "new/s")));
	assert_contains(site_reload(site, rig_format("%s%s", acme, zeta)), "2 tenant(s)");
	EXPECT_ERROR(site->acme, "over_quota", "max-volumes of 1", "PUT", "/v1/volumes/acme-c",
		     "{'size_bytes': 512}");
	assert_contains(ask_again(by_token), " 200 ");

	temp_write(site_path(site, "acme.token"), "new-token", strlen("new-token"));
	site_reload(site, rig_format("%s%s", acme, zeta));
	assert_contains(ask_again(by_token), " 401 ");
	EXPECT(site->node, 200, "GET", "/v1/volumes/acme-a", .origin = site->origin, .token = "new-token");
	assert_contains(ask_again(by_socket), " 200 ");
	assert_string_equal(state_of_job(site, job), "running");

	/* The path goes to another tenant, and the old connections must not follow it. */
	site_reload(site, "[zeta]\nprefix = zeta-\nsocket = acme/blkd.sock\n");
	assert_null(strstr(ask_again(by_socket), " 200 "));
	send(upload, "ab", 2, MSG_NOSIGNAL);
	assert_null(strstr(http_read_raw(upload, "}\n"), " 201 "));
	EXPECT(site->node, 404, "GET", "/v1/volumes/acme-b");
	EXPECT(site->node, 401, "GET", "/v1/health", .origin = site->origin, .token = "new-token");
	assert_string_equal(json_text_at(EXPECT(site->acme, 200, "GET", "/v1/status"), "tenant.name"),
			    "zeta");
	assert_false(path_exists(site->zeta->socket));
	WAIT_UNTIL(strcmp(state_of_job(site, job), "cancelled") == 0);
	model_verify(guest);
	model_disconnect(guest);
}

static void a_hangup_adds_a_key(void)
{
	struct site *site = site_start(cluster_on_dir(), "", "", NULL);
	const char *first = rig_format("key = %s\n", key_file('a')),
		   *second = rig_format("key = %s\n", key_file('b'));

	site_reload(site, site_section(site, "acme", first));
	EXPECT(site->acme, 201, "PUT", "/v1/volumes/acme-old/image", "older");
	site_reload(site, site_section(site, "acme", rig_format("%s%s", second, first)));
	EXPECT(site->acme, 201, "PUT", "/v1/volumes/acme-new/image", "newer");
	assert_string_not_equal(
		json_text_at(EXPECT(site->node, 200, "GET", "/v1/volumes/acme-old"), "key_id"),
		json_text_at(EXPECT(site->acme, 200, "GET", "/v1/volumes/acme-new"), "key_id"));
	node_wipe(site->node);
	node_start(site->node);
	assert_string_equal(HTTP(site->acme, "GET", "/v1/volumes/acme-old/image").text, "older");
	assert_string_equal(HTTP(site->acme, "GET", "/v1/volumes/acme-new/image").text, "newer");
}

static void expect_access(const char *path, mode_t mode, gid_t group)
{
	struct stat found;

	assert_int_equal(lstat(path, &found), 0);
	assert_int_equal(found.st_mode & 0777, mode);
	assert_int_equal(found.st_gid, group);
}

static void set_strict_umask(void *arg)
{
	(void)arg;
	umask(0077);
}

static void sockets_have_the_mode_and_group_and_come_back_after_a_restart(void)
{
	gid_t group = geteuid() == 0 ? 4242 : getegid();
	struct site *site = site_new(cluster_on_dir(), rig_format("group = %u", group), "mode = 0666", NULL);
	struct supervisor *supervisor;
	struct model *guest;
	const char *disk;

	site->node->spec.prepare.run = set_strict_umask;
	supervisor = supervisor_start(site->node);
	guest = start_guest(site->acme, "acme-a");
	disk = json_text_at(EXPECT(site->acme, 200, "GET", "/v1/volumes/acme-a"), "attachment.path");
	assert_true(str_starts(disk, site_path(site, "acme/acme-a.")));
	for (int signal = SIGKILL; signal; signal = signal == SIGKILL ? SIGTERM : 0) {
		supervisor_restart(supervisor, signal);
		model_run(guest, 20);
		expect_access(site_path(site, "acme"), 0711, getegid());
		expect_access(site->acme->socket, 0660, group);
		expect_access(site->zeta->socket, 0666, getegid());
		expect_access(disk, 0660, group);
		EXPECT(site->acme, 200, "PUT", "/v1/volumes/acme-a/attachment");
	}
	model_verify(guest);
	model_disconnect(guest);
	site_reload(site, site_section(site, "acme", ""));
	expect_access(site->acme->socket, 0600, getegid());

	/* When its path goes to another tenant, the socket that leads to this one is never opened to that. */
	assert_int_equal(link(site->acme->socket, site_path(site, "old")), 0);
	site_reload(site, "[zeta]\nprefix = zeta-\nsocket = acme/blkd.sock\nmode = 0666\n");
	expect_access(site_path(site, "old"), 0600, getegid());
	expect_access(site->acme->socket, 0666, getegid());
}

static void attach_at(const struct site *site, const char *code, const char *path)
{
	EXPECT_ERROR(site->acme, code, "", "PUT", "/v1/volumes/acme-a/attachment",
		     rig_format("{'path': '%s', 'mode': '0777'}", site_path(site, path)));
}

static void a_disks_socket_stays_in_the_folder(void)
{
	struct site *site = site_start(cluster_on_dir(), "", "", NULL);
	const char *outside = site_path(site, "acme.token");

	EXPECT(site->acme, 201, "PUT", "/v1/volumes/acme-a", "{'size_bytes': 512}");
	assert_int_equal(chmod(outside, 0600), 0);
	assert_int_equal(symlink(site->dir, site_path(site, "acme/up")), 0);
	assert_int_equal(symlink(outside, site_path(site, "acme/file")), 0);
	assert_int_equal(symlink(site_path(site, "new"), site_path(site, "acme/dangling")), 0);
	for (const char *const *path = LIST("new", "acme/../new", "acme/up/new", "acme-new", "zeta/acme-a");
	     *path; path++)
		attach_at(site, "forbidden", *path);
	for (const char *const *path = LIST("acme/file", "acme/dangling", "acme/..", "acme/"); *path; path++)
		attach_at(site, "exists", *path);
	attach_at(site, "failed", "acme/blkd.sock");
	EXPECT_ERROR(site->acme, "forbidden", "group", "PUT", "/v1/volumes/acme-a/attachment",
		     "{'group': 4243}");
	assert_false(path_exists(site_path(site, "new")));
	expect_access(outside, 0600, getegid());

	/* What a tenant leaves in its socket's place keeps nobody else from being served. */
	node_stop(site->node);
	assert_int_equal(symlink(outside, site->acme->socket), 0);
	node_start(site->node);
	assert_contains(node_log(site->node), "the tenant acme has no socket");
	EXPECT(site->zeta, 200, "GET", "/v1/health");
	assert_int_equal(unlink(site->acme->socket), 0);

	/* In a folder that two tenants share, each keeps to its prefix. */
	site_reload(site, rig_format("%s[zeta]\nprefix = zeta-\nsocket = acme/zeta.sock\n",
				     site_section(site, "acme", "")));
	attach_at(site, "forbidden", "acme/zeta-a.sock");
	CTL_OK(site->acme, "attach", "acme-a", "--path", site_path(site, "acme/acme-a.sock"));
}

static void a_tenant_leaves_the_others_jobs_and_their_results(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct site *site = site_start(cluster, "", "", NULL);
	const char *kept, *instant;
	struct http_answer answer;
	size_t running = 0;

	for (const char *const *name = LIST("acme-a", "zeta-a"); *name; name++)
		EXPECT(site->node, 201, "PUT", rig_format("/v1/volumes/%s", *name),
		       "{'size_bytes': 512, 'ephemeral': true}");
	kept = json_text_at(EXPECT(site->zeta, 202, "POST", "/v1/volumes/zeta-a/verify?async=true"), "id");
	instant = json_text_at(EXPECT(site->zeta, 201, "POST", "/v1/volumes/zeta-a/instants"), "instant");
	for (int i = 0; i < 260; i++) {
		WAIT_UNTIL(HTTP(site->acme, "POST", "/v1/volumes/acme-a/verify?async=true").status == 202);
		EXPECT(site->acme, 201, "POST", "/v1/volumes/acme-a/instants");
	}
	EXPECT(site->zeta, 200, "GET", rig_format("/v1/jobs/%s", kept));
	EXPECT(site->zeta, 200, "GET", rig_format("/v1/volumes/zeta-a/image?instant=%s", instant));

	PROXY_RULE(cluster->proxy, PROXY_HOLD, .prefix = "heads/acme-");
	while ((answer = HTTP(site->acme, "POST", "/v1/volumes/acme-b/checkpoint?async=true")).status == 202)
		running++;
	assert_contains(answer.text, "your share");
	assert_in_range(running, 16, 32);
	EXPECT(site->zeta, 202, "POST", "/v1/volumes/zeta-a/verify?async=true");
	proxy_remove_all(cluster->proxy);
}

/*
 * Begins the request again and again, and leaves its body unsent, until one is refused. Returns that answer.
 */
static const char *hold_until_refused(const struct site *site, int *fds, size_t max, size_t *count)
{
	const char *answer;

	do {
		assert_true(*count < max);
		fds[*count] = http_open_raw(
			site->acme, rig_format("PUT /v1/volumes/acme-%zu/image HTTP/1.1\r\nHost: blkd\r\n"
					       "Content-Length: 2\r\nExpect: 100-continue\r\n\r\n",
					       *count));
		answer = http_read_raw(fds[(*count)++], "\r\n\r\n");
	} while (strstr(answer, " 100 "));
	return answer;
}

static void a_tenant_leaves_the_others_connections(void)
{
	struct site *site = site_start(cluster_on_dir(), "", "", LIST("--memory", "128M"));
	AUTO_CLOSE int kept = http_open_raw(site->zeta, "");
	size_t count = 0;
	int fds[128];

	assert_contains(ask_again(kept), " 200 ");
	assert_contains(hold_until_refused(site, fds, ARRAY_LEN(fds), &count), " 429 ");
	while (count < ARRAY_LEN(fds))
		fds[count++] = http_open_raw(site->acme, "GET /v1/health HTTP/1.1\r\n");
	assert_string_equal(http_read_raw(fds[ARRAY_LEN(fds) / 2], "never"), "");
	assert_contains(ask_again(kept), " 200 ");
	EXPECT(site->zeta, 201, "PUT", "/v1/volumes/zeta-a/image", "an image");
	EXPECT(site->node, 201, "PUT", "/v1/volumes/private/image", "an image");
	while (count)
		close(fds[--count]);
}

/* Each of the tenant's clients withholds the last byte of its body, and together they ask for more than there
 * is. */
static void a_tenant_leaves_the_others_memory(void)
{
	struct site *site = site_start(cluster_on_dir(), "", "", LIST("--memory", "128M"));
	const char *body = rig_format("%*s", (int)MIB, "{}"), *request = raw_request("GET /v1/health", body);
	size_t refused = 0;
	int fds[16];

	for (size_t i = 0; i < ARRAY_LEN(fds); i++) {
		fds[i] = http_open_raw(site->acme, "");
		assert_int_equal(fd_write_all(fds[i], request, strlen(request) - 1), 0);
	}
	EXPECT(site->zeta, 200, "GET", "/v1/health", rig_format("%*s", 3 * (int)MIB / 2, "{}"));
	for (size_t i = 0; i < ARRAY_LEN(fds); i++) {
		send(fds[i], "}", 1, MSG_NOSIGNAL);
		refused += strstr(http_read_raw(fds[i], "}\n"), "too_many") != NULL;
		close(fds[i]);
	}
	assert_in_range(refused, 1, ARRAY_LEN(fds) - 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_hangup_ends_access_at_once),
		rig_test(a_hangup_adds_a_key),
		rig_test(sockets_have_the_mode_and_group_and_come_back_after_a_restart),
		rig_test(a_disks_socket_stays_in_the_folder),
		rig_test(a_tenant_leaves_the_others_jobs_and_their_results),
		rig_test(a_tenant_leaves_the_others_connections),
		rig_test(a_tenant_leaves_the_others_memory),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
