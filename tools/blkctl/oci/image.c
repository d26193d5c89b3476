/* Reads an image's config, and passes its layers to rootfs.h while it checks them against their diff_ids. */
#include "tools/blkctl/oci/image.h"

#include <string.h>

#include "base/units.h"
#include "client/client.h"
#include "client/sniff.h"
#include "tools/blkctl/rootfs/rootfs.h"

void image_free(struct image *image)
{
	manifest_free(&image->manifest);
	image_config_free(&image->config);
	free(image->layers.items);
}

static int refuse_field(const char *field, const char *kind, struct err *err)
{
	return err_set(err, -EINVAL, "%s in the image's config is not %s", field, kind);
}

static int read_list(const json_t *settings, const char *field, struct image_config *out, struct err *err)
{
	const json_t *list = json_object_get(settings, field);

	if (list && !json_is_null(list) && !json_is_array(list))
		return refuse_field(field, "a list of strings", err);
	for (size_t i = 0; i < json_array_size(list); i++) {
		const char *text = json_string_value(json_array_get(list, i));

		if (!text)
			return refuse_field(field, "a list of strings", err);
		/* Docker takes a variable with no value for unset, and [""] for no Entrypoint. */
		if (strcmp(field, "Env") == 0 && *text != '=' && strchr(text, '='))
			vec_push(&out->env, str_dup(text));
		else if (strcmp(field, "Env") != 0 && (*text || out->command.len))
			vec_push(&out->command, str_dup(text));
	}
	return 0;
}

static int read_text(const json_t *settings, const char *field, char **out, struct err *err)
{
	const json_t *value = json_object_get(settings, field);

	if (value && !json_is_null(value) && !json_is_string(value))
		return refuse_field(field, "a string", err);
	*out = json_string_length(value) ? str_dup(json_string_value(value)) : NULL;
	return 0;
}

static int read_settings(const json_t *settings, struct image_config *out, struct err *err)
{
	static const char *const lists[] = { "Env", "Entrypoint", "Cmd" };
	AUTO_BUF struct buf encoded = { 0 };
	int rc = read_text(settings, "WorkingDir", &out->working_dir, err);

	if (rc == 0)
		rc = read_text(settings, "User", &out->user, err);
	for (size_t i = 0; rc == 0 && i < ARRAY_LEN(lists); i++)
		rc = read_list(settings, lists[i], out, err);
	image_config_encode(&encoded, out);
	if (rc == 0 && encoded.len > IMAGE_CONFIG_BYTES_MAX)
		return err_set(err, -EINVAL,
			       "the image's environment and command are longer than the limit of %s",
			       size_text(IMAGE_CONFIG_BYTES_MAX).text);
	return rc;
}

static int read_diff_ids(const json_t *rootfs, struct image *image, struct err *err)
{
	const json_t *ids = json_object_get(rootfs, "diff_ids");
	int rc = 0;

	if (!json_is_object(rootfs))
		return err_set(err, -EINVAL, "it is not a container image: its config has no rootfs");
	if (json_array_size(ids) != image->manifest.layers.len)
		return err_set(err, -EINVAL, "the image's manifest has %zu layers, but its config has %zu",
			       image->manifest.layers.len, json_array_size(ids));
	for (size_t i = 0; rc == 0 && i < json_array_size(ids); i++) {
		vec_push(&image->layers, (struct image_layer){ 0 });
		rc = digest_parse(json_string_value(json_array_get(ids, i)), &image->layers.items[i].diff_id,
				  err);
	}
	return rc;
}

int image_inspect(const struct bundle *bundle, const char *name, struct image *image, struct err *err)
{
	AUTO_JSON json_t *config = NULL;
	int rc = manifest_find(bundle, name, &image->manifest, err);

	if (rc == 0)
		rc = blob_read_json(bundle, &image->manifest.config, &config, err);
	if (rc == 0 && platform_rank(config) == 0)
		rc = err_set(err, -EINVAL, "the image is for %.20s/%.20s, not linux/amd64",
			     reply_text(config, "os"), reply_text(config, "architecture"));
	if (rc == 0)
		rc = read_diff_ids(json_object_get(config, "rootfs"), image, err);
	return rc < 0 ? rc : read_settings(json_object_get(config, "config"), &image->config, err);
}

static int add_tar(struct rootfs *rootfs, struct stream *tar, struct image_layer *layer, uint64_t size_bytes,
		   struct err *err)
{
	struct bounded_stream bounded;
	struct hashed_stream hashed;
	int rc;

	hashed_stream_open(&hashed, tar, &layer->diff_id);
	bounded_stream_open(&bounded, &hashed.stream, size_bytes);
	rc = rootfs_add_tar(rootfs, &(struct tar_stream){ stream_read, &bounded.stream, .is_layer = true },
			    err);
	meter_end(&bounded.meter);
	layer->tar_bytes = bounded.done_bytes;
	if (!hashed_stream_close(&hashed) && rc == 0)
		return err_set(err, -EINVAL, "it is damaged: it does not match its diff_id, %s",
			       layer->diff_id.text);
	return rc;
}

/* The bytes say how a layer is compressed, as Docker's list has no media types and tools mislabel them. */
static int add_layer(struct rootfs *rootfs, struct file_range range, struct image_layer *layer,
		     uint64_t size_bytes, struct err *err)
{
	struct stream *plain = NULL;
	struct file_stream file;
	const char *format;
	int rc;

	file_stream_of_range(&file, range);
	rc = stream_peek(&file.stream, err);
	format = sniff_format(file.stream.head, file.stream.head_len);
	if (is_compression(format))
		plain = decompressor_new(format, &file.stream);
	if (rc == 0)
		rc = add_tar(rootfs, plain ?: &file.stream, layer, size_bytes, err);
	decompressor_free(plain);
	return rc;
}

int image_unpack(const struct bundle *bundle, struct image *image, uint64_t size_bytes, const char *raw_path,
		 struct err *err)
{
	struct rootfs *rootfs = NULL;
	int rc = rootfs_new(size_bytes, &rootfs, err);

	for (size_t i = 0; rc == 0 && i < image->layers.len; i++) {
		struct file_range file;

		rc = blob_open(bundle, &image->manifest.layers.items[i], &file, err);
		if (rc == 0) {
			rc = add_layer(rootfs, file, &image->layers.items[i], size_bytes, err);
			cleanup_close(&file.fd);
		}
		if (rc < 0)
			err_prefix(err, "layer %zu", i + 1);
	}
	if (rc == 0)
		rc = rootfs_write(rootfs, &image->config, raw_path, err);
	rootfs_free(rootfs);
	return rc;
}
