/*
 * Carries out, on the owner thread, the requests that their disk's thread cannot: writes, flushes, and reads
 * that have to wait for more than the local device. With one I/O thread, a request gets here by a plain call.
 */
#pragma once

#include "blkd/io/request.h"

/* Takes a request from intake.h, and sends it back when it is done. */
void serve_start(struct link *request_link);
/* Tells the owner thread that it is working for this disk, so that it knows when disks share it. */
void serve_observe(struct attachment *attachment);
/* Enters a read that its disk's thread has served in the volume's trace. Call it on that thread. */
void serve_trace(const struct request *request);
/* Takes what serve_trace has sent from a queue thread. */
void serve_trace_reported(struct link *report_link);
/* Fails the requests that wait for a handover. */
void serve_cancel_parked(struct attachment *attachment);
/* Fails the requests that wait for the store, the log, a limit or a handover. */
void serve_abort(struct attachment *attachment);
