/* Preloaded, this stands in for Yama at ptrace_scope 1, whatever the kernel has.
 *
 * The folder $YAMA holds `scope`, which is read in place of the kernel's file; for each process a
 * file with its present ptracer; and `log`, with a line for each call. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

static int open_own(const char *name, int flags) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", getenv("YAMA"), name);
    return openat(AT_FDCWD, path, flags | O_CLOEXEC, 0600);
}

static int open_ptracer(pid_t pid, int flags) {
    char name[16];
    snprintf(name, sizeof name, "%d", pid);
    return open_own(name, flags);
}

static void note(const char *event) {
    int log = open_own("log", O_WRONLY | O_CREAT | O_APPEND);
    dprintf(log, "%d %s\n", getpid(), event);
    close(log);
}

int open(const char *path, int flags, ...) {
    if (strcmp(path, "/proc/sys/kernel/yama/ptrace_scope") == 0)
        return open_own("scope", flags);
    va_list list;
    va_start(list, flags);
    bool has_mode = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE;
    mode_t mode = has_mode ? va_arg(list, mode_t) : 0;
    va_end(list);
    return openat(AT_FDCWD, path, flags, mode);
}

int prctl(int option, ...) {
    unsigned long words[4];
    va_list list;
    va_start(list, option);
    for (int i = 0; i < 4; i++)
        words[i] = va_arg(list, unsigned long);
    va_end(list);
    if (option != PR_SET_PTRACER)
        return (int)syscall(SYS_prctl, option, words[0], words[1], words[2], words[3]);
    int file = open_ptracer(getpid(), O_WRONLY | O_CREAT);
    if (write(file, words, sizeof words[0]) < 0)
        abort();
    close(file);
    note(words[0] == PR_SET_PTRACER_ANY ? "allows-everyone" : "allows-one");
    /* For a kernel that has Yama too. */
    syscall(SYS_prctl, option, words[0], 0, 0, 0);
    return 0;
}

static bool may_read(pid_t pid) {
    unsigned long ptracer = 0;
    int file = open_ptracer(pid, O_RDONLY);
    if (file < 0)
        return false;
    bool is_set = read(file, &ptracer, sizeof ptracer) > 0;
    close(file);
    return is_set && (ptracer == PR_SET_PTRACER_ANY || ptracer == (unsigned long)getppid());
}

ssize_t process_vm_readv(pid_t pid, const struct iovec *local, unsigned long local_count,
                         const struct iovec *remote, unsigned long remote_count,
                         unsigned long flags) {
    if (!may_read(pid)) {
        note("is-refused");
        errno = EPERM;
        return -1;
    }
    note("reads");
    return syscall(SYS_process_vm_readv, pid, local, local_count, remote, remote_count, flags);
}
