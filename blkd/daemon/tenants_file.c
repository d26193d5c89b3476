/*
 * Each setting is checked as it is read. Then each section is checked, and last the tenants against each
 * other.
 */
#include "blkd/daemon/tenants_file.h"

#include <grp.h>
#include <libgen.h>
#include <string.h>

#include "base/file.h"
#include "base/listen.h"
#include "base/units.h"
#include "blkd/daemon/ini_file.h"
#include "blkd/daemon/options.h"

enum {
	TENANTS_MAX = 1000, /* each socket has a thread, and each token is compared with every request's */
	/* What a disk's socket adds to the folder's path, when its name is replaced by a hash. */
	SOCKET_NAME_BYTES = sizeof("/123456789abc.sock") - 1
};

struct reading {
	struct ini_reader reader;
	const struct config *config;
	const struct secrets *secrets;
	const char *base_dir;
	struct tenants_file *out;
	unsigned seen; /* a bit for each setting in the present section so far */
};

static int parse_prefix(const char *text, struct prefix *out, struct err *err)
{
	if (!STR_SET(out->text, text))
		return err_set(err, -EINVAL, "\"%.24s...\" is longer than %d characters", text,
			       PREFIX_LEN_MAX);
	if (name_check(text, "volume", NULL) < 0)
		return err_set(
			err, -EINVAL,
			"no name begins with \"%s\"; use letters, digits, '.', '_' and '-', as in acme-",
			text);
	/* With the prefix acme., the fenced copy of somebody else's volume acme would be the tenant's. */
	for (const char *dot = strchr(text, '.'); dot; dot = strchr(dot + 1, '.'))
		if (str_starts(".fenced-", dot) || str_starts(dot, ".fenced-"))
			return err_set(err, -EINVAL,
				       "\"%s\" would also cover %.*s.fenced-ID, the name that the volume "
				       "%.*s gets when it is fenced; end the prefix with '-' or '_'",
				       text, (int)(dot - text), text, (int)(dot - text), text);
	return 0;
}

static int set_prefix(struct reading *reading, struct tenant *tenant, const char *value, struct err *err)
{
	(void)reading;
	return parse_prefix(value, &tenant->prefix, err);
}

static int set_shared(struct reading *reading, struct tenant *tenant, const char *value, struct err *err)
{
	AUTO_FREE char *copy = str_dup(value);
	int rc = 0;

	(void)reading;
	for (char *rest = copy, *word; rc == 0 && (word = strsep(&rest, ", \t"));) {
		if (*word && tenant->readable_count == SHARED_PREFIXES_MAX)
			return err_set(err, -EINVAL, "a tenant can have %d at most", SHARED_PREFIXES_MAX);
		if (*word)
			rc = parse_prefix(word, &tenant->readable[tenant->readable_count++], err);
	}
	return rc;
}

static int set_token(struct reading *reading, struct tenant *tenant, const char *value, struct err *err)
{
	AUTO_FREE char *path = config_absolute_path(value, reading->base_dir), *token = NULL;
	const char *full = reading->secrets->token, *read_only = reading->secrets->read_token;
	const char *peer = reading->secrets->peer_token;
	int rc = file_read_token(path, &token, err);

	if (rc < 0)
		return rc;
	if ((full && strcmp(token, full) == 0) || (read_only && strcmp(token, read_only) == 0) ||
	    (peer && strcmp(token, peer) == 0))
		rc = err_set(err, -EINVAL, "%s holds one of the daemon's own tokens; make another", path);
	tenant->has_token = true;
	token_digest(token, tenant->token_digest);
	explicit_bzero(token, strlen(token));
	return rc;
}

/* Drops empty and "." components, so that two spellings of a path compare equal. The caller frees it. */
static char *plain_path(const char *path)
{
	AUTO_FREE char *copy = str_dup(path);
	struct buf out = { 0 };

	for (char *rest = copy, *part; (part = strsep(&rest, "/"));)
		if (*part && strcmp(part, ".") != 0)
			buf_printf(&out, "/%s", part);
	return out.data ? (char *)out.data : str_dup("/");
}

static int set_socket(struct reading *reading, struct tenant *tenant, const char *value, struct err *err)
{
	AUTO_FREE char *given = config_absolute_path(value, reading->base_dir), *path = plain_path(given);
	AUTO_FREE char *control = plain_path(reading->config->socket);

	if (!STR_SET(tenant->socket, path))
		return err_set(err, -EINVAL, "a socket's path can have at most %d bytes, and %.200s has more",
			       TENANT_PATH_SIZE - 1, path);
	if (strcmp(path, control) == 0)
		return err_set(err, -EINVAL, "%s is the daemon's control socket; choose another path", path);
	STR_SET(tenant->folder, dirname(path));
	return 0;
}

static int set_mode(struct reading *reading, struct tenant *tenant, const char *value, struct err *err)
{
	(void)reading;
	return listen_parse_mode(value, &tenant->mode, err);
}

