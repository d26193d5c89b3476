/*
 * Puts the daemon together, and moves it through the phases below, in their order. A start first claims the
 * data directory and the sockets, then opens the store, the cache file and RocksDB, installs the seccomp
 * filter, recovers the node from its log, and serves the API.
 */
#include "blkd/daemon/daemon.h"

#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "base/check.h"
#include "base/diag.h"
#include "base/file.h"
#include "base/listen.h"
#include "base/poll.h"
#include "base/units.h"
#include "base/version.h"
#include "base/watchdog.h"
#include "blkd/api/api.h"
#include "blkd/api/events.h"
#include "blkd/daemon/cache_devices.h"
#include "blkd/daemon/confine.h"
#include "blkd/daemon/data_dir.h"
#include "blkd/daemon/discovery.h"
#include "blkd/daemon/heap.h"
#include "blkd/daemon/memory.h"
#include "blkd/daemon/peer_http.h"
#include "blkd/daemon/queue_threads.h"
#include "blkd/daemon/secrets.h"
#include "blkd/daemon/sockets.h"
#include "blkd/daemon/supervisor.h"
#include "blkd/daemon/tenant_sockets.h"
#include "blkd/ops/stop.h"
#include "objstore/s3/settings.h"
#include "vhost/fd_store.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

/*
 * How long a stop waits for the cache device after the last checkpoint. Guests are stalled meanwhile, and
 * giving up is safe, because the next start recovers from the log.
 */
#define FINAL_SYNC_TIMEOUT_NS (5 * NS_PER_S)

enum phase {
	PHASE_STARTING,
	PHASE_SERVING,
	PHASE_LAST_CHECKPOINT, /* guests and commands are still served */
	PHASE_STOPPING,	       /* guests wait for the next daemon, so this must be short */
};

/* Static, so that all of it stays reachable until the end. */
static struct {
	const struct config *config;
	struct loop *loop;
	struct secrets secrets;
	struct data_dir dir;
	struct node_config node;
	struct memory_plan memory;
	struct api api;
	struct api_listener local, tcp;
	bool owns_socket;
	enum phase phase;
	uint32_t first_signal;
	struct watch signals;
	struct timer stop_deadline;
} self;

/* Uses _exit, because destructors must not run while other threads are still running. */
static _Noreturn void exit_now(int status)
{
	queue_threads_halt(&self.node);
	diag_flush();
	supervisor_flush();
	if (self.owns_socket)
		unlink(self.config->socket);
	tenant_sockets_unlink();
#ifdef BLKD_TESTING
	/* This makes every test that stops a daemon check the seccomp list too. */
	if (confine_has_refused())
		status = 1;
#endif
	_exit(status);
}

static _Noreturn void fail(const struct err *err)
{
	diag_error("%s", err->text);
	exit_now(supervisor_failure_status(err, STATUS_CANNOT_START));
}

/*
 * Exits after the node has failed to open. A wrong or unfit store is a wrong setting, which a restart cannot
 * mend. Any other failure is worth a restart: a new node's credentials or bucket may just be late.
 */
static _Noreturn void fail_to_join(const struct err *err)
{
	if (err->code == -EINVAL || err->code == -ENOTSUP)
		fail(err);
	diag_error("%s", err->text);
	exit_now(STATUS_CANNOT_START);
}

static void stop_fiber(void *arg)
{
	(void)arg;
	node_stop(self.api.node);
	disk_stop(self.node.disk);
	for (size_t i = 0; i < self.node.device_count; i++) {
		if (self.node.devices[i].disk)
			disk_stop(self.node.devices[i].disk);
	}
	node_log_unsent(self.api.node);
	diag_info("stopped");
#ifdef __SANITIZE_ADDRESS__
	__lsan_do_leak_check();
#endif
	exit_now(0);
}

static void on_stop_deadline(struct timer *timer)
{
	(void)timer;
	node_log_unsent(self.api.node);
	diag_warn(
		"stopping without waiting longer for the cache device; the next start recovers from the log");
	exit_now(0);
}

