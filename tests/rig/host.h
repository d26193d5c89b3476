/* What tests need from the machine: programs, loopback ports, and an environment with no real services. */
#pragma once

#include "base/util.h"

/* Looks in this build's bin folder, on PATH, in the sbin folders and in build/tools/bin. NULL if absent. */
const char *program_find(const char *name);
/* As program_find, but skips the test if the program is absent. */
const char *program_need(const char *name);

/* Skips the test where io_uring is blocked, as by Docker's default profile. */
void need_io_uring(void);

/* A TCP port on 127.0.0.1 that nothing listens on. It is reserved for this program's servers until exit. */
uint16_t port_free(void);
bool port_is_listening(uint16_t port);

/* Whether NAME=VALUE could point a program at a real store, daemon or proxy. */
bool variable_leads_outside(const char *entry);
/* Unsets all such variables, for a test that runs store code in its own process. Children never get them. */
void environment_scrub(void);
