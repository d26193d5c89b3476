#include "base/mem.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/diag.h"

static void *checked(void *memory)
{
	if (!memory) {
		diag_error("out of memory");
		abort();
	}
	return memory;
}

void *mem_alloc(size_t len)
{
	return checked(malloc(MAX(len, 1)));
}

void *mem_zalloc(size_t count, size_t each)
{
	return checked(calloc(MAX(count, 1), each));
}

/* Fewer misses in the TLB, and a pack's buffer takes two page faults in place of a thousand. */
static void *on_huge_pages(uint8_t *memory, size_t len)
{
	if (len >= 4 * MIB)
		madvise(memory - (uintptr_t)memory % 4096, len, MADV_HUGEPAGE);
	return memory;
}

void *mem_zalloc_table(size_t count, size_t each)
{
	return on_huge_pages(mem_zalloc(count, each), count * each);
}

void *mem_resize(void *old, size_t count, size_t each)
{
	return on_huge_pages(checked(reallocarray(old, MAX(count, 1), each)), count * each);
}

void *mem_dup(const void *data, size_t len)
{
	return len ? memcpy(mem_alloc(len), data, len) : mem_alloc(0);
}

void *mem_alloc_pages(size_t len)
{
	return on_huge_pages(checked(aligned_alloc(4096, div_round_up(MAX(len, 1), 4096) * 4096)), len);
}

void *mem_map_aligned(size_t len)
{
	uint8_t *wide = mmap(NULL, 2 * len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	size_t skipped = len - ((uintptr_t)checked(wide == MAP_FAILED ? NULL : wide) & (len - 1));

	/* The upper part adjoins the previous one, so they count as one against vm.max_map_count. */
	munmap(wide, skipped);
	if (skipped < len)
		munmap(wide + skipped + len, len - skipped);
	return wide + skipped;
}

char *str_dup(const char *text)
{
	return checked(strdup(text));
}

char *str_format(const char *format, ...)
{
	char *text;
	va_list args;
	int len;

	va_start(args, format);
	len = vasprintf(&text, format, args);
	va_end(args);
	return checked(len < 0 ? NULL : text);
}

bool str_copy(char *out, size_t size, const char *text)
{
	size_t len = strnlen(text, size - 1);
	bool whole = text[len] == '\0';

	memmove(out, text, len);
	out[len] = '\0';
	return whole;
}

bool str_starts(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool mem_is_zero(const void *data, size_t len)
{
	const uint8_t *bytes = data;

	return len == 0 || (bytes[0] == 0 && memcmp(bytes, bytes + 1, len - 1) == 0);
}

void cleanup_free(void *pointer_to_pointer)
{
	free(*(void **)pointer_to_pointer);
}

void cleanup_close(int *fd)
{
	if (*fd >= 0)
		close(*fd);
}
