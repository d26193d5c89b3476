/*
 * Filesystems that only the limits on memory and time can stop, and filesystems that are damaged at random.
 */
#include <string.h>

#include "base/mem.h"
#include "base/wire.h"
#include "tests/files/yard.h"
#include "tests/rig/prng.h"

enum {
	BLOCK = 1024,
	ENTRY_BYTES = 16,
	/* mke2fs gives this inode to the first file that it copies. */
	FIRST_INODE = 12,
};

/* Writes the file `names`: the blocks of a folder in which every name leads to the first inode. */
static void write_names(struct yard yard, unsigned count)
{
	AUTO_BUF struct buf folder = { 0 };

	for (unsigned i = 0; i < count; i++) {
		buf_put_u32(&folder, FIRST_INODE);
		buf_put_u16(&folder, ENTRY_BYTES);
		buf_put_u16(&folder, 8);
		buf_printf(&folder, "%08u", i);
	}
	temp_write(yard_path(yard, "names"), folder.data, folder.len);
}

static void memory_is_limited(void)
{
	struct yard yard = yard_new(NODE());

	/* Each path is nearly 4,000 bytes long. */
	write_names(yard, 320000);
	yard_run(yard,
		 "mkdir t; : >t/f; mkfs v 16M -b 1024 -O ^metadata_csum -d t; name=$(printf %%0250d 0); "
		 "edit v \"$(for i in $(seq 15); do echo mkdir $name; echo cd $name; done)\" 'write names d' "
		 "'sif d mode 040755'; load v");
	CTL_FAILS(yard.node, "with a limit of 1 GiB of memory: out of memory", "ls", "v:/", "--recursive");
}

static void cpu_time_is_limited(void)
{
	struct yard yard = yard_new(NODE());
	uint32_t pointers[BLOCK / 4];
	uint64_t offset_bytes;

	/* Each name leads to a file of 65,536 blocks, all the same block, and no one file is too large. */
	write_names(yard, 64000);
	yard_run(yard, "mkdir t; echo x >t/f; TYPE=ext2 mkfs v 128M -b 1024 -d t; "
		       "edit v 'write names d' 'sif d mode 040755'");
	offset_bytes = yard_offset(yard, "v", "f", 0);
	for (size_t i = 0; i < ARRAY_LEN(pointers); i++)
		pointers[i] = (uint32_t)(offset_bytes / BLOCK);
	yard_patch(yard, "v.img", offset_bytes, pointers, sizeof(pointers));
	yard_run(yard, "edit v 'sif f block[DIND] %u' 'sif f size 70000000'; load v", pointers[0]);
	CTL_FAILS(yard.node, "of CPU time; the filesystem probably has a loop", "diff", "v", "v", "--files");
	CTL_FAILS(yard.node, "yields far more than its disk holds", "cp", "v:/d", yard.dir);
	assert_false(path_exists(yard_path(yard, "d")));
}

static void expect_result_or_error(struct output output, uint64_t seed)
{
	if (output.status != 0 && (output.status != 1 || !strstr(output.err, "blkctl: ")))
		rig_fail("with the seed %llu, blkctl ended with %d: %s", (unsigned long long)seed,
			 output.status, output.err);
	if (strstr(output.err, "the process that reads"))
		printf("with the seed %llu: %s", (unsigned long long)seed, output.err);
}

static void random_damage_gives_a_result_or_an_error(void)
{
	struct yard yard = yard_new(NODE());
	uint64_t rounds = rig_setting("ROUNDS", 200);
	const uint8_t *sound;
	size_t len;

	yard_run(yard, "mkdir -p t/a/b; seq 90 >t/a/f; seq 20 >t/a/b/f; ln -s a/f t/link; ln t/a/f t/again; "
		       "for i in $(seq 9); do echo $i | dd of=t/pieces bs=8K seek=$i status=none; done; "
		       "mkfs v 2M -b 1024 -N 32 -O ^metadata_csum,inline_data -d t; "
		       "edit v 'ea_set -f t/a/f a user.a' jo 'jw -b 2000 v.img' jc; load v");
	sound = (const uint8_t *)temp_read(yard_path(yard, "v.img"), &len);
	for (uint64_t seed = 1; seed <= rounds; seed++) {
		AUTO_FREE uint8_t *image = mem_dup(sound, len);
		struct prng prng = { seed };

		/* Bytes at or beside one that is not zero are likely to matter. */
		for (unsigned left = 1 + (unsigned)prng_below(&prng, 12); left;) {
			size_t at = prng_below(&prng, len - 4);

			if (sound[at] && sound[at] != 0xff) {
				image[at + prng_below(&prng, 4)] = (uint8_t)prng_next(&prng);
				left--;
			}
		}
		temp_write(yard_path(yard, "bad.img"), image, len);
		yard_run(yard, "load bad --format raw");
		expect_result_or_error(CTL(yard.node, "diff", "v", "bad", "--files"), seed);
		expect_result_or_error(CTL(yard.node, "cp", "bad:/", yard_path(yard, "out")), seed);
		yard_run(yard, "rm -rf out; blkctl rm bad");
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(memory_is_limited),
		rig_test(cpu_time_is_limited),
		rig_test(random_damage_gives_a_result_or_an_error),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
