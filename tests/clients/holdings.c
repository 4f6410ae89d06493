/* What this process holds, for cases that look for what is left behind. */
#include "harness.h"

#include <glob.h>
#include <malloc.h>

size_t count_paths(const char *pattern) {
    glob_t found;
    size_t count = glob(pattern, 0, NULL, &found) == 0 ? found.gl_pathc : 0;
    globfree(&found);
    return count;
}

size_t count_shared_mappings(void) {
    FILE *maps = fopen("/proc/self/maps", "r");
    CHECK(maps);
    size_t count = 0;
    for (char line[1024]; fgets(line, sizeof line, maps);)
        count += strstr(line, "memfd:") || strstr(line, "/dev/shm/");
    fclose(maps);
    return count;
}

size_t heap_in_use(void) {
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}
