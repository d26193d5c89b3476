/*
 * A real node for the control plane of kube.h: a kubelet, containerd and runc in an emulated guest, which has
 * /dev/kvm. The guest can reach only the API server and one store. Nothing can connect to it, so do not use
 * `kubectl exec` or `kubectl logs`. It needs what mk/kubelet.mk makes.
 */
#pragma once

#include "tests/guest/guest.h"

#define KUBELET_NODE "node-1"
#define KUBELET_STORE_ENDPOINT "http://10.0.0.4:9000" /* where pods reach the store */

/*
 * Both ports are on 127.0.0.1, and `images` are the OCI archives to load. The node registers some time after
 * this returns.
 */
struct guest *kubelet_start(uint16_t api_port, uint16_t store_port, const char *const *images);

/* Makes the archive of an image that has one program of this machine, in /bin. The command may be NULL. */
const char *image_of_program(const char *name, const char *program, const char *const *command);

/* The line with which the guest runs a line of shell in a container. That line must have no single quote. */
const char *kubelet_exec_line(const char *container_id, const char *line);
/* All that the containers of a namespace have printed. "*" is every namespace. */
const char *kubelet_logs(struct guest *node, const char *namespace);
