/* Checks keys from any source before they go into a header. For any thread. */
#include "objstore/s3/credentials.h"

#include <jansson.h>

#include "base/mem.h"
#include "objstore/s3/text.h"

int credentials_check(const struct credentials *keys, struct err *err)
{
	if (!*keys->key_id || !*keys->secret)
		return err_set(err, -EACCES, "the %s is missing",
			       *keys->key_id ? "secret access key" : "access key id");
	if (!is_header_word(keys->key_id) || !is_header_word(keys->token))
		return err_set(err, -EACCES,
			       "the access key id or session token holds a space or an unusual character");
	return 0;
}

int credentials_set(struct credentials *out, const char *key_id, const char *secret, const char *token,
		    struct err *err)
{
	if (!STR_SET(out->key_id, key_id ? key_id : "") || !STR_SET(out->secret, secret ? secret : "") ||
	    !STR_SET(out->token, token ? token : ""))
		return err_set(err, -EACCES, "a key or the session token is too long");
	out->expires_unix_ns = 0;
	return credentials_check(out, err);
}

static const char *text_of(const json_t *object, const char *name)
{
	return json_string_value(json_object_get(object, name));
}

int credentials_from_json(const struct buf *json, bool from_process, struct credentials *out, struct err *err)
{
	/* The parser's own message would quote the input. */
	json_auto_t *root = json_loadb((const char *)json->data, json->len, 0, NULL);
	const char *expiry = text_of(root, "Expiration");
	int rc;

	if (!json_is_object(root))
		return err_set(err, -EACCES, "the answer is not a JSON object");
	if (from_process && json_integer_value(json_object_get(root, "Version")) != 1)
		return err_set(err, -EACCES, "the answer's \"Version\" is not 1");
	rc = credentials_set(out, text_of(root, "AccessKeyId"), text_of(root, "SecretAccessKey"),
			     text_of(root, from_process ? "SessionToken" : "Token"), err);
	if (rc == 0 && expiry && !timestamp_parse(expiry, &out->expires_unix_ns))
		return err_set(err, -EACCES, "the answer's \"Expiration\" is not an RFC 3339 time");
	return rc;
}
