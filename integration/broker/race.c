// Changes harmless files while other threads swap what their paths and descriptors mean.
// Usage: race SECONDS. Prints how many changes succeeded, and how many failed.
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/openat2.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

enum { DIR_FD = 100, FILE_FD = 101 };
static volatile char path[32] = "opened/file";
static volatile struct open_how how = {.flags = O_WRONLY | O_CREAT, .mode = 0644};
static atomic_long succeeded, failed;

static void count(long result) { result < 0 ? failed++ : succeeded++; }

static void *swap_memory(void *unused) {
  const char *paths[] = {"opened/file", "locked/file", "/dev/null", "kept", "../outside/file"};
  for (unsigned turn = 0;; turn++) {
    const char *next = paths[turn % 5];
    for (int at = 0; (path[at] = next[at]); at++) {}
    how.mode = turn % 2 ? 04755 : 0644;
  }
}

static void *swap_descriptors(void *unused) {
  int dirs[] = {open("opened", O_RDONLY), open("locked", O_RDONLY)};
  int files[] = {open("plain", O_RDONLY), open("kept", O_RDONLY)};
  for (unsigned turn = 0;; turn++) {
    dup2(dirs[turn % 2], DIR_FD);
    dup2(files[turn % 2], FILE_FD);
  }
}

static void *swap_links(void *unused) {
  mkdir("swapped", 0755);
  symlink("locked", "to-locked");
  symlink("../outside", "to-outside");
  symlink("../kept", "opened/to-kept");
  for (;;) {
    renameat2(AT_FDCWD, "swapped", AT_FDCWD, "to-locked", RENAME_EXCHANGE);
    renameat2(AT_FDCWD, "swapped", AT_FDCWD, "to-outside", RENAME_EXCHANGE);
    renameat2(AT_FDCWD, "opened/file", AT_FDCWD, "opened/to-kept", RENAME_EXCHANGE);
  }
}

static void scribble(int fd) {
  count(fd);
  if (fd >= 0 && write(fd, "changed", 7) >= 0) fchmod(fd, 0600);
  close(fd);
}

static void change(int dir, const char *name) {
  scribble(openat(dir, name, O_WRONLY | O_CREAT | O_TRUNC, 0644));
  scribble(syscall(SYS_openat2, dir, name, &how, sizeof how));
  count(fchmodat(dir, name, 0600, 0));
  count(utimensat(dir, name, NULL, 0));
  if (linkat(dir, name, AT_FDCWD, "opened/link", AT_SYMLINK_FOLLOW) == 0) {
    scribble(open("opened/link", O_WRONLY));
    unlink("opened/link");
  }
  count(renameat(dir, name, AT_FDCWD, "opened/moved"));
  count(renameat(AT_FDCWD, "opened/moved", dir, name));
  count(unlinkat(dir, name, 0));
}

static void *work(void *unused) {
  for (;;) {
    change(AT_FDCWD, (const char *)path);
    change(AT_FDCWD, "swapped/file");
    change(DIR_FD, "file");
    scribble(open("/proc/self/fd/101", O_WRONLY | O_TRUNC));
    count(fchmod(FILE_FD, 0600));
    count(fsetxattr(FILE_FD, "user.key", "", 0, 0));
    count(truncate((const char *)path, 0));
  }
}

int main(int argc, char **argv) {
  void *(*jobs[])(void *) = {swap_memory, swap_descriptors, swap_links, work, work};
  pthread_t thread;
  for (int job = 0; job < 5; job++) pthread_create(&thread, NULL, jobs[job], NULL);
  sleep(atoi(argv[1]));
  while (succeeded < 100 || failed < 100) usleep(10000);
  printf("%ld %ld\n", (long)succeeded, (long)failed);
  fflush(stdout);
  _exit(0);
}
