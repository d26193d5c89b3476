/*
 * The API's HTTP server. Before the boot it runs on the main thread, so that the process is still a single
 * thread when it is confined. After it, it has a thread of its own and hands each request to the loop.
 */
#pragma once

#include "vmm-shim/monitor.h"

struct vm_service;

/* It lasts as long as the process. Connections wait until one of the calls below is made. */
int vm_service_new(struct monitor *monitor, const char *path, struct vm_service **out, struct err *err);
/* Returns once a request has booted the machine. */
void vm_service_run_until_boot(struct vm_service *service);
int vm_service_start_thread(struct vm_service *service, struct err *err);
