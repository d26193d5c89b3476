/* Replaces whole phrases from a table. A message that names a new flag or command needs an entry there. */
#include "blkd/api/wording.h"

#include <ctype.h>
#include <string.h>

#include "base/mem.h"
#include "base/wire.h"

/*
 * A * stands for one word, such as a name. The daemon's own options, such as --cache-size, are the same for
 * everyone, and so are not here.
 */
static const struct phrase {
	const char *command_line, *api;
} phrases[] = {
	{ "`attach --force`", "an attach with force=true" },
	{ "`attach --read-only`", "an attach with read_only=true" },
	{ "`blkctl checkpoint *`", "POST /v1/volumes/*/checkpoint" },
	{ "`blkctl create`", "PUT /v1/volumes/{volume}" },
	{ "`blkctl drain`", "POST /v1/drain" },
	{ "`blkctl extents`", "GET /v1/volumes/{ref}/extents" },
	{ "`blkctl fork`", "POST /v1/volumes/{ref}/forks" },
	{ "`blkctl gc --grace *`", "POST /v1/gc with grace_seconds=*" },
	{ "`blkctl gc`", "POST /v1/gc" },
	{ "`blkctl info`", "GET /v1/volumes/{ref}" },
	{ "`blkctl list`", "GET /v1/volumes" },
	{ "`blkctl nodes`", "GET /v1/nodes" },
	{ "`blkctl rejoin`", "POST /v1/rejoin" },
	{ "`blkctl retire *`", "POST /v1/nodes/*/retire" },
	{ "`blkctl retire`", "POST /v1/nodes/{node}/retire" },
	{ "`blkctl rm --recursive *`", "DELETE /v1/volumes/*?recursive=true" },
	{ "`blkctl rm *`", "DELETE /v1/volumes/*" },
	{ "`blkctl status`", "GET /v1/status" },
	{ "`blkctl uncordon`", "POST /v1/uncordon" },
	{ "`blkctl verify *`", "POST /v1/volumes/*/verify" },
	{ "`blkctl verify`", "POST /v1/volumes/{ref}/verify" },
	{ "--force", "force=true" },
	{ "--hot", "hot=true" },
	{ "add --key *", "add key_id=*" },
	{ "--path", "path" },
	{ "--recursive", "recursive=true" },
};

static bool is_in_word(char c)
{
	return isalnum((unsigned char)c) || c == '-' || c == '_';
}

/*
 * If the text starts with the phrase, appends the API's words for it and returns the length of the match.
 * Otherwise returns 0.
 */
static size_t translate(const struct phrase *phrase, const char *text, struct buf *out)
{
	const char *at = text, *word = "";
	size_t word_len = 0;

	for (const char *wanted = phrase->command_line; *wanted; wanted++) {
		if (*wanted == '*') {
			word = at;
			word_len = strcspn(at, " `");
			at += word_len;
		} else if (*at++ != *wanted) {
			return 0;
		}
	}
	if (is_in_word(*at))
		return 0;
	for (const char *c = phrase->api; *c; c++)
		buf_put(out, *c == '*' ? word : c, *c == '*' ? word_len : 1);
	return (size_t)(at - text);
}

char *wording_for_api(const char *message)
{
	struct buf out = { 0 };

	for (const char *at = message; *at;) {
		/* Only whole words count, since a message may quote a name such as "a--force". */
		bool starts_word = at == message || at[-1] == ' ' || at[-1] == '`';
		size_t len = 0;

		for (size_t i = 0; starts_word && !len && i < ARRAY_LEN(phrases); i++)
			len = translate(&phrases[i], at, &out);
		if (!len)
			buf_put(&out, at, len = 1);
		at += len;
	}
	buf_put_u8(&out, '\0');
	return (char *)out.data;
}
