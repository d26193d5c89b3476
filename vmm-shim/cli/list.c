/* `blkvm list`. listing.h finds the machines, and their APIs are asked for their states side by side. */
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "base/mem.h"
#include "base/proc.h"
#include "base/units.h"
#include "vmm-shim/cli/commands.h"
#include "vmm-shim/cli/remote.h"
#include "vmm-shim/http.h"
#include "vmm-shim/listing.h"
#include "vmm-shim/unix.h"

#define ANSWER_TIMEOUT_NS (2 * NS_PER_S)

enum {
	/* Each takes a thread and two descriptors. */
	ASKED_AT_ONCE = 256,
	COLUMNS = 9,
};

/*
 * Returns the state, and adds any stopped devices to the record. The path may be too long for a socket's
 * address, so its folder is named by a descriptor.
 */
static const char *ask_state(const char *api_path, json_t *record)
{
	const char *name = strrchr(api_path, '/') ?: api_path;
	AUTO_FREE char *folder = str_format("%.*s/", (int)(name - api_path), api_path);
	AUTO_CLOSE int folder_fd =
		strlen(api_path) >= UNIX_PATH_BYTES ? open(folder, O_PATH | O_CLOEXEC) : -1;
	AUTO_FREE char *path =
		folder_fd < 0 ? str_dup(api_path) : str_format("/proc/self/fd/%d%s", folder_fd, name);
	struct transport_call call = { "GET", "/", .socket_path = path, .timeout_ns = ANSWER_TIMEOUT_NS };
	AUTO_JSON json_t *instance = NULL;
	struct err err;

	if (small_transport.exchange(NULL, &call, &err) == 0)
		instance = json_loadb((const char *)call.reply.data, call.reply.len, 0, NULL);
	buf_free(&call.reply);
	if (!instance)
		return "unresponsive";
	json_object_set(record, "stopped_devices", json_object_get(instance, "stopped_devices"));
	return strcmp(reply_text(instance, "state"), "Paused") == 0 ? "paused" : "running";
}

static void *add_state(void *record)
{
	AUTO_FREE char *path = str_format("/proc/%ju/status", (uintmax_t)reply_count(record, "pid"));
	AUTO_FREE char *process_state = proc_field(path, "State:");
	const char *api_path = reply_text(record, "api_socket"), *state;

	if (process_state && strstr(process_state, "stop"))
		state = "suspended";
	else if (!reply_count(record, "vcpus"))
		state = "starting";
	else
		state = api_path[0] ? ask_state(api_path, record) : "running";
	json_object_set_new(record, "state", json_string(state));
	return NULL;
}

static void add_states(json_t *records)
{
	for (size_t next = 0; next < json_array_size(records);) {
		pthread_t threads[ASKED_AT_ONCE];
		size_t count = 0;

		for (json_t *record; count < ASKED_AT_ONCE && (record = json_array_get(records, next));
		     next++) {
			if (pthread_create(&threads[count], NULL, add_state, record) == 0)
				count++;
			else
				add_state(record);
		}
		while (count)
			pthread_join(threads[--count], NULL);
	}
}

/* Returns a cell that is never empty, and has nothing that could control a terminal. */
static char *cell_of(const char *text)
{
	char *cell = str_dup(text && text[0] ? text : "-");

	for (char *c = cell; *c; c++) {
		if ((unsigned char)*c < ' ' || *c == 0x7f)
			*c = '?';
	}
	return cell;
}

static char *state_cell(const json_t *record)
{
	const json_t *stopped = json_object_get(record, "stopped_devices");
	AUTO_BUF struct buf text = { 0 };

	buf_printf(&text, "%s", reply_text(record, "state"));
	for (size_t i = 0; i < json_array_size(stopped); i++)
		buf_printf(&text, ",no-%s", json_string_value(json_array_get(stopped, i)) ?: "?");
	return cell_of((const char *)text.data);
}

static char *ports_cell(const json_t *ports)
{
	AUTO_BUF struct buf text = { 0 };

	for (size_t i = 0; i < json_array_size(ports); i++) {
		const json_t *port = json_array_get(ports, i);
		const char *address = reply_text(port, "address");
		bool is_ipv6 = strchr(address, ':');

		buf_printf(&text, "%s%s%s%s:%ju:%ju", i ? "," : "", is_ipv6 ? "[" : "", address,
			   is_ipv6 ? "]" : "", (uintmax_t)reply_count(port, "port"),
			   (uintmax_t)reply_count(port, "guest_port"));
	}
	return cell_of((const char *)text.data);
}

static void fill_row(char *cells[COLUMNS], const json_t *record)
{
	uint64_t vcpus = reply_count(record, "vcpus");

	cells[0] = cell_of(reply_text(record, "id"));
	cells[1] = str_format("%ju", (uintmax_t)reply_count(record, "pid"));
	cells[2] = state_cell(record);
	cells[3] = vcpus ? str_format("%ju", (uintmax_t)vcpus) : cell_of(NULL);
	cells[4] = cell_of(vcpus ? size_text(reply_count(record, "memory_bytes")).text : NULL);
	cells[5] = cell_of(duration_text(reply_count(record, "uptime_seconds") * NS_PER_S).text);
	cells[6] = cell_of(reply_text(record, "source"));
	cells[7] = ports_cell(json_object_get(record, "published"));
	cells[8] = cell_of(reply_text(record, "api_socket"));
}

static void print_table(const json_t *records)
{
	static const char *const headings[COLUMNS] = { "ID",	 "PID",	   "STATE", "VCPUS",	 "MEMORY",
						       "UPTIME", "SOURCE", "PORTS", "API SOCKET" };
	size_t count = (json_array_size(records) + 1) * COLUMNS, widths[COLUMNS] = { 0 };
	AUTO_FREE char **cells = mem_zalloc(count, sizeof(*cells));

	for (size_t i = 0; i < count; i++) {
		if (i < COLUMNS)
			cells[i] = str_dup(headings[i]);
		else if (i % COLUMNS == 0)
			fill_row(cells + i, json_array_get(records, i / COLUMNS - 1));
		widths[i % COLUMNS] = MAX(widths[i % COLUMNS], strlen(cells[i]));
	}
	for (size_t i = 0; i < count; i++) {
		if (i % COLUMNS == COLUMNS - 1)
			puts(cells[i]);
		else
			printf("%-*s  ", (int)widths[i % COLUMNS], cells[i]);
		free(cells[i]);
	}
}

int command_list(int argc, char **argv)
{
	bool as_json = false;
	const struct arg args[] = { { "json", NULL, "print JSON", .flag = &as_json }, { 0 } };
	struct usage usage = { "list [--json]", "Shows this user's machines on this host.", args, NULL, 0,
			       EXIT_USAGE };
	AUTO_JSON json_t *records = NULL;

	args_parse(&usage, argc, argv);
	records = listing_collect();
	if (!records)
		return args_fail(&(struct err){ .text = "cannot find the machines without /proc" },
				 EXIT_FAILURE);
	add_states(records);
	if (as_json) {
		json_dumpf(records, stdout, 0);
		putchar('\n');
	} else {
		print_table(records);
	}
	return EXIT_SUCCESS;
}
