#include "vmm-shim/net/policy.h"

#include "vmm-shim/channel/user_net.h"

/* clang-format off */
#define RANGE4(bits, ...) { { IP4_BYTES, { __VA_ARGS__ } }, bits }
#define RANGE6(bits, ...) { { IP6_BYTES, { __VA_ARGS__ } }, bits }

/* No frame on a link has these, but the host would take a connection to them for one to itself or by IPv4. */
static const struct ip_range impossible[] = {
	RANGE4(8, 0),
	RANGE4(8, 127),
	RANGE6(96, 0),                 /* ::, ::1, and the old form of an IPv4 address */
	RANGE6(96, [10] = 0xff, 0xff), /* IPv4-mapped */
};

static const struct ip_range not_public[] = {
	RANGE4(8, 0),
	RANGE4(8, 10),
	RANGE4(10, 100, 64),           /* carrier-grade NAT, with Alibaba's metadata */
	RANGE4(8, 127),
	RANGE4(32, 168, 63, 129, 16),  /* Azure's host agent */
	RANGE4(16, 169, 254),          /* link-local, with most clouds' metadata */
	RANGE4(12, 172, 16),
	RANGE4(24, 192, 0, 0),         /* special uses, with our own link and Oracle's metadata */
	RANGE4(16, 192, 168),
	RANGE4(15, 198, 18),           /* for benchmarks, but used as a private range */
	RANGE4(3, 224),                /* multicast, reserved, and broadcast */
	RANGE6(32, 0x20, 0x01),        /* Teredo, a tunnel to any IPv4 address */
};

/* Unique local, link-local and multicast addresses all lie outside this. */
static const struct ip_range global6 = RANGE6(3, 0x20);
static const struct ip_range nat64 = RANGE6(96, 0x00, 0x64, 0xff, 0x9b), six_to_four = RANGE6(16, 0x20, 0x02);
static const struct ip_address loopback4 = { IP4_BYTES, { 127, 0, 0, 1 } }, loopback6 = { IP6_BYTES, { [15] = 1 } };
/* clang-format on */

void policy_set_links(struct net_policy *policy)
{
	ip_parse(USER_NET_GUEST4, &policy->link4.guest);
	ip_parse(USER_NET_GATEWAY4, &policy->link4.gateway);
	ip_parse(USER_NET_NAME_SERVER4, &policy->link4.name_server);
	ip_parse(USER_NET_GUEST6, &policy->link6.guest);
	ip_parse(USER_NET_GATEWAY6, &policy->link6.gateway);
	ip_parse(USER_NET_NAME_SERVER6, &policy->link6.name_server);
}

int policy_add_rule(struct net_policy *policy, const char *range, bool allows, struct err *err)
{
	struct net_rule rule = { .allows = allows };
	int rc = ip_range_parse(range, &rule.range, err);

	if (rc < 0)
		return rc;
	if (policy->rule_count == POLICY_RULES_MAX)
		return err_set(err, -ENOSPC, "a machine has at most %d of --allow and --deny together",
			       POLICY_RULES_MAX);
	policy->rules[policy->rule_count++] = rule;
	return 0;
}

static bool is_in_any(const struct ip_range *ranges, size_t count, struct ip_address address)
{
	for (size_t i = 0; i < count; i++) {
		if (ip_range_has(ranges[i], address))
			return true;
	}
	return false;
}

bool policy_is_impossible(struct ip_address address)
{
	return is_in_any(impossible, ARRAY_LEN(impossible), address);
}

static bool is_public(struct ip_address address)
{
	return (address.len == IP4_BYTES || ip_range_has(global6, address) || ip_range_has(nat64, address)) &&
	       !is_in_any(not_public, ARRAY_LEN(not_public), address);
}

int policy_add_host_range(struct net_policy *policy, struct ip_range range, struct err *err)
{
	if (!is_public(range.first))
		return 0;
	for (unsigned i = 0; i < policy->host_range_count; i++) {
		if (policy->host_ranges[i].bits <= range.bits &&
		    ip_range_has(policy->host_ranges[i], range.first))
			return 0;
	}
	if (policy->host_range_count == POLICY_HOST_RANGES_MAX)
		return err_set(err, -ENOSPC,
			       "this host has more than %d public addresses, too many to keep a guest from",
			       POLICY_HOST_RANGES_MAX);
	policy->host_ranges[policy->host_range_count++] = range;
	return 0;
}

/* The gateway stands for the host's loopback address, so a rule for either of them covers it. */
static const struct net_rule *find_rule(const struct net_policy *policy, struct ip_address address)
{
	bool is_gateway = ip_equal(address, policy_link(policy, address)->gateway);
	struct ip_address loopback = address.len == IP4_BYTES ? loopback4 : loopback6;
	const struct net_rule *best = NULL;

	for (const struct net_rule *rule = policy->rules; rule < policy->rules + policy->rule_count; rule++) {
		if (!ip_range_has(rule->range, address) &&
		    !(is_gateway && ip_range_has(rule->range, loopback)))
			continue;
		if (!best || rule->range.bits > best->range.bits ||
		    (rule->range.bits == best->range.bits && !rule->allows))
			best = rule;
	}
	return best;
}

static bool allows_as_written(const struct net_policy *policy, struct ip_address address)
{
	const struct net_rule *rule = find_rule(policy, address);

	if (policy_is_impossible(address))
		return false;
	/* People write 0.0.0.0/0 for the internet, and do not mean the host or a metadata service. */
	if (rule && (!rule->allows || rule->range.bits))
		return rule->allows;
	return ip_equal(address, policy_link(policy, address)->name_server) ||
	       (is_public(address) && !is_in_any(policy->host_ranges, policy->host_range_count, address));
}

/* An IPv6 address that leads to an IPv4 address must be allowed as both. */
bool policy_allows(const struct net_policy *policy, struct ip_address address)
{
	const uint8_t *inner = ip_range_has(nat64, address)	    ? address.bytes + IP6_BYTES - IP4_BYTES
			       : ip_range_has(six_to_four, address) ? address.bytes + 2
								    : NULL;
	struct ip_address target = inner ? ip_from_bytes(inner, IP4_BYTES) : address;

	/* Reached that way, the addresses of the guest's link would be somebody else's. */
	if (inner && (ip_equal(target, policy->link4.gateway) ||
		      ip_equal(target, policy->link4.name_server) || !allows_as_written(policy, target)))
		return false;
	return allows_as_written(policy, address);
}
