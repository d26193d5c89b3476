/*
 * Shadow rings, which stand between a guest and its disk's back end while a restore is still loading memory.
 *
 * The back end has its own mapping of guest memory. If it touched a page that is not loaded, the page would
 * become zeroes for good. Nor can it wait for the page, as it also serves the memory volume. So it is given
 * copies of the available and used rings, and we load a request's pages before we add the request to the
 * copy.
 *
 * The descriptor table is not copied. The copies keep the same indexes as the guest's rings, so that the back
 * end can switch to those once it has drained. A shadow is owned by the loop's thread, and blocks that thread
 * while a page loads.
 */
#pragma once

#include "vhost/front.h"
#include "vmm-shim/devices/virtio.h"

struct shadow;

/* The disk must be started and have no request in flight. The back end must not be given EVENT_IDX. */
int shadow_new(struct virtio *device, struct shadow **out, struct err *err);
/* Passes the finished requests to the guest first. `shadow` may be NULL. */
void shadow_free(struct shadow *shadow);

/* Returns the memory region of the copies, for the back end to map. Any thread may call this and the next. */
struct vhost_front_region shadow_region(const struct shadow *shadow);
/* Changes the description of a guest's ring so that it points at the shadow. */
void shadow_redirect(const struct shadow *shadow, struct vhost_front_ring *ring);
