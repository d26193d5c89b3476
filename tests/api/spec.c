/* Loads docs/openapi.yaml as JSON, and validates replies against the subset of JSON Schema that it uses. */
#include "tests/api/spec.h"

#include <ctype.h>
#include <string.h>
#include <yaml.h>

#include "client/client.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"

static const char *document_path = "docs/openapi.yaml";
static json_t *root, *operations;

void spec_use(const char *path)
{
	document_path = path;
}

/* Every scalar becomes a string. */
static json_t *from_yaml(yaml_document_t *document, int index)
{
	const yaml_node_t *node = yaml_document_get_node(document, index);
	json_t *out;

	if (node->type == YAML_SCALAR_NODE)
		return json_string((const char *)node->data.scalar.value);
	if (node->type == YAML_SEQUENCE_NODE) {
		out = json_array();
		for (const int *item = node->data.sequence.items.start; item < node->data.sequence.items.top;
		     item++)
			json_array_append_new(out, from_yaml(document, *item));
		return out;
	}
	out = json_object();
	for (const yaml_node_pair_t *pair = node->data.mapping.pairs.start;
	     pair < node->data.mapping.pairs.top; pair++)
		json_object_set_new(
			out, (const char *)yaml_document_get_node(document, pair->key)->data.scalar.value,
			from_yaml(document, pair->value));
	return out;
}

static void load(void)
{
	size_t len;
	const char *text = temp_read(document_path, &len);
	yaml_document_t document;
	yaml_parser_t parser;

	yaml_parser_initialize(&parser);
	yaml_parser_set_input_string(&parser, (const unsigned char *)text, len);
	if (!yaml_parser_load(&parser, &document))
		rig_fail("openapi.yaml, line %zu: %s", parser.problem_mark.line + 1, parser.problem);
	root = from_yaml(&document, 1);
	yaml_document_delete(&document);
	yaml_parser_delete(&parser);
}

static json_t *follow(json_t *value)
{
	const char *ref = reply_text(value, "$ref");

	if (!*ref)
		return value;
	value = root;
	for (char *rest = rig_format("%s", ref + strlen("#/")); rest;)
		value = json_object_get(value, strsep(&rest, "/"));
	if (!value)
		rig_fail("openapi.yaml has no %s", ref);
	return value;
}

static json_t *schema_of(json_t *holder, const char *content_type)
{
	return follow(
		json_object_get(json_object_get(json_object_get(holder, "content"), content_type), "schema"));
}

static void collect_query(json_t *names, json_t *holder)
{
	json_t *parameter;
	size_t i;

	json_array_foreach(json_object_get(holder, "parameters"), i, parameter)
		if (strcmp(reply_text(follow(parameter), "in"), "query") == 0)
			json_object_set_new(names, reply_text(follow(parameter), "name"), json_true());
}

static void collect_body(json_t *names, json_t *schema)
{
	json_t *part;
	size_t i;

	json_object_update(names, json_object_get(schema, "properties"));
	json_array_foreach(json_object_get(schema, "allOf"), i, part)
		collect_body(names, follow(part));
}

static void collect_texts(json_t *texts, json_t *schema, const char *name)
{
	const char *member, *dot = *name ? "." : "";
	json_t *each;
	size_t i;

	schema = follow(schema);
	if (strcmp(reply_text(schema, "type"), "string") == 0 && !json_object_get(schema, "enum"))
		json_object_set_new(texts, name, json_true());
	json_array_foreach(json_object_get(schema, "allOf"), i, each)
		collect_texts(texts, each, name);
	json_array_foreach(json_object_get(schema, "oneOf"), i, each)
		collect_texts(texts, each, name);
	json_object_foreach(json_object_get(schema, "properties"), member, each)
		collect_texts(texts, each, rig_format("%s%s%s", name, dot, member));
	if (json_object_get(schema, "items"))
		collect_texts(texts, json_object_get(schema, "items"), rig_format("%s[]", name));
	if (json_is_object(json_object_get(schema, "additionalProperties")))
		collect_texts(texts, json_object_get(schema, "additionalProperties"),
			      rig_format("%s%s*", name, dot));
}

static void collect_parameter_texts(json_t *texts, json_t *holder)
{
	json_t *parameter;
	size_t i;

	json_array_foreach(json_object_get(holder, "parameters"), i, parameter) {
		const char *name = reply_text(follow(parameter), "name");
		bool is_in_path = strcmp(reply_text(follow(parameter), "in"), "path") == 0;

		collect_texts(texts, json_object_get(follow(parameter), "schema"),
			      is_in_path ? rig_format("{%s}", name) : name);
	}
}

static void add_operation(const char *path, json_t *item, const char *method, json_t *spec)
{
	json_t *query = json_object(), *body = json_object(), *texts = json_object();
	char *capitals = rig_format("%s", method);

	for (char *c = capitals; *c; c++)
		*c = (char)toupper(*c);
	collect_query(query, item);
	collect_query(query, spec);
	collect_body(body, schema_of(json_object_get(spec, "requestBody"), "application/json"));
	collect_parameter_texts(texts, item);
	collect_parameter_texts(texts, spec);
	collect_texts(texts, schema_of(json_object_get(spec, "requestBody"), "application/json"), "");
	json_array_append_new(operations,
			      json_pack("{s:s, s:s, s:O, s:o, s:o, s:o}", "method", capitals, "path", path,
					"spec", spec, "query", query, "body", body, "texts", texts));
}

