/*
 * choose.c picks one of the images that a bundle lists. In a layout, that entry may lead through nested
 * indexes, in which the platform decides.
 */
#include "tools/blkctl/oci/manifest.h"

#include <string.h>

#include "client/client.h"
#include "tools/blkctl/oci/choose.h"

/* A glob pattern for the 64 digits of a digest. */
#define HEX4 "[0-9a-f][0-9a-f][0-9a-f][0-9a-f]"
#define HEX16 HEX4 HEX4 HEX4 HEX4
#define HEX64 HEX16 HEX16 HEX16 HEX16

enum {
	/* Docker itself stops at 127. */
	LAYERS_MAX = 512,
	/* Digests rule cycles out, but indexes that list each other many times over would take as long. */
	DOCUMENTS_MAX = 32,
	RANK_BEST = 3,
};

struct search {
	const struct bundle *bundle;
	bool is_flat; /* blobs lie at the top and are named by their hex digits, as skopeo's `dir:` has them
		       */
	unsigned documents;
	struct buf platforms; /* those passed over */
	struct manifest *out;
	struct err *err;
};

void manifest_free(struct manifest *manifest)
{
	free(manifest->layers.items);
}

bool bundle_has_images(const struct bundle *bundle)
{
	/* Web applications have files named index.json and manifest.json too. */
	static const char *const signs[][2] = {
		{ "oci-layout", "oci-layout" },	       { "index.json", "blobs/sha*/*" },
		{ "manifest.json", "blobs/sha256/*" }, { "manifest.json", "*/layer.tar" },
		{ "manifest.json", "sha256:*" },       { "manifest.json", HEX64 },
		{ "manifest.json", HEX64 ".json" },    { "repositories", "*/layer.tar" },
	};

	for (size_t i = 0; i < ARRAY_LEN(signs); i++)
		if (bundle_has(bundle, signs[i][0]) && bundle_has(bundle, signs[i][1]))
			return true;
	return false;
}

int platform_rank(const json_t *platform)
{
	const char *os = reply_text(platform, "os"), *cpu = reply_text(platform, "architecture"),
		   *variant = reply_text(platform, "variant");

	if (*os && strcmp(os, "linux") != 0)
		return 0;
	if (!*cpu || strcmp(cpu, "amd64") == 0 || strcmp(cpu, "x86_64") == 0)
		return !*variant || strcmp(variant, "v1") == 0 ? RANK_BEST : RANK_BEST - 1;
	return strcmp(cpu, "386") == 0;
}

static int blob_of_descriptor(const struct search *search, const json_t *descriptor, struct blob *out)
{
	const json_t *size = json_object_get(descriptor, "size");
	int rc = digest_parse(reply_text(descriptor, "digest"), &out->digest, search->err);

	if (rc < 0)
		return rc;
	if (!json_is_integer(size) || json_integer_value(size) < 0)
		return err_set(search->err, -EINVAL, "the descriptor of %s has no valid size",
			       out->digest.text);
	out->size_bytes = (uint64_t)json_integer_value(size);
	if (search->is_flat)
		STR_SET(out->name, digest_hex(&out->digest));
	else
		snprintf(out->name, sizeof(out->name), "blobs/%.6s/%s", out->digest.text,
			 digest_hex(&out->digest));
	return 0;
}

static int check_layer_list(const json_t *layers, struct err *err)
{
	if (json_array_size(layers) > LAYERS_MAX)
		return err_set(err, -EINVAL, "the image has more than the limit of %d layers", LAYERS_MAX);
	return json_is_array(layers) || json_is_null(layers)
		       ? 0
		       : err_set(err, -EINVAL, "the manifest has no list of layers");
}

