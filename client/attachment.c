/* A fenced volume loses its name but keeps its attachment, so the path alone does not tell. */
#include "client/attachment.h"

#include <string.h>

int attachment_check(struct client *client, const struct ref_name *ref, const char *path, struct err *err)
{
	AUTO_JSON json_t *item = NULL;
	int rc = client_call(client, "GET", NULL, &item, err, "/v1/volumes/%s", ref->volume);

	if (rc < 0 && rc != -ENOENT)
		return rc;
	if (rc == 0 && json_is_true(json_object_get(item, "local")) &&
	    strcmp(reply_text(item, "state"), "attached") == 0 &&
	    strcmp(reply_text(json_object_get(item, "attachment"), "path"), path) == 0)
		return 0;
	return err_set(err, -ESTALE, "%s has been detached, removed or fenced", ref->volume);
}
