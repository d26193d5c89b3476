/* Builds an image's JSON as text, and compresses layers with the usual programs. */
#include "tests/images/layout.h"

#include <openssl/sha.h>
#include <string.h>
#include <sys/stat.h>
#include <tar.h>

#include "base/mem.h"
#include "tests/rig/prng.h"
#include "tests/rig/process.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"

#define NOISE_FILE_BYTES (256 * KIB)

static const char *hex_sha256(const void *data, size_t len)
{
	uint8_t sum[SHA256_DIGEST_LENGTH];
	char hex[2 * sizeof(sum) + 1];

	hex_encode(hex, SHA256(data, len, sum), sizeof(sum));
	return rig_format("%s", hex);
}

static void write_public(const char *path, const void *data, size_t len)
{
	temp_write(path, data, len);
	assert_return_code(chmod(path, 0644), 0);
}

static const char *with_quotes(const char *text)
{
	char *json = rig_format("%s", text);

	for (char *quote = json; (quote = strchr(quote, '\''));)
		*quote = '"';
	return json;
}

void layout_make(const char *layout)
{
	const char *marker = with_quotes("{'imageLayoutVersion':'1.0.0'}");

	RUN_OK("mkdir", "-p", rig_format("%s/blobs/sha256", layout));
	write_public(rig_format("%s/oci-layout", layout), marker, strlen(marker));
}

const char *layout_blob(const char *layout, const char *type, const void *data, size_t len)
{
	const char *hex = hex_sha256(data, len);

	write_public(rig_format("%s/blobs/sha256/%s", layout, hex), data, len);
	return rig_format("'mediaType':'%s','digest':'sha256:%s','size':%zu", type, hex, len);
}

const char *layout_json(const char *layout, const char *type, const char *json)
{
	return layout_blob(layout, type, with_quotes(json), strlen(json));
}

void layout_index(const char *layout, const char *entries)
{
	const char *json = with_quotes(rig_format("{'schemaVersion':2,'manifests':[%s]}", entries));

	write_public(rig_format("%s/index.json", layout), json, strlen(json));
}

const char *layout_tag(const char *descriptor, const char *tag)
{
	return rig_format("{%s,'annotations':{'org.opencontainers.image.ref.name':'%s'}}", descriptor, tag);
}

const char *layout_blob_name(const char *descriptor)
{
	return rig_format("blobs/sha256/%.64s", strstr(descriptor, "sha256:") + strlen("sha256:"));
}

struct layer layout_layer(const char *layout, struct buf *tar, const char *compressor)
{
	struct layer layer;

	tar_end(tar);
	layer.diff_id = rig_format("sha256:%s", hex_sha256(tar->data, tar->len));
	if (compressor) {
		const char *path = temp_path("layer");
		struct output packed;

		temp_write(path, tar->data, tar->len);
		packed = RUN(compressor, "-1c", path);
		assert_int_equal(packed.status, 0);
		layer.descriptor = layout_blob(layout, rig_format(TYPE_LAYER "+%s", compressor), packed.out,
					       packed.out_len);
	} else {
		layer.descriptor = layout_blob(layout, TYPE_LAYER, tar->data, tar->len);
	}
	buf_free(tar);
	*tar = (struct buf){ 0 };
	return layer;
}

struct layer layout_file_layer(const char *layout, const char *path, const char *text)
{
	struct buf tar = { 0 };

	TAR_PUT(&tar, path, .data = text);
	return layout_layer(layout, &tar, NULL);
}

struct layer layout_noise_layer(const char *layout, const char *folder, uint64_t seed, size_t len)
{
	AUTO_FREE void *data = mem_alloc(NOISE_FILE_BYTES);
	struct prng prng = { seed };
	struct buf tar = { 0 };

	TAR_PUT(&tar, folder, DIRTYPE);
	for (size_t i = 0; i < len / NOISE_FILE_BYTES; i++) {
		prng_fill(&prng, data, NOISE_FILE_BYTES);
		TAR_PUT(&tar, rig_format("%s/%zu", folder, i), .data = data, .len = NOISE_FILE_BYTES);
	}
	return layout_layer(layout, &tar, NULL);
}

const char *layout_image(const char *layout, const struct layer *layers, const char *settings)
{
	const char *descriptors = "", *ids = "", *config;

	for (; layers->descriptor; layers++) {
		descriptors = rig_format("%s%s{%s}", descriptors, *ids ? "," : "", layers->descriptor);
		ids = rig_format("%s%s'%s'", ids, *ids ? "," : "", layers->diff_id);
	}
	config = layout_json(layout, TYPE_CONFIG,
			     rig_format("{'architecture':'amd64','os':'linux','config':{%s},"
					"'rootfs':{'type':'layers','diff_ids':[%s]}}",
					settings, ids));
	return layout_json(layout, TYPE_MANIFEST,
			   rig_format("{'schemaVersion':2,'mediaType':'" TYPE_MANIFEST
				      "','config':{%s},'layers':[%s]}",
				      config, descriptors));
}

static struct layer sample_files(const char *layout)
{
	/* cap_net_raw, permitted and effective. */
	static const uint8_t capability[20] = { 1, 0, 0, 2, 0, 0x20 };
	struct buf tar = { 0 };

	TAR_PUT(&tar, "./", DIRTYPE);
	TAR_PUT(&tar, "srv", DIRTYPE);
	TAR_PUT(&tar, "srv/app", DIRTYPE, 02775, .uid = 1000, .gid = 2000);
	TAR_PUT(&tar, "srv/app/ping", .mode = 04755, .data = "pong",
		.records = { { "SCHILY.xattr.security.capability", capability, sizeof(capability) },
			     { "SCHILY.xattr.user.note", "kept" } });
	TAR_PUT(&tar, "srv/app/ping6", LNKTYPE, 04755, "srv/app/ping");
	TAR_PUT(&tar, "srv/app/removed", .data = "by a whiteout");
	TAR_PUT(&tar, "srv/app/null", CHRTYPE, 0666, .major = 1, .minor = 3);
	TAR_PUT(&tar, "srv/cache", DIRTYPE);
	TAR_PUT(&tar, "srv/cache/stale", .data = "hidden by an opaque folder");
	return layout_layer(layout, &tar, "gzip");
}

const char *layout_sample(const char *layout, struct layer base)
{
	struct buf tar = { 0 };

	TAR_PUT(&tar, "srv/app", DIRTYPE, 02775, .uid = 1000, .gid = 2000);
	TAR_PUT(&tar, "srv/app/.wh.removed", .data = "");
	TAR_PUT(&tar, "srv/app/latest", SYMTYPE, 0777, "ping");
	TAR_PUT(&tar, "srv/app/start", .mode = 0755,
		.data = "#!/bin/sh\necho \"started with \\\"$PHRASE\\\" in $(pwd)\"\nexec \"$@\"\n");
	TAR_PUT(&tar, "srv/cache", DIRTYPE, 0700, .uid = 70000);
	TAR_PUT(&tar, "srv/cache/.wh..wh..opq", .data = "");
	TAR_PUT(&tar, "srv/cache/fresh", .mode = 0600, .data = "new", .uid = 70000);
	return layout_image(layout, LAYERS(base, sample_files(layout), layout_layer(layout, &tar, "gzip")),
			    "'Env':['PATH=/srv/app:/bin','PHRASE=two words'],'Entrypoint':['start'],"
			    "'Cmd':['sh'],'WorkingDir':'/srv/app','User':'0:2000'");
}
