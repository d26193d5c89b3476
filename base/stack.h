/* A separate call stack to switch to and from, with what the sanitizers need to follow the switch. */
#pragma once

struct stack;

struct stack *stack_new(void (*entry)(void));
/* Runs on the stack until it calls stack_leave. */
void stack_enter(struct stack *stack);
void stack_leave(struct stack *stack);
/* The first call of entry, which never returns. */
void stack_arrive(struct stack *stack);
void stack_free(struct stack *stack);
