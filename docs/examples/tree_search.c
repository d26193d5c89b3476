/*
 * A tree search over disks: try a step on a fork, score it, keep it as a snapshot or throw it away, and
 * backtrack from dead ends. The puzzle is four queens, and the board lives on the disk. A real harness would
 * boot a VM on the socket where play_move opens it.
 *
 *     make examples && build/examples/tree_search        (finds the daemon as blkctl does)
 */
#include <stdio.h>
#include <stdlib.h>

#include "client/client.h"
#include "vhost/driver.h"

enum {
	QUEENS = 4
};

static struct client *blkd;
static struct err err;

static void must(int result)
{
	if (result < 0) {
		fprintf(stderr, "tree_search: %s\n", err.text);
		exit(1);
	}
}

/* Plays the guest: adds a queen to the disk, and returns the number of queens that the new one attacks. */
static int play_move(const char *socket, int row, int column)
{
	uint8_t board[512];
	struct vhost_driver *disk;
	int attacks = 0;

	must(vhost_driver_open(socket, NULL, &disk, &err));
	must(vhost_driver_read(disk, 0, board, sizeof(board), &err));
	board[row] = (uint8_t)column;
	must(vhost_driver_write(disk, 0, board, sizeof(board), &err));
	vhost_driver_close(disk);
	for (int above = 0; above < row; above++)
		attacks += board[above] == column || abs(board[above] - column) == row - above;
	return attacks;
}

/* Looks for a solution that goes on from the snapshot `from`, and leaves it in the volume "queens-solved". */
static bool search(const char *from, int row)
{
	bool solved = row == QUEENS;

	if (solved)
		must(client_call(blkd, "POST",
				 json_pack("{s:[s], s:b}", "names", "queens-solved", "wait", true), NULL,
				 &err, "/v1/volumes/%s/forks", from));
	for (int column = 1; column <= QUEENS && !solved; column++) {
		AUTO_JSON json_t *forks = NULL, *attachment = NULL, *snapshot = NULL;
		const char *fork;
		int attacks;

		/* Try. An ephemeral fork costs the store nothing unless it is snapshotted. */
		must(client_call(blkd, "POST", json_pack("{s:i, s:b}", "count", 1, "ephemeral", true), &forks,
				 &err, "/v1/volumes/%s/forks", from));
		fork = json_string_value(json_array_get(json_object_get(forks, "names"), 0));
		must(client_call(blkd, "PUT", NULL, &attachment, &err, "/v1/volumes/%s/attachment", fork));

		/* Score, and go deeper from a step that is worth keeping. */
		attacks = play_move(reply_text(attachment, "path"), row, column);
		printf("%*srow %d, column %d: %s\n", 2 * row, "", row + 1, column,
		       attacks ? "attacked" : "safe");
		if (attacks == 0) {
			must(client_call(blkd, "PUT", NULL, &snapshot, &err, "/v1/volumes/%s/snapshots/step",
					 fork));
			solved = search(reply_text(snapshot, "ref"), row + 1);
		}

		/* Backtrack. Removing an ancestor does no harm to the solution. */
		must(client_call(blkd, "DELETE", NULL, NULL, &err, "/v1/volumes/%s?force&recursive", fork));
	}
	return solved;
}

int main(void)
{
	bool solved;

	blkd = client_new(NULL);
	must(client_call(blkd, "PUT", json_pack("{s:s}", "size_bytes", "1G"), NULL, &err,
			 "/v1/volumes/queens"));
	must(client_call(blkd, "PUT", NULL, NULL, &err, "/v1/volumes/queens/snapshots/empty"));
	solved = search("queens@empty", 0);
	puts(solved ? "The volume queens-solved holds the solution." : "There is no solution.");
	client_free(blkd);
	return !solved;
}
