/* The options that give a machine its network interfaces. */
#include <stdio.h>
#include <string.h>

#include "base/diag.h"
#include "base/mem.h"
#include "vmm-shim/channel/user_net.h"
#include "vmm-shim/cli/launch.h"

static struct user_net *user_net_of(void *launch)
{
	return &((struct launch *)launch)->monitor.spec.user_net;
}

/* Returns the new interface's index, or a negative errno. */
static int add_nic(struct vm_spec *spec, struct err *err)
{
	if (spec->nic_count == VM_NICS_MAX)
		return err_set(err, -ENOSPC, "a machine has at most %d network interfaces", VM_NICS_MAX);
	snprintf(spec->nics[spec->nic_count].id, VM_ID_BYTES, "eth%u", spec->nic_count);
	return (int)spec->nic_count++;
}

int launch_take_tap(void *launch, const char *value, struct err *err)
{
	struct vm_spec *spec = &((struct launch *)launch)->monitor.spec;
	int index = add_nic(spec, err);

	if (index >= 0 && !STR_SET(spec->nics[index].tap, value))
		return err_set(err, -ENAMETOOLONG, "a device's name has at most %d bytes", IFNAMSIZ - 1);
	return MIN(index, 0);
}

int launch_take_net(void *launch, const char *value, struct err *err)
{
	struct vm_spec *spec = &((struct launch *)launch)->monitor.spec;
	int index;

	if (strcmp(value, "user") != 0)
		return err_set(err, -EINVAL, "\"%s\" is not a kind of network; give user, or use --tap",
			       value);
	if (vm_has_user_net(spec))
		return 0;
	index = add_nic(spec, err);
	if (index < 0)
		return index;
	spec->nics[index].is_user = true;
	memcpy(spec->nics[index].mac, USER_NET_GUEST_MAC, ETH_ALEN);
	return 0;
}

int launch_take_publish(void *launch, const char *value, struct err *err)
{
	return published_add(&user_net_of(launch)->published, value, err);
}

int launch_take_allow(void *launch, const char *value, struct err *err)
{
	return policy_add_rule(&user_net_of(launch)->policy, value, true, err);
}

int launch_take_deny(void *launch, const char *value, struct err *err)
{
	return policy_add_rule(&user_net_of(launch)->policy, value, false, err);
}

int launch_check_network(const struct launch *launch, struct err *err)
{
	const struct vm_spec *spec = &launch->monitor.spec;

	if (!vm_has_user_net(spec) && (spec->user_net.published.count || spec->user_net.policy.rule_count))
		return err_set(err, -EINVAL,
			       "--publish, --allow and --deny apply only to --net user, so give that too");
	return 0;
}

int launch_check_pool_network(const struct launch *launch, struct err *err)
{
	const struct published *published = &launch->monitor.spec.user_net.published;

	for (unsigned i = 0; i < published->count; i++) {
		if (published->each[i].port)
			return err_set(err, -EINVAL,
				       "a pool's machines cannot share port %u; give 0 in its place, and "
				       "`blkvm claim "
				       "--json` prints each machine's own",
				       published->each[i].port);
	}
	return launch_check_network(launch, err);
}

int launch_match_interfaces(const struct vm_spec *spec, const struct saved_machine *saved, struct err *err)
{
	unsigned count = saved->spec.nic_count;

	if (spec->nic_count > count && spec->nics[count].is_user)
		return err_set(
			err, -EINVAL,
			"its machine has %u network interfaces, so there is none for --net user; a running "
			"guest cannot gain one, so give --net user to `blkvm run` before the snapshot",
			count);
	if (spec->nic_count > count)
		return err_set(err, -EINVAL,
			       "its machine has %u network interfaces, so there is none for --tap %s", count,
			       spec->nics[count].tap);
	for (unsigned i = spec->nic_count; i < count; i++) {
		if (memcmp(saved->devices[saved->spec.disk_count + i].config, USER_NET_GUEST_MAC, ETH_ALEN) ==
		    0)
			diag_info("it has no network now; give --net user again to keep that");
	}
	return 0;
}
