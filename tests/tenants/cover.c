/* The routes run in this order, so one that removes something comes after the one that has made it. */
#include "tests/tenants/cover.h"

#include <stddef.h>

#define PARTS "'parts': [{'name': 'disk0', 'ref': 'acme-disk'}]"
#define WRITER "'writer': 'w1'"

const struct covered_route covered_routes[] = {
	{ "GET /v1/health", FOR_ALL },
	{ "GET /v1/status", FOR_ALL },
	{ "GET /v1/volumes", FOR_ALL, .query = "stats=true" },
	{ "GET /v1/events", FOR_ALL, .query = "follow=false" },
	{ "GET /v1/tree", FOR_ALL },
	{ "POST /v1/usage", FOR_ALL },
	{ "GET /v1/jobs", FOR_ALL },
	{ "GET /v1/jobs/{job}", FOR_ALL },
	{ "DELETE /v1/jobs/{job}", FOR_ALL },
	{ "POST /v1/snapshots", FOR_ALL, .body = "{'refs': ['acme-disk@many']}" },
	{ "POST /v1/remove-labelled", FOR_ALL,
	  .body = "{'label': 'secret=yes', 'force': true, 'recursive': true}" },
	{ "POST /v1/remove", FOR_ALL, .body = "{'refs': ['acme-disk@many']}" },

	{ "GET /v1/volumes/{ref}", FOR_SHARED },
	{ "GET /v1/volumes/{volume}/snapshots", FOR_SHARED },
	{ "GET /v1/volumes/{volume}/snapshots/{snapshot}", FOR_SHARED },
	{ "POST /v1/volumes/{ref}/forks", FOR_SHARED, .body = "{'count': 1}" },
	{ "POST /v1/sandboxes/{ref}/forks", FOR_SHARED, "box" },
	{ "GET /v1/volumes/{ref}/hot", FOR_SHARED },
	{ "GET /v1/volumes/{ref}/image", FOR_SHARED },
	{ "POST /v1/volumes/{ref}/instants", FOR_SHARED },
	{ "DELETE /v1/volumes/{ref}/instants/{instant}", FOR_SHARED },
	{ "GET /v1/volumes/{ref}/extents", FOR_SHARED },
	{ "GET /v1/volumes/{ref}/diff", FOR_SHARED, .query = "to=acme-disk" },
	{ "POST /v1/volumes/{ref}/verify", FOR_SHARED },
	{ "POST /v1/volumes/{ref}/warm", FOR_SHARED },

	{ "PUT /v1/volumes/{ref}", FOR_OWN, "spare", .body = "{'size_bytes': 65536}" },
	{ "PATCH /v1/volumes/{ref}", FOR_OWN, .body = "{'labels': {'parent': 'changed'}}" },
	{ "POST /v1/volumes/{volume}/resize", FOR_OWN, "spare", .body = "{'size_bytes': '1M'}" },
	{ "DELETE /v1/volumes/{ref}", FOR_OWN, "spare", "force=true&recursive=true" },
	{ "PUT /v1/volumes/{ref}/image", FOR_OWN, "spare", .body = "an image" },
	{ "POST /v1/volumes/{ref}/hot", FOR_OWN, "box@disk0", .body = "{'ranges': [[0, 4096]]}" },
	{ "POST /v1/volumes/{volume}/checkpoint", FOR_OWN },
	{ "POST /v1/volumes/{volume}/snapshots/{snapshot}/rollback", FOR_OWN },
	{ "DELETE /v1/volumes/{volume}/snapshots/{snapshot}", FOR_OWN },
	{ "PUT /v1/volumes/{volume}/snapshots/{snapshot}", FOR_OWN },
	{ "POST /v1/volumes/{volume}/handover", FOR_OWN, .body = "{'to': 'nowhere'}", .status = 404 },
	{ "DELETE /v1/volumes/{ref}/attachment", FOR_OWN },
	{ "PUT /v1/volumes/{ref}/attachment", FOR_OWN, .body = "{'force': true}" },
	{ "GET /v1/sandboxes/{ref}/writer", FOR_OWN, "box" },
	{ "PUT /v1/sandboxes/{ref}/writer", FOR_OWN, "box", .body = "{" WRITER ", 'force': true}" },
	{ "POST /v1/sandboxes/{ref}/reservation", FOR_OWN, "box", .body = "{" WRITER ", 'keep': 2}" },
	{ "POST /v1/sandboxes/{ref}", FOR_OWN, "box",
	  .body = "{" WRITER ", 'keep': 2, 'wait': true, " PARTS "}" },
	{ "PATCH /v1/sandboxes/{ref}/writer", FOR_OWN, "box", .body = "{" WRITER ", 'state': 'running'}" },

	{ "GET /metrics" },
	{ "POST /v1/volumes/{ref}/evict" },
	{ "GET /v1/volumes/{ref}/residency" },
	{ "GET /v1/peer" },
	{ "POST /v1/pack" },
	{ "POST /v1/gc" },
	{ "POST /v1/copy", .body = "{'all': true, 'to': 'file://$DIR/copy'}" },
	{ "POST /v1/drain" },
	{ "POST /v1/cordon" },
	{ "POST /v1/uncordon" },
	{ "GET /v1/nodes" },
	{ "POST /v1/nodes/{node}/recover" },
	{ "POST /v1/nodes/{node}/retire" },
	{ "POST /v1/rejoin" },
	{ 0 },
};

