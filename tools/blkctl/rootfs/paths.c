/* Looks paths up in the tree, and applies the entries of archives to it. */
#include "tools/blkctl/rootfs/paths.h"

#include <limits.h>
#include <string.h>

#include "base/checksum.h"

#define WHITEOUT_PREFIX ".wh."
#define OPAQUE_NAME ".wh..wh..opq"

enum {
	/* Linux's limits on the symlinks in one path, and ext4's on the names of one file. */
	SYMLINKS_MAX = 40,
	HARD_LINKS_MAX = 65000,
	/* No path can spell out more. Only symlinks could lead deeper. */
	DEPTH_MAX = PATH_MAX / 2,
	/* Leaves room in a message for the cause. */
	BLAMED_BYTES_MAX = 160
};

/* Part of a path or of a symlink's target. */
struct name {
	const char *text;
	size_t len;
};

struct names {
	VEC(struct name) list;
};

/* Where a path leads: to `name`, in the folder that the names in `missing` would make below `reached`. */
struct place {
	struct node *reached;
	struct names missing;
	struct name name; /* empty for the root */
	unsigned symlink_count;
};

static void names_free(struct names *names)
{
	free(names->list.items);
}

static void place_free(struct place *place)
{
	names_free(&place->missing);
}

#define AUTO_NAMES __attribute__((cleanup(names_free)))
#define AUTO_PLACE __attribute__((cleanup(place_free)))

static bool name_is(struct name name, const char *text)
{
	return name.len == strlen(text) && memcmp(name.text, text, name.len) == 0;
}

/* Takes the next name other than "." from a path. Returns false at the end. */
static bool take_name(const char **path, struct name *name)
{
	do {
		name->text = *path + strspn(*path, "/");
		name->len = strcspn(name->text, "/");
		*path = name->text + name->len;
	} while (name_is(*name, "."));
	return name->len > 0;
}

/* Splits a path into names, and lets each ".." cancel the name before it. */
static void split(const char *path, struct names *out)
{
	for (struct name name; take_name(&path, &name);)
		if (!name_is(name, ".."))
			vec_push(&out->list, name);
		else if (out->list.len)
			out->list.len--;
}

static int step(struct tree *tree, struct place *place, struct name name, struct err *err);

static int follow(struct tree *tree, struct place *place, const char *target, struct err *err)
{
	int rc = quota_take(tree->quota, RESOURCE_LINK_STEPS, strlen(target), err);

	if (++place->symlink_count > SYMLINKS_MAX)
		return err_set(err, -ELOOP,
			       "its path leads through a loop of symlinks, or more than %d of them",
			       SYMLINKS_MAX);
	if (*target == '/')
		place->reached = tree->root;
	for (struct name name; rc == 0 && take_name(&target, &name);)
		rc = step(tree, place, name, err);
	return rc;
}

static int step(struct tree *tree, struct place *place, struct name name, struct err *err)
{
	struct dentry *found;

	if (name_is(name, "..")) {
		if (place->missing.list.len)
			place->missing.list.len--;
		else if (place->reached->dentry)
			place->reached = place->reached->dentry->parent;
		return 0;
	}
	found = place->missing.list.len ? NULL : tree_find(tree, place->reached, name.text, name.len);
	if (found && S_ISLNK(found->node->attributes.mode))
		return follow(tree, place, found->node->attributes.target, err);
	if (found && S_ISDIR(found->node->attributes.mode))
		place->reached = found->node;
	else
		vec_push(&place->missing.list, name);
	return 0;
}

static int look_up(struct tree *tree, const char *path, struct place *place, struct err *err)
{
	AUTO_NAMES struct names names = { 0 };
	size_t len = strlen(path);
	int rc = 0;

	if (len >= PATH_MAX)
		return err_set(err, -ENAMETOOLONG, "its path has more than %d bytes", PATH_MAX - 1);
	tree->digest = checksum_seeded(path, len, tree->digest);
	split(path, &names);
	*place = (struct place){ .reached = tree->root, .name = { "", 0 } };
	if (names.list.len)
		place->name = names.list.items[--names.list.len];
	for (size_t i = 0; i < names.list.len && rc == 0; i++)
		rc = step(tree, place, names.list.items[i], err);
	return rc;
}

static struct dentry *find(const struct tree *tree, const struct place *place)
{
	return place->missing.list.len ? NULL
				       : tree_find(tree, place->reached, place->name.text, place->name.len);
}

static int admit_name(struct tree *tree, struct name name, struct err *err)
{
	int rc = quota_take(tree->quota, RESOURCE_ENTRIES, 1, err);

	if (name.len > NAME_MAX)
		return err_set(err, -ENAMETOOLONG, "a name in its path has more than %d bytes", NAME_MAX);
	return rc < 0 ? rc : quota_take(tree->quota, RESOURCE_MEMORY, name.len, err);
}

