/* A config is a list of tagged strings, so a reader can pass over the tags of a later release. */
#include "client/image_config.h"

#include <string.h>

#define LOCATOR_MAGIC "BKJ1"
#define CONFIG_MAGIC "BKI1"
enum {
	MAGIC_BYTES = 4,
	TAG_ENV = 'e',
	TAG_COMMAND = 'c',
	TAG_WORKING_DIR = 'w',
	TAG_USER = 'u',
};

void image_config_free(struct image_config *config)
{
	for (size_t i = 0; i < config->env.len; i++)
		free(config->env.items[i]);
	for (size_t i = 0; i < config->command.len; i++)
		free(config->command.items[i]);
	free(config->env.items);
	free(config->command.items);
	free(config->working_dir);
	free(config->user);
	*config = (struct image_config){ 0 };
}

static void put_tagged(struct buf *out, uint8_t tag, const char *text)
{
	if (!text)
		return;
	buf_put_u8(out, tag);
	buf_put_str(out, text);
}

void image_config_encode(struct buf *out, const struct image_config *config)
{
	buf_put(out, CONFIG_MAGIC, MAGIC_BYTES);
	for (size_t i = 0; i < config->env.len; i++)
		put_tagged(out, TAG_ENV, config->env.items[i]);
	for (size_t i = 0; i < config->command.len; i++)
		put_tagged(out, TAG_COMMAND, config->command.items[i]);
	put_tagged(out, TAG_WORKING_DIR, config->working_dir);
	put_tagged(out, TAG_USER, config->user);
}

void image_locator_encode(struct buf *out, uint64_t offset_bytes, uint32_t len)
{
	buf_put(out, LOCATOR_MAGIC, MAGIC_BYTES);
	buf_put_u32(out, len);
	buf_put_u64(out, offset_bytes);
}

static bool has_magic(struct reader *in, const char *magic)
{
	const uint8_t *found = read_span(in, MAGIC_BYTES);

	return found && memcmp(found, magic, MAGIC_BYTES) == 0;
}

static bool decode(struct reader in, struct image_config *out)
{
	AUTO_FREE char *text = mem_alloc(IMAGE_CONFIG_BYTES_MAX);

	in.bad = !has_magic(&in, CONFIG_MAGIC);
	while (in.left && !in.bad) {
		uint8_t tag = read_u8(&in);

		read_str(&in, text, IMAGE_CONFIG_BYTES_MAX);
		if (in.bad)
			break;
		if (tag == TAG_ENV)
			vec_push(&out->env, str_dup(text));
		else if (tag == TAG_COMMAND)
			vec_push(&out->command, str_dup(text));
		else if (tag == TAG_WORKING_DIR && !out->working_dir)
			out->working_dir = str_dup(text);
		else if (tag == TAG_USER && !out->user)
			out->user = str_dup(text);
	}
	return !in.bad;
}

bool image_config_load(bool (*read_at)(void *arg, uint64_t offset_bytes, void *out, size_t len), void *arg,
		       struct image_config *out)
{
	uint8_t locator[IMAGE_LOCATOR_BYTES];
	struct reader in = reader_of(locator, sizeof(locator));
	AUTO_FREE uint8_t *encoded = NULL;
	uint32_t len;

	*out = (struct image_config){ 0 };
	if (!read_at(arg, IMAGE_LOCATOR_OFFSET, locator, sizeof(locator)) || !has_magic(&in, LOCATOR_MAGIC))
		return false;
	len = read_u32(&in);
	if (len < MAGIC_BYTES || len > IMAGE_CONFIG_BYTES_MAX)
		return false;
	encoded = mem_alloc(len);
	if (read_at(arg, read_u64(&in), encoded, len) && decode(reader_of(encoded, len), out))
		return true;
	image_config_free(out);
	return false;
}
