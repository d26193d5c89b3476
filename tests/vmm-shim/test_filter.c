/* Tests the address filter of a user network on frames in memory. Nothing here opens a socket. */
#include <netinet/tcp.h>
#include <string.h>

#include "base/mem.h"
#include "tests/rig/process.h"
#include "tests/rig/rig.h"
#include "tests/vmm-shim/frames.h"
#include "vmm-shim/channel/user_net.h"
#include "vmm-shim/net/answer.h"
#include "vmm-shim/net/publish.h"

/* A rule of /0 would leave the defaults in force. */
#define EVERYTHING "+0.0.0.0/1", "+128.0.0.0/1", "+::/1", "+8000::/1"
#define PUBLIC4 "203.0.113.9"
#define PUBLIC6 "2001:db8::9"
#define RULES(...) policy_make(LIST(__VA_ARGS__))

/* The copy has the frame's exact size, so that the sanitizer sees a read past its end. */
static enum filter_verdict judge(const struct net_policy *policy, const struct test_frame *frame)
{
	AUTO_FREE uint8_t *copy = mem_dup(frame->bytes, frame->len);
	struct packet packet;

	return filter_judge(policy, copy, frame->len, &packet);
}

static void expect(const struct net_policy *policy, enum filter_verdict verdict, const char *const *addresses)
{
	for (; *addresses; addresses++) {
		const uint8_t protocols[] = { IPPROTO_TCP, IPPROTO_UDP,
					      strchr(*addresses, ':') ? IPPROTO_ICMPV6 : IPPROTO_ICMP };

		for (size_t i = 0; i < ARRAY_LEN(protocols); i++) {
			enum filter_verdict got = judge(policy, PACKET(*addresses, .protocol = protocols[i]));

			if (got != verdict)
				rig_fail("protocol %u to %s has verdict %d, not %d", protocols[i], *addresses,
					 got, verdict);
		}
	}
}

#define PASS(policy, ...) expect(policy, FILTER_PASS, LIST(__VA_ARGS__))
#define REFUSE(policy, ...) expect(policy, FILTER_REFUSE, LIST(__VA_ARGS__))
#define DROP(policy, ...) expect(policy, FILTER_DROP, LIST(__VA_ARGS__))

static void by_default_only_public_addresses_pass(void **state)
{
	const struct net_policy *policy = policy_make(NULL);

	(void)state;
	PASS(policy, PUBLIC4, "1.0.0.0", "9.255.255.255", "11.0.0.0", "100.63.255.255", "100.128.0.0",
	     "126.255.255.255", "128.0.0.0", "169.253.255.255", "169.255.0.0", "172.15.255.255", "172.32.0.0",
	     "192.0.1.0", "192.167.255.255", "192.169.0.0", "198.17.255.255", "198.20.0.0", "223.255.255.255",
	     PUBLIC6, "2000::", "3fff:ffff::1");
	REFUSE(policy, "0.0.0.0", "0.255.255.255", "10.0.0.0", "10.255.255.255", "100.64.0.0",
	       "100.100.100.200", "100.127.255.255", "127.0.0.1", "127.255.255.255", "168.63.129.16",
	       "169.254.0.0", "169.254.169.254", "172.16.0.0", "172.31.255.255", "192.0.0.192", "192.168.0.0",
	       "192.168.255.255", "198.18.0.0", "198.19.255.255", "240.0.0.1", USER_NET_GATEWAY4,
	       USER_NET_GUEST4);
	REFUSE(policy, "::", "::1", "fc00::", "fd00:ec2::254", "fdff:ffff::1", "fe80::1", "febf::1",
	       "fec0::1", "100::1", "4000::1", USER_NET_GATEWAY6, USER_NET_GUEST6);
	DROP(policy, "224.0.0.1", "239.255.255.250", "255.255.255.255", "ff02::1", "ff0e::1");
}

static void the_host_s_public_addresses_are_refused(void **state)
{
	const struct net_policy *policy =
		RULES("=203.0.113.7", "=2001:db8:1::/64", "=10.1.2.3", "=203.0.113.7");

	(void)state;
	assert_int_equal(policy->host_range_count, 2);
	REFUSE(policy, "203.0.113.7", "2001:db8:1::5", "64:ff9b::203.0.113.7", "2002:cb00:7107::1");
	PASS(policy, "203.0.113.6", "203.0.113.8", "2001:db8:1:1::5");
	PASS(RULES("=203.0.113.7", "+203.0.113.0/24"), "203.0.113.7");
}

