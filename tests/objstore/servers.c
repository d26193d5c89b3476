/* Starts MinIO, SeaweedFS and Garage as child processes, and makes buckets on them. */
#include "tests/objstore/servers.h"

#include <curl/curl.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/mem.h"
#include "objstore/s3/checksum.h"
#include "objstore/s3/sigv4.h"
#include "tests/rig/host.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"

struct server {
	struct process *process;
	uint16_t port;
	const char *region;
	const char *certificate; /* NULL for plain HTTP */
	const char *data_dir;
	bool locks_objects; /* in the buckets that are made from now on */
};

static const char *server_url(const struct server *server)
{
	return rig_format("%s://127.0.0.1:%u", server->certificate ? "https" : "http", server->port);
}

static struct s3_site site_of(const struct server *server, const char *bucket, const char *prefix)
{
	return (struct s3_site){
		.url = rig_format("s3://%s/%s", bucket, prefix),
		.env = list_join(
			LIST("AWS_ACCESS_KEY_ID=" S3_TEST_KEY_ID, "AWS_SECRET_ACCESS_KEY=" S3_TEST_SECRET,
			     rig_format("AWS_ENDPOINT_URL=%s", server_url(server)),
			     rig_format("AWS_REGION=%s", server->region)),
			server->certificate ? LIST(rig_format("AWS_CA_BUNDLE=%s", server->certificate))
					    : NULL),
		.bucket = bucket,
		.prefix = prefix,
		.port = server->port,
	};
}

static size_t discard(char *data, size_t size, size_t count, void *arg)
{
	(void)data, (void)arg;
	return size * count;
}

static struct curl_slist *sign_put(const struct server *server, const char *path, const char *query,
				   const char *body)
{
	char now[SIGV4_TIME_SIZE], md5[CHECKSUM_TEXT_SIZE];
	const struct sigv4_header headers[] = { { "content-md5", md5 },
						{ "host", rig_format("127.0.0.1:%u", server->port) },
						{ "x-amz-bucket-object-lock-enabled",
						  server->locks_objects ? "true" : "false" },
						{ "x-amz-content-sha256", SIGV4_UNSIGNED_PAYLOAD },
						{ "x-amz-date", now } };
	const struct sigv4_request request = {
		"PUT", path,	       query, headers, ARRAY_LEN(headers), SIGV4_UNSIGNED_PAYLOAD,
		now,   server->region, "s3"
	};
	struct curl_slist *lines = curl_slist_append(NULL, "content-type:");
	AUTO_FREE char *authorization = NULL;

	checksum_md5(md5, body, strlen(body));
	sigv4_time(now, time(NULL));
	authorization = sigv4_authorize(&request, S3_TEST_KEY_ID, S3_TEST_SECRET);
	for (size_t i = 0; i < ARRAY_LEN(headers); i++)
		lines = curl_slist_append(lines, rig_format("%s: %s", headers[i].name, headers[i].value));
	return curl_slist_append(lines, rig_format("authorization: %s", authorization));
}

/* Returns the status. */
static long put(const struct server *server, const char *path, const char *query, const char *body)
{
	struct curl_slist *headers;
	long status = 0;
	CURL *easy;

	process_check(server->process);
	headers = sign_put(server, path, query, body);
	easy = curl_easy_init();
	curl_easy_setopt(easy, CURLOPT_URL,
			 rig_format("%s%s%s%s", server_url(server), path, *query ? "?" : "", query));
	curl_easy_setopt(easy, CURLOPT_POSTFIELDS, body);
	curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, "PUT");
	curl_easy_setopt(easy, CURLOPT_HTTPHEADER, headers);
	curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, discard);
	curl_easy_setopt(easy, CURLOPT_CAINFO, server->certificate);
	curl_easy_setopt(easy, CURLOPT_PROXY, "");
	curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
	curl_easy_setopt(easy, CURLOPT_TIMEOUT, 30L);
	curl_easy_perform(easy);
	curl_easy_getinfo(easy, CURLINFO_RESPONSE_CODE, &status);
	curl_easy_cleanup(easy);
	curl_slist_free_all(headers);
	return status;
}

