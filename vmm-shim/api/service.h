/*
 * The HTTP server for a machine's API. Before the boot it runs on the main thread, because the process must
 * have only one thread when it is confined. After the boot it has a thread of its own, and hands each request
 * to the loop, or to an exchange.
 */
#pragma once

#include "vmm-shim/monitor.h"

struct vm_service;

/* The service lasts as long as the process. Connections queue until one of the calls below serves them. */
int vm_service_new(struct monitor *monitor, const char *path, struct vm_service **out, struct err *err);
/* Returns once a request has booted the machine. */
void vm_service_run_until_boot(struct vm_service *service);
int vm_service_start_thread(struct vm_service *service, struct err *err);
