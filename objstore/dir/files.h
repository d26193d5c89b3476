/*
 * The directory store's blocking work, for any thread. An object is a plain file under the root, which
 * each call gets as a descriptor. Results are those of store.h, with the cause in reply->err.
 */
#pragma once

#include <sys/stat.h>

#include "objstore/store.h"

/*
 * These cannot clash with objects, since no key starts with a dot. DIR_DRAFTS is the folder of files that are
 * being written, and its presence also tells a store from an empty mount point.
 */
#define DIR_DRAFTS ".drafts"
#define DIR_LOCKS ".locks"

void dir_format_etag(char etag[STORE_ETAG_MAX], const struct stat *file);
/*
 * A rename is visible before its writer has synced it. So a reader syncs the folder of a recent file, lest
 * its caller act on an object that a power cut could take back.
 */
bool dir_may_be_unsynced(const struct stat *file);
int dir_sync_folder_of(int root, const char *key, struct err *err);
int dir_get(int root, const struct store_request *request, struct store_reply *reply);
int dir_put(int root, const struct store_request *request, struct store_reply *reply);
int dir_delete(int root, const struct store_request *request, struct store_reply *reply);
int dir_list(int root, const struct store_request *request, struct store_reply *reply);

/* Removes the drafts of writers that died. */
void dir_remove_stale_drafts(int root);

static inline uint64_t modified_ns(const struct stat *file)
{
	return (uint64_t)file->st_mtim.tv_sec * NS_PER_S + (uint64_t)file->st_mtim.tv_nsec;
}
