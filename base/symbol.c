/* Searches the ELF symbol table of /proc/self/exe. */
#include "base/symbol.h"

#include <elf.h>
#include <fcntl.h>
#include <inttypes.h>
#include <link.h>
#include <unistd.h>

#include "base/mem.h"

#define READ_AT(fd, object, offset) (pread(fd, &(object), sizeof(object), (off_t)(offset)) == sizeof(object))

/* A callback for dl_iterate_phdr. The first object is the program itself, so it stops there. */
static int take_load_address(struct dl_phdr_info *object, size_t size, void *out)
{
	(void)size;
	*(uintptr_t *)out = object->dlpi_addr;
	return 1;
}

static char *name_in_table(int fd, const Elf64_Shdr *table, const Elf64_Shdr *names, uintptr_t address)
{
	Elf64_Sym symbol;
	char name[128] = "";

	for (size_t at = 0; at < table->sh_size && READ_AT(fd, symbol, table->sh_offset + at);
	     at += sizeof(symbol)) {
		if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC && symbol.st_value == address &&
		    pread(fd, name, sizeof(name) - 1, (off_t)(names->sh_offset + symbol.st_name)) > 0)
			return str_dup(name);
	}
	return NULL;
}

static char *name_in_program(uintptr_t address)
{
	AUTO_CLOSE int fd = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
	Elf64_Ehdr header;
	Elf64_Shdr section, names;

	if (fd < 0 || !READ_AT(fd, header, 0))
		return NULL;
	for (size_t i = 0; i < header.e_shnum; i++) {
		if (READ_AT(fd, section, header.e_shoff + i * sizeof(section)) &&
		    section.sh_type == SHT_SYMTAB &&
		    READ_AT(fd, names, header.e_shoff + section.sh_link * sizeof(section)))
			return name_in_table(fd, &section, &names, address);
	}
	return NULL;
}

char *symbol_describe(uintptr_t function)
{
	uintptr_t load_address = 0;
	char *name;

	dl_iterate_phdr(take_load_address, &load_address);
	name = name_in_program(function - load_address);
	return name ? name : str_format("the function at %#" PRIxPTR, function - load_address);
}
