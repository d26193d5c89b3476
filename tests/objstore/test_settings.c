/* Tests how AWS's settings are interpreted. It only loads them: no store is opened, and no name looked up. */
#include <string.h>

#include "objstore/s3/address.h"
#include "tests/objstore/client.h"
#include "tests/rig/process.h"
#include "tests/rig/temp.h"

#define FIPS "AWS_USE_FIPS_ENDPOINT=True"
#define DUALSTACK "AWS_USE_DUALSTACK_ENDPOINT=true"
#define VIRTUAL "AWS_S3_ADDRESSING_STYLE=virtual"
#define OTHER_SERVICE "[default]\nec2 =\n  endpoint_url = https://no.test\n"
#define SERVICES                                                                                      \
	"[default]\nendpoint_url = https://all.test\nservices = mine\n[services other]\ns3 =\n"       \
	"  endpoint_url = https://no.test\n[services mine]\ns3 =\n  endpoint_url = https://s3.test\n" \
	"dynamodb =\n  endpoint_url = https://no.test\n"

struct outcome {
	const char *bucket, *sts, *complaints;
	int result;
};

static struct outcome load(const char *url, const char *config, const char *const *env)
{
	const char *path = temp_path("config");
	struct s3_settings settings = { 0 };
	struct outcome outcome = { .complaints = "" };
	struct endpoint endpoint;
	struct err err;

	temp_write(path, config, strlen(config));
	client_set_environment(
		list_join(LIST("AWS_ACCESS_KEY_ID=id", "AWS_SECRET_ACCESS_KEY=secret", "AWS_ENDPOINT_URL",
			       "AWS_ENDPOINT_URL_STS", rig_format("AWS_CONFIG_FILE=%s", path)),
			  env));
	outcome.result = s3_settings_load(&(struct store_config){ .url = url }, &settings, &err);
	endpoint = s3_bucket_endpoint(&settings, settings.region);
	outcome.bucket = rig_keep(endpoint_url(&endpoint, rig_format("/%s", settings.prefix)));
	outcome.sts = rig_keep(endpoint_url(&settings.provider.sts, ""));
	for (size_t i = 0; i < settings.warnings.len; i++)
		outcome.complaints = rig_format("%s%s\n", outcome.complaints, settings.warnings.items[i]);
	if (outcome.result < 0)
		outcome.complaints = rig_format("%s", err.text);
	s3_settings_free(&settings);
	return outcome;
}

static void expect_hosts(struct outcome outcome, const char *bucket, const char *sts)
{
	assert_string_equal(outcome.complaints, "");
	assert_string_equal(outcome.bucket, bucket);
	if (sts)
		assert_string_equal(outcome.sts, sts);
}

/* The names are those that botocore's rules give. */
static void aws_hosts_follow_the_region_and_its_variants(void)
{
	const struct {
		const char *region, *const *env, *s3, *sts;
	} cases[] = {
		{ "eu-west-1", NULL, "s3.eu-west-1.amazonaws.com", "sts.eu-west-1.amazonaws.com" },
		{ "us-east-2", LIST(FIPS), "s3-fips.us-east-2.amazonaws.com",
		  "sts-fips.us-east-2.amazonaws.com" },
		{ "eu-west-1", LIST(DUALSTACK), "s3.dualstack.eu-west-1.amazonaws.com",
		  "sts.eu-west-1.api.aws" },
		{ "us-gov-west-1", LIST(FIPS), "s3-fips.us-gov-west-1.amazonaws.com",
		  "sts.us-gov-west-1.amazonaws.com" },
		{ "us-gov-west-1", LIST(FIPS, DUALSTACK), "s3-fips.dualstack.us-gov-west-1.amazonaws.com",
		  "sts-fips.us-gov-west-1.api.aws" },
		{ "cn-north-1", LIST(DUALSTACK), "s3.dualstack.cn-north-1.amazonaws.com.cn",
		  "sts.cn-north-1.api.amazonwebservices.com.cn" },
		{ "eusc-de-east-1", NULL, "s3.eusc-de-east-1.amazonaws.eu",
		  "sts.eusc-de-east-1.amazonaws.eu" },
		{ "us-iso-east-1", NULL, "s3.us-iso-east-1.c2s.ic.gov", "sts.us-iso-east-1.c2s.ic.gov" },
	};

	for (size_t i = 0; i < ARRAY_LEN(cases); i++)
		expect_hosts(load("s3://disks/a//", "",
				  list_join(LIST(rig_format("AWS_DEFAULT_REGION=%s", cases[i].region)),
					    cases[i].env)),
			     rig_format("https://disks.%s/a/", cases[i].s3),
			     rig_format("https://%s", cases[i].sts));
	expect_hosts(load("s3://disks",
			  "[default]\nuse_fips_endpoint = true\ns3 =\n use_dualstack_endpoint = true", NULL),
		     "https://disks.s3-fips.dualstack.us-east-1.amazonaws.com/", NULL);
	expect_hosts(load("s3://disks", "[default]\nuse_fips_endpoint = true",
			  LIST("AWS_USE_FIPS_ENDPOINT=false", "AWS_USE_DUALSTACK_ENDPOINT=0")),
		     "https://disks.s3.us-east-1.amazonaws.com/", NULL);
	expect_hosts(load("s3://d--usw2-lax1-az1--x-s3", "[default]\nregion = us-west-2", NULL),
		     "https://d--usw2-lax1-az1--x-s3.s3express-usw2-lax1-az1.us-west-2.amazonaws.com/", NULL);
	expect_hosts(
		load("s3://d--e--use1-az4--x-s3", "", LIST(FIPS, DUALSTACK)),
		"https://d--e--use1-az4--x-s3.s3express-fips-use1-az4.dualstack.us-east-1.amazonaws.com/",
		NULL);
}

