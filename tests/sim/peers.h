/* The fake of blkd/pack/peer_link.h. Each host's list names every host, itself too, as a fleet's would. */
#pragma once

#include "blkd/pack/peer_link.h"

extern struct peer_link fake_peer_link;
