/* Talks to the agent on a worker thread, while a timer on the loop counts the time that the guest has had. */
#include "vmm-shim/snapshot/wake.h"

#include <sys/socket.h>

#include "base/fiber.h"
#include "base/mem.h"
#include "vmm-shim/channel/frame.h"
#include "vmm-shim/channel/user_net.h"
#include "vmm-shim/devices/vsock_proxy.h"

enum {
	/* A timeout ends the machine, so it is long enough for an overloaded host. */
	TIMEOUT_S = 120
};

struct call {
	struct loop *loop;
	struct machine *machine;
	struct timer tick;
	unsigned waited_s;
	int fd;
	struct buf request;
	struct err *err;
	int result;
};

/* The time is sent last, when the agent asks for it, since a slow guest would otherwise set a stale time. */
static int converse(const struct call *call, struct err *err)
{
	AUTO_FRAME struct frame answer = { 0 };
	int rc;

	if (!frame_connect(call->fd))
		return err_set(err, -ECONNREFUSED, "no agent listens");
	frame_send(call->fd, FRAME_WAKE, call->request.data, call->request.len);
	rc = frame_receive(call->fd, &answer, err);
	if (rc == 0 && answer.type == FRAME_TIME) {
		uint64_t now_ns = loop_wall_ns(call->loop);

		frame_send(call->fd, FRAME_TIME, &now_ns, sizeof(now_ns));
		rc = frame_receive(call->fd, &answer, err);
	}
	if (rc == -ECONNRESET)
		return err_set(err, -ECONNREFUSED, "the agent has gone");
	return rc == 0 && answer.type != FRAME_DONE ? frame_refuse(&answer, err) : rc;
}

static void run_call(void *arg)
{
	struct call *call = arg;

	call->result = converse(call, call->err);
}

/* Time does not count towards the timeout while the guest is paused or its memory is still loading. */
static void tick(struct timer *timer)
{
	struct call *call = container_of(timer, struct call, tick);

	if (!machine_is_paused(call->machine) && !machine_parts(call->machine)->ram.is_loading)
		call->waited_s++;
	if (call->waited_s < TIMEOUT_S)
		timer_start(call->loop, timer, NS_PER_S);
	else
		shutdown(call->fd, SHUT_RDWR);
}

static void compose(struct call *call, const struct vm_spec *spec)
{
	loop_random(call->loop, buf_reserve(&call->request, WAKE_SEED_BYTES), WAKE_SEED_BYTES);
	call->request.len = WAKE_SEED_BYTES;
	for (unsigned i = 0; i < spec->nic_count; i++) {
		buf_put_u8(&call->request, (uint8_t)(spec->disk_count + i));
		buf_put(&call->request, spec->nics[i].mac, ETH_ALEN);
		/* An older agent does not know the MAC address of a user network, but can apply this. */
		buf_put_str(&call->request, spec->nics[i].is_user ? USER_NET_IP_OPTION : spec->nics[i].ip);
	}
}

int wake_guest(struct machine *machine, const struct vm_spec *spec, struct err *err)
{
	struct virtio *vsock = machine_device(machine, VIRTIO_ID_VSOCK, 0);
	struct call call = { .loop = vsock->loop, .machine = machine, .tick.fire = tick, .err = err };
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
		return err_sys(err, "cannot reach the guest's agent");
	vsock_proxy_adopt_undeferred(vsock, pair[1]);
	call.fd = pair[0];
	compose(&call, spec);
	timer_start(call.loop, &call.tick, NS_PER_S);
	fiber_offload(WORK_BLOCKING, run_call, &call);
	timer_stop(call.loop, &call.tick);
	cleanup_close(&call.fd);
	buf_free(&call.request);
	if (call.result < 0 && call.waited_s == TIMEOUT_S)
		return err_set(err, -ETIMEDOUT, "it has not answered in %d seconds, and may have hung",
			       TIMEOUT_S);
	if (call.result < 0 && proxy_has_stopped(vsock))
		return err_set(err, -ENODEV, "its vsock device has stopped");
	if (call.result == 0)
		vsock_proxy_admit_deferred(vsock);
	return call.result;
}
