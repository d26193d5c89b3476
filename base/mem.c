/*
 * Wraps malloc. Large buffers that are freed can be kept as spares, because a new one is a fresh mapping
 * whose pages must all be faulted in. Any thread may use the spares, under their lock.
 */
#include "base/mem.h"

#include <malloc.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/diag.h"

#ifdef __SANITIZE_ADDRESS__
#define KEEPS_SPARES false /* reuse would hide a use after free */
#else
#define KEEPS_SPARES true
#endif

enum {
	SPARES_MAX = 64 /* few enough to search one by one */
};

struct spare {
	void *memory;
	size_t len;
	bool is_old;
};

static struct {
	pthread_mutex_t lock;
	struct spare each[SPARES_MAX]; /* oldest first */
	size_t count, bytes, max_bytes;
} spares = { .lock = PTHREAD_MUTEX_INITIALIZER };

static void *spare_remove(size_t index)
{
	void *memory = spares.each[index].memory;

	spares.bytes -= spares.each[index].len;
	memmove(spares.each + index, spares.each + index + 1,
		(--spares.count - index) * sizeof(*spares.each));
	return memory;
}

/* Removes and returns the newest spare that fits len and is at most 1.5 times as large, or NULL. */
static void *spare_take(size_t len, size_t alignment)
{
	void *memory = NULL;

	if (len < MEM_LARGE_BYTES)
		return NULL;
	pthread_mutex_lock(&spares.lock);
	for (size_t i = spares.count; !memory && i--;) {
		const struct spare *spare = &spares.each[i];

		if (spare->len >= len && spare->len - len <= len / 2 &&
		    (uintptr_t)spare->memory % alignment == 0)
			memory = spare_remove(i);
	}
	pthread_mutex_unlock(&spares.lock);
	return memory;
}

void mem_free(void *memory)
{
	size_t len = KEEPS_SPARES ? malloc_usable_size(memory) : 0, dropped_count = 0;
	void *dropped[SPARES_MAX];

	if (len < MEM_LARGE_BYTES) {
		free(memory);
		return;
	}
	pthread_mutex_lock(&spares.lock);
	/* A buffer of more than half the allowance would push most other spares out. */
	if (len > spares.max_bytes / 2) {
		dropped[dropped_count++] = memory;
	} else {
		while (spares.count == SPARES_MAX || spares.bytes + len > spares.max_bytes)
			dropped[dropped_count++] = spare_remove(0);
		spares.each[spares.count++] = (struct spare){ memory, len };
		spares.bytes += len;
	}
	pthread_mutex_unlock(&spares.lock);
	while (dropped_count)
		free(dropped[--dropped_count]);
}

void mem_keep_spares(size_t max_bytes)
{
	pthread_mutex_lock(&spares.lock);
	spares.max_bytes = max_bytes;
	pthread_mutex_unlock(&spares.lock);
}

bool mem_age_spares(void)
{
	void *dropped[SPARES_MAX];
	size_t dropped_count = 0;
	bool any_left;

	pthread_mutex_lock(&spares.lock);
	while (spares.count && spares.each[0].is_old)
		dropped[dropped_count++] = spare_remove(0);
	for (size_t i = 0; i < spares.count; i++)
		spares.each[i].is_old = true;
	any_left = spares.count > 0;
	pthread_mutex_unlock(&spares.lock);
	while (dropped_count)
		free(dropped[--dropped_count]);
	return any_left;
}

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

/*
 * Huge pages mean fewer TLB misses and page faults. But the first touch of one can take milliseconds, so
 * arrays that grow on an I/O thread do not use this. 4 MiB is the least that always contains an aligned huge
 * page.
 */
static void *on_huge_pages(uint8_t *memory, size_t len)
{
	size_t before = (uintptr_t)memory % 4096;

	if (len >= 4 * MIB)
		madvise(memory - before, before + malloc_usable_size(memory), MADV_HUGEPAGE);
	return memory;
}

/* Works a MiB at a time, because every mmap in the process has to wait for the current madvise. */
void mem_prefault(void *memory, size_t len)
{
	uint8_t *end = (uint8_t *)memory + len;

	for (uint8_t *at = (uint8_t *)memory - (uintptr_t)memory % 4096; at < end; at += MIB)
		madvise(at, MIN((size_t)(end - at), MIB), MADV_POPULATE_WRITE);
}

void *mem_resize(void *old, size_t count, size_t each)
{
	size_t len;
	void *spare = old || __builtin_mul_overflow(count, each, &len) ? NULL : spare_take(len, 1);

	return spare ? spare : checked(reallocarray(old, MAX(count, 1), each));
}

void *mem_dup(const void *data, size_t len)
{
	return len ? memcpy(mem_alloc(len), data, len) : mem_alloc(0);
}

void *mem_alloc_pages(size_t len)
{
	size_t whole_len = div_round_up(MAX(len, 1), 4096) * 4096;
	void *spare = spare_take(whole_len, 4096);

	return spare ? spare : on_huge_pages(checked(aligned_alloc(4096, whole_len)), len);
}

void *mem_map_aligned(size_t len)
{
	uint8_t *wide = mmap(NULL, 2 * len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	size_t skipped = len - ((uintptr_t)checked(wide == MAP_FAILED ? NULL : wide) & (len - 1));

	/* Keep the upper part. It adjoins the previous mapping, so vm.max_map_count counts the two as one. */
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
	size_t len = 0;
	bool whole;

	/* Not strnlen: gcc warns about that when it inlines this function for a text in a smaller array. */
	while (len < size - 1 && text[len])
		len++;
	whole = text[len] == '\0';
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
	mem_free(*(void **)pointer_to_pointer);
}

void cleanup_close(int *fd)
{
	if (*fd >= 0)
		close(*fd);
}
