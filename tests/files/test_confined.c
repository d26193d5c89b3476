/* The process that parses a filesystem has no rights, and blkctl is safe from whatever it sends. */
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/proc.h"
#include "tests/files/yard.h"
#include "tools/blkctl/files/confined/confine.h"
#include "tools/blkctl/files/extract.h"
#include "tools/blkctl/files/replies.h"

static const char *status_of(pid_t pid, const char *label)
{
	return str_trim(rig_keep(proc_field(rig_format("/proc/%d/status", pid), label)));
}

static void the_reader_has_nothing_and_its_death_is_an_error(void)
{
	struct yard yard = yard_new(NODE());
	struct process_spec spec = node_command(yard.node, LIST("cat", "v:/large"));
	struct process *cat;
	char data[4096];
	pid_t reader;
	int ends[2];

	yard_run(yard, "mkdir t; seq 600000 >t/large; mkfs v 8M -d t; load v");
	assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
	spec.stdout_fd = ends[1];
	spec.env = list_join(spec.env, LIST("A_SECRET=1", "LD_LIBRARY_PATH"));
	cat = process_start(spec);
	close(ends[1]);
	/* Both processes now wait for the pipe. */
	assert_int_equal(read(ends[0], data, 1), 1);
	reader = atoi(yard_run(yard, "grep -ls '^PPid:.%d$' /proc/[0-9]*/status | cut -d / -f 3", cat->pid));
	assert_true(reader > 1);
	assert_string_equal(yard_run(yard, "ls /proc/%1$d/fd; wc -c </proc/%1$d/environ", reader), "0\n0\n");
	assert_string_equal(status_of(reader, "Seccomp:"), "2");
	assert_string_equal(status_of(reader, "NoNewPrivs:"), "1");
	assert_string_equal(status_of(reader, "CapPrm:"), "0000000000000000");

	assert_int_equal(kill(reader, SIGKILL), 0);
	while (read(ends[0], data, sizeof(data)) > 0)
		continue;
	close(ends[0]);
	assert_int_equal(process_wait(cat), 1);
	assert_contains(process_log(cat), "the process that reads the filesystem died");
}

static bool is_refused(long result)
{
	return result == -1 && errno == EPERM;
}

