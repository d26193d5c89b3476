/* The paths in the file are relative, and so start from its folder. */
#include "tests/tenants/site.h"

#include <string.h>

#include "base/mem.h"
#include "tests/rig/host.h"

const char *site_path(const struct site *site, const char *name)
{
	return rig_format("%s/%s", site->dir, name);
}

static void write_text(const char *path, const char *text)
{
	temp_write(path, text, strlen(text));
}

const char *site_section(const struct site *site, const char *name, const char *more)
{
	write_text(site_path(site, rig_format("%s.token", name)), rig_format("%s-token\n", name));
	return rig_format(
		"[%s]\nsocket = %s/blkd.sock\ntoken-file = %s.token\nprefix = %s-\nshared = base-\n%s\n",
		name, name, name, name, more);
}

static struct node *seen_through(const struct site *site, const char *socket)
{
	struct node *view = rig_keep(mem_dup(site->node, sizeof(*view)));

	view->socket = site_path(site, socket);
	return view;
}

struct site *site_new(const struct cluster *cluster, const char *acme, const char *zeta,
		      const char *const *options)
{
	struct site *site = rig_keep(NEW(struct site));
	const char *address = rig_format("127.0.0.1:%u", port_free());

	site->dir = temp_dir();
	site->file = site_path(site, "tenants.ini");
	site->origin = rig_format("http://%s", address);
	write_text(site->file,
		   rig_format("%s%s", site_section(site, "acme", acme), site_section(site, "zeta", zeta)));
	site->node = node_new((struct node_spec){
		.store = cluster->url,
		.env = cluster->proxy ? proxy_site(cluster->proxy).env : NULL,
		.options = list_join(LIST("--tenants", site->file, "--listen", address, "--token-file",
					  temp_file(OPERATOR_TOKEN), "--read-token-file",
					  temp_file(READ_TOKEN), "--checkpoint-interval", "0"),
				     options) });
	site->acme = seen_through(site, "acme/blkd.sock");
	site->zeta = seen_through(site, "zeta/blkd.sock");
	return site;
}

struct site *site_start(const struct cluster *cluster, const char *acme, const char *zeta,
			const char *const *options)
{
	struct site *site = site_new(cluster, acme, zeta, options);

	node_start(site->node);
	return site;
}

const char *site_reload(const struct site *site, const char *text)
{
	size_t before = strlen(node_log(site->node));

	write_text(site->file, text);
	process_signal(site->node->process, SIGHUP);
	WAIT_UNTIL(strstr(node_log(site->node) + before, "are in force") ||
		   strstr(node_log(site->node) + before, "stay as they were"));
	return node_log(site->node) + before;
}

const char *raw_request(const char *line, const char *body)
{
	return rig_format("%s HTTP/1.1\r\nHost: blkd\r\nContent-Length: %zu\r\n\r\n%s", line, strlen(body),
			  body);
}
