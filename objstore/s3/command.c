/*
 * Runs a command from a fiber and collects its output. The command is killed if it takes too long or its
 * caller gives up. Its arguments and stderr stay out of messages, since either may contain a secret.
 */
#include "objstore/s3/command.h"

#include <ctype.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fiber.h"
#include "base/mem.h"

/* Time for a helper that makes requests of its own, while one that hangs is still reported. */
#define COMMAND_TIMEOUT_NS (30 * NS_PER_S)
/* The command runs rarely, so it is simply polled. This adds little to its time. */
#define COMMAND_POLL_NS (5 * NS_PER_MS)
/* Several times the largest credentials that struct credentials can hold. */
#define OUTPUT_MAX (64 * KIB)

/*
 * Splits line in place, and returns false if a quote is not closed. words must be zeroed, with room for a
 * pointer for each character and one more.
 */
static bool split_words(char *line, char **words)
{
	char *out = line;
	char quote = 0;
	bool in_word = false;

	for (char c; (c = *line++);) {
		if (!quote && isspace((unsigned char)c)) {
			*out++ = '\0';
			in_word = false;
			continue;
		}
		if (!in_word)
			*words++ = out;
		in_word = true;
		if (c == '\\' && *line && (!quote || (quote == '"' && strchr("\"\\", *line))))
			*out++ = *line++;
		else if (c == quote)
			quote = 0;
		else if (!quote && (c == '"' || c == '\''))
			quote = c;
		else
			*out++ = c;
	}
	*out = '\0';
	return !quote;
}

/* Returns 0 or a positive errno, as posix_spawn does. */
static int spawn(char **words, int output_fd, pid_t *pid)
{
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	sigset_t none, all;
	int error;

	sigemptyset(&none);
	sigfillset(&all);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setsigmask(&attributes, &none);
	posix_spawnattr_setsigdefault(&attributes, &all);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, output_fd, STDOUT_FILENO);
	posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
	posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
	posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
	error = posix_spawnp(pid, words[0], &actions, &attributes, words, environ);
	posix_spawn_file_actions_destroy(&actions);
	posix_spawnattr_destroy(&attributes);
	return error;
}

static void read_available(int fd, struct buf *output)
{
	ssize_t got;

	while (output->len <= OUTPUT_MAX && (got = read(fd, buf_reserve(output, 4 * KIB), 4 * KIB)) > 0)
		output->len += (size_t)got;
}

static int collect(pid_t pid, int fd, struct buf *output, struct err *err)
{
	uint64_t deadline_ns = loop_now_ns(fiber_loop()) + COMMAND_TIMEOUT_NS;
	const char *killed_for = NULL;
	int status = 0;

	while (waitpid(pid, &status, WNOHANG) == 0) {
		read_available(fd, output);
		if (output->len > OUTPUT_MAX)
			killed_for = "printed too much";
		else if (loop_now_ns(fiber_loop()) > deadline_ns ||
			 fiber_check_deadline("a command", NULL) < 0)
			killed_for = "took too long";
		if (killed_for)
			kill(pid, SIGKILL);
		fiber_sleep(COMMAND_POLL_NS);
	}
	read_available(fd, output);
	if (killed_for)
		return err_set(err, -EACCES, "it %s", killed_for);
	if (status != 0)
		return err_set(err, -EACCES, "it failed with status %d; run it by hand to see why",
			       WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
	return 0;
}

int command_capture(const char *line, struct buf *output, struct err *err)
{
	AUTO_FREE char *text = str_dup(line);
	AUTO_FREE char **words = mem_zalloc(strlen(line) + 1, sizeof(char *));
	AUTO_CLOSE int read_end = -1;
	int ends[2], error;
	pid_t pid;

	if (!split_words(text, words) || !words[0])
		return err_set(err, -EACCES, "its command is empty or lacks a closing quote");
	if (pipe2(ends, O_CLOEXEC) < 0)
		return err_set(err, -EAGAIN, "cannot make a pipe: %s", strerror(errno));
	read_end = ends[0];
	fcntl(read_end, F_SETFL, O_NONBLOCK);
	error = spawn(words, ends[1], &pid);
	close(ends[1]);
	if (error)
		return err_set(err, -EACCES, "cannot run %s: %s", words[0], strerror(error));
	return collect(pid, read_end, output, err);
}
