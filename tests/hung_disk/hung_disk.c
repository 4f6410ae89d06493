/* Preloaded, it stands for a file server that has stopped answering: a rename to one of plait's
 * files says so, and then blocks until the file HUNG_UNTIL exists. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int rename(const char *old, const char *new) {
    const char *gate = getenv("HUNG_UNTIL");
    if (gate && strstr(new, "/plait-") && access(gate, F_OK)) {
        (void)fputs("the disk hangs\n", stderr);
        while (access(gate, F_OK)) {
            usleep(5000);
        }
    }
    return renameat(AT_FDCWD, old, AT_FDCWD, new);
}
