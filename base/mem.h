/*
 * Allocation, strings, growing arrays and scope cleanup. Callers bound every size that comes from outside
 * before they allocate, so a failure here means that the machine is out of memory. It aborts the process,
 * which loses no acknowledged data.
 */
#pragma once

#include <stdlib.h>

#include "base/util.h"

#define MEM_RESULT __attribute__((returns_nonnull, warn_unused_result))

MEM_RESULT void *mem_alloc(size_t len);
MEM_RESULT void *mem_zalloc(size_t count, size_t each);
/* Faults the pages in, if the kernel supports it. Contents are unchanged, so other threads may use them. */
void mem_prefault(void *memory, size_t len);
MEM_RESULT void *mem_resize(void *old, size_t count, size_t each);
MEM_RESULT void *mem_dup(const void *data, size_t len);
/* Aligned to 4 KiB, as O_DIRECT needs. Released with mem_free or free. */
MEM_RESULT void *mem_alloc_pages(size_t len);
/* Maps len zeroed bytes, aligned to len, which is a power of two. Released with munmap. */
MEM_RESULT void *mem_map_aligned(size_t len);
MEM_RESULT char *str_dup(const char *text);
MEM_RESULT char *str_format(const char *format, ...) PRINTF_LIKE(1, 2);

/*
 * The daemon tells malloc to give each buffer of this size or more its own mapping, so that large buffers
 * leave no holes in the heap. The price is that a new one has to be faulted in.
 */
#define MEM_LARGE_BYTES (256 * KIB)

/* As free, but a large buffer may be kept as a spare, for mem_alloc_pages and mem_resize to use again. */
void mem_free(void *memory);
/* Lets the spares add up to max_bytes. Until this is called, none are kept. */
void mem_keep_spares(size_t max_bytes);
/* Frees the spares that have been unused since the last call. Returns whether any are left. */
bool mem_age_spares(void);

/* Copies as much of text as fits, and always ends it with a NUL. Returns whether all of it fitted. */
bool str_copy(char *out, size_t size, const char *text);
bool str_starts(const char *text, const char *prefix);
bool mem_is_zero(const void *data, size_t len);

#define NEW(type) ((type *)mem_zalloc(1, sizeof(type)))
#define STR_SET(array, text) str_copy(array, sizeof(array), text)

/* A growing array. A zeroed one is empty. Release it with free(vec.items). */
#define VEC(type)                                                     \
	struct {                                                      \
		type *items; /* NOLINT(bugprone-macro-parentheses) */ \
		size_t len;                                           \
		size_t room;                                          \
	}

#define vec_push(vec, ...)                                                                           \
	do {                                                                                         \
		if ((vec)->len == (vec)->room || !(vec)->items) {                                    \
			(vec)->room = (vec)->room ? (vec)->room * 2 : 8;                             \
			(vec)->items = mem_resize((vec)->items, (vec)->room, sizeof(*(vec)->items)); \
		}                                                                                    \
		(vec)->items[(vec)->len++] = (__VA_ARGS__);                                          \
	} while (0)

/* A pointer to the last item, or NULL if there is none. */
#define vec_last(vec) ((vec)->len ? (vec)->items + (vec)->len - 1 : NULL)

#define vec_sort(vec, compare) \
	((vec)->len ? qsort((vec)->items, (vec)->len, sizeof(*(vec)->items), compare) : (void)0)

void cleanup_free(void *pointer_to_pointer);
void cleanup_close(int *fd);

#define AUTO_FREE __attribute__((cleanup(cleanup_free)))
#define AUTO_CLOSE __attribute__((cleanup(cleanup_close)))