static void an_ip4_address_in_disguise_is_judged_as_itself(void **state)
{
	(void)state;
	REFUSE(RULES("+::/1"), "64:ff9b::10.0.0.1", "64:ff9b::169.254.169.254", "64:ff9b::127.0.0.1",
	       "2002:a00:1::1", "2002:a9fe:a9fe::", "2002:7f00:1::1", ("64:ff9b::" USER_NET_NAME_SERVER4));
	REFUSE(policy_make(NULL), "64:ff9b:1::10.0.0.1", "2001:0:a00:1::1", "::ffff:0:10.0.0.1");
	PASS(policy_make(NULL), ("64:ff9b::" PUBLIC4), "2002:cb00:7109::1");
	PASS(RULES("+10.0.0.0/8"), "64:ff9b::10.0.0.1");
	REFUSE(RULES("-" PUBLIC4), ("64:ff9b::" PUBLIC4), "2002:cb00:7109::1");
	REFUSE(RULES("-::/0"), ("64:ff9b::" PUBLIC4));
	REFUSE(RULES("+127.0.0.1"), ("64:ff9b::" USER_NET_GATEWAY4));
	REFUSE(RULES(EVERYTHING), ("::ffff:" PUBLIC4), "::ffff:127.0.0.1", "::10.0.0.1", "::", "::1",
	       "0.0.0.0", "0.1.2.3", "127.0.0.1");
}

static void the_narrowest_rule_decides_and_a_denial_wins_a_tie(void **state)
{
	const struct net_policy *policy = RULES("+10.1.2.128/25", "+10.0.0.0/8", "-10.1.0.0/16", "+fd00::/8",
						"-fd00:ec2::254", ("-" PUBLIC4));

	(void)state;
	PASS(policy, "10.0.0.1", "10.2.0.0", "10.1.2.128", "10.1.2.255", "fd00:ec2::253", "203.0.113.8");
	REFUSE(policy, "10.1.0.0", "10.1.2.127", "10.1.3.0", "fd00:ec2::254", PUBLIC4, "192.168.0.1",
	       "fc00::1");
	REFUSE(RULES("+10.0.0.0/8", "-10.0.0.0/8"), "10.0.0.1");
	REFUSE(RULES("-10.0.0.0/8", "+10.0.0.0/8"), "10.0.0.1");
	policy = RULES("-0.0.0.0/0", "+" PUBLIC4);
	PASS(policy, PUBLIC4, PUBLIC6);
	REFUSE(policy, "203.0.113.8");
	PASS(RULES("-::/0"), PUBLIC4);
	REFUSE(RULES("+::/0"), "10.0.0.1");
	REFUSE(RULES("+0.0.0.0/0", "+::/0"), "169.254.169.254", "10.0.0.1", USER_NET_GATEWAY4,
	       USER_NET_GATEWAY6, "fd00:ec2::254");
}

static void the_gateway_stands_for_the_host_s_loopback(void **state)
{
	(void)state;
	PASS(RULES("+127.0.0.0/8", "+::1"), USER_NET_GATEWAY4, USER_NET_GATEWAY6);
	PASS(RULES("+" USER_NET_GATEWAY4), USER_NET_GATEWAY4);
	REFUSE(RULES("+127.0.0.1"), USER_NET_GATEWAY6, "192.0.0.4");
	REFUSE(RULES("+0.0.0.0/1", "-127.0.0.0/8"), USER_NET_GATEWAY4);
}

static void the_name_server_takes_only_dns(void **state)
{
	(void)state;
	for (const char *const *server = LIST(USER_NET_NAME_SERVER4, USER_NET_NAME_SERVER6); *server;
	     server++) {
		struct net_policy *policy = RULES(EVERYTHING);

		REFUSE(policy, *server);
		policy = policy_make(NULL);
		assert_int_equal(judge(policy, PACKET(*server, .to_port = 53)), FILTER_REFUSE);
		policy->has_recent_passt = true;
		assert_int_equal(judge(policy, PACKET(*server, .to_port = 53)), FILTER_PASS);

		const struct test_frame *query = PACKET(*server, .protocol = IPPROTO_UDP, .to_port = 53);

		assert_int_equal(judge(policy, query), FILTER_PASS);
		policy->link4.has_name_server = policy->link6.has_name_server = false;
		assert_int_equal(judge(policy, query), FILTER_REFUSE);
		assert_int_equal(judge(RULES("-0.0.0.0/0", "-::/0"), query), FILTER_REFUSE);
		assert_int_equal(judge(RULES("-0.0.0.0/0", "-::/0", rig_format("+%s", *server)), query),
				 FILTER_PASS);
	}
	assert_int_equal(
		judge(policy_make(NULL), PACKET(USER_NET_GATEWAY4, .protocol = IPPROTO_UDP, .to_port = 53)),
		FILTER_REFUSE);
}

