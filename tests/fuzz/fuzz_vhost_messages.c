/* Sequences of vhost-user messages, to a new connection or to one whose ring has a request in flight. */
#include <string.h>

#include "tests/fuzz/vhost_target.h"

/* The input is a byte of options, and then this struct and a payload for each message. */
struct step {
	uint8_t id;
	uint8_t flags : 4, attached : 3, padded : 1;
	uint8_t len;
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

static void start_with_a_read(const struct vhost_target *target, bool with_inflight)
{
	const struct vring_desc chain[] = { { 256, 16, VRING_DESC_F_NEXT, 1 },
					    { 512, 513, VRING_DESC_F_WRITE, 0 } };

	memcpy(target->memory, chain, sizeof(chain));
	target->memory[128 + offsetof(struct vring_avail, idx)] = 1;
	vhost_target_start_ring(VHOST_BIT(VHOST_FEATURE_LOG_ALL), with_inflight);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	uint8_t options = len ? data[0] : 0;
	const struct vhost_target *target = vhost_target_connect(options & 1);
	const int fds[] = { -1,
			    target->memory_fd,
			    target->event_fd,
			    target->inflight_fd,
			    target->ended_pipe_fd,
			    target->full_socket_fd,
			    target->open_pipe_fds[0],
			    target->open_pipe_fds[1] };
	size_t at = 1;

	if (options & 2)
		start_with_a_read(target, options & 4);
	for (int count = 0; count < 32 && at + sizeof(struct step) <= len; count++) {
		uint8_t payload[UINT8_MAX] = { 0 };
		struct step step;

		memcpy(&step, data + at, sizeof(step));
		at += sizeof(step);
		step.len = MIN(step.len, len - at);
		memcpy(payload, data + at, step.len);
		at += step.len;
		vhost_target_send(step.id, step.flags ^ VHOST_FLAG_VERSION, payload,
				  step.padded ? sizeof(payload) : step.len, fds[step.attached]);
	}
	vhost_target_hang_up();
	return 0;
}
