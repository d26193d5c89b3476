/* A donor is a volume of this node, or else one that the store has. Unlike a fork, it is never frozen. */
#include "blkd/volume/donors.h"

#include "base/check.h"
#include "blkd/layer/dedup.h"
#include "blkd/tenant/tenants.h"
#include "blkd/volume/confirm.h"
#include "blkd/volume/own_record.h"
#include "blkd/volume/source.h"

static struct node *node_of(struct layers *layers)
{
	return container_of(layers, struct node, layers);
}

uint64_t sharing_lineage(const struct node *node, const char *name, uint64_t lineage)
{
	const struct tenant *tenant = lineage ? tenants_find_owner(node->config.tenants, name) : NULL;

	return tenant ? hash_u64(lineage ^ hash_str(tenant->prefix.text)) | 1 : lineage;
}

static int open_donor(struct layers *layers, const char *name, uint64_t lineage, struct layer **out)
{
	const struct volume *volume = volume_find(node_of(layers), name);
	AUTO_SOURCE struct source source = { 0 };
	struct ref_name ref = { "" };
	struct err err;
	int rc;

	if (volume && volume->active && !volume_is_in_transit(volume)) {
		if (volume_is_orphan(volume) ||
		    sharing_lineage(volume->node, name, attributes_sharing_lineage(&volume->head.attrs)) !=
			    lineage)
			return -ENOENT;
		*out = layer_incref(layer_published_base(volume->active));
		return 0;
	}
	STR_SET(ref.volume, name);
	rc = source_open(node_of(layers), &ref, SOURCE_PROTECTED, &source, &err);
	if (rc < 0 || source.no_dedup || sharing_lineage(source.node, name, source.lineage) != lineage)
		return rc == -ETIMEDOUT ? rc : -ENOENT;
	COVER("a donor had left the node");
	*out = layer_incref(layer_published_base(source.layer));
	return 0;
}

/* Until every head is confirmed, the data directory may be older than the store, and its maps collected. */
static bool is_whole(struct layers *layers, const struct layer *layer)
{
	const struct node *node = node_of(layers);

	return node->membership.state == MEMBERSHIP_MEMBER && confirm_is_complete(node) &&
	       !layer_is_orphan(node, layer);
}

static int write_gc_roots(struct layers *layers, struct err *err)
{
	return own_record_update(node_of(layers), err);
}

void donors_init(struct node *node)
{
	static const struct donor_source source = { open_donor, is_whole, write_gc_roots };

	dedup_init(&node->layers, node->config.meta, &source);
}