static int read_manifest(const struct search *search, const json_t *manifest)
{
	const json_t *layers = json_object_get(manifest, "layers");
	int rc = check_layer_list(layers, search->err);

	if (rc == 0)
		rc = blob_of_descriptor(search, json_object_get(manifest, "config"), &search->out->config);
	for (size_t i = 0; rc == 0 && i < json_array_size(layers); i++) {
		const char *type = reply_text(json_array_get(layers, i), "mediaType");

		if (strstr(type, "+encrypted") || (*type && !strstr(type, ".tar")))
			return err_set(search->err, -EINVAL, "layer %zu is not a tar file but %.100s", i + 1,
				       type);
		vec_push(&search->out->layers, (struct blob){ 0 });
		rc = blob_of_descriptor(search, json_array_get(layers, i), vec_last(&search->out->layers));
	}
	return rc;
}

/* Attestations, signatures and the like are listed among images. They get no rank at all. */
static int descriptor_rank(const json_t *descriptor)
{
	const char *type = reply_text(descriptor, "mediaType"),
		   *artifact = reply_text(descriptor, "artifactType");

	if (*reply_text(json_object_get(descriptor, "annotations"), "vnd.docker.reference.type") ||
	    (*artifact && !strstr(artifact, "image.config") && !strstr(artifact, "container.image")) ||
	    (*type && !strstr(type, ".manifest.") && !strstr(type, ".index.")))
		return -1;
	return platform_rank(json_object_get(descriptor, "platform"));
}

static void note_platforms(struct search *search, const json_t *descriptors)
{
	for (size_t i = 0; i < json_array_size(descriptors) && search->platforms.len < 200; i++) {
		const json_t *descriptor = json_array_get(descriptors, i),
			     *platform = json_object_get(descriptor, "platform");

		if (descriptor_rank(descriptor) == 0)
			buf_printf(&search->platforms, "%s%.20s/%.20s",
				   search->platforms.len ? ", " : ", only for ", reply_text(platform, "os"),
				   reply_text(platform, "architecture"));
	}
}

static int search_descriptors(struct search *search, const json_t *descriptors);

/* These two return 1 once they have found the image, and 0 if there is none for this platform. */
static int search_document(struct search *search, const json_t *document)
{
	if (json_object_get(document, "manifests"))
		return search_descriptors(search, json_object_get(document, "manifests"));
	return read_manifest(search, document) ?: 1;
}

static int search_descriptors(struct search *search, const json_t *descriptors)
{
	int rc = 0;

	note_platforms(search, descriptors);
	for (int rank = RANK_BEST; rank > 0; rank--) {
		for (size_t i = 0; rc == 0 && i < json_array_size(descriptors); i++) {
			AUTO_JSON json_t *document = NULL;
			struct blob blob;

			if (descriptor_rank(json_array_get(descriptors, i)) != rank)
				continue;
			if (++search->documents > DOCUMENTS_MAX)
				return err_set(
					search->err, -ELOOP,
					"its indexes are nested too deeply: the first %d lead to no image",
					DOCUMENTS_MAX);
			rc = blob_of_descriptor(search, json_array_get(descriptors, i), &blob);
			if (rc == 0)
				rc = blob_read_json(search->bundle, &blob, &document, search->err);
			if (rc == 0)
				rc = search_document(search, document);
		}
	}
	return rc;
}

static json_t *names_of_descriptor(const json_t *descriptor)
{
	const json_t *notes = json_object_get(descriptor, "annotations");
	json_t *names = json_array();

	json_array_append(names, json_object_get(notes, "io.containerd.image.name"));
	json_array_append(names, json_object_get(notes, "org.opencontainers.image.ref.name"));
	return names;
}

static int search_layout(struct search *search, const char *name)
{
	AUTO_JSON json_t *index = NULL, *chosen = json_array();
	AUTO_CHOICE struct choice choice = { name };
	json_t *descriptor;
	size_t i;
	int rc = bundle_read_json(search->bundle, "index.json", &index, search->err);

	if (rc < 0)
		return rc;
	json_array_foreach(json_object_get(index, "manifests"), i, descriptor) {
		AUTO_JSON json_t *names = names_of_descriptor(descriptor);

		if (descriptor_rank(descriptor) >= 0 &&
		    choice_offer(&choice, names, reply_text(descriptor, "digest"),
				 json_object_get(descriptor, "platform") != NULL))
			json_array_append(chosen, descriptor);
	}
	return choice_check(&choice, search->err) ?: search_descriptors(search, chosen);
}