static int set_group(struct reading *reading, struct tenant *tenant, const char *value, struct err *err)
{
	const struct group *group;
	uint64_t number;

	(void)reading;
	if (count_parse(value, 0, UINT32_MAX - 1, &number, NULL) < 0) {
		group = getgrnam(value);
		if (!group)
			return err_set(err, -EINVAL, "there is no group \"%.64s\"; give its number", value);
		number = group->gr_gid;
	}
	tenant->group = (uint32_t)number;
	return 0;
}

/* The value is the id of a key that the daemon has, or else a key file. The first key seals new volumes. */
static int set_key(struct reading *reading, struct tenant *tenant, const char *value, struct err *err)
{
	AUTO_FREE char *path = config_absolute_path(value, reading->base_dir);
	struct keyring *keys = &reading->out->keys;
	uint64_t id = 0;
	int rc = 0;

	if (strlen(value) == 2 * sizeof(id) && !value[strspn(value, "0123456789abcdefABCDEF")]) {
		id = strtoull(value, NULL, 16);
		if (!keyring_find(&reading->secrets->keyring, id) && !keyring_find(keys, id))
			return err_set(err, -EINVAL, "no --key-file has the id %s; name the key's file here",
				       value);
	} else if (strlen(value) == 2 * KEY_BYTES && !value[strspn(value, "0123456789abcdefABCDEF")]) {
		return err_set(err, -EINVAL,
			       "this looks like the key itself; put it in a file, and name that");
	} else if ((rc = secrets_read_key(path, keys, err)) == 0) {
		id = keys->keys.items[keys->keys.len - 1].id;
	}
	tenant->key_id = tenant->key_id ? tenant->key_id : id;
	return rc;
}

static int set_max_volumes(struct reading *reading, struct tenant *tenant, const char *value, struct err *err)
{
	(void)reading;
	return count_parse(value, 0, INT64_MAX, &tenant->max_volumes, err);
}

static int set_max_size(struct reading *reading, struct tenant *tenant, const char *value, struct err *err)
{
	(void)reading;
	return size_parse(value, &tenant->max_size_bytes, err);
}

static int set_max_snapshots(struct reading *reading, struct tenant *tenant, const char *value,
			     struct err *err)
{
	(void)reading;
	return count_parse(value, 0, INT64_MAX, &tenant->max_snapshots, err);
}

static const struct {
	const char *name;
	int (*set)(struct reading *reading, struct tenant *tenant, const char *value, struct err *err);
	bool repeats;
} settings[] = {
	{ "prefix", set_prefix },     { "shared", set_shared, true },
	{ "token-file", set_token },  { "socket", set_socket },
	{ "mode", set_mode },	      { "group", set_group },
	{ "key", set_key, true },     { "max-volumes", set_max_volumes },
	{ "max-size", set_max_size }, { "max-snapshots", set_max_snapshots },
};

static int begin_section(struct reading *reading, const char *name, struct err *err)
{
	struct tenant_list *tenants = &reading->out->tenants;
	int rc = name_check(name, "tenant", err);

	if (rc < 0)
		return rc;
	if (tenants->list.len == TENANTS_MAX)
		return err_set(err, -EINVAL, "a daemon can have %d tenants at most", TENANTS_MAX);
	for (size_t i = 0; i < tenants->list.len; i++)
		if (strcmp(tenants->list.items[i].name, name) == 0)
			return err_set(err, -EINVAL, "there is a section [%s] already; join the two", name);
	vec_push(&tenants->list, (struct tenant){ .max_volumes = UINT64_MAX,
						  .max_size_bytes = UINT64_MAX,
						  .max_snapshots = UINT64_MAX,
						  .group = UINT32_MAX });
	STR_SET(vec_last(&tenants->list)->name, name);
	reading->seen = 0;
	return 0;
}

static int apply(struct ini_reader *reader, const char *section, const char *name, const char *value,
		 struct err *err)
{
	struct reading *reading = container_of(reader, struct reading, reader);
	struct tenant *tenant = vec_last(&reading->out->tenants.list);
	AUTO_BUF struct buf known = { 0 };

	if (!name)
		return begin_section(reading, section, err);
	if (!tenant)
		return err_set(err, -EINVAL, "%.64s belongs to no tenant; put a line such as [acme] above it",
			       name);
	for (size_t i = 0; i < ARRAY_LEN(settings); i++) {
		buf_printf(&known, "%s%s", i ? ", " : "", settings[i].name);
		if (strcmp(settings[i].name, name) != 0)
			continue;
		if (reading->seen & 1U << i && !settings[i].repeats)
			return err_set(err, -EINVAL, "%s is set a second time; remove one", name);
		reading->seen |= 1U << i;
		if (!*value && settings[i].set != set_shared)
			return err_set(err, -EINVAL, "%s: the value is empty", name);
		return settings[i].set(reading, tenant, value, err) < 0 ? err_prefix(err, "%s", name) : 0;
	}
	return err_set(err, -EINVAL, "unknown setting \"%.64s\"; a tenant has %s", name, (char *)known.data);
}

