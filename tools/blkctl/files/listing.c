/* Lines are printed as they come. JSON is held as text, which takes a tenth of the memory of its objects. */
#include "tools/blkctl/files/listing.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "base/mem.h"
#include "base/units.h"
#include "tools/blkctl/files/escape.h"
#include "tools/blkctl/files/replies.h"

#define HELD_BYTES_MAX (512 * MIB)

/* JSON has no way to write invalid UTF-8. Such text is escaped, and KEY_hex has its bytes. */
static void set_name(json_t *object, const char *key, const char *text)
{
	json_t *value = json_string(text);

	if (!value) {
		AUTO_FREE char *escaped = escape_name(text), *hex_key = str_format("%s_hex", key);
		AUTO_FREE char *hex = mem_alloc(2 * strlen(text) + 1);

		hex_encode(hex, text, strlen(text));
		json_object_set_new(object, hex_key, json_string(hex));
		value = json_string(escaped);
	}
	json_object_set_new(object, key, value);
}

/* time_text cannot show a time before 1970, which a file may have. */
static struct short_text modified_text(const struct entry *entry)
{
	struct short_text out;
	struct tm utc;

	strftime(out.text, sizeof(out.text), "%FT%TZ", gmtime_r(&entry->modified.tv_sec, &utc));
	return out;
}

json_t *entry_to_json(const struct entry *entry)
{
	json_t *object = json_object();

	set_name(object, "name", strrchr(entry->path, '/') + 1);
	set_name(object, "path", entry->path);
	json_object_set_new(object, "type", json_string(file_type_of(entry->mode)->name));
	json_object_set_new(object, "mode", json_sprintf("%04o", entry->mode & ALLPERMS));
	json_object_set_new(object, "uid", json_integer(entry->uid));
	json_object_set_new(object, "gid", json_integer(entry->gid));
	json_object_set_new(object, "size_bytes", json_integer((json_int_t)entry->size_bytes));
	json_object_set_new(object, "modified_at", json_string(modified_text(entry).text));
	if (*entry->target)
		set_name(object, "target", entry->target);
	return object;
}

/* Releases item. */
static int hold(struct listing *listing, json_t *item, struct err *err)
{
	AUTO_FREE char *text = json_dumps(item, JSON_ENSURE_ASCII);

	json_decref(item);
	buf_printf(&listing->held, "%s\n    %s", listing->held.len ? "," : "", text);
	if (listing->held.len > HELD_BYTES_MAX)
		return err_set(err, -EFBIG, "the list takes more than %s as JSON; leave out --json",
			       size_text(HELD_BYTES_MAX).text);
	return 0;
}

void listing_finish(const struct listing *listing, const char *name)
{
	if (listing->is_json && listing->held.len)
		printf("{\n  \"%s\": [%s\n  ]\n}\n", name, (const char *)listing->held.data);
	else if (listing->is_json)
		printf("{\n  \"%s\": []\n}\n", name);
}

static struct short_text mode_text(uint32_t mode)
{
	struct short_text out = { "?rwxrwxrwx" };

	out.text[0] = file_type_of(mode)->letter;
	for (unsigned i = 0; i < 9; i++)
		if (!(mode & S_IRUSR >> i))
			out.text[1 + i] = '-';
	/* The setuid, setgid and sticky bits take the places of the three x. */
	for (unsigned i = 0; i < 3; i++)
		if (mode & S_ISUID >> i)
			out.text[3 + 3 * i] = (out.text[3 + 3 * i] == 'x' ? "sst" : "SST")[i];
	return out;
}

static void print_entry(const struct listing *listing, const struct entry *entry)
{
	AUTO_FREE char *name =
		escape_name(listing->shows_paths ? entry->path : strrchr(entry->path, '/') + 1);
	AUTO_FREE char *target = escape_name(entry->target);

	if (listing->is_long)
		printf("%s %5u %5u %11" PRIu64 " %s %s%s%s\n", mode_text(entry->mode).text, entry->uid,
		       entry->gid, entry->size_bytes, modified_text(entry).text, name, *target ? " -> " : "",
		       target);
	else
		puts(name);
}

int listing_take_entry(void *arg, struct reader *in, struct err *err)
{
	struct listing *listing = arg;
	uint8_t type = read_u8(in);
	struct entry entry;

	entry_decode(in, &entry);
	if (type != RESULT_ENTRY || in->bad)
		return replies_refuse(err);
	if (listing->is_json)
		return hold(listing, entry_to_json(&entry), err);
	print_entry(listing, &entry);
	return 0;
}

int listing_take_change(void *arg, struct reader *in, struct err *err)
{
	struct listing *listing = arg;
	uint8_t type = read_u8(in), letter = read_u8(in);
	AUTO_FREE char *escaped = NULL;
	char path[PATH_MAX];
	json_t *item;

	entry_decode_path(in, path);
	if (type != RESULT_CHANGE || in->bad || (letter != 'A' && letter != 'M' && letter != 'D'))
		return replies_refuse(err);
	if (listing->is_json) {
		item = json_pack("{s:s#}", "change", (const char *)&letter, 1);
		set_name(item, "path", path);
		return hold(listing, item, err);
	}
	escaped = escape_name(path);
	printf("%c %s\n", letter, escaped);
	return 0;
}
