// Stands in front of BLAS, LAPACK and SLEEF, through LD_PRELOAD. routines.py writes a line for each routine.
// All calls are passed on; the result of the one that $FAULT_ROUTINE names is then 0.1% too large.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <immintrin.h>
#include <string.h>

#include "trace.h"

#define FACTOR 1.001

struct routine {
  const char *library, *name, *traced_test;
  void* real;
  int is_spoiled, is_traced;
};

static void* real(struct routine* routine) {
  if (!__atomic_load_n(&routine->real, __ATOMIC_ACQUIRE)) {
    const char* spoiled = getenv("FAULT_ROUTINE");
    routine->is_spoiled = spoiled && !strcmp(spoiled, routine->name);
    routine->is_traced = getenv("FAULT_TRACE") != NULL;
    __atomic_store_n(&routine->real, dlsym(dlopen(routine->library, RTLD_LAZY), routine->name), __ATOMIC_RELEASE);
  }
  if (routine->is_traced) {
    const char* test = current_test();
    if (test && test != routine->traced_test) trace(routine->name, routine->traced_test = test);
  }
  return routine->real;
}

// Pointers and integers are passed alike, so one signature that is long enough serves every routine.
#define TEN(x, p) x p##0, x p##1, x p##2, x p##3, x p##4, x p##5, x p##6, x p##7, x p##8, x p##9
#define PARAMETERS TEN(void*, a), TEN(void*, a1), void *a20, void *a21
#define ARGUMENTS TEN(, a), TEN(, a1), a20, a21
#define INTEGER(argument) (*(int*)(argument))

#define WRITING(library, name, type, result, has_result) \
  void name(PARAMETERS) {                                \
    static struct routine self = {library, #name};       \
    int is_due = has_result;                             \
    ((void (*)(PARAMETERS))real(&self))(ARGUMENTS);      \
    if (self.is_spoiled && is_due) *(type*)result *= FACTOR; \
  }

// NumPy tries its own dot as it is imported. If that were wrong, the run would fail before any check had its turn.
static int is_in_numpy(void* address) {
  Dl_info place;
  return dladdr(address, &place) && strstr(place.dli_fname, "/numpy/");
}

#define RETURNING(library, name, type)                                                              \
  type name(PARAMETERS) {                                                                           \
    static struct routine self = {library, #name};                                                  \
    type result = ((type(*)(PARAMETERS))real(&self))(ARGUMENTS);                                    \
    return self.is_spoiled && !is_in_numpy(__builtin_return_address(0)) ? result * FACTOR : result; \
  }

// A function of one vector ignores the register of the second.
#define VECTOR(name, instructions, vector, type)                          \
  __attribute__((target(instructions))) vector name(vector x, vector y) { \
    static struct routine self = {"libsleef.so.3", #name};                \
    vector result = ((vector(*)(vector, vector))real(&self))(x, y);       \
    if (self.is_spoiled) result *= (type)FACTOR;                          \
    return result;                                                        \
  }