static void a_confined_process_can_only_compute(void **state)
{
	const char *path = temp_file("secret");
	pid_t parent = getpid(), child = fork();
	int status;

	(void)state;
	if (child == 0) {
		bool is_confined = confine_reader(NULL) == 0 && is_refused(open(path, O_RDONLY)) &&
				   is_refused(unlink(path)) && is_refused(socket(AF_UNIX, SOCK_STREAM, 0)) &&
				   is_refused(kill(parent, 0)) && is_refused(write(STDERR_FILENO, "", 0)) &&
				   is_refused(execl(path, path, NULL)) && is_refused(_Fork());
		int flags = MAP_PRIVATE | MAP_ANONYMOUS;

		_exit(!is_confined || mmap(NULL, MIB, PROT_EXEC, flags, -1, 0) != MAP_FAILED ||
		      mmap(NULL, 2 * CONFINED_MEMORY_BYTES, PROT_READ, flags, -1, 0) != MAP_FAILED ||
		      mmap(NULL, MIB, PROT_WRITE, flags, -1, 0) == MAP_FAILED);
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
}

struct sent {
	const char *path;
	uint32_t mode;
	const char *target, *same_file;
};

/*
 * Gives cp the folder /d, in which `out` is a link to a folder outside and `victim` to a file there; then
 * this.
 */
static int extract_after_links(struct sent last)
{
	const char *outside = temp_dir(), *victim = rig_format("%s/victim", outside);
	const struct sent all[] = {
		{ "/d", S_IFDIR }, { "/d/out", S_IFLNK, outside }, { "/d/victim", S_IFLNK, victim }, last
	};
	AUTO_CLOSE int top = open(temp_dir(), O_PATH | O_CLOEXEC);
	struct extract extract;
	struct err err;
	int rc = 0;

	temp_write(victim, "mine", 4);
	extract_init(&extract, top);
	for (size_t i = 0; i < ARRAY_LEN(all); i++) {
		struct entry entry = { .mode = all[i].mode | 0700 };
		AUTO_BUF struct buf result = { 0 };

		assert_int_equal(rc, 0);
		STR_SET(entry.path, all[i].path);
		STR_SET(entry.target, all[i].target ?: "");
		STR_SET(entry.same_file, all[i].same_file ?: "");
		buf_put_u8(&result, RESULT_ENTRY);
		entry_encode(&result, &entry);
		rc = extract_take(&extract, &(struct reader){ result.data, result.len }, &err);
	}
	extract_free(&extract);
	assert_string_equal(RUN_OK("find", outside, "-mindepth", "1", "-printf", "%f %n %s"), "victim 1 4");
	return rc;
}

static void no_result_makes_cp_write_outside(void)
{
	assert_int_equal(extract_after_links((struct sent){ "/d/fine", S_IFREG }), 0);
	assert_int_equal(extract_after_links((struct sent){ "/d/out/new", S_IFREG }), -ENOTDIR);
	assert_int_equal(extract_after_links((struct sent){ "/d/victim", S_IFREG }), -EEXIST);
	assert_int_equal(extract_after_links((struct sent){ "/d/out", S_IFDIR }), -EEXIST);
	assert_int_equal(extract_after_links((struct sent){ "/d/../new", S_IFREG }), -EPROTO);
	assert_int_equal(extract_after_links((struct sent){ "/d2", S_IFREG }), -EPROTO);
	assert_int_equal(extract_after_links((struct sent){ "/d/new", S_IFREG, NULL, "/d/out/victim" }),
			 -ENOTDIR);
	assert_int_equal(extract_after_links((struct sent){ "/d/new", S_IFREG, NULL, "/d/../x" }), -EPROTO);
}

/* Each result is a few bytes long, and makes a block of this machine's disk be used. */
static void tiny_results_cannot_fill_the_host(void)
{
	AUTO_CLOSE int top = open(temp_dir(), O_PATH | O_CLOEXEC);
	AUTO_BUF struct buf result = { 0 };
	struct extract extract;
	uint64_t count = 0;
	struct err err;

	extract_init(&extract, top);
	extract.disk_bytes = MIB;
	buf_put_u8(&result, RESULT_ENTRY);
	entry_encode(&result, &(struct entry){ .path = "/f", .mode = S_IFREG | 0600, .size_bytes = GIB });
	while (extract_take(&extract, &(struct reader){ result.data, result.len }, &err) == 0) {
		result.len = 0;
		buf_put_u8(&result, RESULT_DATA);
		buf_put_u64(&result, count++ * 4096);
		buf_put_u8(&result, 1);
	}
	extract_free(&extract);
	assert_contains(err.text, "its copy would take far more than its disk holds");
	assert_int_equal(count * 4096, (8 + 16) * MIB);
}

static int read_nothing(void *arg, const struct disk_range *ranges, size_t count, uint8_t *out,
			struct err *err)
{
	(void)arg, (void)ranges, (void)count, (void)out, (void)err;
	return 0;
}

static int ask(struct replies *replies, uint8_t disk, uint64_t offset_bytes, uint32_t len)
{
	struct err err;

	replies->answer.len = 0;
	buf_put_u8(&replies->received, MESSAGE_READ);
	buf_put_u32(&replies->received, 13);
	buf_put_u8(&replies->received, disk);
	buf_put_u64(&replies->received, offset_bytes);
	buf_put_u32(&replies->received, len);
	return replies_take(replies, &err);
}

static void reads_are_bounded(void **state)
{
	const struct job job = { .disks = { { "v", 16 * MIB, read_nothing } } };
	struct replies replies = { .job = &job };
	unsigned count = 0;

	(void)state;
	assert_int_equal(ask(&replies, 1, 0, 1), -EPROTO);
	assert_int_equal(ask(&replies, 0, 16 * MIB, 1), -EPROTO);
	assert_int_equal(ask(&replies, 0, 0, READ_BYTES_MAX + 1), -EPROTO);
	while (ask(&replies, 0, 0, 8 * MIB) == 0)
		assert_true(++count < 100);
	assert_int_equal(count, (4 * 16 + 256) / 8);
	replies_free(&replies);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(the_reader_has_nothing_and_its_death_is_an_error),
		cmocka_unit_test(a_confined_process_can_only_compute),
		rig_test(no_result_makes_cp_write_outside),
		rig_test(tiny_results_cannot_fill_the_host),
		cmocka_unit_test(reads_are_bounded),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
