/* An ordinary user with a home of its own, and a registry on loopback that this user runs. */
#pragma once

#include "tests/rig/process.h"

/*
 * Makes the home, which is removed at exit, and copies these programs of the build into its folder bin. The
 * checkout may be closed to other users.
 */
const char *user_home(const char *const *programs);
/* Runs `bash -ec script` in that home: as nobody if the test runs as root, and with the group of /dev/kvm. */
struct process_spec user_command(const char *script);

#define USER(...) command_run(user_command(rig_format(__VA_ARGS__)))
#define USER_OK(...) command_check(user_command(rig_format(__VA_ARGS__)))

/* The credentials that a private registry wants. */
#define REGISTRY_LOGIN "tester:secret"

/*
 * Starts docker-registry with plain HTTP, in a rig_test. Returns its HOST:PORT. The user's skopeo is told to
 * look there for names with no registry, and for HOST:PORT/alias/NAME, by which a test can check that.
 */
const char *registry_start(bool is_private);
