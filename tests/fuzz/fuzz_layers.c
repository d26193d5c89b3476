/*
 * The readers of archives and the writer of ext4. The first byte chooses a size, and whether the rest is a
 * tar archive or a script of entries and layers. Whatever the readers accept must be written, unless it is
 * too large.
 */
#include <stdio.h>
#include <string.h>
#include <tar.h>

#include "base/check.h"
#include "tests/rootfs/build.h"
#include "tools/blkctl/tool.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

enum {
	LAYERS_MAX = 4,
	TAR_BLOCK_BYTES = 512,
	CHECKSUM_OFFSET = 148
};

/* libarchive is not instrumented, so the fuzzer would never get a header's checksum right. */
static void mend_checksums(struct buf *tar)
{
	for (size_t at = 0; at + TAR_BLOCK_BYTES <= tar->len; at += TAR_BLOCK_BYTES) {
		char *field = (char *)tar->data + at + CHECKSUM_OFFSET;
		unsigned sum = 0;

		if (*field != '0')
			continue;
		memset(field, ' ', 8);
		for (size_t i = 0; i < TAR_BLOCK_BYTES; i++)
			sum += tar->data[at + i];
		snprintf(field, 8, "%06o", sum);
	}
}

/* Few names, so that entries often meet. */
static char *take_path(struct reader *in)
{
	static const char *const names[] = { "a", "b",	   "c",	    "..",	    ".",
					     "",  ".wh.a", ".wh.b", ".wh..wh..opq", "lost+found" };
	struct buf path = { 0 };
	uint8_t choice;

	do {
		choice = read_u8(in);
		if (choice % 16 < ARRAY_LEN(names))
			buf_printf(&path, "%s", names[choice % 16]);
		else
			buf_printf(&path, "%0*d", read_u8(in) + 1, choice);
		if (choice & 0x80)
			buf_printf(&path, "/");
	} while (choice & 0x80);
	return (char *)path.data;
}

/* The bytes end with a NUL that is not counted. */
static void take_bytes(struct reader *in, struct buf *out)
{
	size_t wanted = read_u8(in), len = MIN(wanted, in->left);

	buf_put(out, read_span(in, len), len);
	buf_printf(out, "%s", "");
}

static void put_entry(struct reader *in, struct buf *tar)
{
	static const char types[] = { REGTYPE, DIRTYPE, SYMTYPE, LNKTYPE, CHRTYPE, FIFOTYPE };
	static const char *const keys[] = { "SCHILY.xattr.user.a",
					    "SCHILY.xattr.trusted.b",
					    "SCHILY.xattr.system.posix_acl_access",
					    "SCHILY.xattr.system.posix_acl_default",
					    "SCHILY.acl.access",
					    "SCHILY.acl.default",
					    "SCHILY.devminor",
					    "GNU.sparse.size",
					    "GNU.sparse.map",
					    "mtime",
					    "size",
					    "uid" };
	struct tar_entry entry = { .type = types[read_u8(in) % sizeof(types)] };
	AUTO_FREE char *path = take_path(in);
	AUTO_FREE char *target = entry.type == SYMTYPE || entry.type == LNKTYPE ? take_path(in) : NULL;
	struct buf values[ARRAY_LEN(entry.records)] = { 0 };
	AUTO_BUF struct buf data = { 0 };

	for (size_t i = 0, count = read_u8(in) % 4; i < count; i++) {
		const char *key = keys[read_u8(in) % ARRAY_LEN(keys)];

		take_bytes(in, &values[i]);
		entry.records[i] = (struct tar_record){ key, values[i].data, values[i].len };
	}
	if (entry.type == REGTYPE)
		take_bytes(in, &data);
	entry.path = path;
	entry.target = target;
	entry.data = data.data;
	entry.len = data.len;
	tar_put(tar, &entry);
	for (size_t i = 0; i < ARRAY_LEN(values); i++)
		buf_free(&values[i]);
}

static void check(const struct build *build)
{
	static char *raw_path;
	struct err err = { 0 };
	int rc;

	if (!raw_path)
		ASSERT(scratch_path("raw", &raw_path, &err) == 0);
	rc = build_try(build, raw_path, &err);
	ASSERT(rc == 0 || (rc == err.code && *err.text && rc != -EIO));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	struct reader in = reader_of(data, len);
	uint8_t mode = read_u8(&in);
	struct buf tars[LAYERS_MAX] = { 0 };
	struct build build = { tars, 1, .as_layers = mode & 1, .size_bytes = (mode / 4 + 1) * 40 * KIB };

	if (mode & 2) {
		buf_put(tars, in.at, in.left);
		mend_checksums(tars);
	}
	while (!(mode & 2) && in.left) {
		if (read_u8(&in) % 4 == 0 && build.tar_count < LAYERS_MAX)
			build.tar_count++;
		put_entry(&in, &tars[build.tar_count - 1]);
	}
	for (size_t i = 0; i < build.tar_count; i++)
		tar_end(&tars[i]);
	check(&build);
	for (size_t i = 0; i < build.tar_count; i++)
		buf_free(&tars[i]);
	return 0;
}
