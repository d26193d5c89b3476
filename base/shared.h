/*
 * For a variable that only one thread writes and that others read without a lock. The writer stores to it
 * with SHARED_STORE, and may read it plainly. A reader that sees a value through SHARED_LOAD also sees all
 * that the writer did before storing it. On x86-64 both are ordinary moves.
 */
#pragma once

#define SHARED_LOAD(variable) __atomic_load_n(&(variable), __ATOMIC_ACQUIRE)
#define SHARED_STORE(variable, value) __atomic_store_n(&(variable), value, __ATOMIC_RELEASE)
#define SHARED_ADD(variable, amount) SHARED_STORE(variable, (variable) + (amount))
