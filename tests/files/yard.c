/* debugfs exits with 0 whatever happens, so `edit` fails if it prints anything on stderr but its version. */
#include "tests/files/yard.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/mem.h"
#include "tests/rig/host.h"
#include "tests/rig/prng.h"

#define FUNCTIONS                                                                                           \
	"umask 022\n"                                                                                       \
	"mkfs() { n=$1 s=$2; shift 2; mke2fs -qF -t ${TYPE:-ext4} -E root_owner=0:0 \"$@\" $n.img $s >&2; " \
	"}\n"                                                                                               \
	"edit() { n=$1; shift; printf '%s\\n' \"$@\" | debugfs -w -f - $n.img >edit.out 2>edit.err; "       \
	"! grep -v '^debugfs [0-9]' edit.err >&2; }\n"                                                      \
	"variant() { cp --sparse=always $1.img $2.img; shift; edit \"$@\"; }\n"                             \
	"load() { n=$1; shift; blkctl import $n $n.img \"$@\" >/dev/null; }\n"

struct yard yard_new(struct node *node)
{
	const char *dir = temp_path_of_test("yard");

	program_need("mke2fs");
	program_need("debugfs");
	assert_int_equal(dir_make(dir, 0700, NULL), 0);
	return (struct yard){ node, dir };
}

const char *yard_run(struct yard yard, const char *format, ...)
{
	AUTO_FREE char *script = NULL;
	va_list args;

	va_start(args, format);
	assert_true(vasprintf(&script, format, args) >= 0);
	va_end(args);
	return SHELL_OK(yard.node, yard.dir, "%s%s", FUNCTIONS, script);
}

const char *yard_path(struct yard yard, const char *name)
{
	return rig_format("%s/%s", yard.dir, name);
}

void yard_patch(struct yard yard, const char *name, uint64_t offset_bytes, const void *data, size_t len)
{
	AUTO_CLOSE int fd = open(yard_path(yard, name), O_WRONLY | O_CLOEXEC);

	assert_int_equal(pwrite(fd, data, len, (off_t)offset_bytes), len);
}

uint64_t yard_offset(struct yard yard, const char *name, const char *path, unsigned block)
{
	uint64_t found =
		strtoull(yard_run(yard, "debugfs -R 'bmap %s %u' %s.img", path, block, name), NULL, 10);

	assert_true(found > 0);
	return found * KIB;
}

void yard_make_tree(struct yard yard, const char *name, unsigned file_count)
{
	static const size_t sizes[] = { 100, 700, 3000, 5000, 20000 };
	static uint8_t data[20000];
	struct prng prng = { 1 };

	for (unsigned i = 0; i < file_count; i++) {
		unsigned leaf = i / 10;
		AUTO_FREE char *folder =
			str_format("%s/%s/%u/%u/%u", yard.dir, name, leaf % 10, leaf / 10 % 20, leaf);
		AUTO_FREE char *path = str_format("%s/f%u", folder, i % 10);
		size_t len = sizes[prng_below(&prng, ARRAY_LEN(sizes))];

		/* dir_make would sync each folder. */
		for (char *slash = strchr(path + strlen(yard.dir) + 1, '/'); i % 10 == 0 && slash;
		     slash = strchr(slash + 1, '/')) {
			*slash = '\0';
			assert_true(mkdir(path, 0755) == 0 || errno == EEXIST);
			*slash = '/';
		}
		prng_fill(&prng, data, len);
		temp_write(path, data, len);
	}
}
