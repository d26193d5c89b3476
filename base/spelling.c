/* Picks the candidate with the smallest edit distance from the typed word. */
#include "base/spelling.h"

#include <ctype.h>
#include <string.h>

enum {
	/* Longer than any command or option. It bounds the table of distances, which is on the stack. */
	WORD_MAX = 32
};

/* Counts the insertions, deletions, replacements and swaps of neighbours that turn a into b. */
static size_t edit_distance(const char *a, size_t a_len, const char *b, size_t b_len)
{
	size_t cost[WORD_MAX + 1][WORD_MAX + 1] = { 0 };

	for (size_t i = 0; i <= a_len; i++) {
		for (size_t j = 0; j <= b_len; j++) {
			if (i == 0 || j == 0) {
				cost[i][j] = i + j;
				continue;
			}
			cost[i][j] = MIN(MIN(cost[i - 1][j], cost[i][j - 1]) + 1,
					 cost[i - 1][j - 1] + (tolower((unsigned char)a[i - 1]) != b[j - 1]));
			if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
				cost[i][j] = MIN(cost[i][j], cost[i - 2][j - 2] + 1);
		}
	}
	return cost[a_len][b_len];
}

/*
 * A prefix of three letters or more counts as one mistake. A word of up to four letters may have one mistake
 * and a longer word two; with more, unrelated words would be suggested.
 */
void spelling_offer(struct spelling *spelling, const char *candidate)
{
	size_t typed_len = strlen(spelling->typed), len = strlen(candidate), distance;
	bool is_start = typed_len >= 3 && strncmp(candidate, spelling->typed, typed_len) == 0;

	if (typed_len > WORD_MAX || len > WORD_MAX)
		return;
	distance = is_start ? 1 : edit_distance(spelling->typed, typed_len, candidate, len);
	if (distance <= (typed_len > 4 ? 2 : 1) && (!spelling->best || distance < spelling->distance)) {
		spelling->best = candidate;
		spelling->distance = distance;
	}
}
