/*
 * Shadow rings: what a disk's back end is given while a restore still loads memory. The back end has a
 * mapping of its own, in which an absent page would become zeroes for good, and it must never wait for
 * one, as it also serves the memory. So each request's pages are loaded before it is passed on.
 *
 * The descriptors stay the guest's. The two rings are copies with the same positions, so that the back end
 * can go over to the guest's own once it has drained. It lives on the loop's thread, which it may block.
 */
#pragma once

#include "vhost/front.h"
#include "vmm-shim/devices/virtio.h"

struct shadow;

/* For a started disk with no request in flight. The back end must not be told of EVENT_IDX. */
int shadow_new(struct virtio *device, struct shadow **out, struct err *err);
/* Hands the guest what has finished. Takes NULL. */
void shadow_free(struct shadow *shadow);

/* These two are for any thread. */
struct vhost_front_region shadow_region(const struct shadow *shadow);
/* Turns the description of a guest's ring into that of its shadow. */
void shadow_redirect(const struct shadow *shadow, struct vhost_front_ring *ring);
