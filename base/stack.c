/*
 * Starts a stack with makecontext, switches with the compiler's setjmp, and tells the sanitizers of each
 * switch.
 */
#include "base/stack.h"

#include <sys/mman.h>
#include <ucontext.h>

#include "base/check.h"
#include "base/mem.h"

#ifdef __has_feature
#if __has_feature(address_sanitizer)
#define WITH_ASAN
#endif
#elif defined(__SANITIZE_ADDRESS__)
#define WITH_ASAN
#endif

#ifdef WITH_ASAN
#include <sanitizer/asan_interface.h>
#include <sanitizer/lsan_interface.h>
#define ASAN_ONLY(call) call
#else
#define ASAN_ONLY(call)
#endif

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#define TSAN_ONLY(call) call
#else
#define TSAN_ONLY(call)
#endif

/* Generous, since only the pages that are touched cost memory. */
#define STACK_BYTES (256 * KIB)
/* An overflow faults in the guard. It is many pages long so that a large frame cannot jump over it. */
#define GUARD_BYTES (64 * KIB)

/* Where to continue on one side of the switch. */
struct place {
	void *registers[5];
	const ucontext_t *first; /* the starting context, until this side has been left once */
};

struct stack {
	uint8_t *memory;
	struct place inside, outside;
	ucontext_t start;
	const void *outer_bottom;
	size_t outer_bytes;
	void *tsan_inside, *tsan_outside;
};

struct stack *stack_new(void (*entry)(void))
{
	struct stack *stack = NEW(struct stack);
	uint8_t *mapping = mmap(NULL, GUARD_BYTES + STACK_BYTES, PROT_READ | PROT_WRITE,
				MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);

	ASSERT(mapping != MAP_FAILED);
	mprotect(mapping, GUARD_BYTES, PROT_NONE);
	stack->memory = mapping + GUARD_BYTES;
	getcontext(&stack->start);
	stack->start.uc_stack = (stack_t){ .ss_sp = stack->memory, .ss_size = STACK_BYTES };
	makecontext(&stack->start, entry, 0);
	stack->inside.first = &stack->start;
	/* Otherwise ASan takes each switch for a fresh start, and forgets what it knows of the stack. */
	stack->start.uc_stack = (stack_t){ 0 };
	ASAN_ONLY(__lsan_register_root_region(stack->memory, STACK_BYTES));
	TSAN_ONLY(stack->tsan_inside = __tsan_create_fiber(0));
	return stack;
}

#define UNINSTRUMENTED __attribute__((no_sanitize("thread", "address"), noinline))

UNINSTRUMENTED static void jump(struct place *to)
{
	if (to->first)
		setcontext(to->first);
	__builtin_longjmp(to->registers, 1);
}

/* swapcontext would do, but it saves the signal mask by a system call, and ASan warns about it. */
UNINSTRUMENTED static void switch_context(struct place *from, struct place *to)
{
	from->first = NULL;
	if (__builtin_setjmp(from->registers) == 0)
		jump(to);
}

void stack_enter(struct stack *stack)
{
	ASAN_ONLY(void *saved);
	ASAN_ONLY(__sanitizer_start_switch_fiber(&saved, stack->memory, STACK_BYTES));
	TSAN_ONLY(stack->tsan_outside = __tsan_get_current_fiber());
	TSAN_ONLY(__tsan_switch_to_fiber(stack->tsan_inside, 0));
	switch_context(&stack->outside, &stack->inside);
	ASAN_ONLY(__sanitizer_finish_switch_fiber(saved, NULL, NULL));
}

void stack_arrive(struct stack *stack)
{
	(void)stack;
	ASAN_ONLY(__sanitizer_finish_switch_fiber(NULL, &stack->outer_bottom, &stack->outer_bytes));
}

void stack_leave(struct stack *stack)
{
	ASAN_ONLY(void *saved);
	ASAN_ONLY(__sanitizer_start_switch_fiber(&saved, stack->outer_bottom, stack->outer_bytes));
	TSAN_ONLY(__tsan_switch_to_fiber(stack->tsan_outside, 0));
	switch_context(&stack->inside, &stack->outside);
	ASAN_ONLY(__sanitizer_finish_switch_fiber(saved, &stack->outer_bottom, &stack->outer_bytes));
}

void stack_free(struct stack *stack)
{
	ASAN_ONLY(__lsan_unregister_root_region(stack->memory, STACK_BYTES));
	ASAN_ONLY(__asan_unpoison_memory_region(stack->memory, STACK_BYTES));
	TSAN_ONLY(__tsan_destroy_fiber(stack->tsan_inside));
	munmap(stack->memory - GUARD_BYTES, GUARD_BYTES + STACK_BYTES);
	free(stack);
}
