/* Parses either format into a list of segments, checks that they fit, and copies them to guest memory. */
#include "vmm-shim/x86/linux.h"

#include <asm/bootparam.h>
#include <asm/e820.h>
#include <elf.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/mem.h"
#include "base/units.h"
#include "vmm-shim/kvm/layout.h"

enum {
	BOOT_FLAG = 0xaa55,
	HEADER_MAGIC = 0x53726448, /* "HdrS" */
	PROTOCOL_MIN = 0x20c,	   /* the first protocol that says whether there is a 64-bit entry */
	ENTRY_64_OFFSET = 0x200,
	LOADER_UNKNOWN = 0xff,
	SECTOR_BYTES = 512,
	SEGMENTS_MAX = 16,
	ELF_CMDLINE_MAX = 2047,
};

/* The free memory that Linux needs to reach init. With less, it may die before it can print an error. */
#define WORKING_BYTES (24 * MIB)

struct input {
	const char *path;
	int fd;
	uint64_t size_bytes;
};

struct segment {
	uint64_t file_offset, len_bytes, guest_addr;
};

struct image {
	struct setup_header header;
	struct segment segments[SEGMENTS_MAX];
	size_t segment_count;
	uint64_t entry;
	uint64_t end_addr; /* the end of the memory that the kernel uses while it starts */
};

