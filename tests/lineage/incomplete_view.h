/* A scenario that two tests share: gc while some of its listings and reads fail. */
#pragma once

/* With over a thousand forks, the store's own listings take several pages. */
void gc_on_an_incomplete_view(unsigned fork_count);
