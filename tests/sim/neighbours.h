/*
 * Bad neighbours. The first two keep up their trouble on one host until a healthy volume there has been read
 * and checkpointed, and until no other user waits suspiciously long. It is no excuse for anybody's delay.
 */
#pragma once

/* The store refuses a volume's packs, while its guests wait for reads and a commit. Waits. */
void neighbour_fall_sick(void);
/* Several guests with `--durability store` flush without pause. Waits. */
void neighbour_flood(void);
/* A map moves from head to head, by fork and rm, while a collector that cannot write reads the heads. Waits.
 */
void neighbour_rename(void);
