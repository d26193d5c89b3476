/* The file of --tenants. Whatever is accepted must give each name at most one owner. */
#include <string.h>

#include "base/check.h"
#include "blkd/daemon/tenants_file.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

static void check_tenant(const struct tenant_list *tenants, const struct tenant *tenant)
{
	ASSERT(name_check(tenant->prefix.text, "volume", NULL) == 0 &&
	       tenant_may_read(tenant, tenant->prefix.text));
	ASSERT(*tenant->folder == '/' && (*tenant->socket || tenant->has_token));
	for (size_t i = 1; i < tenant->readable_count; i++)
		ASSERT(strcmp(tenant->readable[i - 1].text, tenant->readable[i].text) < 0);
	for (const struct tenant *other = tenants->list.items; other < tenant; other++)
		ASSERT(!tenant_owns(other, tenant->prefix.text) && !tenant_owns(tenant, other->prefix.text));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	static struct config config = { .socket = "/run/blkd/blkd.sock",
					.socket_dir = "/run/blkd/blkd.d",
					.listen = ":1" };
	AUTO_TENANTS_FILE struct tenants_file file = { 0 };
	AUTO_FREE uint8_t *text = mem_dup(len ? data : (const uint8_t *)"", len + !len);
	struct err err = { 0 };

	if (!config.tenants_file) {
		config.tenants_file = (char *)temp_path("tenants.ini");
		temp_write(rig_format("%s.token", config.tenants_file), "token", 5);
	}
	/* So that the files which it names can only be in the scratch folder. */
	for (size_t i = 0; i < len; i++)
		text[i] = text[i] == '/' ? '_' : text[i];
	temp_write(config.tenants_file, text, len);
	if (tenants_file_read(&config, &(struct secrets){ 0 }, &file, &err) < 0) {
		ASSERT(*err.text);
		return 0;
	}
	for (size_t i = 0; i < file.tenants.list.len; i++)
		check_tenant(&file.tenants, &file.tenants.list.items[i]);
	return 0;
}