json_t *spec_operations(void)
{
	const char *path, *method;
	json_t *item, *spec;

	if (operations)
		return operations;
	load();
	operations = json_array();
	json_object_foreach(json_object_get(root, "paths"), path, item)
		json_object_foreach(item, method, spec)
			if (strcmp(method, "parameters") != 0)
				add_operation(path, item, method, spec);
	return operations;
}

static bool path_fits(const char *pattern, const char *path)
{
	while (*pattern) {
		if (*pattern == '{') {
			pattern += strcspn(pattern, "/");
			path += strcspn(path, "/?");
		} else if (*pattern++ != *path++) {
			return false;
		}
	}
	return !*path || *path == '?';
}

json_t *spec_find(const char *method, const char *path)
{
	json_t *operation;
	size_t i;

	json_array_foreach(spec_operations(), i, operation)
		if (strcmp(reply_text(operation, "method"), method) == 0 &&
		    path_fits(reply_text(operation, "path"), path))
			return operation;
	return NULL;
}

static bool has_type(const json_t *value, const char *type)
{
	static const char *const names[] = {
		[JSON_OBJECT] = "object",   [JSON_ARRAY] = "array", [JSON_STRING] = "string",
		[JSON_INTEGER] = "integer", [JSON_REAL] = "number", [JSON_TRUE] = "boolean",
		[JSON_FALSE] = "boolean",   [JSON_NULL] = "null"
	};

	return strcmp(names[json_typeof(value)], type) == 0 ||
	       (json_is_integer(value) && strcmp(type, "number") == 0);
}

static void check_value(json_t *schema, json_t *value, const char *where);

static void check_members(json_t *schema, json_t *object, const char *where)
{
	json_t *others = json_object_get(schema, "additionalProperties"), *member;
	const char *name;
	size_t i;

	json_array_foreach(json_object_get(schema, "required"), i, member)
		if (!json_object_get(object, json_string_value(member)))
			rig_fail("%s lacks %s", where, json_string_value(member));
	json_object_foreach(object, name, member) {
		json_t *listed = json_object_get(json_object_get(schema, "properties"), name);

		if (!listed && !others)
			rig_fail("%s has %s, which openapi.yaml does not list", where, name);
		if (listed || json_is_object(others))
			check_value(listed ? listed : others, member, name);
	}
}

/* Tells the alternatives apart by their first required member. */
static json_t *choose_alternative(json_t *alternatives, json_t *value, const char *where)
{
	json_t *each;
	size_t i;

	json_array_foreach(alternatives, i, each)
		if (json_object_get(value, json_string_value(json_array_get(
						   json_object_get(follow(each), "required"), 0))))
			return follow(each);
	rig_fail("%s is none of the alternatives in openapi.yaml", where);
}

static void check_value(json_t *schema, json_t *value, const char *where)
{
	json_t *each;
	bool is_listed = false;
	size_t i;

	schema = follow(schema);
	if (json_object_get(schema, "oneOf"))
		schema = choose_alternative(json_object_get(schema, "oneOf"), value, where);
	if (json_is_null(value) && strcmp(reply_text(schema, "nullable"), "true") == 0)
		return;
	json_array_foreach(json_object_get(schema, "allOf"), i, each)
		check_value(each, value, where);
	if (json_object_get(schema, "allOf"))
		return;
	if (!has_type(value, reply_text(schema, "type")))
		rig_fail("%s is not of type %s", where, reply_text(schema, "type"));
	json_array_foreach(json_object_get(schema, "enum"), i, each)
		is_listed |= json_equal(each, value);
	if (json_object_get(schema, "enum") && !is_listed)
		rig_fail("%s is \"%s\", which openapi.yaml does not list", where, json_string_value(value));
	json_array_foreach(value, i, each)
		check_value(json_object_get(schema, "items"), each, where);
	if (json_is_object(value))
		check_members(schema, value, where);
}

void spec_check_reply(json_t *operation, long status, const char *content_type, json_t *reply)
{
	json_t *responses = json_object_get(json_object_get(operation, "spec"), "responses");
	json_t *response = json_object_get(responses, status < 400 ? rig_format("%ld", status) : "default");
	const char *where = rig_format("the reply %ld of %s %s", status, reply_text(operation, "method"),
				       reply_text(operation, "path"));
	const char *type = rig_format("%.*s", (int)strcspn(content_type, ";"), content_type);
	json_t *schema = schema_of(follow(response), type);

	if (status == 304 && response)
		return;
	if (!schema && !(status == 204 && response))
		rig_fail("%s, as %s, is not in openapi.yaml", where, type);
	if (strcmp(type, "application/json") == 0)
		check_value(schema, reply ? reply : json_null(), where);
	for (size_t i = 0; strcmp(type, "application/x-ndjson") == 0 && i < json_array_size(reply); i++)
		check_value(schema, json_array_get(reply, i), where);
	if (status < 400)
		json_object_set_new(operation, "succeeded", json_true());
}