static bool make_bucket(const struct server *server, const char *bucket)
{
	long status = put(server, rig_format("/%s", bucket), "", "");

	return status == 200 || status == 409;
}

static void minio_start(struct server *server, const char *certs_dir, bool shared)
{
	server->port = server->port ?: port_free();
	server->data_dir = server->data_dir ?: temp_dir();
	server->process = process_start((struct process_spec){
		.argv = LIST("minio", "server", "--quiet", "--certs-dir", certs_dir, "--address",
			     rig_format("127.0.0.1:%u", server->port), server->data_dir),
		.env = LIST("MINIO_UPDATE=off", "MINIO_BROWSER=off", "MINIO_CI_CD=on",
			    "MINIO_API_REQUESTS_MAX=2000", "MINIO_SCANNER_SPEED=slowest",
			    rig_format("MINIO_DOMAIN=%s", S3_TEST_DOMAIN),
			    rig_format("MINIO_ROOT_USER=%s", S3_TEST_KEY_ID),
			    rig_format("MINIO_ROOT_PASSWORD=%s", S3_TEST_SECRET),
			    rig_format("MINIO_SITE_REGION=%s", server->region),
			    rig_format("HOME=%s", temp_dir())),
		.shared = shared,
	});
}

static struct server shared_minio = { .region = "us-east-1" };

struct s3_site minio_site(const char *prefix)
{
	static unsigned buckets;
	const char *bucket = rig_format("bucket-%u", ++buckets);

	if (!shared_minio.process)
		minio_start(&shared_minio, temp_dir(), true);
	WAIT_UNTIL(make_bucket(&shared_minio, bucket));
	return site_of(&shared_minio, bucket, prefix);
}

void minio_set_quota(struct s3_site site, unsigned bytes)
{
	const char *quota = rig_format("{\"quota\":%u,\"size\":%u,\"quotatype\":\"hard\"}", bytes, bytes);

	assert_int_equal(put(&shared_minio, "/minio/admin/v3/set-bucket-quota",
			     rig_format("bucket=%s", site.bucket), quota),
			 200);
}

struct s3_site minio_locked_site(void)
{
	struct s3_site site;

	shared_minio.locks_objects = true;
	site = minio_site("");
	shared_minio.locks_objects = false;
	assert_int_equal(put(&shared_minio, rig_format("/%s", site.bucket), "object-lock=",
			     "<ObjectLockConfiguration><ObjectLockEnabled>Enabled</ObjectLockEnabled><Rule>"
			     "<DefaultRetention><Mode>COMPLIANCE</Mode><Days>1</Days></DefaultRetention>"
			     "</Rule></ObjectLockConfiguration>"),
			 200);
	return site;
}

struct s3_site own_minio_start(struct own_minio *minio)
{
	struct server server = { .region = "us-east-1", .port = minio->port, .data_dir = minio->data_dir };

	minio_start(&server, temp_dir(), false);
	WAIT_UNTIL(make_bucket(&server, "bucket"));
	*minio = (struct own_minio){ server.process, server.port, server.data_dir };
	return site_of(&server, "bucket", "");
}

struct s3_site minio_tls_site(void)
{
	const char *certs_dir = temp_dir();
	struct server server = { .region = "eu-west-3",
				 .certificate = rig_format("%s/public.crt", certs_dir) };

	RUN_OK("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1",
	       "-nodes", "-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1", "-out",
	       server.certificate, "-keyout", rig_format("%s/private.key", certs_dir));
	minio_start(&server, certs_dir, false);
	WAIT_UNTIL(make_bucket(&server, "bucket"));
	return site_of(&server, "bucket", "");
}

static const char *port_option(const char *name)
{
	return rig_format("-%s=%u", name, port_free());
}

/* SeaweedFS leaves a socket in /tmp for each of these parts, whatever it is told. */
static struct {
	const char *name;
	uint16_t port;
} grpc_parts[] = { { "master" }, { "volume" }, { "filer" }, { "s3" } };

