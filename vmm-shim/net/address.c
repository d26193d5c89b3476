#include "vmm-shim/net/address.h"

#include <arpa/inet.h>
#include <limits.h>
#include <string.h>

#include "base/check.h"
#include "base/mem.h"
#include "base/units.h"

struct ip_address ip_from_bytes(const void *bytes, size_t len)
{
	struct ip_address address = { .len = (uint8_t)len };

	ASSERT(len == IP4_BYTES || len == IP6_BYTES);
	memcpy(address.bytes, bytes, len);
	return address;
}

bool ip_parse(const char *text, struct ip_address *out)
{
	bool is_ip6 = strchr(text, ':');

	*out = (struct ip_address){ .len = is_ip6 ? IP6_BYTES : IP4_BYTES };
	return inet_pton(is_ip6 ? AF_INET6 : AF_INET, text, out->bytes) == 1;
}

struct ip_text ip_text(struct ip_address address)
{
	struct ip_text out = { "" };

	inet_ntop(address.len == IP4_BYTES ? AF_INET : AF_INET6, address.bytes, out.text, sizeof(out.text));
	return out;
}

bool ip_equal(struct ip_address a, struct ip_address b)
{
	return memcmp(&a, &b, sizeof(a)) == 0;
}

bool ip_is_multicast(struct ip_address address)
{
	return address.len == IP4_BYTES ? address.bytes[0] >> 4 == 0xe : address.bytes[0] == 0xff;
}

struct ip_range ip_range_around(struct ip_address address, unsigned bits)
{
	struct ip_range range = { { .len = address.len }, (uint8_t)bits };
	unsigned whole = bits / CHAR_BIT, rest = bits % CHAR_BIT;

	ASSERT(bits <= address.len * (unsigned)CHAR_BIT);
	memcpy(range.first.bytes, address.bytes, whole);
	if (rest)
		range.first.bytes[whole] = address.bytes[whole] & (uint8_t)(0xff00 >> rest);
	return range;
}

bool ip_range_has(struct ip_range range, struct ip_address address)
{
	return range.first.len == address.len &&
	       ip_equal(range.first, ip_range_around(address, range.bits).first);
}

int ip_range_parse(const char *text, struct ip_range *out, struct err *err)
{
	static const struct ip_range mapped = { { IP6_BYTES, { [10] = 0xff, 0xff } }, 96 };
	AUTO_FREE char *copy = str_dup(text);
	char *rest = copy;
	struct ip_address address;
	bool is_valid = ip_parse(strsep(&rest, "/"), &address);
	uint64_t bits = address.len * (uint64_t)CHAR_BIT;

	if (!is_valid || (rest && count_parse(rest, 0, bits, &bits, NULL) < 0))
		return err_set(err, -EINVAL,
			       "\"%s\" is not an address or a range, such as 10.1.0.0/16 or 2001:db8::/32",
			       text);
	if (ip_range_has(mapped, address))
		return err_set(err, -EINVAL, "%s stands for IPv4, so write it as IPv4", text);
	*out = ip_range_around(address, (unsigned)bits);
	if (!ip_equal(out->first, address))
		return err_set(err, -EINVAL, "%s is not the start of a range; give %s/%u, or %s alone", text,
			       ip_text(out->first).text, out->bits, copy);
	return 0;
}