static void stop_serving(void)
{
	ASSERT(self.phase == PHASE_LAST_CHECKPOINT);
	self.phase = PHASE_STOPPING;
	self.api.stopping = true;
	self.stop_deadline.fire = on_stop_deadline;
	timer_start(self.loop, &self.stop_deadline, FINAL_SYNC_TIMEOUT_NS);
	fiber_start(self.loop, stop_fiber, NULL);
}

static void last_checkpoint_fiber(void *arg)
{
	struct err err;

	(void)arg;
	if (self.phase == PHASE_LAST_CHECKPOINT && self.config->stop_timeout_ns &&
	    node_checkpoint_last(self.api.node, self.config->stop_timeout_ns, &err) < 0)
		diag_warn("the last checkpoint is incomplete: %s", err.text);
	/* A second signal may have come meanwhile. */
	if (self.phase == PHASE_LAST_CHECKPOINT)
		stop_serving();
}

static void begin_last_checkpoint(void)
{
	/*
	 * Ask systemd for enough time, even if --stop-timeout is longer than the unit's TimeoutStopSec. The
	 * final sync is counted twice, as a margin.
	 */
	uint64_t needed_us = self.config->stop_timeout_ns / NS_PER_US + 2 * FINAL_SYNC_TIMEOUT_NS / NS_PER_US;
	AUTO_FREE char *notice = str_format("STOPPING=1\nEXTEND_TIMEOUT_USEC=%" PRIu64, needed_us);

	ASSERT(self.phase == PHASE_SERVING);
	self.phase = PHASE_LAST_CHECKPOINT;
	supervisor_tell(notice);
	events_add(&self.api.node->events, &(struct event){ EVENT_STOPPING });
	fiber_start(self.loop, last_checkpoint_fiber, NULL);
}

static void handle_signal(uint32_t number)
{
	const char *name = number == SIGINT ? "SIGINT" : "SIGTERM";

	switch (self.phase) {
	case PHASE_STARTING:
		/* Recovery is safe to interrupt at any point. */
		diag_info("stopping on %s", name);
		exit_now(0);
	case PHASE_SERVING:
		diag_info("stopping on %s%s", name,
			  self.config->stop_timeout_ns ? ", after a last checkpoint; SIGINT skips it" : "");
		self.first_signal = number;
		begin_last_checkpoint();
		break;
	case PHASE_LAST_CHECKPOINT:
		/* Wrappers and supervisors may repeat a SIGTERM, and that must not cost any data. */
		if (number == SIGTERM && self.first_signal == SIGTERM)
			break;
		diag_info("stopping at once on a second signal");
		stop_serving();
		break;
	case PHASE_STOPPING:
		break;
	}
}

static void on_signal(struct watch *watch, uint32_t events)
{
	struct signalfd_siginfo info;

	(void)events;
	while (read(watch->fd, &info, sizeof(info)) == sizeof(info))
		handle_signal(info.ssi_signo);
}

void daemon_prepare_limits(void)
{
	struct rlimit files;

	if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
		files.rlim_cur = files.rlim_max;
		setrlimit(RLIMIT_NOFILE, &files);
	}
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
}

/* Call this before any thread starts, so that all threads inherit the signal mask. */
static int prepare_process(struct err *err)
{
	sigset_t stops, blocked;
	int fd, rc;

	daemon_prepare_limits();
	sigemptyset(&stops);
	sigaddset(&stops, SIGTERM);
	sigaddset(&stops, SIGINT);
	blocked = stops;
	if (self.config->tenants_file)
		sigaddset(&blocked, SIGHUP);
	pthread_sigmask(SIG_BLOCK, &blocked, NULL);
	fd = signalfd(-1, &stops, SFD_CLOEXEC | SFD_NONBLOCK);
	if (fd < 0)
		return err_sys(err, "cannot watch for signals");
	rc = loop_new(&self.loop, err);
	if (rc < 0)
		return rc;
	self.signals.ready = on_signal;
	rc = watch_start(self.loop, &self.signals, fd, EPOLLIN);
	return rc < 0 ? err_set(err, rc, "cannot watch for signals") : 0;
}

