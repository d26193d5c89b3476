/* Besides parsing the findings, this checks that blkd(8) lists the name of each. */
#include "tests/daemon/findings.h"

#include <string.h>

#include "tests/rig/rig.h"
#include "tests/rig/temp.h"

struct process *findings_start(struct node *node)
{
	struct node checker = *node;
	struct process *process;

	checker.spec.options = list_join(node->spec.options, LIST("--check", "--json"));
	node_spawn(&checker);
	process = checker.process;
	process->graceful = false;
	return process;
}

static void expect_well_formed(json_t *finding)
{
	static const char *manual;
	const char *status = json_text_at(finding, "status");

	if (!manual)
		manual = temp_read("docs/man/blkd.8.scd", NULL);
	assert_contains(manual, rig_format("*%s*", json_text_at(finding, "name")));
	assert_contains("ok warning failure", status);
	assert_true(*json_text_at(finding, "message"));
	if (strcmp(status, "ok") == 0) {
		assert_true(json_is_null(json_at(finding, "remedy")));
		assert_null(strstr(json_text_at(finding, "message"), "not tested"));
	} else {
		assert_true(*json_text_at(finding, "remedy"));
	}
}

json_t *findings_parse(const char *text, int status)
{
	static json_t *kept;
	json_t *report = json_loads(text, 0, NULL), *finding;
	int64_t failures = 0, warnings = 0;
	size_t i;

	if (!report)
		rig_fail("blkd --check exited with %d, and printed no JSON:\n%s", status, text);
	if (!kept)
		kept = json_array();
	json_array_append_new(kept, report);
	json_array_foreach(json_at(report, "findings"), i, finding) {
		expect_well_formed(finding);
		failures += strcmp(json_text_at(finding, "status"), "failure") == 0;
		warnings += strcmp(json_text_at(finding, "status"), "warning") == 0;
	}
	assert_int_equal(json_integer_at(report, "failures"), failures);
	assert_int_equal(json_integer_at(report, "warnings"), warnings);
	assert_int_equal(json_is_true(json_at(report, "ok")), failures == 0);
	assert_int_equal(status, failures > 0);
	return report;
}

json_t *findings_finish(struct process *process)
{
	int status = process_wait(process);

	return findings_parse(process_log(process), status);
}

json_t *findings_of(struct node *node)
{
	return findings_finish(findings_start(node));
}

json_t *finding_named(json_t *report, const char *name)
{
	json_t *finding;
	size_t i;

	json_array_foreach(json_at(report, "findings"), i, finding) {
		if (strcmp(json_text_at(finding, "name"), name) == 0)
			return finding;
	}
	return NULL;
}

void expect_finding(json_t *report, const char *name, const char *status, const char *part)
{
	json_t *finding = finding_named(report, name);
	const char *remedy = json_string_value(json_object_get(finding, "remedy"));

	if (!finding || strcmp(json_text_at(finding, "status"), status) != 0 ||
	    !strstr(rig_format("%s; %s", json_text_at(finding, "message"), remedy ? remedy : ""), part))
		rig_fail("%s should be \"%s\" with \"%s\", but is %s", name, status, part,
			 finding ? (char *)rig_keep(json_dumps(finding, 0)) : "missing");
}

void expect_both_work(struct node *node, const char *name, const char *status, const char *part)
{
	json_t *report = findings_of(node);

	expect_finding(report, name, status, part);
	assert_int_equal(json_integer_at(report, "failures"), 0);
	node_start(node);
}

json_t *expect_both_fail(struct node *node, const char *name, const char *part)
{
	json_t *report = findings_of(node);

	expect_finding(report, name, "failure", part);
	assert_int_not_equal(node_run(node).status, 0);
	return report;
}

const char *tree_listing(const char *folder)
{
	return RUN_OK("sh", "-c",
		      "find \"$0\" -type d -printf '%p/ %U %m\\n' -o -printf '%p %y %U %m %s %C@\\n' | sort",
		      folder);
}
