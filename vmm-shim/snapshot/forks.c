/* Builds the daemon's requests for forks and hot sets, and converts between pages and volume offsets. */
#include "vmm-shim/snapshot/forks.h"

#include <stdio.h>
#include <string.h>

#define CLUSTER_BYTES (PAGER_CLUSTER_PAGES * GUEST_PAGE_BYTES)

static json_t *temporary(void)
{
	return json_pack("{s:b s:s}", "ephemeral", true, "expires_in_seconds", EPHEMERAL_EXPIRY);
}

static bool take_part(struct forks *forks, json_t *part)
{
	AUTO_FREE char *next_disk = str_format("disk%u", forks->disk_count);
	const char *name = "", *volume = "";

	json_unpack(part, "{s:s s:s}", "name", &name, "volume", &volume);
	if (strcmp(name, PART_MEMORY) == 0)
		return STR_SET(forks->memory, volume);
	if (strcmp(name, next_disk) != 0 || forks->disk_count == VM_DISKS_MAX)
		return false;
	return str_copy(forks->disks[forks->disk_count++], NAME_SIZE, volume);
}

int forks_make(struct forks *forks, const struct volume_set *volumes, const char *ref, struct err *err)
{
	json_t *body = forks->are_temporary ? temporary() : json_object(), *part;
	AUTO_JSON json_t *item = NULL;
	struct ref_name name;
	bool all_known = true;
	size_t index;
	int rc = ref_parse(ref, &name, err);

	json_object_set_new(body, "parts", json_pack("{s:o}", PART_MEMORY, temporary()));
	if (rc < 0) {
		json_decref(body);
		return rc;
	}
	rc = daemon_call(volumes, &(struct daemon_request){ "POST", "sandboxes", ref, "/forks", body }, &item,
			 err);
	if (rc < 0)
		return rc;
	forks->number = (uint64_t)json_integer_value(json_object_get(item, "number"));
	STR_SET(forks->id, reply_text(item, "id"));
	forks->keep = (uint64_t)json_integer_value(json_object_get(item, "snapshot_keep"));
	forks->inherited = inherited_from_labels(json_object_get(item, "labels"));
	snprintf(forks->ref, sizeof(forks->ref), "%s@%ju", name.volume, (uintmax_t)forks->number);
	json_array_foreach(json_object_get(item, "parts"), index, part)
		all_known &= take_part(forks, part);
	if (all_known)
		return 0;
	json_array_foreach(json_object_get(item, "parts"), index, part)
		volume_remove(volumes, json_string_value(json_object_get(part, "volume")));
	*forks = (struct forks){ 0 };
	return err_set(err, -ENOTSUP,
		       "blkvm did not take it, as its parts are not " PART_MEMORY ", disk0, disk1 and so on");
}

int forks_keep_local(const struct forks *forks, const struct volume_set *volumes, struct err *err)
{
	int rc = 0;

	for (unsigned i = 0; rc == 0 && i < forks->disk_count; i++)
		rc = daemon_call(volumes,
				 &(struct daemon_request){ "PATCH", "volumes", forks->disks[i], "",
							   json_pack("{s:s}", "durability", "local") },
				 NULL, err);
	return rc;
}

void forks_remove_disks(const struct forks *forks, const struct volume_set *volumes)
{
	for (unsigned i = 0; i < forks->disk_count; i++)
		volume_remove(volumes, forks->disks[i]);
}

void forks_load_hot_set(const struct forks *forks, const struct volume_set *volumes, struct resume *resume)
{
	uint64_t memory_bytes = resume->saved->spec.memory_bytes, start = saved_pages_offset(memory_bytes);
	AUTO_JSON json_t *reply = NULL;
	struct err err;
	json_t *range;
	size_t index;

	daemon_call(volumes, &(struct daemon_request){ "GET", "volumes", forks->memory, "/hot" }, &reply,
		    &err);
	json_array_foreach(json_object_get(reply, "ranges"), index, range) {
		uint64_t offset = (uint64_t)json_integer_value(json_array_get(range, 0));
		uint64_t len = (uint64_t)json_integer_value(json_array_get(range, 1));

		if (offset >= start && range_fits(offset - start, len, memory_bytes))
			vec_push(&resume->hot, (struct page_run){ (offset - start) / GUEST_PAGE_BYTES,
								  len / GUEST_PAGE_BYTES });
	}
}

static void save_hot_set(const struct forks *forks, const struct volume_set *volumes, const char *part,
			 json_t *body)
{
	AUTO_FREE char *ref = str_format("%s.%s", forks->ref, part);
	struct err err;

	daemon_call(volumes, &(struct daemon_request){ "POST", "volumes", ref, "/hot?async=true", body },
		    NULL, &err);
}

void forks_save_hot_sets(const struct forks *forks, const struct volume_set *volumes, uint64_t memory_bytes,
			 const struct fault_log *faults)
{
	uint32_t count = faults->count;

	if (forks->memory[0] && count) {
		json_t *ranges = json_pack("[[i I]]", 0, (json_int_t)CLUSTER_BYTES);

		for (uint32_t i = 0; i < MIN(count, PAGER_FAULTS_MAX); i++) {
			uint64_t offset = saved_pages_offset(memory_bytes) +
					  faults->clusters[i] * CLUSTER_BYTES % memory_bytes;

			json_array_append_new(
				ranges, json_pack("[I I]", (json_int_t)offset, (json_int_t)CLUSTER_BYTES));
		}
		save_hot_set(forks, volumes, PART_MEMORY, json_pack("{s:o}", "ranges", ranges));
	}
	for (unsigned i = 0; i < forks->disk_count; i++) {
		AUTO_FREE char *part = str_format("disk%u", i);

		save_hot_set(forks, volumes, part, json_pack("{s:s}", "from", forks->disks[i]));
	}
}