static int input_open(struct input *input, const char *role, struct err *err)
{
	struct stat status;

	input->fd = open(input->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	if (input->fd < 0 || fstat(input->fd, &status) < 0)
		return err_sys(err, "cannot open the %s %s", role, input->path);
	if (!S_ISREG(status.st_mode))
		return err_set(err, -EINVAL, "the %s %s is not a regular file", role, input->path);
	input->size_bytes = (uint64_t)status.st_size;
	return 0;
}

static int input_read(const struct input *input, uint64_t offset, void *out, uint64_t len, struct err *err)
{
	ssize_t got = 0;

	if (range_fits(offset, len, input->size_bytes) && lseek(input->fd, (off_t)offset, SEEK_SET) >= 0)
		got = fd_read_all(input->fd, out, len);
	if (got < 0)
		return err_set(err, (int)got, "cannot read %s: %s", input->path, strerror((int)-got));
	if ((uint64_t)got != len)
		return err_set(err, -ENOEXEC, "%s is cut short; fetch it again", input->path);
	return 0;
}

static int parse_bzimage(const struct input *kernel, const struct setup_header *header, struct image *image,
			 struct err *err)
{
	uint64_t offset = ((header->setup_sects ? header->setup_sects : 4U) + 1) * (uint64_t)SECTOR_BYTES;
	uint64_t addr = MAX(header->pref_address, EXTENDED_RAM_ADDR);
	uint64_t len = kernel->size_bytes - offset;

	if (header->version < PROTOCOL_MIN || !(header->xloadflags & XLF_KERNEL_64))
		return err_set(err, -ENOEXEC, "%s is not a 64-bit kernel of Linux 3.8 or later",
			       kernel->path);
	/* syssize counts 16-byte units, rounded up. */
	if (kernel->size_bytes <= offset + ENTRY_64_OFFSET || div_round_up(len, 16) < header->syssize)
		return err_set(err, -ENOEXEC, "%s is cut short; fetch it again", kernel->path);
	if (!range_fits(addr, MAX(len, header->init_size), LOW_RAM_MAX))
		return err_set(err, -ENOEXEC, "%s asks to be loaded where there is no memory", kernel->path);
	image->header = *header;
	image->segments[image->segment_count++] = (struct segment){ offset, len, addr };
	image->entry = addr + ENTRY_64_OFFSET;
	image->end_addr = addr + MAX(len, header->init_size);
	return 0;
}

static int parse_elf(const struct input *kernel, const Elf64_Ehdr *elf, struct image *image, struct err *err)
{
	bool plausible = elf->e_ident[EI_CLASS] == ELFCLASS64 && elf->e_machine == EM_X86_64 &&
			 elf->e_type == ET_EXEC && elf->e_phentsize == sizeof(Elf64_Phdr) &&
			 elf->e_phnum <= SEGMENTS_MAX;
	bool has_entry = false, linked_high = false;

	for (size_t i = 0; plausible && i < elf->e_phnum; i++) {
		Elf64_Phdr part = { 0 };
		int rc = input_read(kernel, elf->e_phoff + i * sizeof(part), &part, sizeof(part), err);

		if (rc < 0)
			return rc;
		if (part.p_type != PT_LOAD)
			continue;
		plausible = part.p_paddr >= EXTENDED_RAM_ADDR && part.p_filesz <= part.p_memsz &&
			    range_fits(part.p_paddr, part.p_memsz, LOW_RAM_MAX);
		has_entry |= elf->e_entry - part.p_paddr < part.p_filesz;
		/* Only a kernel, unlike a static program, is linked in the upper half. */
		linked_high |= part.p_vaddr > INT64_MAX;
		image->segments[image->segment_count++] =
			(struct segment){ part.p_offset, part.p_filesz, part.p_paddr };
		image->end_addr = MAX(image->end_addr, part.p_paddr + part.p_memsz);
	}
	if (!plausible || !has_entry || !linked_high)
		return err_set(err, -ENOEXEC, "%s is an ELF file, but not an x86-64 Linux kernel",
			       kernel->path);
	image->entry = elf->e_entry;
	image->header = (struct setup_header){ .boot_flag = BOOT_FLAG,
					       .header = HEADER_MAGIC,
					       .version = PROTOCOL_MIN,
					       .kernel_alignment = 16 * MIB,
					       .initrd_addr_max = INT32_MAX,
					       .cmdline_size = ELF_CMDLINE_MAX };
	return 0;
}

static int parse_kernel(const struct input *kernel, struct image *image, struct err *err)
{
	union {
		struct boot_params linux_start;
		Elf64_Ehdr elf;
	} first_bytes = { 0 };
	const struct setup_header *header = &first_bytes.linux_start.hdr;
	int rc = input_read(kernel, 0, &first_bytes, MIN(sizeof(first_bytes), kernel->size_bytes), err);

	if (rc < 0)
		return rc;
	if (memcmp(first_bytes.elf.e_ident, ELFMAG, SELFMAG) == 0)
		return parse_elf(kernel, &first_bytes.elf, image, err);
	if (header->boot_flag == BOOT_FLAG && header->header == HEADER_MAGIC)
		return parse_bzimage(kernel, header, image, err);
	return err_set(err, -ENOEXEC, "%s is not a Linux kernel: expected a bzImage or an ELF vmlinux",
		       kernel->path);
}

/* Checks that all fits, and places the initramfs as high as possible, clear of the kernel's unpacking. */
static int plan_memory(const struct ram *ram, const struct image *image, uint64_t initrd_bytes,
		       uint64_t *initrd_addr, struct err *err)
{
	uint64_t top = MIN(ram->banks[0].len_bytes, (uint64_t)image->header.initrd_addr_max + 1);
	/* The initramfs takes twice its size while it is unpacked. */
	uint64_t needed = roundup(image->end_addr + 2 * MIN(initrd_bytes, TIB) + WORKING_BYTES, MIB);

	if (needed > ram->size_bytes)
		return err_set(err, -ENOMEM,
			       "%s is too little memory: this kernel and initramfs need at least %llu MiB",
			       size_text(ram->size_bytes).text, (unsigned long long)(needed / MIB));
	if (!range_fits(roundup(image->end_addr, GUEST_PAGE_BYTES), initrd_bytes, top))
		return err_set(err, -EFBIG, "the kernel and initramfs do not fit below %s",
			       size_text(top).text);
	*initrd_addr = (top - initrd_bytes) & ~(GUEST_PAGE_BYTES - 1);
	return 0;
}

static void add_range(struct boot_params *params, uint64_t addr, uint64_t end, uint32_t type)
{
	params->e820_table[params->e820_entries++] = (struct boot_e820_entry){ addr, end - addr, type };
}

static void write_params(const struct ram *ram, const struct image *image, const char *cmdline)
{
	struct boot_params *params = ram_at(ram, BOOT_PARAMS_ADDR, sizeof(*params));
	size_t cmdline_bytes = strlen(cmdline) + 1;

	memcpy(ram_at(ram, CMDLINE_ADDR, cmdline_bytes), cmdline, cmdline_bytes);
	*params = (struct boot_params){ .hdr = image->header, .acpi_rsdp_addr = ACPI_ADDR };
	params->hdr.type_of_loader = LOADER_UNKNOWN;
	params->hdr.cmd_line_ptr = CMDLINE_ADDR;
	add_range(params, 0, BASE_RAM_END, E820_RAM);
	add_range(params, BASE_RAM_END, EXTENDED_RAM_ADDR, E820_RESERVED);
	add_range(params, EXTENDED_RAM_ADDR, ram->banks[0].len_bytes, E820_RAM);
	if (ram->bank_count > 1)
		add_range(params, HIGH_RAM_ADDR, HIGH_RAM_ADDR + ram->banks[1].len_bytes, E820_RAM);
}

static int load_segment(const struct ram *ram, const struct input *input, const struct segment *segment,
			struct err *err)
{
	return input_read(input, segment->file_offset, ram_at(ram, segment->guest_addr, segment->len_bytes),
			  segment->len_bytes, err);
}

static int load(const struct ram *ram, const struct input *kernel, const struct input *initrd,
		const char *cmdline, uint64_t *entry, struct err *err)
{
	struct segment ramdisk = { .len_bytes = initrd->size_bytes };
	struct image image = { 0 };
	int rc = parse_kernel(kernel, &image, err);
	size_t cmdline_max = MIN(image.header.cmdline_size, 64 * KIB);

	if (rc == 0 && strlen(cmdline) > cmdline_max)
		rc = err_set(err, -E2BIG, "the command line has %zu bytes, and this kernel takes %zu",
			     strlen(cmdline), cmdline_max);
	if (rc == 0)
		rc = plan_memory(ram, &image, ramdisk.len_bytes, &ramdisk.guest_addr, err);
	for (size_t i = 0; rc == 0 && i < image.segment_count; i++)
		rc = load_segment(ram, kernel, &image.segments[i], err);
	if (rc == 0 && ramdisk.len_bytes) {
		rc = load_segment(ram, initrd, &ramdisk, err);
		image.header.ramdisk_image = (uint32_t)ramdisk.guest_addr;
		image.header.ramdisk_size = (uint32_t)ramdisk.len_bytes;
	}
	if (rc < 0)
		return rc;
	write_params(ram, &image, cmdline);
	*entry = image.entry;
	return 0;
}

int linux_load(const struct ram *ram, const struct linux_files *files, uint64_t *entry, struct err *err)
{
	struct input kernel = { .path = files->kernel, .fd = -1 },
		     initrd = { .path = files->initrd, .fd = -1 };
	int rc = input_open(&kernel, "kernel", err);

	if (rc == 0 && initrd.path[0])
		rc = input_open(&initrd, "initramfs", err);
	if (rc == 0)
		rc = load(ram, &kernel, &initrd, files->cmdline, entry, err);
	cleanup_close(&kernel.fd);
	cleanup_close(&initrd.fd);
	return rc;
}
