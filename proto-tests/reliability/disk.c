/* Preloaded into the broker. For the files under $DISK_ROOT it notes how much of each has been
 * synced, and misbehaves while the folder $DISK_CONTROL holds a file named after a fault. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static int is_watched(const char *path) {
    const char *root = getenv("DISK_ROOT");
    return strncmp(path, root, strlen(root)) == 0;
}

static int find_watched(int fd, char path[PATH_MAX]) {
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t length = readlink(link, path, PATH_MAX - 1);
    path[length < 0 ? 0 : length] = 0;
    return is_watched(path);
}

static const char *control(const char *name, char path[PATH_MAX]) {
    snprintf(path, PATH_MAX, "%s/%s", getenv("DISK_CONTROL"), name);
    return path;
}

static int has_fault(const char *name) {
    char path[PATH_MAX];
    return access(control(name, path), F_OK) == 0;
}

static void note(const char *event, const char *path, const char *detail) {
    char events[PATH_MAX], line[3 * PATH_MAX];
    int fd = open(control("events", events), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    int length = snprintf(line, sizeof line, "%s\t%s\t%s\n", event, path, detail);
    if (syscall(SYS_write, fd, line, length) != length) abort();
    close(fd);
}

/* The file `kill-at` holds a count and a text. The process dies before that many steps have matched the text. */
static void before_step(const char *action, const char *path) {
    static int matches;
    char name[PATH_MAX], wanted[PATH_MAX] = "", step[2 * PATH_MAX], *text;
    int fd = open(control("kill-at", name), O_RDONLY | O_CLOEXEC);
    if (fd < 0) return;
    if (read(fd, wanted, sizeof wanted - 1) <= 0) abort();
    close(fd);
    long count = strtol(wanted, &text, 10);
    snprintf(step, sizeof step, "%s %s\n", action, path + (is_watched(path) ? strlen(getenv("DISK_ROOT")) : 0));
    if (strstr(step, text + 1) && __atomic_add_fetch(&matches, 1, __ATOMIC_SEQ_CST) == count) kill(getpid(), SIGKILL);
}

static int sync_with(long call, int fd) {
    char path[PATH_MAX], size[32];
    struct stat before;
    if (!find_watched(fd, path) || fstat(fd, &before) != 0) return syscall(call, fd);
    before_step("sync", path);
    /* A log may be longer than what has been written to it: it is recycled, or zeros lie ahead. */
    if (strstr(path, ".log")) before.st_size = lseek(fd, 0, SEEK_CUR);
    if (has_fault("ignored-sync")) return 0;
    if (has_fault("failing-sync")) {
        note("failed", path, "");
        errno = EIO;
        return -1;
    }
    if (syscall(call, fd) != 0) return -1;
    snprintf(size, sizeof size, "%lld", (long long)before.st_size);
    note("synced", path, size);
    return 0;
}

int fsync(int fd) { return sync_with(SYS_fsync, fd); }

int fdatasync(int fd) { return sync_with(SYS_fdatasync, fd); }

ssize_t write(int fd, const void *bytes, size_t count) {
    char path[PATH_MAX];
    if (!has_fault("full") || !find_watched(fd, path)) return syscall(SYS_write, fd, bytes, count);
    /* The file's last block still has room, so a record is usually cut short. */
    size_t room = -lseek(fd, 0, SEEK_CUR) & 4095;
    if (room > 0) return syscall(SYS_write, fd, bytes, count < room ? count : room);
    errno = ENOSPC;
    return -1;
}

int rename(const char *from, const char *to) {
    int (*real)(const char *, const char *) = dlsym(RTLD_NEXT, "rename");
    if (!is_watched(from)) return real(from, to);
    before_step("rename", from);
    note("renamed", from, to);
    return real(from, to);
}

int unlinkat(int folder, const char *name, int flags) {
    before_step("remove", name);
    return syscall(SYS_unlinkat, folder, name, flags);
}
