/* Checks blkctl's exit status and output, and runs it from shell scripts. */
#include "tests/blkctl/expect.h"

#include <stdlib.h>
#include <string.h>

#include "tests/rig/host.h"

void expect_exit(struct output output, int status, const char *part)
{
	if (output.status != status || !strstr(output.err, part) || !strstr(output.err, "blkctl: ") ||
	    output.out_len)
		rig_fail("expected status %d and \"%s\", got %d:\n%s%s", status, part, output.status,
			 output.out, output.err);
}

struct process_spec shell_command(struct node *node, const char *dir, const char *script)
{
	const char *program = rig_keep(realpath(program_need("blkctl"), NULL));
	const char *path = rig_format("PATH=%.*s:%s:/usr/sbin", (int)(strrchr(program, '/') - program),
				      program, getenv("PATH"));

	return (struct process_spec){
		.argv = list_join(LIST("env", "-C", dir, "sh", "-ec", script), NULL),
		.env = list_join(LIST(path, rig_format("BLKD_SOCKET=%s", node->socket),
				      rig_format("TMPDIR=%s", dir), "NO_COLOR", "TERM=xterm", "LC_ALL=C"),
				 NULL),
	};
}

const char *squeezed(const char *text)
{
	char *out = rig_format("%s", text), *end = out;

	for (; *text; text++)
		if (text[0] != ' ' || text[1] != ' ')
			*end++ = *text;
	*end = '\0';
	return out;
}