static int compare_prefixes(const void *a, const void *b)
{
	return strcmp(((const struct prefix *)a)->text, ((const struct prefix *)b)->text);
}

static void sort_readable(struct tenant *tenant)
{
	struct prefix *readable = tenant->readable;
	size_t kept = 1;

	readable[tenant->readable_count++] = tenant->prefix;
	qsort(readable, tenant->readable_count, sizeof(*readable), compare_prefixes);
	for (size_t i = 1; i < tenant->readable_count; i++)
		if (!str_starts(readable[i].text, readable[kept - 1].text))
			readable[kept++] = readable[i];
	tenant->readable_count = kept;
}

static int finish_section(const struct config *config, struct tenant *tenant, struct err *err)
{
	AUTO_FREE char *given = str_format("%s/%s", config->socket_dir, tenant->name);
	AUTO_FREE char *default_folder = plain_path(given);

	if (!*tenant->prefix.text)
		return err_set(err, -EINVAL, "[%s] has no prefix; add a line such as \"prefix = %.31s-\"",
			       tenant->name, tenant->name);
	if (!*tenant->socket && !tenant->has_token)
		return err_set(err, -EINVAL, "[%s] has no way in; give it a socket or a token-file",
			       tenant->name);
	if (!*tenant->socket && !config->listen)
		return err_set(err, -EINVAL,
			       "[%s] has only a token-file, which has no effect without --listen",
			       tenant->name);
	if (!*tenant->socket)
		STR_SET(tenant->folder, default_folder);
	if (strlen(tenant->folder) + SOCKET_NAME_BYTES >= TENANT_PATH_SIZE)
		return err_set(
			err, -EINVAL,
			"[%s] needs a folder of at most %d bytes for its disks' sockets, and %s has more",
			tenant->name, TENANT_PATH_SIZE - 1 - SOCKET_NAME_BYTES,
			*tenant->socket ? tenant->folder : default_folder);
	if (!tenant->mode)
		tenant->mode = tenant->group == UINT32_MAX ? 0600 : 0660;
	sort_readable(tenant);
	return 0;
}

static bool is_within(const char *path, const char *folder)
{
	size_t len = strcmp(folder, "/") == 0 ? 0 : strlen(folder);

	return strncmp(path, folder, len) == 0 && (!path[len] || path[len] == '/');
}

static int check_pair(struct tenant *one, struct tenant *other, struct err *err)
{
	if (str_starts(other->prefix.text, one->prefix.text))
		return err_set(err, -EINVAL,
			       "the prefixes of [%s] and [%s] overlap: every name that begins with %s also "
			       "begins with %s",
			       one->name, other->name, other->prefix.text, one->prefix.text);
	if (one->has_token && other->has_token &&
	    memcmp(one->token_digest, other->token_digest, TOKEN_DIGEST_BYTES) == 0)
		return err_set(err, -EINVAL, "[%s] and [%s] have the same token; make one for each",
			       one->name, other->name);
	if (*one->socket && strcmp(one->socket, other->socket) == 0)
		return err_set(err, -EINVAL, "[%s] and [%s] have the same socket, %s", one->name, other->name,
			       one->socket);
	one->shares_folder |= is_within(other->folder, one->folder);
	other->shares_folder |= is_within(one->folder, other->folder);
	return 0;
}

static int compare_tenants(const void *a, const void *b)
{
	return compare_prefixes(&((const struct tenant *)a)->prefix, &((const struct tenant *)b)->prefix);
}

static int check_tenants(const struct config *config, struct tenant_list *tenants, struct err *err)
{
	AUTO_FREE char *control = plain_path(config->socket), *socket_dir = plain_path(config->socket_dir);
	struct tenant *all = tenants->list.items;
	int rc = 0;

	for (size_t i = 0; rc == 0 && i < tenants->list.len; i++) {
		rc = finish_section(config, &all[i], err);
		all[i].shares_folder =
			is_within(control, all[i].folder) || is_within(socket_dir, all[i].folder);
	}
	vec_sort(&tenants->list, compare_tenants);
	for (size_t i = 0; rc == 0 && i < tenants->list.len; i++)
		for (size_t j = i + 1; rc == 0 && j < tenants->list.len; j++)
			rc = check_pair(&all[i], &all[j], err);
	return rc;
}

int tenants_file_read(const struct config *config, const struct secrets *secrets, struct tenants_file *out,
		      struct err *err)
{
	AUTO_FREE char *path = str_dup(config->tenants_file);
	struct reading reading = { { apply, "prefix = acme-" }, config, secrets, dirname(path), out };
	int rc = ini_read_file(config->tenants_file, &reading.reader, err);

	if (rc == 0 && check_tenants(config, &out->tenants, err) < 0)
		rc = err_prefix(err, "%s", config->tenants_file);
	return rc;
}

void tenants_file_free(struct tenants_file *file)
{
	if (file->keys.keys.items)
		explicit_bzero(file->keys.keys.items, file->keys.keys.len * sizeof(struct key));
	free(file->keys.keys.items);
	free(file->tenants.list.items);
}