/*
 * Docker's list has paths in place of digests. A config is named by its digest, in one of three ways. A layer
 * is only under blobs/; elsewhere, its diff_id alone vouches for it.
 */
static int blob_of_path(const json_t *path, bool is_config, struct blob *out, struct err *err)
{
	AUTO_FREE char *digest = NULL;
	const char *hex;

	*out = (struct blob){ .size_bytes = BLOB_SIZE_UNKNOWN };
	if (!json_is_string(path) || !STR_SET(out->name, json_string_value(path)))
		return err_set(err, -EINVAL, "manifest.json has no valid name for %s",
			       is_config ? "the config" : "a layer");
	hex = basename(out->name);
	hex += str_starts(hex, "sha256:") ? strlen("sha256:") : 0;
	digest = str_format("sha256:%.*s", (int)strcspn(hex, "."), hex);
	if (is_config || str_starts(out->name, "blobs/sha256/"))
		digest_parse(digest, &out->digest, NULL);
	return 0;
}

static int read_docker_entry(const struct search *search, const json_t *entry)
{
	const json_t *layers = json_object_get(entry, "Layers");
	int rc = check_layer_list(layers, search->err);

	if (rc == 0)
		rc = blob_of_path(json_object_get(entry, "Config"), true, &search->out->config, search->err);
	for (size_t i = 0; rc == 0 && i < json_array_size(layers); i++) {
		vec_push(&search->out->layers, (struct blob){ 0 });
		rc = blob_of_path(json_array_get(layers, i), false, vec_last(&search->out->layers),
				  search->err);
	}
	return rc;
}

static int search_docker_list(const struct search *search, const json_t *list, const char *name)
{
	AUTO_CHOICE struct choice choice = { name };
	json_t *entry, *chosen = NULL;
	size_t i;

	json_array_foreach(list, i, entry) {
		struct blob config;

		blob_of_path(json_object_get(entry, "Config"), true, &config, NULL);
		if (choice_offer(&choice, json_object_get(entry, "RepoTags"),
				 *config.digest.text ? config.digest.text : config.name, false))
			chosen = entry;
	}
	return choice_check(&choice, search->err) ?: read_docker_entry(search, chosen) ?: 1;
}

/* A new `docker save` archive is a layout as well. Like `docker load`, this goes by its manifest.json. */
static int search_bundle(struct search *search, const char *name)
{
	AUTO_JSON json_t *top = NULL;
	int rc;

	if (!bundle_has(search->bundle, "manifest.json") && bundle_has(search->bundle, "*/layer.tar"))
		return err_set(search->err, -EINVAL,
			       "manifest.json is missing; if Docker before 1.10 saved it, load it and save "
			       "it again");
	if (!bundle_has(search->bundle, "manifest.json"))
		return search_layout(search, name);
	rc = bundle_read_json(search->bundle, "manifest.json", &top, search->err);
	if (rc < 0 || json_is_array(top))
		return rc ?: search_docker_list(search, top, name);
	if (*name)
		return err_set(search->err, -EINVAL,
			       "it has only one image, with no name; leave --image out");
	search->is_flat = true;
	return search_document(search, top);
}

int manifest_find(const struct bundle *bundle, const char *name, struct manifest *out, struct err *err)
{
	struct search search = { bundle, .out = out, .err = err };
	int rc = search_bundle(&search, name);

	if (rc == 0)
		rc = err_set(err, -EINVAL, "it has no image for linux/amd64%s",
			     search.platforms.len ? (char *)search.platforms.data : "");
	buf_free(&search.platforms);
	return MIN(rc, 0);
}
