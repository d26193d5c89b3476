/* Only 64-bit little-endian ELF is read, as on x86-64 and arm64. */
#include "tools/blkctl/files/confined/program.h"

#include <elf.h>
#include <limits.h>
#include <string.h>

/* Real programs have a few dozen segments and dynamic entries. */
enum {
	SEGMENTS_MAX = 64,
	DYNAMIC_ENTRIES_MAX = 512,
};

struct elf {
	const struct program_source *source;
	Elf64_Phdr segments[SEGMENTS_MAX];
	size_t segment_count;
};

/* Reads as many whole items as the file has there, and returns their count. */
static size_t read_items(const struct program_source *source, uint64_t offset_bytes, void *out,
			 size_t item_bytes, uint64_t count)
{
	if (offset_bytes >= source->size_bytes)
		return 0;
	count = MIN(count, (source->size_bytes - offset_bytes) / item_bytes);
	source->read(source->arg, offset_bytes, out, count * item_bytes);
	return count;
}

static char *read_text(const struct program_source *source, uint64_t offset_bytes)
{
	char text[PATH_MAX];

	text[read_items(source, offset_bytes, text, 1, sizeof(text) - 1)] = '\0';
	return str_dup(text);
}

/* Returns the offset in the file of an address in memory, or UINT64_MAX. */
static uint64_t offset_of(const struct elf *elf, uint64_t address)
{
	for (const Elf64_Phdr *segment = elf->segments; segment < elf->segments + elf->segment_count;
	     segment++) {
		if (segment->p_type == PT_LOAD && address - segment->p_vaddr < segment->p_filesz)
			return segment->p_offset + (address - segment->p_vaddr);
	}
	return UINT64_MAX;
}

static void read_dynamic(const struct elf *elf, const Elf64_Phdr *segment, struct program *out)
{
	Elf64_Dyn entries[DYNAMIC_ENTRIES_MAX];
	size_t count = read_items(elf->source, segment->p_offset, entries, sizeof(*entries),
				  MIN(segment->p_filesz / sizeof(*entries), DYNAMIC_ENTRIES_MAX));
	uint64_t strings = 0;

	for (size_t i = 0; i < count; i++) {
		if (entries[i].d_tag == DT_STRTAB)
			strings = entries[i].d_un.d_ptr;
	}
	for (size_t i = 0; i < count && entries[i].d_tag != DT_NULL; i++) {
		uint64_t offset_bytes = offset_of(elf, strings + entries[i].d_un.d_val);

		if (entries[i].d_tag == DT_NEEDED)
			vec_push(&out->libraries, read_text(elf->source, offset_bytes));
		else if ((entries[i].d_tag == DT_RUNPATH || entries[i].d_tag == DT_RPATH) &&
			 !out->library_path)
			out->library_path = read_text(elf->source, offset_bytes);
	}
}

static void read_elf(const struct program_source *source, const Elf64_Ehdr *header, struct program *out)
{
	struct elf elf = { source };
	const Elf64_Phdr *dynamic = NULL;

	elf.segment_count = read_items(source, header->e_phoff, elf.segments, sizeof(*elf.segments),
				       MIN(header->e_phnum, SEGMENTS_MAX));
	for (size_t i = 0; i < elf.segment_count; i++) {
		if (elf.segments[i].p_type == PT_INTERP)
			vec_push(&out->programs, read_text(source, elf.segments[i].p_offset));
		else if (elf.segments[i].p_type == PT_DYNAMIC)
			dynamic = &elf.segments[i];
	}
	if (dynamic)
		read_dynamic(&elf, dynamic, out);
}

static void read_script(char *line, struct program *out)
{
	const char *word;
	char *rest;

	line[strcspn(line, "\r\n")] = '\0';
	while (out->programs.len < 2 && (word = strtok_r(out->programs.len ? NULL : line, " \t", &rest)))
		vec_push(&out->programs, str_dup(word));
}

void program_read(const struct program_source *source, struct program *out)
{
	AUTO_FREE char *start = read_text(source, 0);
	Elf64_Ehdr header;

	*out = (struct program){ 0 };
	if (str_starts(start, "#!"))
		read_script(start + 2, out);
	else if (str_starts(start, ELFMAG) && read_items(source, 0, &header, sizeof(header), 1) &&
		 header.e_ident[EI_CLASS] == ELFCLASS64 && header.e_ident[EI_DATA] == ELFDATA2LSB)
		read_elf(source, &header, out);
}

void program_free(struct program *program)
{
	for (size_t i = 0; i < program->programs.len; i++)
		free(program->programs.items[i]);
	for (size_t i = 0; i < program->libraries.len; i++)
		free(program->libraries.items[i]);
	free(program->programs.items);
	free(program->libraries.items);
	free(program->library_path);
}