static int open_sockets(struct err *err)
{
	const struct config *config = self.config;
	int fd = config->listen ? listen_on_tcp(config->listen, self.secrets.cert_pem != NULL, err) : 0;

	if (fd < 0)
		return fd;
	self.tcp = (struct api_listener){ .api = &self.api,
					  .fd = fd,
					  .token = self.secrets.token,
					  .read_token = self.secrets.read_token,
					  .cert_pem = self.secrets.cert_pem,
					  .key_pem = self.secrets.key_pem };
	fd = listen_on_path(config->socket, "--socket", err);
	if (fd < 0)
		return fd;
	self.local = (struct api_listener){ .api = &self.api, .fd = fd };
	self.owns_socket = true;
	return socket_folder_make(config->socket_dir, err);
}

/*
 * Too little --memory is refused before the file is allocated, if that can be known. Which devices count
 * depends on whose file it is.
 */
static int open_disks(const struct disk_config *disk, struct err *err)
{
	const struct config *config = self.config;
	bool has_devices = config->cache_devices.list.len > 0;
	struct memory_host host = memory_host_read("");
	int rc = has_devices ? 0 : memory_plan_make(config, disk->size_bytes, host, &self.memory, err);

	if (rc == 0)
		rc = disk_open(self.loop, disk, &self.node.disk, err);
	if (rc < 0 || !has_devices)
		return rc;
	return memory_plan_make(
		config, disk->size_bytes + cache_devices_open(&config->cache_devices, *disk, &self.node),
		host, &self.memory, err);
}

/* Opens what the node reaches the outside through: the store, the cache file, RocksDB and the peers. */
static int open_seams(struct err *err)
{
	const struct config *config = self.config;
	struct store_config store = { .url = config->store_url ? config->store_url : self.dir.store_url,
				      .instance_metadata = config->instance_metadata,
				      .read_only = config->read_only,
				      .may_be_known = access(self.dir.cache_path, F_OK) == 0 };
	size_t queue_threads = config_queue_threads(config);
	struct disk_config disk = { .path = self.dir.cache_path,
				    .size_bytes = config->cache_bytes / MIB * MIB,
				    .engine = config->io_engine,
				    .direct = config->direct,
				    .spares_loop = queue_threads > 0 };
	struct peer_http_config peers = { { self.secrets.peer_token ?: self.secrets.token, config->tls_ca,
					    config->tls_name },
					  &config->peers,
					  config->peer_timeout_ns };
	int rc = store_open(self.loop, &store, &self.node.store, err);

	if (rc == 0 && !disk.size_bytes)
		rc = data_dir_default_cache_bytes(self.dir.path, self.dir.cache_path, &disk.size_bytes, err);
	if (rc == 0)
		rc = open_disks(&disk, err);
	if (rc == 0)
		rc = queue_threads_start(&self.node, queue_threads, err);
	if (rc == 0)
		rc = meta_open(self.loop, self.dir.meta_path, &self.node.meta, err);
	if (rc == 0 && config->peers.list.len)
		rc = peer_http_open(&peers, &self.node.peer_link, err);
	self.node.files = data_dir_file_times(&self.dir);
	self.node.store_url = store.url;
	self.node.store_is_embedded = strcmp(store.url, self.dir.store_url) == 0;
	self.node.cache_bytes = disk.size_bytes;
	return rc;
}

