/* The input is a program in a guest's filesystem, in which an import looks for the names of its libraries. */
#include <string.h>
#include <sys/uio.h>

#include "base/check.h"
#include "tools/blkctl/files/confined/program.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

static void read_input(void *arg, uint64_t offset_bytes, void *out, size_t len)
{
	const struct iovec *input = arg;

	ASSERT(range_fits(offset_bytes, len, input->iov_len));
	memcpy(out, (const uint8_t *)input->iov_base + offset_bytes, len);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	struct iovec input = { (void *)data, len };
	AUTO_PROGRAM struct program program = { 0 };

	program_read(&(struct program_source){ len, read_input, &input }, &program);
	return 0;
}
