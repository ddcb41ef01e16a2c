// Preloaded into a node, to count, hold and fail its sync calls. It works through files whose names begin with
// $SYNC_SHIM: each call adds a byte to .begun, waits while .hold exists, fails if .fail does, and adds one to .done.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { HOLD_MS_MAX = 30000 };

static const char *path_of(const char *suffix) {
  static __thread char path[PATH_MAX];
  snprintf(path, sizeof path, "%s.%s", getenv("SYNC_SHIM"), suffix);
  return path;
}

static void count(const char *suffix) {
  int fd = open(path_of(suffix), O_WRONLY | O_APPEND | O_CREAT, 0600);
  if (write(fd, ".", 1) != 1) abort();
  close(fd);
}

static int pass(const char *name, int fd) {
  count("begun");
  for (int ms = 0; ms < HOLD_MS_MAX && access(path_of("hold"), F_OK) == 0; ms++) usleep(1000);
  if (access(path_of("fail"), F_OK) == 0) {
    errno = EIO;
    return -1;
  }
  int result = ((int (*)(int))dlsym(RTLD_NEXT, name))(fd);
  if (result == 0) count("done");
  return result;
}

int fsync(int fd) { return pass("fsync", fd); }
int fdatasync(int fd) { return pass("fdatasync", fd); }
