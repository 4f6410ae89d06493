/* What the modelled NIC offers its client, beside libfabric's calls. */
#pragma once

#include <stddef.h>

/* Maps the client's memory. A real NIC moves bytes without the CPU, so of a transfer that stays
 * within this memory the model copies only the first and the last word. */
char *model_map_arena(size_t size);
/* What the calling thread has spent on the other copies that a real NIC would have made. */
double model_copy_seconds(void);
/* The most registration misses in the arena that one NIC has had since the last call. */
unsigned model_take_misses(void);
/* Of all NICs together. */
double model_bytes_per_second(void);
