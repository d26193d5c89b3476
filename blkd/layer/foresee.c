#include "blkd/layer/foresee.h"

static const struct block_ref *foresee_entry(struct layers *layers, const struct foresight *read)
{
	const struct layer *layer = read->layer;
	uint8_t sectors = ALL_SECTORS;
	uint64_t span;
	const struct log_entry *entry = delta_find(&layer->delta, layer->floor, read->block, &sectors, &span);

	if (!entry)
		return map_foresee(layers->pages, &layer->base, read->block);
	if (entry->kind == RECORD_DATA)
		disk_foresee(layers->cache->disk, slot_offset(entry->slot));
	return NULL;
}

void layers_foresee(struct layers *layers, const struct foresight *reads, size_t count)
{
	const struct block_ref *refs[FORESEE_MAX];
	struct clean *clean = layers->cache->clean;
	size_t found = 0;
	uint64_t sum;

	for (size_t i = 0; i < count; i++) {
		refs[found] = foresee_entry(layers, &reads[i]);
		found += refs[found] != NULL;
	}
	for (size_t i = 0; i < found; i++)
		clean_foresee_chain(clean, refs[i]->addr);
	for (size_t i = 0; i < found; i++)
		clean_foresee_slot(clean, refs[i]->addr);
	for (size_t i = 0; i < found; i++)
		disk_foresee(layers->cache->disk, slot_offset(clean_find(clean, refs[i]->addr, false, &sum)));
}