#define DISKS "zeta-disk", "zeta-none", 403
#define KEYS "$ZETA_KEY", "0123456789abcdef", 403, "$ACME_KEY"
#define INSTANTS "$ZETA_INSTANT", "0123456789abcdef", 404, "$ACME_INSTANT"
#define SOCKETS "$ZETA_SOCKET", "$DIR/zeta/none.sock"
#define JOBS "$ZETA_JOB", "0123456789abcdef", 404, "$ACME_JOB"

const struct covered_field covered_fields[] = {
	{ "GET /v1/volumes", "prefix", "/v1/volumes?prefix=VALUE", NULL, "zeta-d", "zeta-n", 200, "acme-" },
	{ "GET /v1/volumes", "prefix", "/v1/volumes?local=true&prefix=VALUE", NULL, "private", "nobody",
	  200 },
	{ "GET /v1/volumes", "after", "/v1/volumes?limit=1&after=VALUE", NULL, "private", "nobody", 200,
	  "acme-" },
	{ "GET /v1/volumes", "label", "/v1/volumes?label=VALUE", NULL, "secret", "unused", 200 },
	{ "GET /v1/volumes/{volume}/snapshots", "prefix", "/v1/volumes/acme-disk/snapshots?prefix=VALUE",
	  NULL, "zeta-d", "zeta-n", 200 },
	{ "GET /v1/volumes/{volume}/snapshots", "after", "/v1/volumes/acme-disk/snapshots?after=VALUE", NULL,
	  "zeta-d", "zeta-n", 200 },
	{ "GET /v1/volumes/{volume}/snapshots", "label", "/v1/volumes/acme-disk/snapshots?label=VALUE", NULL,
	  "secret", "unused", 200 },
	{ "GET /v1/volumes", "owner", "/v1/volumes?owner=VALUE", NULL, "zeta-disk", "zeta-none", 200 },
	{ "GET /v1/volumes/{volume}/snapshots", "owner", "/v1/volumes/acme-disk/snapshots?owner=VALUE", NULL,
	  "zeta-disk", "zeta-none", 200 },
	{ "POST /v1/usage", "label", "/v1/usage", "{'label': 'VALUE'}", "secret", "unused", 200 },
	{ "POST /v1/remove-labelled", "label", "/v1/remove-labelled",
	  "{'label': 'VALUE', 'force': true, 'recursive': true}", "secret=yes", "unused=1", 200 },
	{ "POST /v1/remove-labelled", "prefix", "/v1/remove-labelled",
	  "{'label': 'secret=yes', 'prefix': 'VALUE', 'force': true, 'recursive': true}", "zeta-d", "zeta-n",
	  200 },
	{ "GET /v1/tree", "ref", "/v1/tree?ref=VALUE", NULL, DISKS, "base-disk" },
	{ "GET /v1/jobs/{job}", "{job}", "/v1/jobs/VALUE", NULL, JOBS },
	{ "DELETE /v1/jobs/{job}", "{job}", "/v1/jobs/VALUE", NULL, JOBS },

	{ "POST /v1/snapshots", "refs[]", "/v1/snapshots", "{'refs': ['acme-spare@x', 'VALUE@x']}", DISKS,
	  "acme-disk" },
	{ "POST /v1/snapshots", "refs[]", "/v1/snapshots", "{'refs': ['VALUE@x']}", "base-disk", "base-none",
	  403 },
	{ "POST /v1/remove", "refs[]", "/v1/remove",
	  "{'refs': ['acme-spare@x', 'VALUE'], 'force': true, 'recursive': true}", DISKS, "acme-disk@x" },
	{ "POST /v1/remove", "refs[]", "/v1/remove?async=true", "{'refs': ['VALUE@snap']}", "base-disk",
	  "base-none", 403 },
	{ "POST /v1/volumes/{ref}/forks", "names[]", "/v1/volumes/base-disk/forks",
	  "{'names': ['acme-one', 'VALUE']}", DISKS, "acme-two" },
	{ "POST /v1/volumes/{ref}/forks", "names[]", "/v1/volumes/acme-disk/forks",
	  "{'names': ['VALUE'], 'ephemeral': true}", "base-disk", "base-none", 403 },
	{ "GET /v1/volumes/{ref}/diff", "to", "/v1/volumes/acme-disk/diff?to=VALUE", NULL, DISKS,
	  "base-disk" },
	{ "POST /v1/volumes/{ref}/hot", "from", "/v1/volumes/acme-box@disk0/hot", "{'from': 'VALUE'}", DISKS,
	  "acme-disk" },
	{ "PUT /v1/volumes/{ref}/image", "base", "/v1/volumes/acme-based/image?base=VALUE", "an image", DISKS,
	  "acme-disk" },
	{ "POST /v1/sandboxes/{ref}/reservation", "parts[].ref", "/v1/sandboxes/acme-a/reservation",
	  "{'parts': [{'name': 'd', 'ref': 'VALUE'}]}", DISKS, "base-disk" },
	{ "POST /v1/sandboxes/{ref}", "parts[].ref", "/v1/sandboxes/acme-a",
	  "{'parts': [{'name': 'd', 'ref': 'VALUE'}]}", DISKS, "base-disk" },

	{ "POST /v1/sandboxes/{ref}/reservation", "parts[].socket", "/v1/sandboxes/acme-b/reservation",
	  "{'parts': [{'name': 'd', 'socket': 'VALUE'}]}", SOCKETS, 404, "$ACME_SOCKET" },
	{ "POST /v1/sandboxes/{ref}", "parts[].socket", "/v1/sandboxes/acme-b",
	  "{'parts': [{'name': 'd', 'socket': 'VALUE'}]}", SOCKETS, 404, "$ACME_SOCKET" },
	{ "PUT /v1/volumes/{ref}/attachment", "path", "/v1/volumes/acme-spare/attachment",
	  "{'path': 'VALUE'}", SOCKETS, 403, "$DIR/acme/my.sock" },
	{ "DELETE /v1/volumes/{ref}/attachment", "path", "/v1/volumes/acme-spare/attachment?path=VALUE", NULL,
	  SOCKETS, 403, "$DIR/acme/my.sock" },

	{ "PUT /v1/volumes/{ref}", "key_id", "/v1/volumes/acme-keyed",
	  "{'size_bytes': 512, 'key_id': 'VALUE'}", KEYS },
	{ "PATCH /v1/volumes/{ref}", "key_id", "/v1/volumes/acme-keyed", "{'key_id': 'VALUE'}", KEYS },
	{ "PUT /v1/volumes/{ref}/image", "key_id", "/v1/volumes/acme-sealed/image?key_id=VALUE", "an image",
	  KEYS },

	{ "GET /v1/volumes/{ref}/image", "instant", "/v1/volumes/base-disk/image?instant=VALUE", NULL,
	  INSTANTS },
	{ "GET /v1/volumes/{ref}/extents", "instant", "/v1/volumes/base-disk/extents?instant=VALUE", NULL,
	  INSTANTS },
	{ "GET /v1/volumes/{ref}/diff", "instant",
	  "/v1/volumes/base-disk/diff?instant=VALUE&to=base-disk&to_instant=$ACME_INSTANT", NULL, INSTANTS },
	{ "GET /v1/volumes/{ref}/diff", "to_instant",
	  "/v1/volumes/base-disk/diff?instant=$ACME_INSTANT&to=base-disk&to_instant=VALUE", NULL, INSTANTS },
	{ "DELETE /v1/volumes/{ref}/instants/{instant}", "{instant}", "/v1/volumes/base-disk/instants/VALUE",
	  NULL, "$ZETA_INSTANT", "0123456789abcdef", 200 },

	/* This takes only the id of an event. */
	{ "GET /v1/events", "after", "/v1/events?follow=false&after=VALUE", NULL, "zeta-disk", "zeta-none",
	  400, "0" },
	/* These name nodes, and a volume's name means nothing there. */
	{ "POST /v1/volumes/{volume}/handover", "to", "/v1/volumes/acme-disk/handover", "{'to': 'VALUE'}",
	  "zeta-disk", "zeta-none", 404 },
	{ "POST /v1/sandboxes/{ref}", "to", "/v1/sandboxes/acme-box",
	  "{'writer': 'stale', 'keep': 2, 'state': 'moving', 'to': 'VALUE', " PARTS "}", "zeta-disk",
	  "zeta-none", 409 },
	{ 0 },
};

const char *const plain_fields[] = {
	/* Times, sizes and a socket's mode. */
	"timeout", "wait", "expires_in_seconds", "parts.*.expires_in_seconds", "snapshot_every_seconds",
	"size_bytes", "offset_bytes", "end_bytes", "bandwidth_limit_bytes", "dirty_limit_bytes", "mode",
	/* Texts that mean something only within the volume that the path names. */
	"{snapshot}", "labels", "labels.*", "parts[].name", "writer", "if_writer", "if_latest", "Range",
	"If-Range", "If-Match", "If-None-Match",
	/* It only seeds generated names, which begin with the tenant's prefix. test_sharing.c shows that. */
	"request_id", NULL
};
