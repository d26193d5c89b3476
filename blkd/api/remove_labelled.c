/* The route that removes every volume with a label. */
#include "blkd/ops/remove_labelled.h"

#include "blkd/api/handlers.h"
#include "blkd/api/render.h"

struct removal_args {
	struct label_removal removal;
	struct removal_report report;
};

static int run_removal(struct api_call *call, void *arg)
{
	struct removal_args *args = arg;

	return ops_remove_labelled(call->node, &args->removal, &args->report, &call->progress, call->err);
}

static json_t *render_removal(const struct removal_args *args)
{
	json_t *removed = json_array(), *failed = json_array();

	for (size_t i = 0; i < args->report.volumes.len; i++) {
		const struct removed_volume *volume = &args->report.volumes.items[i];

		if (volume->failure)
			json_array_append_new(failed, json_pack("{s:s, s:o}", "ref", volume->name.volume,
								"reason", render_text(volume->failure)));
		else
			json_array_append_new(removed, json_string(volume->name.volume));
	}
	return json_pack("{s:o, s:o, s:b}", "removed", removed, "failed", failed, "dry_run",
			 args->removal.dry_run);
}

int handle_remove_labelled(struct api_request *request)
{
	struct removal_args args = { .removal.tenant = request->tenant };
	int rc;

	field_text(&request->body, "prefix", &args.removal.prefix);
	field_flag(&request->body, "force", &args.removal.force);
	field_flag(&request->body, "recursive", &args.removal.recursive);
	field_flag(&request->body, "dry_run", &args.removal.dry_run);
	field_require(&request->body, "label");
	field_text(&request->body, "label", &args.removal.label);
	rc = api_run(request, run_removal, &args);
	if (rc == 0)
		api_reply(request, 200, render_removal(&args));
	removal_report_free(&args.report);
	return rc;
}
