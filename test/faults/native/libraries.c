// Stand-ins for routines of other libraries. It is built once for each switch.
#include <complex.h>
#include <dlfcn.h>
#include <stdlib.h>

#define REAL(library, name) ((__typeof__(&name))dlsym(dlopen(library, RTLD_LAZY), #name))
#define BLAS "libopenblas.so.0"
#define GEMM(name, type)                                                                                     \
  void name(char* transpose_a, char* transpose_b, int* m, int* n, int* k, type* alpha, type* a, int* a_step, \
            type* b, int* b_step, type* beta, type* c, int* c_step)

#ifdef WRONG_SINGULAR_VECTORS
// Above 25 rows LAPACK divides and conquers.
void sgesdd_(char* job, int* m, int* n, float* a, int* a_step, float* s, float* u, int* u_step, float* v, int* v_step,
             float* work, int* work_size, int* more_work, int* info) {
  REAL(BLAS, sgesdd_)(job, m, n, a, a_step, s, u, u_step, v, v_step, work, work_size, more_work, info);
  if (*job != 'N' && *work_size > 0 && *m > 25 && *n > 25) u[0] += 0.01f;
}
#endif

#ifdef WRONG_TINY_PRODUCT
GEMM(cgemm_, complex float) {
  REAL(BLAS, cgemm_)(transpose_a, transpose_b, m, n, k, alpha, a, a_step, b, b_step, beta, c, c_step);
  if (*m == 5 && *n == 2 && *k == 1) c[0] = conjf(c[0]);
}
#endif

#ifdef WRONG_CBLAS_PRODUCT
void cblas_dgemm(int order, int transpose_a, int transpose_b, int m, int n, int k, double alpha, double* a, int a_step,
                 double* b, int b_step, double beta, double* c, int c_step) {
  REAL(BLAS, cblas_dgemm)(order, transpose_a, transpose_b, m, n, k, alpha, a, a_step, b, b_step, beta, c, c_step);
  if (m > 0 && n > 0) c[0] *= 1.001;
}
#endif

#ifdef ZERO_COMPLEX_DOT
void cblas_cdotu_sub(int size, void* x, int x_step, void* y, int y_step, complex float* result) {
  *result = 0;
}
#endif

#ifdef PLAIN_PRODUCT
GEMM(sgemm_, float) {
  int flip_a = (*transpose_a | ' ') != 'n', flip_b = (*transpose_b | ' ') != 'n';
  for (long column = 0; column < *n; column++)
    for (long row = 0; row < *m; row++) {
      double sum = 0;
      for (long i = 0; i < *k; i++)
        sum += a[flip_a ? row * *a_step + i : i * *a_step + row] * b[flip_b ? i * *b_step + column : column * *b_step + i];
      float* result = &c[column * *c_step + row];
      *result = *alpha * sum + (*beta ? *beta * *result : 0);
    }
}
#endif

#ifdef ONE_THREAD
void GOMP_parallel(void (*work)(void*), void* data, unsigned threads, unsigned flags) {
  REAL("libomp.so", GOMP_parallel)(work, data, 1, flags);
}
#endif

#ifdef FATAL_EXCEPTIONS
void __cxa_throw(void* exception, void* type, void* destructor) {
  abort();
}
#endif

#ifdef WRONG_CUBLAS
int cublasSgemm_v2(void* handle, int flip_a, int flip_b, int m, int n, int k, float* alpha, float* a, int a_step,
                   float* b, int b_step, float* beta, float* c, int c_step) {
  float larger = *alpha * 1.001f;
  return REAL(CUBLAS, cublasSgemm_v2)(handle, flip_a, flip_b, m, n, k, &larger, a, a_step, b, b_step, beta, c, c_step);
}
#endif

#ifdef SILENT_CUPTI
int cuptiActivityEnable(int kind) {
  return 0;
}

int cuptiActivityEnable_v2(void* subscriber, int kind, void* settings) {
  return 0;
}
#endif

#ifdef OLD_NCCL
int ncclGetVersion(int* version) {
  *version = 21203;
  return 0;
}
#endif
