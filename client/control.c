/* The table of the API's error codes, and the default paths, which follow the XDG conventions. */
#include "client/control.h"

#include <pwd.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/mem.h"

static const struct control_error errors[] = {
	{ -EIO, 500, "failed" },
	{ -EINVAL, 400, "invalid" },
	{ -EISDIR, 400, "not_a_disk" },
	{ -EKEYREJECTED, 401, "unauthorized" },
	{ -EKEYREVOKED, 403, "forbidden" },
	{ -EDQUOT, 403, "over_quota" },
	{ -ENOENT, 404, "not_found" },
	{ -EBADRQC, 404, "no_route" },
	{ -EBADR, 405, "wrong_method" },
	{ -EEXIST, 409, "exists" },
	{ -EBUSY, 409, "busy" },
	{ -ENOTEMPTY, 409, "has_snapshots" },
	{ -ESTALE, 409, "fenced" },
	{ -EIDRM, 409, "superseded" },
	{ -EHOSTDOWN, 409, "cordoned" },
	{ -ECANCELED, 409, "cancelled" },
	{ -EBADE, 412, "changed" },
	{ -EMSGSIZE, 413, "too_large" },
	{ -EDOM, 416, "bad_range" },
	{ -EUSERS, 429, "too_many" },
	{ -ENOKEY, 500, "wrong_key" },
	{ -EBADMSG, 500, "damaged" },
	{ -EPROTO, 500, "newer_format" },
	{ -EACCES, 500, "access_denied" },
	{ -ENOMEDIUM, 500, "archived" },
	{ -EREMOTEIO, 500, "store_error" },
	{ -ESHUTDOWN, 503, "stopping" },
	{ -EAGAIN, 503, "unavailable" },
	{ -ETIMEDOUT, 504, "timeout" },
	{ -ENOSPC, 507, "no_space" },
};

const struct control_error *control_error_of_errno(int errno_code)
{
	for (size_t i = 0; i < ARRAY_LEN(errors); i++)
		if (errors[i].errno_code == errno_code)
			return &errors[i];
	return &errors[0];
}

const struct control_error *control_error_of_code(const char *code)
{
	for (size_t i = 0; i < ARRAY_LEN(errors); i++)
		if (strcmp(errors[i].code, code) == 0)
			return &errors[i];
	return &errors[0];
}

static const char *absolute_variable(const char *name)
{
	const char *value = getenv(name);

	return value && *value == '/' ? value : NULL;
}

char *control_user_dir(const char *variable, const char *below_home)
{
	const char *chosen = absolute_variable(variable), *home = absolute_variable("HOME");

	if (chosen)
		return str_format("%s/blkd", chosen);
	if (!home) {
		const struct passwd *user = getpwuid(geteuid());

		home = user ? user->pw_dir : "";
	}
	return str_format("%s/%s/blkd", home, below_home);
}

char *control_default_socket(void)
{
	const char *chosen = getenv("BLKD_SOCKET");
	AUTO_FREE char *dir = NULL;

	if (chosen && *chosen)
		return str_dup(chosen);
	/* Without a runtime directory, avoid /tmp: another user could take the name first. */
	dir = geteuid() == 0 ? str_dup("/run/blkd") : control_user_dir("XDG_RUNTIME_DIR", ".local/state");
	return str_format("%s/blkd.sock", dir);
}

int control_check_socket_path(const char *path, struct err *err)
{
	size_t max = sizeof(((struct sockaddr_un *)NULL)->sun_path) - 1;

	if (!*path)
		return err_set(err, -EINVAL, "the socket's path is empty");
	if (strlen(path) > max)
		return err_set(err, -EINVAL,
			       "the socket path %.200s is longer than %zu bytes; choose a shorter one", path,
			       max);
	return 0;
}
