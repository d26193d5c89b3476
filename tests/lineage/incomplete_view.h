/* The collector with parts of its view of the store failing. */
#pragma once

/* Among this many forks. With over a thousand, the store's own listings have several pages. */
void gc_on_an_incomplete_view(unsigned fork_count);
