/*
 * Checks a Promela model of this folder with spin. Each model must hold in a complete search, and must fail
 * when any one safeguard is taken away. docs/collection.md says what the models cover.
 */
#pragma once

/*
 * `settings` is a list of words, each NAME=NUMBER, which the model sees as macros. `flaws` is a list of the
 * model's names for safeguards that can be taken away. Each of those is a macro too, and is 0 here.
 */
void spin_expect_sound(const char *model, const char *settings, const char *flaws);
/* The same with the macro of one flaw set to 1, which must break an assertion. */
void spin_expect_flawed(const char *model, const char *settings, const char *flaws, const char *flaw);
