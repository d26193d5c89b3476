/*
 * Which addresses the guest of a user network may reach. A policy is plain data, so a copy works in another
 * process. These are pure functions, for any thread.
 *
 * Of the user's rules that cover an address, the narrowest decides, and a denial wins a tie. If none covers
 * it, the guest may reach the name server and public addresses that are not the host's.
 */
#pragma once

#include "vmm-shim/net/address.h"

enum {
	/* Each frame is compared with every rule and host range. */
	POLICY_RULES_MAX = 256,
	POLICY_HOST_RANGES_MAX = 256,
	POLICY_PORTS_MAX = 32,
};

/* The addresses on the guest's link (channel/user_net.h) in one family. */
struct net_link {
	struct ip_address guest, gateway, name_server;
	bool has_name_server; /* the host has one in this family to forward to */
};

struct net_rule {
	struct ip_range range;
	bool allows;
};

struct net_policy {
	struct net_link link4, link6;
	bool has_recent_passt; /* it forwards DNS over TCP, and completes its own handshakes (answer.h) */
	struct net_rule rules[POLICY_RULES_MAX];
	unsigned rule_count;
	struct ip_range host_ranges[POLICY_HOST_RANGES_MAX]; /* those that are public */
	unsigned host_range_count;
	uint16_t published_ports[POLICY_PORTS_MAX]; /* the guest's */
	unsigned published_count;
};

/* Fills in the links' addresses, and leaves the rest as it is. */
void policy_set_links(struct net_policy *policy);
/* Adds the rule of an --allow or a --deny. */
int policy_add_rule(struct net_policy *policy, const char *range, bool allows, struct err *err);
int policy_add_host_range(struct net_policy *policy, struct ip_range range, struct err *err);
bool policy_allows(const struct net_policy *policy, struct ip_address address);
/* Whether no frame on a link can be for this address, such as loopback. No rule allows those. */
bool policy_is_impossible(struct ip_address address);

static inline const struct net_link *policy_link(const struct net_policy *policy, struct ip_address address)
{
	return address.len == IP4_BYTES ? &policy->link4 : &policy->link6;
}
