/* Checks that come before a new name is made, and the wait for the store to accept the name. */
#include "blkd/ops/new_volume.h"

#include <inttypes.h>

#include "blkd/tenant/tenants.h"
#include "blkd/volume/membership.h"

enum {
	/* An estimate for each name, since the records are not encoded until after the check. */
	CATALOGUE_RECORD_BYTES_TYPICAL = 400
};

int check_size(uint64_t size_bytes, struct err *err)
{
	if (size_bytes == 0 || size_bytes > VOLUME_BYTES_MAX || size_bytes % SECTOR_BYTES)
		return err_set(err, -EINVAL,
			       "a disk's size is a multiple of 512 bytes, from 512 to 64 TiB; %" PRIu64
			       " is not",
			       size_bytes);
	return 0;
}

int check_catalogue(struct node *node, size_t more_names, struct err *err)
{
	if (log_catalogue_fits(node->log, more_names * CATALOGUE_RECORD_BYTES_TYPICAL))
		return membership_check(node, err);
	return err_set(err, -ENOSPC,
		       "this node has too many volumes and snapshots that are attached or not yet in the "
		       "store; remove some, "
		       "wait until they are durable, or raise --cache-size");
}

uint64_t tenant_key_id(const struct node *node, const char *name)
{
	const struct tenant *tenant = tenants_find_owner(node->config.tenants, name);

	return tenant ? tenant->key_id : 0;
}

int attributes_new(struct node *node, const char *name, const struct settings *settings,
		   struct attributes *out, struct err *err)
{
	*out = (struct attributes){ .id = node_new_id(node), .created_unix_ns = loop_wall_ns(node->loop) };
	if (settings)
		out->settings = *settings;
	if (!out->settings.key_id)
		out->settings.key_id = tenant_key_id(node, name);
	if (!out->settings.key_id)
		out->settings.key_id = keyring_default_id(node->config.keyring);
	if (out->settings.key_id && !keyring_find(node->config.keyring, out->settings.key_id))
		return err_set(err, -ENOKEY, "this node has no key %016" PRIx64 "; add it with --key-file",
			       out->settings.key_id);
	return 0;
}

int wait_for_claim(struct volume *volume, struct err *err)
{
	int rc = 0;

	while (rc == 0 && !volume_is_gone(volume) && volume->state.ownership == OWNERSHIP_CLAIMING)
		rc = volume_wait(volume, err);
	if (rc == 0 && volume_is_gone(volume)) {
		/*
		 * Sync the removal. Otherwise a power cut could bring the refused volume back, and it would
		 * hide the volume that really has the name.
		 */
		log_sync(volume->node->log, NULL);
		return volume->failure.code ? err_set(err, volume->failure.code, "%s", volume->failure.text)
					    : no_such_volume(volume->name, err);
	}
	if (rc == 0 && volume_is_orphan(volume))
		return membership_check(volume->node, err) < 0
			       ? err->code
			       : err_set(err, -ESTALE, "this node lost its id during the command; try again");
	return rc;
}