static void a_published_port_answers_anyone_but_calls_nobody(void **state)
{
	struct net_policy *policy = RULES("-" PUBLIC4);

	(void)state;
	policy->published_ports[policy->published_count++] = 80;
	for (const char *const *to = LIST(USER_NET_GATEWAY4, "10.0.0.1", PUBLIC4, "fd00::1"); *to; to++) {
		for (unsigned flags = 1; flags <= UINT8_MAX; flags++) {
			bool opens = (flags & (TH_SYN | TH_ACK)) == TH_SYN;

			assert_int_equal(judge(policy, PACKET(*to, .from_port = 80, .tcp_flags = flags)),
					 opens ? FILTER_REFUSE : FILTER_PASS);
			assert_int_equal(judge(policy, PACKET(*to, .from_port = 81, .tcp_flags = flags)),
					 FILTER_REFUSE);
		}
		assert_int_equal(judge(policy, PACKET(*to, .protocol = IPPROTO_UDP, .from_port = 80)),
				 FILTER_REFUSE);
	}
	assert_int_equal(judge(policy, PACKET("fe80::1", USER_NET_GUEST_LINK_LOCAL, .from_port = 80,
					      .tcp_flags = TH_ACK)),
			 FILTER_PASS);
}

static void no_exception_reaches_an_address_that_no_link_has(void **state)
{
	struct net_policy *policy = RULES(EVERYTHING);

	(void)state;
	policy->published_ports[policy->published_count++] = 80;
	for (const char *const *to = LIST("127.0.0.1", "0.0.0.0", "::", "::1", "::ffff:127.0.0.1"); *to;
	     to++) {
		assert_int_equal(judge(policy, PACKET(*to, .from_port = 80, .tcp_flags = TH_ACK)),
				 FILTER_REFUSE);
		if (strchr(*to, ':'))
			assert_int_equal(judge(policy, PACKET(*to, NULL, IPPROTO_ICMPV6, .icmp_type = 135,
							      .data_bytes = 16)),
					 FILTER_DROP);
	}
}

static void the_link_s_own_protocols_pass_and_other_sources_do_not(void **state)
{
	const struct net_policy *policy = RULES("-0.0.0.0/0", "-::/0");
	struct test_frame *arp = PACKET(PUBLIC4);

	(void)state;
	arp->bytes[13] = 0x06;
	arp->len = 42;
	assert_int_equal(judge(policy, arp), FILTER_PASS);
	arp->len--;
	assert_int_equal(judge(policy, arp), FILTER_DROP);
	assert_int_equal(judge(policy, PACKET("255.255.255.255", "0.0.0.0", IPPROTO_UDP, 68, 67)),
			 FILTER_PASS);
	assert_int_equal(judge(policy, PACKET("10.0.0.1", NULL, IPPROTO_UDP, 68, 67)), FILTER_REFUSE);
	for (const char *const *from = LIST(USER_NET_GUEST6, "fe80::5", "::", PUBLIC6); *from; from++)
		assert_int_equal(judge(policy, PACKET("ff02::1:ff00:1", *from, IPPROTO_ICMPV6,
						      .icmp_type = 135, .data_bytes = 16)),
				 (*from)[0] == 'f' ? FILTER_PASS : FILTER_DROP);
	policy = policy_make(NULL);
	assert_int_equal(judge(policy, PACKET(PUBLIC4, "192.0.0.4")), FILTER_DROP);
	assert_int_equal(judge(policy, PACKET(PUBLIC6, "fe80::5")), FILTER_DROP);
	assert_int_equal(judge(policy, PACKET(PUBLIC4, .protocol = IPPROTO_ICMP, .icmp_type = 5)),
			 FILTER_DROP);
}

