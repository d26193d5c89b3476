/*
 * The confined process's channel to blkctl. The process does one job and keeps nothing, so on any failure it
 * sends the reason and ends. That is why the functions of this folder seldom return errors.
 */
#pragma once

#include "base/wire.h"
#include "tools/blkctl/files/protocol.h"

/* Returns the type of the next message, and replaces the contents of body. */
enum message_type channel_receive(struct buf *body);
/* Sends a MESSAGE_READ, and waits for its len bytes. */
void channel_read(const struct buf *request, void *out, size_t len);
/* At most MESSAGE_BYTES_MAX. */
void channel_send_result(const struct buf *result);
void channel_send_notice(const char *format, ...) PRINTF_LIKE(1, 2);
/* Names need no escaping here, as blkctl escapes the whole sentence. */
_Noreturn void channel_fail(const char *format, ...) PRINTF_LIKE(1, 2);
_Noreturn void channel_finish(void);
