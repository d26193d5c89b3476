/*
 * The .deb on a Debian with a real systemd, in a guest. One boot goes through the package's whole life, since
 * a boot is slow under emulation. The guest's journal goes to its console, which a failure prints.
 */
#include <stdlib.h>
#include <string.h>

#include "tests/guest/guest.h"
#include "tests/package/make.h"
#include "tests/rig/node.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"

#define IMAGE "build/package/debian.img"
#define CONFIG "/etc/blkd/blkd.ini"
#define DPKG "PATH=/usr/sbin:/usr/bin dpkg"
#define ENABLED "/etc/systemd/system/multi-user.target.wants/blkd.service"

static const char shell_unit[] = "[Unit]\n"
				 "After=multi-user.target\n"
				 "[Service]\n"
				 "Environment=ON_DISK=1\n"
				 "ExecStart=/bin/sh /shell.sh\n";

static struct guest *guest;

#define IN_GUEST(...) guest_check(guest, __VA_ARGS__)

static void boot(void)
{
	const char *image = temp_path("root.raw"), *deb = temp_path("blkd.deb");
	struct node *host = NODE(.cache_size = "1G");
	const char *edits =
		rig_format("write %s blkd.deb\n"
			   "write tests/guest/init.sh shell.sh\n"
			   "cd /etc/systemd\n"
			   "rm journald.conf\n"
			   "write %s journald.conf\n"
			   "cd system\n"
			   "write %s shell.service\n"
			   "symlink multi-user.target.wants/shell.service ../shell.service\n"
			   "symlink serial-getty@.service /dev/null\n"
			   "symlink getty.target /dev/null\n"
			   "symlink timers.target /dev/null\n",
			   deb, temp_file("[Journal]\nForwardToConsole=yes\n"), temp_file(shell_unit));

	if (!path_exists(IMAGE))
		rig_fail("run `make " IMAGE "` first");
	run_make(LIST("deb", rig_format("DEB=%s", deb)));
	RUN_OK("cp", "--sparse=always", IMAGE, image);
	RUN_OK("debugfs", "-w", "-f", temp_file(edits), image);
	CTL_OK(host, "import", "root", image);
	guest = GUEST(.disks = LIST(node_attach(host, "root", NULL)), .root_on_disk = true);
}

static const char *property(const char *unit, const char *name)
{
	return IN_GUEST("systemctl show --value --property %s %s", name, unit);
}

static bool is(const char *unit, const char *name, const char *value)
{
	return strcmp(property(unit, name), value) == 0;
}

static int64_t restarts(void)
{
	return strtoll(property("blkd", "NRestarts"), NULL, 10);
}

static void configure(const char *line)
{
	IN_GUEST("printf '%%s\\n' 'cache-size = 128M' '%s' >" CONFIG, line);
}

static int64_t number_in(const char *json, const char *path)
{
	json_t *root = json_loads(json, 0, NULL);
	int64_t number = json_integer_at(root, path);

	json_decref(root);
	return number;
}

/* Reads and writes as Firecracker does. It never reconnects, so it fails if its one connection ends. */
static void start_load(void)
{
	IN_GUEST("systemd-run --unit load --remain-after-exit blkbench $(blkctl attach disk) --firecracker "
		 "--pattern randrw --depth 8 --verify --time 1h --timeout 10m");
}

static int64_t writes_served(void)
{
	assert_string_equal(property("load", "SubState"), "running");
	return number_in(IN_GUEST("blkctl info disk --json"), "attachment.writes");
}

static void expect_io(void)
{
	int64_t before = writes_served();

	WAIT_UNTIL(writes_served() > before + 20);
}

static void expect_new_daemon_after(const char *command)
{
	const char *pid = property("blkd", "MainPID");

	IN_GUEST("%s", command);
	WAIT_UNTIL(!is("blkd", "MainPID", pid) && is("blkd", "ActiveState", "active"));
	expect_io();
}

static void expect_giving_up(const char *setting, const char *message)
{
	configure(setting);
	assert_int_not_equal(guest_run(guest, "systemctl start blkd").status, 0);
	WAIT_UNTIL(is("blkd", "ActiveState", "failed"));
	assert_int_equal(restarts(), 0);
	WAIT_UNTIL(strstr(IN_GUEST("journalctl -u blkd"), message));
}