static int open_node(struct err *err)
{
	const struct config *config = self.config;
	static struct deadline deadline;
	int rc;

	self.node.name = config->node;
	self.node.zone = config->zone;
	self.node.url = config->advertise;
	self.node.socket_dir = config->socket_dir;
	self.node.read_only = config->read_only;
	self.node.keyring = &self.secrets.keyring;
	self.node.checkpoint_interval_ns = config->checkpoint_interval_ns;
	self.node.gc_interval_ns = config->gc_interval_ns;
	self.node.gc_grace_ns = config->gc_grace_ns;
	self.node.map_memory_bytes = self.memory.limit_bytes[MEMORY_MAPS];
	self.node.gc_memory_bytes = self.memory.gc_bytes;
	self.node.summaries_bytes = pages_on_disk_bytes(self.node.cache_bytes);
	self.node.upload_memory_bytes = self.memory.limit_bytes[MEMORY_UPLOADS];
	self.node.fetch_memory_bytes = self.memory.limit_bytes[MEMORY_FETCHES];
	self.node.read_memory_bytes = self.memory.limit_bytes[MEMORY_READS];
	self.node.event_memory_bytes = self.memory.event_bytes;
	self.node.hot_bytes = config->hot_bytes;
	self.api = (struct api){ .loop = self.loop,
				 .keyring = &self.secrets.keyring,
				 .tenants = self.node.tenants,
				 .read_only = config->read_only,
				 .instance_metadata = config->instance_metadata,
				 .copy_urls = config->copy_urls.list.items,
				 .copy_url_count = config->copy_urls.list.len,
				 .memory = self.memory,
				 .events_run = events_new_run(self.loop),
				 .zone = config->zone,
				 .region = config->region,
				 .tls_ca = config->tls_ca,
				 .tls_name = config->tls_name,
				 .gc_grace_ns = config->gc_grace_ns };
	deadline.at_ns = clock_now_ns() + DAEMON_OPEN_TIMEOUT_NS;
	fiber_set_deadline(&deadline);
	rc = node_open(&self.node, &self.api.node, err);
	fiber_set_deadline(NULL);
	if (rc == 0)
		vhost_fd_store_drop_unclaimed();
	return rc;
}

/* A credential_process is the only program that the daemon ever runs. */
static bool store_may_run_program(const char *url)
{
	struct store_config config = { .url = url };
	struct s3_settings settings = { 0 };
	AUTO_PROFILE struct profile profile = { 0 };
	struct err err;
	bool uses_profile = str_starts(config.url, "s3://") &&
			    s3_settings_load(&config, &settings, &err) == 0 &&
			    settings.provider.source == SOURCE_PROFILE;

	if (uses_profile)
		profile_load(&settings.provider.location, &profile, &err);
	s3_settings_free(&settings);
	return profile.values[PROFILE_PROCESS] != NULL;
}

static bool any_store_may_run_program(void)
{
	bool may_run = store_may_run_program(self.node.store_url);

	for (size_t i = 0; i < self.config->copy_urls.list.len; i++)
		may_run |= store_may_run_program(self.config->copy_urls.list.items[i]);
	return may_run;
}

static void start_fiber(void *arg)
{
	const struct config *config = self.config;
	struct err err = { 0 };

	(void)arg;
	if (open_seams(&err) < 0 ||
	    (!config->no_seccomp && confine_process(any_store_may_run_program(), &err) < 0))
		fail(&err);
	if (open_node(&err) < 0)
		fail_to_join(&err);
	discovery_start(config, self.api.node);
	if (api_serve(&self.local, &err) < 0 || (config->listen && api_serve(&self.tcp, &err) < 0) ||
	    (config->tenants_file && tenant_sockets_serve(&self.local, &err) < 0))
		fail(&err);
	self.phase = PHASE_SERVING;
	watchdog_start();
	diag_never_wait();
	heap_start_trimming(&self.api);
	supervisor_tell("READY=1");
	diag_info("blkd %s serves as node %s on %s%s%s, over %s with a cache of %s", BLKD_VERSION,
		  config->node, config->socket, config->listen ? " and " : "",
		  config->listen ? config->listen : "", self.node.store_url,
		  size_text(self.node.cache_bytes).text);
}

void daemon_run(const struct config *config)
{
	struct err err = { 0 };

	self.config = config;
	if (prepare_process(&err) < 0 || secrets_read(config, &self.secrets, &err) < 0 ||
	    data_dir_claim(config->data_dir, &self.dir, &err) < 0 || open_sockets(&err) < 0 ||
	    (config->tenants_file &&
	     tenant_sockets_open(config, &self.secrets, &self.node.tenants, &err) < 0))
		fail(&err);
	supervisor_join(self.loop);
	fiber_start(self.loop, start_fiber, NULL);
	loop_run(self.loop);
	exit_now(1);
}
