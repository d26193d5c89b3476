/* A separate call stack for a fiber to run on. Only one thread may use a stack. */
#pragma once

struct stack;

/* entry runs on the stack when it is first entered. It must begin with stack_arrive, and never return. */
struct stack *stack_new(void (*entry)(void));
/* Switches to the stack, and returns when the code on it calls stack_leave. */
void stack_enter(struct stack *stack);
void stack_leave(struct stack *stack);
/* Tells the sanitizers that the first switch to the stack is complete. */
void stack_arrive(struct stack *stack);
void stack_free(struct stack *stack);
