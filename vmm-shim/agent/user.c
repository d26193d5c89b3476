/* Looks up users and groups by reading /etc directly, as a static program cannot load NSS modules. */
#include <grp.h>
#include <pwd.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/mem.h"
#include "base/units.h"
#include "vmm-shim/agent/agent.h"

enum {
	GROUPS_MAX = 256
};

static bool parse_id(const char *text, uint32_t *id)
{
	uint64_t number;

	if (count_parse(text, 0, UINT32_MAX - 1, &number, NULL) < 0)
		return false;
	*id = (uint32_t)number;
	return true;
}

/*
 * The result is valid until the next call. Root and numeric ids need not be listed in /etc/passwd. Such a
 * user's group has the user's number, but the image's own user gets group 0, as it would in a container.
 */
static const struct passwd *find_user(const char *name, bool is_from_image)
{
	static struct passwd unlisted = { .pw_name = "", .pw_dir = "/" };
	bool is_number = parse_id(strcmp(name, "root") == 0 ? "0" : name, &unlisted.pw_uid);
	FILE *file = fopen("/etc/passwd", "re");
	const struct passwd *entry = NULL;

	while (file && (entry = fgetpwent(file)) &&
	       (is_number ? entry->pw_uid != unlisted.pw_uid : strcmp(entry->pw_name, name) != 0))
		continue;
	if (file)
		fclose(file);
	unlisted.pw_gid = is_from_image ? 0 : unlisted.pw_uid;
	return entry || !is_number ? entry : &unlisted;
}

static bool lists_member(const struct group *group, const char *user)
{
	for (char **member = group->gr_mem; *member; member++) {
		if (strcmp(*member, user) == 0)
			return true;
	}
	return false;
}

/* If `wanted` names a group, the user gets only that group. Otherwise it gets all of its groups. */
static int set_groups(const struct passwd *user, const char *wanted, struct err *err)
{
	gid_t groups[GROUPS_MAX] = { user->pw_gid };
	size_t count = 1;
	bool found = !wanted || parse_id(wanted, &groups[0]);
	FILE *file = fopen("/etc/group", "re");
	const struct group *entry;

	while (file && (entry = fgetgrent(file))) {
		if (!found && strcmp(entry->gr_name, wanted) == 0) {
			groups[0] = entry->gr_gid;
			found = true;
		} else if (!wanted && count < GROUPS_MAX && entry->gr_gid != user->pw_gid &&
			   lists_member(entry, user->pw_name)) {
			groups[count++] = entry->gr_gid;
		}
	}
	if (file)
		fclose(file);
	if (!found)
		return err_set(err, -ENOENT, "the guest has no group %s", wanted);
	return setgroups(count, groups) < 0 || setgid(groups[0]) < 0 ? err_sys(err, "cannot set groups") : 0;
}

int agent_switch_user(const char *user, struct err *err)
{
	AUTO_FREE char *copy = str_dup(user ?: agent_config()->user ?: "");
	char *group = copy;
	const char *name = strsep(&group, ":");
	const struct passwd *entry = find_user(name[0] ? name : "root", !user);
	int rc;

	if (!entry)
		return err_set(err, -ENOENT, "the guest has no user %s", name);
	setenv("HOME", entry->pw_dir && entry->pw_dir[0] ? entry->pw_dir : "/", 0);
	if (entry->pw_name[0])
		setenv("USER", entry->pw_name, 0);
	/* Only root may set its groups. */
	if (getuid() != 0 && entry->pw_uid == getuid() && !group)
		return 0;
	rc = set_groups(entry, group && group[0] ? group : NULL, err);
	if (rc < 0)
		return rc;
	/* The user must own the pipes or the terminal, or the command could not open /dev/stdout and the
	 * like. */
	for (int fd = 0; fd <= STDERR_FILENO; fd++) {
		if (fchown(fd, entry->pw_uid, (gid_t)-1) < 0)
			return err_sys(err, "cannot hand the streams to %s", name);
	}
	return setuid(entry->pw_uid) < 0 ? err_sys(err, "cannot become %s", name) : 0;
}
