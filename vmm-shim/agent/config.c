/*
 * Holds the config of the container image that the root filesystem was made from. It is read once, at boot.
 */
#include <fcntl.h>
#include <unistd.h>

#include "base/file.h"
#include "base/mem.h"
#include "vmm-shim/agent/agent.h"

static struct image_config config;

static bool read_device(void *fd, uint64_t offset_bytes, void *out, size_t len)
{
	return pread(*(int *)fd, out, len, (off_t)offset_bytes) == (ssize_t)len;
}

void agent_load_config(const char *device)
{
	AUTO_CLOSE int fd = open(device, O_RDONLY | O_CLOEXEC);

	/* Reading ahead could cost a cold disk a fetch from the store. */
	posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);
	image_config_free(&config);
	image_config_load(read_device, &fd, &config);
}

const struct image_config *agent_config(void)
{
	return &config;
}

void agent_set_environment(char **overrides, size_t count)
{
	clearenv();
	setenv("PATH", AGENT_PATH, 1);
	for (size_t i = 0; i < config.env.len; i++)
		putenv(config.env.items[i]);
	for (size_t i = 0; i < count; i++)
		putenv(overrides[i]);
}

int agent_enter_working_dir(struct err *err)
{
	AUTO_FREE char *path = str_format("/%s", config.working_dir ?: "");

	if (chdir(path) == 0 || (errno == ENOENT && dir_make(path, 0755, NULL) == 0 && chdir(path) == 0))
		return 0;
	return err_sys(err, "cannot enter the image's WorkingDir, %s", path + 1);
}
