/* An error: a negative errno, with a sentence that names the object, the cause and the remedy. */
#pragma once

#include <errno.h>

#include "base/util.h"

struct err {
	int code;
	char text[640];
};

void err_format(struct err *err, int code, const char *format, ...) PRINTF_LIKE(3, 4);

/* Fills in err, which may be NULL, and returns code. It is a macro so that analyzers see the result. */
#define err_set(err, code, ...)                          \
	({                                               \
		int err_code_ = (code);                  \
		err_format(err, err_code_, __VA_ARGS__); \
		err_code_;                               \
	})

/* For a failed system call: returns -errno, and appends ": " and errno's text to the message. */
#define err_sys(err, ...)                                            \
	({                                                           \
		int err_errno_ = errno;                              \
		int err_code_ = err_errno_ > 0 ? -err_errno_ : -EIO; \
		err_format(err, err_code_, __VA_ARGS__);             \
		err_append_errno(err);                               \
		err_code_;                                           \
	})

void err_append_errno(struct err *err);

/* Puts the formatted context and ": " before the error's text. Returns the error's code. */
int err_prefix(struct err *err, const char *format, ...) PRINTF_LIKE(2, 3);