static void a_frame_with_more_than_one_reading_is_dropped(void **state)
{
	static const struct {
		const char *to;
		uint8_t protocol, at, value;
	} changes[] = {
		{ PUBLIC4, 0, 12, 0x81 },			      /* a VLAN tag */
		{ PUBLIC4, 0, FRAME_IP_AT, 0x65 },		      /* the other version */
		{ PUBLIC4, 0, FRAME_IP_AT, 0x44 },		      /* a short header */
		{ PUBLIC4, 0, FRAME_IP_AT, 0x46 },		      /* options, such as a source route */
		{ PUBLIC4, 0, FRAME_IP_AT + 3, 40 },		      /* bytes after the packet */
		{ PUBLIC4, 0, FRAME_IP_AT + 6, 0x20 },		      /* a first fragment */
		{ PUBLIC4, 0, FRAME_IP_AT + 7, 1 },		      /* a later fragment */
		{ PUBLIC4, 0, FRAME_PAYLOAD4_AT + 12, 4 << 4 },	      /* a short TCP header */
		{ PUBLIC4, 0, FRAME_PAYLOAD4_AT + 12, 8 << 4 },	      /* one that is longer than the packet */
		{ PUBLIC4, IPPROTO_UDP, FRAME_PAYLOAD4_AT + 5, 8 },   /* UDP's own length */
		{ PUBLIC6, 0, FRAME_IP_AT, 0x40 },		      /* the other version */
		{ PUBLIC6, 0, FRAME_IP_AT + 5, 20 },		      /* bytes after the packet */
		{ PUBLIC6, IPPROTO_UDP, FRAME_PAYLOAD6_AT + 5, 200 }, /* UDP's own length */
	};
	const struct net_policy *policy = RULES(EVERYTHING);

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(changes); i++) {
		struct test_frame *frame =
			PACKET(changes[i].to, .protocol = changes[i].protocol, .data_bytes = 8);

		assert_int_equal(judge(policy, frame), FILTER_PASS);
		frame->bytes[changes[i].at] = changes[i].value;
		assert_int_equal(judge(policy, frame), FILTER_DROP);
	}
	/* Extension headers, tunnels, and the ICMP of the other family. */
	for (unsigned protocol = 0; protocol <= UINT8_MAX; protocol++) {
		struct test_frame *frame = PACKET(PUBLIC6, .protocol = IPPROTO_ICMPV6, .data_bytes = 8);

		frame->bytes[FRAME_IP_AT + 6] = protocol;
		assert_int_equal(judge(policy, frame),
				 protocol == IPPROTO_ICMPV6 ? FILTER_PASS : FILTER_DROP);
		frame = PACKET(PUBLIC4, .protocol = IPPROTO_ICMP, .data_bytes = 8);
		frame->bytes[FRAME_IP_AT + 9] = protocol;
		assert_int_equal(judge(policy, frame), protocol == IPPROTO_ICMP ? FILTER_PASS : FILTER_DROP);
	}
	for (const char *const *to = LIST(PUBLIC4, PUBLIC6); *to; to++) {
		for (struct test_frame *frame = PACKET(*to); --frame->len;)
			assert_int_equal(judge(policy, frame), FILTER_DROP);
	}
}

/* Whether the bytes, which include their checksum, add up to all ones. */
static bool adds_up(const uint8_t *data, size_t len, uint64_t sum)
{
	for (size_t i = 0; i < len; i++)
		sum += i % 2 ? data[i] : data[i] * 256;
	return sum % UINT16_MAX == 0;
}

static size_t refuse(const struct net_policy *policy, const struct test_frame *frame, uint8_t *out)
{
	struct packet packet;

	assert_int_equal(filter_judge(policy, frame->bytes, frame->len, &packet), FILTER_REFUSE);
	return answer_refusal(policy, frame->bytes, &packet, out);
}