/* Looks up a path that is about to be written, and makes its missing parents. */
static int prepare(struct tree *tree, const char *path, struct place *place, struct err *err)
{
	int rc = look_up(tree, path, place, err);

	if (rc < 0)
		return rc;
	if (place->reached->depth + place->missing.list.len >= DEPTH_MAX)
		return err_set(err, -ENAMETOOLONG, "it lies more than %d folders deep", DEPTH_MAX);
	for (size_t i = 0; i < place->missing.list.len; i++) {
		struct name name = place->missing.list.items[i];
		struct node *parent;

		if (tree_find(tree, place->reached, name.text, name.len))
			return err_set(err, -ENOTDIR, "its parent %.*s is not a folder", (int)name.len,
				       name.text);
		rc = admit_name(tree, name, err);
		if (rc < 0)
			return rc;
		parent = tree_new_node(tree, &(struct attributes){ .mode = S_IFDIR | 0755 });
		tree_bind(tree, place->reached, name.text, name.len, parent);
		place->reached = parent;
	}
	place->missing.list.len = 0;
	return admit_name(tree, place->name, err);
}

static int admit_attributes(struct tree *tree, const struct attributes *attributes, struct err *err)
{
	/* Each xattr is two allocations and an item of a list, which its size in ext4 does not count. */
	size_t bytes = attributes_xattr_bytes(attributes) + attributes->xattrs.len * 4 * sizeof(struct xattr);
	int rc = attributes_check(attributes, err);

	if (rc < 0)
		return rc;
	tree->digest = attributes_digest(attributes, tree->digest);
	return quota_take(tree->quota, RESOURCE_MEMORY,
			  bytes + (attributes->target ? strlen(attributes->target) : 0), err);
}

int path_add(struct tree *tree, const char *path, struct attributes *attributes, struct node **out,
	     struct err *err)
{
	AUTO_PLACE struct place place = { 0 };
	struct dentry *found;
	struct node *old;
	int rc = admit_attributes(tree, attributes, err);

	if (rc == 0)
		rc = prepare(tree, path, &place, err);
	if (rc < 0)
		return rc;
	found = find(tree, &place);
	old = !place.name.len ? tree->root : found ? found->node : NULL;
	if (old && S_ISDIR(old->attributes.mode) && S_ISDIR(attributes->mode)) {
		attributes_free(&old->attributes);
		old->attributes = *attributes;
		*attributes = (struct attributes){ 0 };
		tree_touch(tree, old);
		*out = old;
		return 0;
	}
	if (!place.name.len)
		return err_set(err, -EINVAL, "the root must be a folder");
	*out = tree_new_node(tree, attributes);
	tree_bind(tree, place.reached, place.name.text, place.name.len, *out);
	return 0;
}

int path_link(struct tree *tree, const char *path, const char *target, struct err *err)
{
	AUTO_PLACE struct place place = { 0 }, source = { 0 };
	const struct dentry *found;
	int rc = prepare(tree, path, &place, err);

	if (rc == 0)
		rc = look_up(tree, target, &source, err);
	if (rc < 0)
		return rc;
	found = find(tree, &source);
	if (!place.name.len)
		return err_set(err, -EINVAL, "the root must be a folder");
	if (!found || S_ISDIR(found->node->attributes.mode))
		return err_set(err, -EINVAL, "it is a hard link to %.*s, which is no earlier file",
			       BLAMED_BYTES_MAX, target);
	if (found->node->name_count >= HARD_LINKS_MAX)
		return err_set(err, -EMLINK, "a file in ext4 can have at most %d names", HARD_LINKS_MAX);
	tree_bind(tree, place.reached, place.name.text, place.name.len, found->node);
	return 0;
}

static struct name last_name(const char *path)
{
	AUTO_NAMES struct names names = { 0 };

	split(path, &names);
	return names.list.len ? *vec_last(&names.list) : (struct name){ "", 0 };
}

bool path_is_root(const char *path)
{
	return last_name(path).len == 0;
}

bool path_is_whiteout(const char *path)
{
	return str_starts(last_name(path).text, WHITEOUT_PREFIX);
}

int path_white_out(struct tree *tree, const char *path, struct err *err)
{
	AUTO_PLACE struct place place = { 0 };
	struct dentry *found;
	int rc = quota_take(tree->quota, RESOURCE_ENTRIES, 1, err);

	if (rc == 0)
		rc = look_up(tree, path, &place, err);
	if (rc < 0 || place.missing.list.len)
		return rc;
	if (name_is(place.name, OPAQUE_NAME)) {
		tree_make_opaque(tree, place.reached);
		return 0;
	}
	place.name.text += strlen(WHITEOUT_PREFIX);
	place.name.len -= strlen(WHITEOUT_PREFIX);
	if (!place.name.len || name_is(place.name, ".") || name_is(place.name, ".."))
		return err_set(err, -EINVAL, "it is a whiteout that names no file");
	found = find(tree, &place);
	if (found)
		tree_white_out(tree, found);
	return 0;
}

int path_blame(const char *path, struct err *err)
{
	return err_prefix(err, "%.*s%s", BLAMED_BYTES_MAX, path,
			  strlen(path) > BLAMED_BYTES_MAX ? "..." : "");
}
