/* Reads XML replies with expat, as a series of elements with their path and text. */
#include "objstore/s3/xml.h"

#include <expat.h>
#include <string.h>

#include "base/units.h"
#include "objstore/backend.h"
#include "objstore/s3/text.h"

enum {
	/* Far above what any real reply needs. They bound the memory that a hostile reply can use. */
	XML_PATH_MAX = 256,
	XML_TEXT_MAX = 64 * 1024
};

/* Called as each element ends. Returns false to refuse the document. */
typedef bool element_visitor(void *arg, const char *path, const char *text);

struct xml_walk {
	XML_Parser parser;
	element_visitor *visit;
	void *arg;
	struct buf path, text;
	bool refused;
};

static void refuse(struct xml_walk *walk)
{
	walk->refused = true;
	XML_StopParser(walk->parser, XML_FALSE);
}

static void on_start(void *arg, const char *name, const char **attributes)
{
	struct xml_walk *walk = arg;

	(void)attributes;
	walk->text.len = 0;
	buf_printf(&walk->path, "/%s", name);
	if (walk->path.len > XML_PATH_MAX)
		refuse(walk);
}

static void on_text(void *arg, const char *text, int len)
{
	struct xml_walk *walk = arg;

	buf_put(&walk->text, text, (size_t)len);
	if (walk->text.len > XML_TEXT_MAX)
		refuse(walk);
}

static void on_end(void *arg, const char *name)
{
	struct xml_walk *walk = arg;

	if (walk->refused)
		return;
	*buf_reserve(&walk->text, 1) = '\0';
	if (!walk->visit(walk->arg, (const char *)walk->path.data, (const char *)walk->text.data))
		refuse(walk);
	walk->text.len = 0;
	walk->path.len -= strlen(name) + 1;
	walk->path.data[walk->path.len] = '\0';
}

/* Refuses a document type. No real reply has one, and without one there are no entities to expand. */
static void on_doctype(void *arg, const char *name, const char *system_id, const char *public_id, int subset)
{
	(void)name, (void)system_id, (void)public_id, (void)subset;
	refuse(arg);
}

static bool xml_walk(const struct buf *body, element_visitor *visit, void *arg)
{
	struct xml_walk walk = { .parser = XML_ParserCreate(NULL), .visit = visit, .arg = arg };
	bool whole;

	if (!walk.parser)
		return false;
	XML_SetUserData(walk.parser, &walk);
	XML_SetElementHandler(walk.parser, on_start, on_end);
	XML_SetCharacterDataHandler(walk.parser, on_text);
	XML_SetStartDoctypeDeclHandler(walk.parser, on_doctype);
	whole = XML_Parse(walk.parser, (const char *)body->data, (int)body->len, XML_TRUE) == XML_STATUS_OK;
	XML_ParserFree(walk.parser);
	buf_free(&walk.path);
	buf_free(&walk.text);
	return whole && !walk.refused;
}

/* Returns the rest of the path below parent, or "" if the path is not below it. */
static const char *below(const char *path, const char *parent)
{
	return str_starts(path, parent) ? path + strlen(parent) : "";
}

static bool visit_fault(void *arg, const char *path, const char *text)
{
	struct s3_fault *fault = arg;
	const char *name = below(path, str_starts(path, "/Error/") ? "/Error/" : "/ErrorResponse/Error/");

	if (strcmp(name, "Code") == 0)
		STR_SET(fault->code, text);
	else if (strcmp(name, "Message") == 0)
		STR_SET(fault->message, text);
	else if (strcmp(name, "Region") == 0)
		STR_SET(fault->region, text);
	return true;
}

void xml_read_fault(const struct buf *body, struct s3_fault *out)
{
	*out = (struct s3_fault){ 0 };
	if (!xml_walk(body, visit_fault, out))
		*out = (struct s3_fault){ 0 };
}

struct page {
	const char *prefix;
	struct store_reply *reply;
	struct store_object object;
	bool has_size, has_time;
	bool is_last, is_truncated;
};

static bool finish_object(struct page *page)
{
	if (!page->object.key || !page->has_size || !page->has_time)
		return false;
	if (store_key_is_valid(page->object.key))
		vec_push(&page->reply->objects, page->object);
	else
		free(page->object.key);
	page->object = (struct store_object){ 0 };
	page->has_size = page->has_time = false;
	return true;
}

static bool visit_page(void *arg, const char *path, const char *text)
{
	struct page *page = arg;
	const char *name = below(path, "/ListBucketResult/");

	if (strcmp(name, "Contents/Key") == 0) {
		if (page->object.key || !str_starts(text, page->prefix))
			return false;
		page->object.key = str_dup(text + strlen(page->prefix));
	} else if (strcmp(name, "Contents/Size") == 0) {
		page->has_size = count_parse(text, 0, UINT64_MAX, &page->object.size_bytes, NULL) == 0;
	} else if (strcmp(name, "Contents/LastModified") == 0) {
		page->has_time = timestamp_parse(text, &page->object.modified_unix_ns);
	} else if (strcmp(name, "Contents/ETag") == 0) {
		AUTO_FREE char *etag = etag_unquote(text);

		page->object.version = *etag ? store_version(etag) : 0;
	} else if (strcmp(name, "Contents") == 0) {
		return finish_object(page);
	} else if (strcmp(name, "IsTruncated") == 0) {
		page->is_last = strcmp(text, "false") == 0;
		page->is_truncated = strcmp(text, "true") == 0;
	} else if (strcmp(name, "NextContinuationToken") == 0 && *text) {
		if (page->reply->token || strlen(text) >= STORE_TOKEN_MAX)
			return false;
		page->reply->token = str_dup(text);
	}
	return true;
}

int xml_read_listing(const struct buf *body, const char *prefix, struct store_reply *reply)
{
	struct page page = { .prefix = prefix, .reply = reply };
	bool whole = xml_walk(body, visit_page, &page);

	free(page.object.key);
	if (!whole || !(page.is_last || (page.is_truncated && reply->token))) {
		store_reply_free(reply);
		return err_set(&reply->err, -EAGAIN, "the reply is not a whole page of an S3 listing");
	}
	if (page.is_last) {
		free(reply->token);
		reply->token = NULL;
	}
	return 0;
}

static bool visit_credentials(void *arg, const char *path, const char *text)
{
	struct credentials *keys = arg;
	const char *name = below(
		path,
		str_starts(path, "/AssumeRoleResponse/")
			? "/AssumeRoleResponse/AssumeRoleResult/Credentials/"
			: "/AssumeRoleWithWebIdentityResponse/AssumeRoleWithWebIdentityResult/Credentials/");

	if (strcmp(name, "AccessKeyId") == 0)
		return STR_SET(keys->key_id, text);
	if (strcmp(name, "SecretAccessKey") == 0)
		return STR_SET(keys->secret, text);
	if (strcmp(name, "SessionToken") == 0)
		return STR_SET(keys->token, text);
	if (strcmp(name, "Expiration") == 0)
		return timestamp_parse(text, &keys->expires_unix_ns);
	return true;
}

int xml_read_credentials(const struct buf *body, struct credentials *out, struct err *err)
{
	if (!xml_walk(body, visit_credentials, out))
		return err_set(err, -EACCES, "the reply is not a valid STS response");
	return credentials_check(out, err);
}
