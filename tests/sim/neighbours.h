/*
 * Bad neighbours. The first two keep up their trouble on one host until a healthy volume there has been read
 * and checkpointed, and until no other user waits suspiciously long. Their trouble excuses nobody's delay.
 * Each call returns when its scenario is over.
 */
#pragma once

/* The store refuses the packs of a "sick" volume, while its guests wait for reads and commits. */
void neighbour_fall_sick(void);
/* Several guests with `--durability store` flush without pause. */
void neighbour_flood(void);
/* A map moves from head to head, by fork and rm, while a collector that cannot write reads the heads. */
void neighbour_rename(void);
