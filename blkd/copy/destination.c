/* A store is opened and closed on a worker, because that reads files and joins threads. */
#include "blkd/copy/destination.h"

#include <inttypes.h>
#include <string.h>

struct opening {
	struct loop *loop;
	const struct store_config *config;
	struct store *store;
	struct err *err;
	int result;
};

static void open_store(void *arg)
{
	struct opening *opening = arg;

	opening->result = store_open(opening->loop, opening->config, &opening->store, opening->err);
}

static void close_store(void *store)
{
	store_close(store);
}

/* One store can have many URLs, so this writes an object to the one and looks for it in the other. */
static int refuse_own_store(struct bucket *other, struct bucket *own, struct err *err)
{
	AUTO_FREE char *key = str_format(STORE_PROBE_PREFIX "%016" PRIx64, loop_random_u64(fiber_loop()));
	struct store_request put = { .verb = STORE_PUT, .key = key, .data = key, .len = strlen(key) };
	int rc = bucket_call(other, &put, BUCKET_DEMAND, NULL, err);

	if (rc < 0)
		return rc;
	rc = bucket_call(own, &(struct store_request){ .verb = STORE_GET, .key = key }, BUCKET_DEMAND, NULL,
			 err);
	object_delete(other, key, NULL);
	if (rc == 0)
		return err_set(err, -EINVAL,
			       "it is this node's own store; use `blkctl fork` to copy within it");
	return rc == -ENOENT ? 0 : rc;
}

static void disconnect(struct destination *destination)
{
	bucket_free(destination->bucket);
	if (destination->store)
		fiber_offload(WORK_BLOCKING, close_store, destination->store);
	destination->bucket = NULL;
	destination->store = NULL;
}

static int connect_to(struct destination *destination, const struct store_config *config,
		      const struct packs *own, struct err *err)
{
	struct opening opening = { fiber_loop(), config, NULL, err };
	int rc;

	fiber_offload(WORK_BLOCKING, open_store, &opening);
	if (opening.result < 0)
		return opening.result;
	destination->store = opening.store;
	destination->bucket = bucket_new(opening.loop, opening.store, 0);
	destination->packs = (struct packs){ .bucket = destination->bucket,
					     .keyring = own->keyring,
					     .pack_blocks = own->pack_blocks,
					     .frame_blocks = own->frame_blocks };
	rc = bucket_probe(destination->bucket, err);
	if (rc == 0)
		rc = bucket_find_traits(destination->bucket, &destination->traits, err);
	if (rc == 0)
		rc = refuse_own_store(destination->bucket, own->bucket, err);
	if (rc < 0)
		disconnect(destination);
	return rc;
}

static struct destination *find_or_add(struct list *all, const char *url, const char *record_name)
{
	struct destination *added;

	list_each(destination, all, struct destination, link) {
		if (strcmp(destination->url, url) == 0)
			return destination;
	}
	added = NEW(struct destination);
	added->url = str_dup(url);
	STR_SET(added->record_name, record_name);
	list_push(all, &added->link);
	return added;
}

/* Two users of one record would take it from each other without end. */
static int refuse_second_url(const struct list *all, const struct destination *destination, struct err *err)
{
	list_each(other, all, struct destination, link) {
		if (other != destination && other->record && destination->record &&
		    other->record->stored.id == destination->record->stored.id)
			return err_set(err, -EBUSY, "this node is copying to it as %s; use that URL",
				       other->url);
	}
	return 0;
}

int destination_open(struct list *all, const struct store_config *config, const struct packs *own,
		     const char *record_name, struct destination **out, struct err *err)
{
	struct destination *destination = *out = find_or_add(all, config->url, record_name);
	struct copy_record *record = NULL;
	int rc;

	destination->refcount++;
	rc = lock_take(&destination->opening, err);
	if (rc == 0) {
		rc = destination->bucket ? 0 : connect_to(destination, config, own, err);
		lock_release(&destination->opening);
	}
	if (rc == 0)
		rc = destination_record(destination, &record, err);
	copy_record_decref(record);
	if (rc == 0)
		rc = refuse_second_url(all, destination, err);
	if (rc == 0)
		return 0;
	destination_close(destination);
	*out = NULL;
	return rc;
}

void destination_close(struct destination *destination)
{
	if (!destination || --destination->refcount)
		return;
	link_remove(&destination->link);
	copy_record_decref(destination->record);
	disconnect(destination);
	free(destination->url);
	free(destination);
}

int destination_record(struct destination *destination, struct copy_record **out, struct err *err)
{
	int rc = lock_take(&destination->opening, err);

	*out = NULL;
	if (rc < 0)
		return rc;
	/* The taking fails with -ESTALE if an earlier write of the record lands in the middle of it. */
	while (rc == -ESTALE || (rc == 0 && (!destination->record || destination->record->is_lost))) {
		copy_record_decref(destination->record);
		destination->record = NULL;
		rc = copy_record_take(&destination->packs, destination->record_name, &destination->record,
				      err);
	}
	lock_release(&destination->opening);
	if (rc == 0)
		(*out = destination->record)->refcount++;
	return rc;
}

int destination_settle(struct destination *destination, struct err *err)
{
	struct copy_record *record;
	int rc = destination_record(destination, &record, err);

	if (rc == 0)
		rc = copy_record_settle(record, err);
	copy_record_decref(record);
	return rc;
}
