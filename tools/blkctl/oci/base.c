/*
 * The label has a prefix of each layer's diff_id. It is only a hint: the daemon compares the blocks that it
 * shares, so a wrong label costs time and nothing else.
 */
#include "tools/blkctl/oci/base.h"

#include <string.h>

#include "tools/blkctl/run.h"

#define LABEL "image.layers"
/* The daemon shares only runs of blocks, so a smaller layer is no reason to read a base. */
#define LAYER_BYTES_MIN (64 * KIB)
enum {
	ID_DIGITS = 8,
	LABEL_LAYERS_MAX = 16,
	LABELS_BYTES_MAX = 767, /* the daemon's limit, for all KEY=VALUE lines */
};

struct candidate {
	const json_t *item;
	uint64_t common_bytes;
};

/* The label lists the lowest layer, which is the likeliest to be in other images, and the largest others. */
static bool is_listed(const struct image *image, size_t index)
{
	const struct image_layer *layers = image->layers.items;
	size_t ahead = 0;

	for (size_t i = 0; index > 0 && i < image->layers.len; i++)
		ahead += i == 0 || layers[i].tar_bytes > layers[index].tar_bytes ||
			 (layers[i].tar_bytes == layers[index].tar_bytes && i < index);
	return ahead < LABEL_LAYERS_MAX && layers[index].tar_bytes >= LAYER_BYTES_MIN;
}

void base_add_label(struct cli *cli, const struct image *image)
{
	json_t *labels = json_object_get(cli->options, "labels"), *value;
	AUTO_BUF struct buf ids = { 0 };
	size_t len = strlen(LABEL "=\n");
	const char *key;

	for (size_t i = 0; i < image->layers.len; i++)
		if (is_listed(image, i))
			buf_printf(&ids, "%s%.*s", ids.len ? "+" : "", ID_DIGITS,
				   digest_hex(&image->layers.items[i].diff_id));
	json_object_foreach(labels, key, value)
		len += strlen(key) + json_string_length(value) + strlen("=\n");
	if (!ids.len || len + ids.len > LABELS_BYTES_MAX || json_object_get(labels, LABEL))
		return;
	if (!labels)
		json_object_set_new(cli->options, "labels", labels = json_object());
	json_object_set_new(labels, LABEL, json_string((char *)ids.data));
}

static uint64_t common_bytes(const struct image *image, const json_t *item)
{
	const char *ids = reply_text(json_object_get(item, "labels"), LABEL);
	uint64_t bytes = 0;

	for (size_t i = 0; i < image->layers.len; i++) {
		const struct image_layer *layer = &image->layers.items[i];

		if (layer->tar_bytes >= LAYER_BYTES_MIN &&
		    memmem(ids, strlen(ids), digest_hex(&layer->diff_id), ID_DIGITS))
			bytes += layer->tar_bytes;
	}
	return bytes;
}

/* Of equals, the newest comes first, since its other layers are the likeliest to resemble the new image's. */
static int compare_candidates(const void *a, const void *b)
{
	const struct candidate *x = a, *y = b;

	return compare_u64(y->common_bytes, x->common_bytes)
		       ?: strcmp(reply_text(y->item, "created_at"), reply_text(x->item, "created_at"));
}

static bool can_give_blocks(const json_t *item, const char *key_id)
{
	return strcmp(reply_text(item, "dedup"), "off") != 0 &&
	       strcasecmp(reply_text(item, "key_id"), key_id) == 0;
}

json_t *base_candidates(struct cli *cli, const struct image *image)
{
	AUTO_JSON json_t *items = json_array(), *status = NULL;
	VEC(struct candidate) found = { 0 };
	json_t *names = json_array(), *item;
	const char *key_id;
	size_t i;

	if (!image->layers.len || strcmp(reply_text(cli->options, "dedup"), "off") == 0 ||
	    client_call(cli->client, "GET", NULL, &status, &cli->err, "/v1/status") < 0 ||
	    list_fetch(cli, "/v1/volumes?label=" LABEL, items) < 0)
		return names;
	key_id = reply_text(cli_has(cli, "key_id") ? cli->options : status, "key_id");
	json_array_foreach(items, i, item)
		if (can_give_blocks(item, key_id) && common_bytes(image, item))
			vec_push(&found, (struct candidate){ item, common_bytes(image, item) });
	vec_sort(&found, compare_candidates);
	for (i = 0; i < MIN(found.len, BASE_CANDIDATES_MAX); i++)
		json_array_append_new(names, json_string(reply_text(found.items[i].item, "ref")));
	free(found.items);
	return names;
}
