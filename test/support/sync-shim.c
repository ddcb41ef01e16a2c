// Preloaded into a process, to count, hold, slow and fail its sync calls. It works through the files $MACHINES/PID.*:
// each call adds a byte to .begun, waits while .hold exists, waits as many milliseconds as .slow has bytes, fails if
// .fail exists, and adds a byte to .done.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum { HOLD_MS_MAX = 120000 };

static const char *path_of(const char *suffix) {
  static __thread char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/%d.%s", getenv("MACHINES"), getpid(), suffix);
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
  struct stat slow;
  if (stat(path_of("slow"), &slow) == 0) usleep(slow.st_size * 1000);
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
