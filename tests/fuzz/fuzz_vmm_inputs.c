/* Fuzzes what blkvm parses before it is confined: kernel images, and API request bodies, one to a line. */
#include <elf.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/check.h"
#include "base/diag.h"
#include "base/mem.h"
#include "vmm-shim/api/describe.h"
#include "vmm-shim/x86/linux.h"

/* Writes a valid magic number, and uses the input as the header's other fields. */
static void load_kernel(const uint8_t *data, size_t size, bool as_elf)
{
	AUTO_CLOSE int fd = memfd_create("kernel", 0);
	AUTO_FREE char *path = str_format("/proc/self/fd/%d", fd);
	uint64_t entry = 0;
	struct ram ram;

	ASSERT(ram_init(&ram, 64 * MIB, NULL) == 0 && ftruncate(fd, 8 * KIB) == 0);
	ASSERT(pwrite(fd, data, size, as_elf ? 0 : 0x1f1) >= 0);
	ASSERT(as_elf ? pwrite(fd, ELFMAG, SELFMAG, 0) > 0
		      : pwrite(fd, "\x55\xaa\xeb\x6aHdrS", 8, 0x1fe) > 0);
	if (linux_load(&ram, &(struct linux_files){ path, size % 2 ? path : "", "quiet" }, &entry, NULL) == 0)
		ASSERT(ram_at(&ram, entry, 1));
	ram_destroy(&ram);
}

static void describe(struct vm_spec *spec, const uint8_t *line, size_t len)
{
	static describe_fn *const routes[] = { describe_put_machine,	 describe_patch_machine,
					       describe_put_boot_source, describe_put_drive,
					       describe_put_nic,	 describe_put_vsock,
					       describe_put_balloon,	 describe_patch_balloon };
	json_t *body = json_loadb((const char *)line, len, 0, NULL);
	const char *id = "";
	struct err err;

	json_unpack(body, "{s?s s?s}", "drive_id", &id, "iface_id", &id);
	for (size_t i = 0; body && i < ARRAY_LEN(routes); i++)
		routes[i](spec, id, body, &err);
	json_decref(body);
	ASSERT(spec->disk_count <= VM_DISKS_MAX && spec->nic_count <= VM_NICS_MAX);
	ASSERT(spec->balloon.target_bytes <= spec->memory_bytes);
	for (size_t i = 1; i < spec->disk_count; i++)
		ASSERT(!spec->disks[i].is_root);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct vm_spec spec = VM_SPEC_DEFAULT;

	diag_configure(DIAG_SILENT, false);
	if (size == 0 || data[0] != '{') {
		load_kernel(data, size, size && data[0] > 0x40);
		return 0;
	}
	for (const uint8_t *end; (end = memchr(data, '\n', size)); size -= end + 1 - data, data = end + 1)
		describe(&spec, data, end - data);
	json_decref(describe_all(&spec));
	return 0;
}