static void the_addressing_style_says_where_the_buckets_name_goes(void)
{
	const char *endpoint = "AWS_ENDPOINT_URL=https://store.test:9000";

	expect_hosts(load("s3://my.disks", "", NULL), "https://s3.us-east-1.amazonaws.com/my.disks/", NULL);
	expect_hosts(load("s3://disks", "", LIST("AWS_S3_ADDRESSING_STYLE=Path")),
		     "https://s3.us-east-1.amazonaws.com/disks/", NULL);
	expect_hosts(load("S3://disks/", "", LIST("AWS_ENDPOINT_URL= HTTP://127.0.0.1:80/s3/\r")),
		     "http://127.0.0.1/s3/disks/", NULL);
	expect_hosts(load("s3://disks", "", LIST(endpoint)), "https://store.test:9000/disks/", NULL);
	expect_hosts(load("s3://disks", "", LIST(endpoint, VIRTUAL)), "https://disks.store.test:9000/", NULL);
	expect_hosts(load("s3://my.disks", "", LIST("AWS_ENDPOINT_URL=http://store.test", VIRTUAL)),
		     "http://my.disks.store.test/", NULL);
	expect_hosts(load("s3://disks", "[default]\r\ns3 = # mine\r\n\taddressing_style = virtual\r\n",
			  LIST(endpoint)),
		     "https://disks.store.test:9000/", NULL);
	expect_hosts(load("s3://disks", "[default]\ns3 =\naddressing_style = virtual", LIST(endpoint)),
		     "https://disks.store.test:9000/", NULL);
}

static void endpoints_come_from_variables_then_services_then_the_profile(void)
{
	expect_hosts(load("s3://disks", SERVICES, NULL), "https://s3.test/disks/", "https://all.test");
	expect_hosts(load("s3://disks", SERVICES "sts =\n  endpoint_url = https://sts.test", NULL),
		     "https://s3.test/disks/", "https://sts.test");
	expect_hosts(load("s3://disks", SERVICES, LIST("AWS_ENDPOINT_URL=https://env.test")),
		     "https://env.test/disks/", "https://env.test");
	expect_hosts(load("s3://disks", SERVICES,
			  LIST("AWS_ENDPOINT_URL=https://env.test", "AWS_ENDPOINT_URL_S3=https://own.test")),
		     "https://own.test/disks/", "https://env.test");
	expect_hosts(load("s3://disks", SERVICES, LIST("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS=true")),
		     "https://disks.s3.us-east-1.amazonaws.com/", "https://sts.us-east-1.amazonaws.com");
	assert_string_equal(load("s3://disks", OTHER_SERVICE "region = eu-west-1", NULL).bucket,
			    "https://disks.s3.eu-west-1.amazonaws.com/");
	expect_hosts(load("s3://disks",
			  "[default]\nservices = x\n[services x]\ndynamodb =\n region = eu-west-1", NULL),
		     "https://disks.s3.us-east-1.amazonaws.com/", NULL);
	/* The first release took these for the profile's endpoint. */
	for (const char *const *line = LIST("s3 =", "s3api =", "cli_pager ="); *line; line++)
		expect_hosts(load("s3://disks",
				  rig_format("[default]\n%s\n  endpoint_url = https://s.test", *line), NULL),
			     "https://s.test/disks/", "https://s.test");
	expect_hosts(load("s3://disks", "[profile p]\nendpoint_url = https://p.test",
			  LIST("AWS_DEFAULT_PROFILE=p")),
		     "https://p.test/disks/", NULL);
}

