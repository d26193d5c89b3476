/* Derives endpoints from the region, the bucket's name and the settings, by the rules of AWS's SDKs. */
#include "objstore/s3/address.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

#define LABEL_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789-"
#define EXPRESS_SUFFIX "--x-s3"

enum addressing {
	ADDRESSING_AUTO,
	ADDRESSING_PATH,
	ADDRESSING_VIRTUAL,
};

struct partition {
	const char *region_prefix, *domain, *dualstack_domain;
};

static const struct partition *partition_of(const char *region)
{
	static const struct partition partitions[] = {
		{ "cn-", "amazonaws.com.cn", "api.amazonwebservices.com.cn" },
		{ "eusc-", "amazonaws.eu", "api.amazonwebservices.eu" },
		{ "us-iso-", "c2s.ic.gov", "api.aws.ic.gov" },
		{ "us-isob-", "sc2s.sgov.gov", "api.aws.scloud" },
		{ "eu-isoe-", "cloud.adc-e.uk", "api.cloud-aws.adc-e.uk" },
		{ "us-isof-", "csp.hci.ic.gov", "api.aws.hci.ic.gov" },
		{ "", "amazonaws.com", "api.aws" },
	};
	const struct partition *partition = partitions;

	while (!str_starts(region, partition->region_prefix))
		partition++;
	return partition;
}

static struct endpoint aws_endpoint(const char *service, const char *region, const char *domain)
{
	struct endpoint endpoint = { .tls = true };

	snprintf(endpoint.host, sizeof(endpoint.host), "%s.%s.%s", service, region, domain);
	STR_SET(endpoint.authority, endpoint.host);
	return endpoint;
}

static struct endpoint aws_s3_endpoint(const struct s3_settings *settings, const char *region)
{
	const char *zone = settings->express_zone;
	AUTO_FREE char *service =
		str_format("s3%s%s%s%s%s", *zone ? "express" : "", settings->fips ? "-fips" : "",
			   *zone ? "-" : "", zone, settings->dualstack ? ".dualstack" : "");

	return aws_endpoint(service, region, partition_of(region)->domain);
}

static struct endpoint aws_sts_endpoint(const struct s3_settings *settings)
{
	const struct partition *partition = partition_of(settings->region);
	bool is_fips_anyway = str_starts(settings->region, "us-gov-") && !settings->dualstack;

	return aws_endpoint(settings->fips && !is_fips_anyway ? "sts-fips" : "sts", settings->region,
			    settings->dualstack ? partition->dualstack_domain : partition->domain);
}

struct endpoint s3_bucket_endpoint(const struct s3_settings *settings, const char *region)
{
	struct endpoint endpoint =
		settings->custom_endpoint ? settings->endpoint : aws_s3_endpoint(settings, region);

	if (settings->bucket_in_host) {
		AUTO_FREE char *host = str_format("%s.%s", settings->bucket, endpoint.host);
		AUTO_FREE char *authority = str_format("%s.%s", settings->bucket, endpoint.authority);

		STR_SET(endpoint.host, host);
		STR_SET(endpoint.authority, authority);
	} else {
		AUTO_FREE char *path = str_format("%s/%s", endpoint.path, settings->bucket);

		STR_SET(endpoint.path, path);
	}
	return endpoint;
}

static int load_region(const struct profile *profile, struct s3_settings *out, struct err *err)
{
	AUTO_FREE char *region = profile->ignores_variables ? NULL : setting_from_env("AWS_REGION");

	if (!region)
		region = profile_setting(profile, PROFILE_REGION);
	if (region && !is_region_name(region))
		return err_set(err, -EINVAL,
			       "\"%.80s\" is not a region; set AWS_REGION to one such as us-east-1", region);
	STR_SET(out->region, region ? region : "us-east-1");
	STR_SET(out->provider.sts_region, out->region);
	return 0;
}

/*
 * Returns 1 if the user set an endpoint for the service, and 0 if not. Variables win over the profile, and
 * within each the service's own setting wins over the general one.
 */
static int load_endpoint(const struct profile *profile, enum profile_key own, struct endpoint *out,
			 struct err *err)
{
	static const struct profile variables_alone;
	const struct profile *places[] = { &variables_alone, profile };
	int rc = profile_flag(profile, PROFILE_IGNORE_ENDPOINTS, err);

	for (size_t i = profile->ignores_variables ? 2 : 0; rc == 0 && i < 2 * ARRAY_LEN(places); i++) {
		enum profile_key key = i % 2 ? PROFILE_ENDPOINT : own;
		AUTO_FREE char *url = profile_setting(places[i / 2], key);

		if (url)
			return endpoint_parse(url, profile_setting_name(key), out, err) < 0 ? -EINVAL : 1;
	}
	return MIN(rc, 0);
}

/* Reads the FIPS or the dualstack flag. Returns 1 if it is on, 0 if it is off, or a negative errno. */
static int load_variant(const struct profile *profile, enum profile_key key, struct s3_settings *out,
			struct err *err)
{
	int rc = profile_flag(profile, key, err);

	if (rc == 1 && out->custom_endpoint)
		s3_settings_warn(
			out, "%s has no effect on the store, whose endpoint is set to %s; unset one of them",
			profile_setting_name(key), out->endpoint.authority);
	return rc;
}

