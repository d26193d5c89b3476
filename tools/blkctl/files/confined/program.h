/* Finds the other files that Linux and the dynamic linker open to run a program: an ELF file or a script. */
#pragma once

#include "base/mem.h"

struct program_source {
	uint64_t size_bytes;
	/* The range always lies within size_bytes. */
	void (*read)(void *arg, uint64_t offset_bytes, void *out, size_t len);
	void *arg;
};

/* It owns its strings. */
struct program {
	VEC(char *) programs;  /* its interpreter, and what a script passes to that, as with "env python3" */
	VEC(char *) libraries; /* by name */
	char *library_path;    /* folders to search first, with colons between them; or NULL */
};

/* What is not a program, or is malformed, gives fewer names or none. */
void program_read(const struct program_source *source, struct program *out);
void program_free(struct program *program);
#define AUTO_PROGRAM __attribute__((cleanup(program_free)))