static void remove_grpc_sockets(void)
{
	for (size_t i = 0; i < ARRAY_LEN(grpc_parts); i++) {
		AUTO_FREE char *path =
			str_format("/tmp/seaweedfs-%s-grpc-%u.sock", grpc_parts[i].name, grpc_parts[i].port);

		unlink(path);
	}
}

static const char *const *grpc_options(void)
{
	const char *const *options = NULL;

	for (size_t i = 0; i < ARRAY_LEN(grpc_parts); i++) {
		grpc_parts[i].port = port_free();
		options = list_join(options, LIST(rig_format("-%s.port.grpc=%u", grpc_parts[i].name,
							     grpc_parts[i].port)));
	}
	atexit(remove_grpc_sockets);
	return options;
}

static void seaweedfs_start(struct server *server)
{
	const char *dir = temp_dir();

	server->port = port_free();
	server->process = process_start((struct process_spec){
		.argv = list_join(LIST("weed", "-logtostderr", "server", "-ip=127.0.0.1",
				       "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.peers=none",
				       "-master.volumeSizeLimitMB=256", "-volume.max=200",
				       "-volume.minFreeSpace=0", "-volume.preStopSeconds=0", "-s3",
				       "-s3.port.iceberg=0", rig_format("-dir=%s", dir),
				       rig_format("-s3.port=%u", server->port), port_option("master.port"),
				       port_option("volume.port"), port_option("filer.port"),
				       rig_format("-filer.localSocket=%s/filer.sock", dir),
				       rig_format("-s3.localSocket=%s/s3.sock", dir)),
				  grpc_options()),
		.env = LIST("AWS_ACCESS_KEY_ID=" S3_TEST_KEY_ID, "AWS_SECRET_ACCESS_KEY=" S3_TEST_SECRET,
			    rig_format("HOME=%s", dir)),
		.shared = true,
	});
}

struct s3_site seaweedfs_site(const char *prefix)
{
	static struct server server = { .region = "us-east-1" };
	static unsigned buckets;
	const char *bucket = rig_format("bucket-%u", ++buckets);

	if (!server.process)
		seaweedfs_start(&server);
	WAIT_UNTIL(make_bucket(&server, bucket));
	return site_of(&server, bucket, prefix);
}

static const char *garage_configure(const struct server *server)
{
	const char *dir = temp_dir(), *path = temp_path("garage.toml");
	uint16_t rpc_port = port_free();
	const char *text =
		rig_format("metadata_dir = \"%s/meta\"\ndata_dir = \"%s/data\"\ndb_engine = \"sqlite\"\n"
			   "replication_factor = 1\nrpc_secret = \"" S3_TEST_SECRET "\"\n"
			   "rpc_bind_addr = \"127.0.0.1:%u\"\nrpc_public_addr = \"127.0.0.1:%u\"\n"
			   "[s3_api]\ns3_region = \"%s\"\napi_bind_addr = \"127.0.0.1:%u\"\n",
			   dir, dir, rpc_port, rpc_port, server->region, server->port);

	temp_write(path, text, strlen(text));
	return path;
}

struct s3_site garage_site(void)
{
	struct server server = { .region = "garage", .port = port_free() };
	const char *config = garage_configure(&server);
	const char *node;

	server.process =
		process_start((struct process_spec){ .argv = LIST("garage", "-c", config, "server") });
	WAIT_UNTIL((process_check(server.process),
		    port_is_listening(server.port) && RUN("garage", "-c", config, "status").status == 0));
	node = rig_format("%.16s", RUN_OK("garage", "-c", config, "node", "id", "-q"));
	RUN_OK("garage", "-c", config, "layout", "assign", "-z", "here", "-c", "1G", node);
	RUN_OK("garage", "-c", config, "layout", "apply", "--version", "1");
	RUN_OK("garage", "-c", config, "key", "import", "--yes", S3_TEST_KEY_ID, S3_TEST_SECRET);
	RUN_OK("garage", "-c", config, "bucket", "create", "bucket");
	RUN_OK("garage", "-c", config, "bucket", "allow", "--read", "--write", "--key", S3_TEST_KEY_ID,
	       "bucket");
	return site_of(&server, "bucket", "");
}