static int load_variants(const struct profile *profile, struct s3_settings *out, struct err *err)
{
	int fips = load_variant(profile, PROFILE_FIPS, out, err);
	int dualstack = fips < 0 ? fips : load_variant(profile, PROFILE_DUALSTACK, out, err);

	out->fips = fips == 1;
	out->dualstack = dualstack == 1;
	if (out->fips && !out->custom_endpoint && str_starts(out->region, "cn-"))
		return err_set(err, -EINVAL, "S3 has no FIPS endpoint in %s; unset %s", out->region,
			       profile_setting_name(PROFILE_FIPS));
	return MIN(dualstack, 0);
}

/* A directory bucket is named BASE--ZONE--x-s3. */
static void find_express_zone(struct s3_settings *settings)
{
	size_t end = strlen(settings->bucket) - MIN(strlen(settings->bucket), strlen(EXPRESS_SUFFIX));
	const char *zone = NULL;

	if (strcmp(settings->bucket + end, EXPRESS_SUFFIX) != 0)
		return;
	for (size_t at = 0; at + 2 < end; at++) {
		if (str_starts(settings->bucket + at, "--"))
			zone = settings->bucket + at + 2;
	}
	if (zone)
		memcpy(settings->express_zone, zone, (size_t)(settings->bucket + end - zone));
}

/* Returns the reason why the bucket's name cannot be part of the host name, or NULL if it can. */
static const char *obstacle_to_virtual_host(const struct s3_settings *settings)
{
	const struct endpoint *endpoint = &settings->endpoint;
	bool is_plain = settings->custom_endpoint && !endpoint->tls;
	struct in_addr address;

	if (settings->bucket[strspn(settings->bucket, LABEL_CHARACTERS ".")])
		return "the bucket's name has capitals or underscores";
	if (strchr(settings->bucket, '.') && !is_plain)
		return "a bucket's name with dots would not match the server's certificate";
	if (*endpoint->host == '[' || inet_pton(AF_INET, endpoint->host, &address) == 1)
		return "the endpoint is an IP address";
	if (strlen(settings->bucket) + 1 + strlen(endpoint->host) >= sizeof(endpoint->host))
		return "the host's name would be too long";
	return NULL;
}

static int load_addressing(const struct profile *profile, struct s3_settings *out, struct err *err)
{
	int style = profile_choice(profile, PROFILE_ADDRESSING,
				   (const char *const[]){ "auto", "path", "virtual", NULL }, err);
	const char *name = profile_setting_name(PROFILE_ADDRESSING);
	const char *obstacle = obstacle_to_virtual_host(out);

	if (style == ADDRESSING_PATH && *out->express_zone && !out->custom_endpoint)
		return err_set(err, -EINVAL, "S3 Express has no path style; unset %s", name);
	if (style == ADDRESSING_VIRTUAL && obstacle)
		s3_settings_warn(out, "%s is virtual, but %s; using path style", name, obstacle);
	out->bucket_in_host =
		!obstacle && (style == ADDRESSING_VIRTUAL ||
			      (style == ADDRESSING_AUTO && (!out->custom_endpoint || *out->express_zone)));
	return MIN(style, 0);
}

/*
 * This is only a warning, since a server may happen to be named like its bucket, and objects that were stored
 * through such an endpoint must stay reachable.
 */
static void warn_of_bucket_in_endpoint(struct s3_settings *settings)
{
	const char *last_part = strrchr(settings->endpoint.path, '/');
	AUTO_FREE char *label = str_format("%s.", settings->bucket);

	if ((last_part && strcmp(last_part + 1, settings->bucket) == 0) ||
	    str_starts(settings->endpoint.host, label))
		s3_settings_warn(
			settings,
			"the endpoint seems to name the bucket \"%s\" itself; if so, listings fail and other "
			"nodes miss what this one stores; take the bucket out of AWS_ENDPOINT_URL, and set "
			"AWS_S3_ADDRESSING_STYLE=virtual if the server wants it in the host's name",
			settings->bucket);
}

static int load_sts(const struct profile *profile, struct s3_settings *out, struct err *err)
{
	AUTO_FREE char *regional = profile_setting(profile, PROFILE_STS_REGIONAL);
	int rc = load_endpoint(profile, PROFILE_STS_ENDPOINT, &out->provider.sts, err);

	if (rc == 0)
		out->provider.sts = aws_sts_endpoint(out);
	if (regional && strcasecmp(regional, "regional") != 0)
		s3_settings_warn(
			out,
			"%s has no effect: blkd always asks the region's own STS, or AWS_ENDPOINT_URL_STS",
			profile_setting_name(PROFILE_STS_REGIONAL));
	return MIN(rc, 0);
}

int address_load(const struct profile *profile, struct s3_settings *settings, struct err *err)
{
	int rc = load_region(profile, settings, err);

	if (rc == 0)
		rc = load_endpoint(profile, PROFILE_S3_ENDPOINT, &settings->endpoint, err);
	if (rc < 0)
		return rc;
	settings->custom_endpoint = rc == 1;
	find_express_zone(settings);
	warn_of_bucket_in_endpoint(settings);
	rc = load_variants(profile, settings, err);
	if (rc == 0)
		rc = load_addressing(profile, settings, err);
	return rc < 0 ? rc : load_sts(profile, settings, err);
}
