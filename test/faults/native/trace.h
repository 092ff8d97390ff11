// Notes which test reached which place, in the file that $FAULT_TRACE names.
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

// Each value of the variable has an address of its own, so comparing addresses shows when a new test has begun.
static inline const char* current_test(void) {
  return getenv("PYTEST_CURRENT_TEST");
}

static inline void trace(const char* place, const char* test) {
  char line[2048];
  int length = snprintf(line, sizeof line, "%s\t%.1500s\n", place, test);
  int file = open(getenv("FAULT_TRACE"), O_WRONLY | O_APPEND | O_CREAT, 0600);
  if (file < 0 || write(file, line, length) != length) abort();
  close(file);
}
