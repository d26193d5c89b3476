/*
 * A parent has one entry in the table, with a list of its forks, so that any fork can leave in constant time.
 */
#include "blkd/volume/forks.h"

#include "base/checksum.h"

struct forks {
	struct table_link by_parent;
	struct id parent_id;
	struct list volumes;
};

static uint64_t id_hash(struct id id)
{
	return checksum(&id, sizeof(id));
}

static struct forks *forks_find(const struct node *node, struct id parent_id)
{
	uint64_t hash = id_hash(parent_id);

	table_each(forks, &node->forks_by_parent, hash, struct forks, by_parent) {
		if (id_equal(forks->parent_id, parent_id))
			return forks;
	}
	return NULL;
}

void forks_enter(struct volume *volume)
{
	struct id parent_id = volume->head.attrs.parent_id;
	struct forks *forks = forks_find(volume->node, parent_id);

	if (forks && forks == volume->siblings)
		return;
	forks_leave(volume);
	if (!forks) {
		forks = NEW(struct forks);
		forks->parent_id = parent_id;
		table_add(&volume->node->forks_by_parent, &forks->by_parent, id_hash(parent_id));
	}
	list_push(&forks->volumes, &volume->sibling);
	volume->siblings = forks;
}

void forks_leave(struct volume *volume)
{
	struct forks *forks = volume->siblings;

	link_remove(&volume->sibling);
	volume->siblings = NULL;
	if (!forks || !list_is_empty(&forks->volumes))
		return;
	table_remove(&volume->node->forks_by_parent, &forks->by_parent);
	free(forks);
}

const struct list *forks_of(const struct node *node, struct id parent_id)
{
	static const struct list none;
	const struct forks *forks = forks_find(node, parent_id);

	return forks ? &forks->volumes : &none;
}
