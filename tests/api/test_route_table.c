/* Checks the daemon's tables of routes and error codes against docs/openapi.yaml and docs/api.md. */
#include <string.h>

#include "blkd/api/routes.h"
#include "client/control.h"
#include "tests/api/spec.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"

static void the_routes_are_those_of_openapi_yaml(void)
{
	size_t count = 0;

	for (const struct api_route *route = api_routes; route->path; route++, count++) {
		json_t *operation = spec_find(route->method, route->path);

		if (!operation)
			rig_fail("openapi.yaml lacks %s %s", route->method, route->path);
		assert_int_equal(json_object_get(json_object_get(operation, "query"), "async") != NULL,
				 (route->flags & ROUTE_ASYNC) != 0);
		if (route->flags & ROUTE_READ_TOKEN && strcmp(route->path, "/v1/usage") != 0)
			assert_string_equal(route->method, "GET");
	}
	assert_int_equal(count, json_array_size(spec_operations()));
}

static void every_operation_has_an_id_of_its_own(void)
{
	AUTO_JSON json_t *seen = json_object();
	json_t *operation;
	size_t i;

	json_array_foreach(spec_operations(), i, operation) {
		const char *id = reply_text(json_object_get(operation, "spec"), "operationId");

		if (!*id || json_object_get(seen, id))
			rig_fail("%s %s needs an operationId of its own", reply_text(operation, "method"),
				 reply_text(operation, "path"));
		json_object_set_new(seen, id, json_true());
	}
}

static void every_error_code_is_documented_and_maps_back(void)
{
	const char *manual = temp_read("docs/api.md", NULL);

	for (int number = 1; number <= EHWPOISON; number++) {
		const struct control_error *error = control_error_of_errno(-number);
		AUTO_JSON json_t *reply = json_pack("{s:s, s:s}", "code", error->code, "message", "");

		assert_ptr_equal(control_error_of_code(error->code), error);
		assert_contains(manual, rig_format("`%s`", error->code));
		spec_check_reply(spec_find("GET", "/v1/status"), error->status, "application/json", reply);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(the_routes_are_those_of_openapi_yaml),
		rig_test(every_operation_has_an_id_of_its_own),
		rig_test(every_error_code_is_documented_and_maps_back),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
