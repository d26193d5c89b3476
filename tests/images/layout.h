/* Writes OCI layouts, right and wrong. What these calls return is kept until exit. */
#pragma once

#include "tests/rootfs/tar_writer.h"

#define TYPE_INDEX "application/vnd.oci.image.index.v1+json"
#define TYPE_MANIFEST "application/vnd.oci.image.manifest.v1+json"
#define TYPE_CONFIG "application/vnd.oci.image.config.v1+json"
#define TYPE_LAYER "application/vnd.oci.image.layer.v1.tar"

/* A descriptor is the members of its JSON object, without the braces, so that a test can add more. */
struct layer {
	const char *descriptor, *diff_id;
};

/* Makes a layout with no index.json yet. */
void layout_make(const char *layout);
/* These add a blob, and return its descriptor. In JSON text, ' stands for ". */
const char *layout_blob(const char *layout, const char *type, const void *data, size_t len);
const char *layout_json(const char *layout, const char *type, const char *json);
/* Writes index.json, with this text between the brackets of its list. */
void layout_index(const char *layout, const char *entries);
/* An entry of that list. */
const char *layout_tag(const char *descriptor, const char *tag);
/* The path of the blob that a descriptor names, within the layout. */
const char *layout_blob_name(const char *descriptor);

/* Ends and frees the archive. compressor is "gzip", "zstd" or NULL. */
struct layer layout_layer(const char *layout, struct buf *tar, const char *compressor);
/* A layer of one file. */
struct layer layout_file_layer(const char *layout, const char *path, const char *text);
/* A layer of files of 256 KiB in one folder, which do not compress. */
struct layer layout_noise_layer(const char *layout, const char *folder, uint64_t seed, size_t len);

#define LAYERS(...) ((const struct layer[]){ __VA_ARGS__, { 0 } })
/*
 * Adds a config, whose member "config" has these members, and a manifest. Returns the manifest's descriptor.
 */
const char *layout_image(const char *layout, const struct layer *layers, const char *settings);

/*
 * Adds an image of two layers on top of `base`, with whiteouts, an opaque folder, links, a device and xattrs.
 * Its command prints SAMPLE_GREETING and then becomes /bin/sh, which the base has to bring.
 */
const char *layout_sample(const char *layout, struct layer base);
#define SAMPLE_GREETING "started with \"two words\" in /srv/app"