static void installing_starts_nothing(void)
{
	assert_contains(IN_GUEST(DPKG " --install /blkd.deb"), "systemctl enable --now blkd");
	assert_string_equal(property("blkd", "ActiveState"), "inactive");
	assert_string_equal(property("blkd", "UnitFileState"), "disabled");
}

static void a_bad_configuration_is_tried_once(void)
{
	expect_giving_up("chache-size = 1G", "did you mean");
	expect_giving_up("key-file = absent.key", "absent.key");
	expect_giving_up("store = ftp://x", "not a store URL");
}

static void io_goes_on_through_a_kill_a_restart_and_a_reinstall(void)
{
	configure("checkpoint-interval = 2s");
	IN_GUEST("systemctl enable --now blkd && blkctl create disk --size 4M");
	/* This rate leaves the emulated CPU time for commands, and keeps requests in flight at restarts. */
	IN_GUEST("blkctl limit disk --iops 20");
	start_load();
	expect_io();
	expect_new_daemon_after("kill -9 $(systemctl show --value --property MainPID blkd)");
	assert_int_equal(restarts(), 1);
	expect_new_daemon_after("systemctl restart blkd");
	expect_new_daemon_after(DPKG " --install /blkd.deb");
	assert_string_equal(property("blkd", "UnitFileState"), "enabled");
}

static void a_guest_waits_until_a_bad_configuration_is_mended(void)
{
	configure("chache-size = 1G");
	assert_contains(IN_GUEST(DPKG " --install /blkd.deb"), "blkd did not start again");
	WAIT_UNTIL(restarts() >= 2);
	configure("");
	WAIT_UNTIL(is("blkd", "ActiveState", "active"));
	expect_io();
}

static void policy_rc_d_can_forbid_the_restart(void)
{
	const char *pid = property("blkd", "MainPID");

	IN_GUEST("printf '#!/bin/sh\\nexit 101\\n' >/usr/sbin/policy-rc.d && chmod +x /usr/sbin/policy-rc.d");
	IN_GUEST(DPKG " --install /blkd.deb");
	assert_string_equal(property("blkd", "MainPID"), pid);
	IN_GUEST(DPKG " --remove blkd");
	assert_string_equal(property("blkd", "MainPID"), pid);
	IN_GUEST(DPKG " --install /blkd.deb && rm /usr/sbin/policy-rc.d");
	expect_io();
}

/* On SIGINT, blkbench reads back all that it wrote. */
static void all_that_was_written_is_there(void)
{
	IN_GUEST("blkctl limit disk --iops 0 && systemctl kill --signal INT load");
	WAIT_UNTIL(!is("load", "SubState", "running"));
	assert_string_equal(property("load", "SubState"), "exited");
	assert_string_equal(property("load", "ExecMainStatus"), "0");
	IN_GUEST("systemctl stop load");
	assert_null(strstr(IN_GUEST("journalctl -u blkd"), "seccomp"));
}

static void the_retries_end_with_the_last_guest(void)
{
	IN_GUEST("blkctl limit disk --iops 20");
	start_load();
	expect_io();
	configure("chache-size = 1G");
	assert_int_not_equal(guest_run(guest, "systemctl restart blkd").status, 0);
	WAIT_UNTIL(restarts() >= 2);
	IN_GUEST("systemctl kill --signal KILL load");
	WAIT_UNTIL(is("blkd", "ActiveState", "failed"));
	configure("");
	IN_GUEST("systemctl start blkd && blkctl verify disk");
}

static void removing_stops_it_and_purging_leaves_the_data(void)
{
	IN_GUEST(DPKG " --remove blkd");
	assert_string_equal(property("blkd", "ActiveState"), "inactive");
	IN_GUEST("test -L " ENABLED);
	IN_GUEST(DPKG " --purge blkd");
	IN_GUEST("! test -L " ENABLED " && ! test -e " CONFIG " && test -d /var/lib/blkd/store");
}

static void the_package_lives_under_systemd(void)
{
	boot();
	STEP(installing_starts_nothing());
	STEP(a_bad_configuration_is_tried_once());
	STEP(io_goes_on_through_a_kill_a_restart_and_a_reinstall());
	STEP(a_guest_waits_until_a_bad_configuration_is_mended());
	STEP(policy_rc_d_can_forbid_the_restart());
	STEP(all_that_was_written_is_there());
	STEP(the_retries_end_with_the_last_guest());
	STEP(removing_stops_it_and_purging_leaves_the_data());
	guest_check_no_disk_errors(guest);
	guest_kill(guest);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(the_package_lives_under_systemd),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