static void a_refusal_is_an_icmp_error_that_quotes_the_packet(void **state)
{
	const struct net_policy *policy = policy_make(NULL);
	const struct test_frame *frame = PACKET("10.0.0.1");
	uint8_t out[ANSWER_BYTES_MAX];

	(void)state;
	assert_int_equal(refuse(policy, frame, out), 70);
	assert_memory_equal(out, USER_NET_GUEST_MAC USER_NET_GATEWAY_MAC "\x08\x00\x45\x00\x00\x38", 18);
	assert_int_equal(out[FRAME_IP_AT + 9], IPPROTO_ICMP);
	assert_memory_equal(out + FRAME_IP_AT + 12, "\xc0\0\0\x01\xc0\0\0\x02\x03\x0d", 10);
	assert_memory_equal(out + FRAME_PAYLOAD4_AT + 8, frame->bytes + FRAME_IP_AT, 28);
	assert_true(adds_up(out + FRAME_IP_AT, 20, 0) && adds_up(out + FRAME_PAYLOAD4_AT, 36, 0));

	frame = PACKET("fd00::1");
	assert_int_equal(refuse(policy, frame, out), sizeof(out));
	assert_memory_equal(out + 12, "\x86\xdd\x60\0\0\0\0\x38\x3a", 9);
	assert_memory_equal(out + FRAME_IP_AT + 24, policy->link6.guest.bytes, IP6_BYTES);
	assert_memory_equal(out + FRAME_PAYLOAD6_AT, "\x01\x01", 2);
	assert_memory_equal(out + FRAME_PAYLOAD6_AT + 8, frame->bytes + FRAME_IP_AT, 48);
	assert_true(adds_up(out + FRAME_IP_AT + 8, 32 + 56, 56 + IPPROTO_ICMPV6));
}

static void ranges_and_ports_are_parsed_strictly(void **state)
{
	struct net_policy *policy = policy_make(NULL);
	struct published published = { 0 };
	struct err err;

	(void)state;
	for (const char *const *bad =
		     LIST("", "/8", "10.0.0.0/", "10.0.0.0/33", "10.0.0.0/-1", "10/8", "010.0.0.0/8",
			  "10.0.0.0/8/8", "::/129", "example.com", "10.0.0.0/8,11.0.0.0/8");
	     *bad; bad++) {
		assert_int_equal(policy_add_rule(policy, *bad, true, &err), -EINVAL);
		assert_contains(err.text, "is not an address or a range");
	}
	assert_int_equal(policy_add_rule(policy, "10.1.2.3/8", true, &err), -EINVAL);
	assert_contains(err.text, "give 10.0.0.0/8, or 10.1.2.3 alone");
	assert_int_equal(policy_add_rule(policy, "::ffff:10.0.0.0/104", false, &err), -EINVAL);
	for (unsigned i = 0; i <= POLICY_RULES_MAX; i++)
		assert_int_equal(policy_add_rule(policy, "::1", true, &err),
				 i < POLICY_RULES_MAX ? 0 : -ENOSPC);

	for (const char *const *bad =
		     LIST("", "80", "80:", ":80", "80:0", "65536:80", "80:65536", "80:80/udp",
			  "localhost:80:80", "::1:80:80", "[::1:80:80", ":80:80", "1-2:3-4");
	     *bad; bad++)
		assert_int_equal(published_add(&published, *bad, &err), -EINVAL);
	for (const char *const *good = LIST("8080:80", "0.0.0.0:0:80", "[::1]:0:65535"); *good; good++)
		assert_int_equal(published_add(&published, *good, &err), 0);
	assert_int_equal(published_add(&published, "[::1]:8080:81", &err), -EINVAL);
	assert_string_equal(ip_text(published.each[0].address).text, "127.0.0.1");
	assert_int_equal(published.each[0].port, 8080);
	assert_string_equal(ip_text(published.each[1].address).text, "0.0.0.0");
	assert_string_equal(ip_text(published.each[2].address).text, "::1");
	assert_int_equal(published.each[2].guest_port, 65535);
	for (unsigned i = 3; i <= POLICY_PORTS_MAX; i++)
		assert_int_equal(published_add(&published, "0:1", &err), i < POLICY_PORTS_MAX ? 0 : -ENOSPC);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(by_default_only_public_addresses_pass),
		cmocka_unit_test(the_host_s_public_addresses_are_refused),
		cmocka_unit_test(an_ip4_address_in_disguise_is_judged_as_itself),
		cmocka_unit_test(the_narrowest_rule_decides_and_a_denial_wins_a_tie),
		cmocka_unit_test(the_gateway_stands_for_the_host_s_loopback),
		cmocka_unit_test(the_name_server_takes_only_dns),
		cmocka_unit_test(a_published_port_answers_anyone_but_calls_nobody),
		cmocka_unit_test(no_exception_reaches_an_address_that_no_link_has),
		cmocka_unit_test(the_link_s_own_protocols_pass_and_other_sources_do_not),
		cmocka_unit_test(a_frame_with_more_than_one_reading_is_dropped),
		cmocka_unit_test(a_refusal_is_an_icmp_error_that_quotes_the_packet),
		cmocka_unit_test(ranges_and_ports_are_parsed_strictly),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
