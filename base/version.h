/* The release that all the programs report. */
#pragma once

#define BLKD_VERSION "0.2.0"