static void a_setting_without_effect_is_refused_or_warned_of(void)
{
	const struct {
		const char *url, *config, *const *env, *complaint;
		int result;
	} cases[] = {
		{ "s3://disks", "", LIST("AWS_S3_FORCE_PATH_STYLE=true"),
		  "no effect: AWS_S3_FORCE_PATH_STYLE" },
		{ "s3://disks", "[default]\ns3 =\n use_accelerate_endpoint = true\nregoin = x", NULL,
		  "no effect: use_accelerate_endpoint, regoin" },
		{ "s3://disks", "[default]\nhunter2/Rest==", NULL, "an odd name" },
		{ "s3://disks", "", LIST("AWS_STS_REGIONAL_ENDPOINTS=legacy"),
		  "AWS_STS_REGIONAL_ENDPOINTS has no effect" },
		{ "s3://disks", "", LIST(FIPS, "AWS_ENDPOINT_URL=https://s.test"),
		  "AWS_USE_FIPS_ENDPOINT has no effect" },
		{ "s3://disks", "", LIST(VIRTUAL, "AWS_ENDPOINT_URL=http://127.0.0.1"),
		  "an IP address; using path style" },
		{ "s3://my.disks", "", LIST(VIRTUAL), "certificate; using path style" },
		{ "s3://disks", "", LIST("AWS_ENDPOINT_URL=https://s.test/disks/"), "take the bucket out" },
		{ "s3://disks", "", LIST("AWS_ENDPOINT_URL=https://disks.s.test"), "take the bucket out" },
		{ "s3://disks", "", LIST("AWS_ROLE_ARN=arn:a"),
		  "arn:a, which AWS_ROLE_ARN names, is not assumed" },
		{ "s3://disks", "[default]\nrole_arn = arn:b\nsource_profile = x", NULL,
		  "arn:b, which the profile names" },
		{ "s3://disks", "[default]\nsource_profile = x", NULL, "has no role_arn" },
		{ "s3://disks", "", LIST("AWS_PROFILE=absent"), "no such profile" },
		{ "s3://disks", "", LIST("AWS_DEFAULT_PROFILE=absent"), "AWS_DEFAULT_PROFILE" },
		{ "s3://disks", "[default]\nservices = absent", NULL, "no effect: services" },
		{ "s3://disks", OTHER_SERVICE, NULL, "no effect: ec2.endpoint_url" },
		{ "s3://disks", "[default]\naws_session_token hunter2==", NULL, "an odd name" },
		{ "s3://disks", "[default]\nhunter2_Rest==", NULL, "an odd name" },
		{ "s3://disks", "[default]\nrole_arn = arn:c\ncredential_source = Environment", NULL,
		  "arn:c, which the profile names, is not assumed" },
		{ "s3://disks", "", LIST(FIPS, "AWS_REGION=cn-north-1"), "no FIPS endpoint", -EINVAL },
		{ "s3://d--use1-az4--x-s3", "", LIST("AWS_S3_ADDRESSING_STYLE=path"), "no path style",
		  -EINVAL },
	};

	for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
		struct outcome outcome = load(cases[i].url, cases[i].config, cases[i].env);

		assert_contains(outcome.complaints, cases[i].complaint);
		assert_int_equal(outcome.result, cases[i].result);
		assert_null(strstr(outcome.complaints, "hunter2"));
	}
	assert_string_equal(load("s3://disks",
				 "[default]\noutput = json\ncli_pager =\n[profile other]\nodd = 1",
				 LIST("AWS_PAGER=less", "AWS_STS_REGIONAL_ENDPOINTS=regional",
				      "AWS_ODD=", "AWS_ENDPOINT_URL_SQS=https://no.test"))
				    .complaints,
			    "");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(aws_hosts_follow_the_region_and_its_variants),
		rig_test(the_addressing_style_says_where_the_buckets_name_goes),
		rig_test(endpoints_come_from_variables_then_services_then_the_profile),
		rig_test(a_setting_without_effect_is_refused_or_warned_of),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
