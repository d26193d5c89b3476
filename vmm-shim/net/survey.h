/* Finds out what a user network must know of the host's own network. Calls block. */
#pragma once

#include <net/if.h>

#include "vmm-shim/net/policy.h"

/*
 * Adds the host's addresses to the policy. Sets ip6_interface to an interface with an IPv6 link-local
 * address, or to "" if there is none.
 */
int survey_interfaces(struct net_policy *policy, char ip6_interface[IFNAMSIZ], struct err *err);
/* Sets has_name_server for each family in which passt will find one. */
void survey_name_servers(struct net_policy *policy);
