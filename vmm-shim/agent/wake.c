/* Runs after a restore: gives the guest the current time, and entropy and addresses unlike other forks'. */
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <linux/random.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

#include "base/mem.h"
#include "vmm-shim/agent/agent.h"
#include "vmm-shim/channel/user_net.h"

/* Forces a reseed, because the kernel might otherwise take up to a minute to use the new entropy. */
static int reseed(struct reader *in, struct err *err)
{
	AUTO_CLOSE int fd = open("/dev/urandom", O_WRONLY | O_CLOEXEC);
	struct {
		int entropy_bits, len;
		uint8_t bytes[WAKE_SEED_BYTES];
	} seed = { WAKE_SEED_BYTES * CHAR_BIT, WAKE_SEED_BYTES };

	read_bytes(in, seed.bytes, sizeof(seed.bytes));
	if (fd < 0 || ioctl(fd, RNDADDENTROPY, &seed) < 0 || ioctl(fd, RNDRESEEDCRNG) < 0)
		return err_sys(err, "cannot reseed /dev/urandom");
	return 0;
}

/* Finds an interface by its virtio slot, since the guest's init may have renamed it. */
static bool find_interface(unsigned slot, char name[IFNAMSIZ])
{
	AUTO_FREE char *pattern = str_format("/sys/bus/platform/devices/LNRO0005:%02x/virtio*/net/*", slot);
	glob_t found;
	bool exists = glob(pattern, 0, NULL, &found) == 0;

	if (exists)
		str_copy(name, IFNAMSIZ, strrchr(found.gl_pathv[0], '/') + 1);
	globfree(&found);
	return exists;
}

/* A guest that stays on a user network is left as it is, with any changes that its user made. */
static int readdress(const char *device, const char *mac, const char *ip, struct err *err)
{
	bool was_on_user_net = agent_is_on_user_net(device);

	if (memcmp(mac, USER_NET_GUEST_MAC, IFHWADDRLEN) == 0) {
		if (was_on_user_net)
			return 0;
		agent_cover_resolver();
		return agent_join_user_net(device, err);
	}
	if (was_on_user_net) {
		agent_uncover_resolver();
		agent_leave_user_net(device);
	}
	return ip[0] ? agent_set_address(device, ip, err) : 0;
}

static int renew_interface(struct reader *in, struct err *err)
{
	AUTO_CLOSE int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	struct ifreq request = { .ifr_hwaddr.sa_family = ARPHRD_ETHER };
	unsigned slot = read_u8(in);
	char ip[WAKE_IP_BYTES];
	int rc;

	read_bytes(in, request.ifr_hwaddr.sa_data, IFHWADDRLEN);
	read_str(in, ip, sizeof(ip));
	if (in->bad)
		return err_set(err, -EPROTO, "the request is malformed");
	/* A driver that is loaded later reads the new MAC address from the device. */
	if (!find_interface(slot, request.ifr_name))
		return ip[0] ? err_set(err, -ENODEV, "there is no network interface to give %s", ip) : 0;
	rc = readdress(request.ifr_name, request.ifr_hwaddr.sa_data, ip, err);
	/* Telling neighbours of the new MAC address only saves them time, so it may fail. */
	agent_tune_interface("ipv4", request.ifr_name, "arp_notify", true);
	if (rc == 0 && ioctl(fd, SIOCSIFHWADDR, &request) < 0)
		return err_sys(err, "cannot change the MAC address of %s", request.ifr_name);
	return rc;
}

static int set_clock(int fd, struct err *err)
{
	AUTO_FRAME struct frame answer = { 0 };
	struct reader in;
	uint64_t now_ns;
	int rc;

	frame_send(fd, FRAME_TIME, NULL, 0);
	rc = frame_receive(fd, &answer, err);
	if (rc < 0)
		return rc;
	in = reader_of(answer.payload.data, answer.payload.len);
	now_ns = read_u64(&in);
	if (answer.type != FRAME_TIME || in.bad)
		return frame_refuse(&answer, err);
	if (clock_settime(CLOCK_REALTIME,
			  &(struct timespec){ (time_t)(now_ns / NS_PER_S), (long)(now_ns % NS_PER_S) }) < 0)
		return err_sys(err, "cannot set the clock");
	return 0;
}

int agent_wake(int fd, const struct frame *request, struct err *err)
{
	struct reader in = reader_of(request->payload.data, request->payload.len);
	int rc = reseed(&in, err);

	while (rc == 0 && in.left)
		rc = renew_interface(&in, err);
	return rc < 0 ? rc : set_clock(fd, err);
}
