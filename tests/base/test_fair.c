/* Tests which class and which owner get the next slot of a pool. */
#include "base/fair.h"
#include "tests/rig/rig.h"

enum {
	FIRST,
	SECOND,
	CLASSES,
	JOBS = 400
};

struct job {
	struct fair_ticket ticket;
	struct fair_grant grant;
	const char *owner;
};

static const struct fair_share shares[CLASSES] = { { 4, FAIR_WHOLE }, { 2, 16 } };
static const char owners[JOBS];
static struct fair fair;
static struct job jobs[JOBS];
static size_t job_count;

static struct job *add(size_t count, size_t class, size_t owner)
{
	struct job *first = &jobs[job_count];

	while (count--) {
		jobs[job_count].owner = &owners[owner];
		fair_enqueue(&fair, &jobs[job_count++].ticket, class, &owners[owner]);
	}
	return first;
}

static struct job *start_one(void)
{
	struct fair_ticket *ticket = fair_next(&fair);
	struct job *job = ticket ? container_of(ticket, struct job, ticket) : NULL;

	if (job)
		job->grant = fair_take(ticket, 1);
	return job;
}

static size_t start_all(void)
{
	size_t count = 0;

	while (start_one())
		count++;
	return count;
}

static void end(void)
{
	while (job_count) {
		fair_withdraw(&jobs[--job_count].ticket);
		fair_release(&jobs[job_count].grant);
	}
	fair_free(&fair);
}

static void a_flood_in_one_class_leaves_the_other_its_share(void)
{
	for (size_t flooded = 0; flooded < CLASSES; flooded++) {
		fair_init(&fair, 32, shares, CLASSES);
		for (size_t i = 0; i < 100; i++)
			add(1, flooded, i);
		assert_int_equal(start_all(), flooded == FIRST ? 30 : 16);
		for (size_t i = 0; i < 100; i++)
			add(1, !flooded, i);
		assert_int_equal(start_all(), flooded == FIRST ? 2 : 16);
		end();
	}
}

static void an_owner_whose_work_hangs_leaves_room_for_a_newcomer(void)
{
	struct job *newcomer;

	fair_init(&fair, 32, shares, CLASSES);
	add(100, FIRST, 0);
	add(100, FIRST, 1);
	assert_int_equal(start_all(), 29);
	newcomer = add(1, FIRST, 2);
	assert_ptr_equal(start_one(), newcomer);
	assert_null(start_one());
	end();
}

static void a_free_slot_goes_to_the_owner_that_holds_fewest(void)
{
	struct job *early, *late;

	fair_init(&fair, 32, shares, CLASSES);
	early = add(100, FIRST, 0);
	assert_int_equal(start_all(), 28);
	late = add(100, FIRST, 1);
	assert_int_equal(start_all(), 1);
	for (size_t i = 0; i < 13; i++) {
		fair_release(&early[i].grant);
		assert_ptr_equal(start_one(), &late[i + 1]);
	}
	end();
}

static void owners_take_turns_in_the_smallest_pool(void)
{
	fair_init(&fair, 1, shares, CLASSES);
	for (size_t owner = 0; owner < 3; owner++)
		add(5, FIRST, owner);
	for (size_t turn = 0; turn < 15; turn++) {
		struct job *job = start_one();

		assert_ptr_equal(job, &jobs[turn % 3 * 5 + turn / 3]);
		assert_null(start_one());
		fair_release(&job->grant);
	}
	end();
}

static void a_debt_holds_back_its_own_class_and_not_the_share_of_another(void)
{
	struct job *large;

	fair_init(&fair, 32, shares, CLASSES);
	large = add(1, FIRST, 0);
	large->grant = fair_take(&large->ticket, 100);
	add(1, FIRST, 1);
	assert_int_equal(start_all(), 0);
	add(1, SECOND, 1);
	assert_int_equal(start_all(), 1);
	fair_release(&large->grant);
	assert_int_equal(start_all(), 1);
	end();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_flood_in_one_class_leaves_the_other_its_share),
		rig_test(an_owner_whose_work_hangs_leaves_room_for_a_newcomer),
		rig_test(a_free_slot_goes_to_the_owner_that_holds_fewest),
		rig_test(owners_take_turns_in_the_smallest_pool),
		rig_test(a_debt_holds_back_its_own_class_and_not_the_share_of_another),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
