/* The fake of blkd/pack/peer_link.h. */
#pragma once

#include "blkd/pack/peers.h"

extern struct peer_link fake_peer_link;

/* Gives a node a list of every host, itself too, or else one that keeps changing. Call it on its loop. */
void fake_peers_start(struct peers *peers);
