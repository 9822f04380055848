// Reads Linux's control groups. A container usually sees all of the machine's cores, but is stopped
// once it has used its quota of time, and workers that spin would only use that up sooner.
#include <stdbool.h>

#include "runtime/core/pool.h"
#include "runtime/core/system_linux.h"

enum { PATH_BYTES = 1024, LISTING_BYTES = 4096, NUMBERS_BYTES = 64 };

typedef struct {
  char text[PATH_BYTES];
  size_t length;
} path;

// Appends up to the end of the line. What does not fit is dropped, and the path then names nothing.
static void append(path* to, const char* text) {
  while (*text != '\0' && *text != '\n' && to->length + 1 < PATH_BYTES) {
    to->text[to->length++] = *text++;
  }
  to->text[to->length] = '\0';
}

// A file that cannot be read gives an empty text.
static const char* read_text(path* folder, const char* name, char* text, size_t bytes) {
  const size_t length = folder->length;
  append(folder, name);
  const int file = open(folder->text, SYSTEM_O_RDONLY_CLOEXEC);
  folder->length = length;
  const long count = file < 0 ? 0 : pread(file, text, bytes - 1, 0);
  if (file >= 0) close(file);
  text[count > 0 ? count : 0] = '\0';
  return text;
}

// Reads digits, and the space after them. "max" and "-1", which stand for no limit, give 0.
static uint64_t take_number(const char** text) {
  uint64_t number = 0;
  for (; **text >= '0' && **text <= '9'; ++*text) number = 10 * number + (**text - '0');
  if (**text == ' ') ++*text;
  return number;
}

// Version 2 of control groups has the quota and its period in one file, and version 1 in two.
static int64_t quota_of_group(path* group, bool is_version_2) {
  char buffer[NUMBERS_BYTES];
  const char* text =
      read_text(group, is_version_2 ? "/cpu.max" : "/cpu.cfs_quota_us", buffer, sizeof buffer);
  const uint64_t quota = take_number(&text);
  if (quota == 0) return 0;
  if (!is_version_2) text = read_text(group, "/cpu.cfs_period_us", buffer, sizeof buffer);
  const uint64_t period = take_number(&text);
  return period > 0 ? (int64_t)((quota + period - 1) / period) : 0;
}

static int64_t tighter(int64_t a, int64_t b) { return a == 0 || (b != 0 && b < a) ? b : a; }

// Each ancestor's limit holds too. That also finds the group of a container which is told its name
// on the host, but has it mounted as the top.
static int64_t quota_of_lineage(const char* root, const char* name, bool is_version_2) {
  path group = {.length = 0};
  append(&group, root);
  append(&group, is_version_2 ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu");
  const size_t top = group.length;
  append(&group, name);
  int64_t quota = quota_of_group(&group, is_version_2);
  while (group.length > top) {
    if (group.text[--group.length] == '/')
      quota = tighter(quota, quota_of_group(&group, is_version_2));
  }
  return quota;
}

// Returns what follows the next `separator`, or the end of the text.
static const char* after(const char* text, char separator) {
  while (*text != '\0' && *text++ != separator) continue;
  return text;
}

static bool lists_cpu(const char* controllers, const char* end) {
  for (const char* each = controllers; each + 3 < end; each = after(each, ',')) {
    if (memcmp(each, "cpu", 3) == 0 && (each[3] == ',' || each[3] == ':')) return true;
  }
  return false;
}

int64_t tracefuse_cpu_quota(const char* root) {
  char listing[LISTING_BYTES];
  path top = {.length = 0};
  append(&top, root);
  read_text(&top, "/proc/self/cgroup", listing, sizeof listing);
  int64_t quota = 0;
  // A line is "4:cpu,cpuacct:/name" for version 1, and "0::/name" for version 2.
  for (const char* line = listing; *line != '\0'; line = after(line, '\n')) {
    const char* controllers = after(line, ':');
    const char* name = after(controllers, ':');
    const bool is_version_2 = *controllers == ':';
    if (is_version_2 || lists_cpu(controllers, name))
      quota = tighter(quota, quota_of_lineage(root, name, is_version_2));
  }
  return quota;
}
