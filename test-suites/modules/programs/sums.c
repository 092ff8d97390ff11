/* Prints the number of threads, the sum of the squares up to 1000, and 100000 times pi. It is also valid C++. */
#include <math.h>
#include <stdio.h>

#ifdef __cplusplus
#include <map>
#include <sstream>
#include <stdexcept>
#include <string>

/* Passes a number through the standard library and an exception. */
static long pass_on(long number)
{
    std::map<std::string, long> values;
    std::ostringstream text;
    text << number;
    try {
        throw std::runtime_error(text.str());
    } catch (const std::exception &error) {
        std::istringstream(error.what()) >> values["number"];
    }
    return values["number"];
}
#else
#define pass_on(number) (number)
#endif

/* The compiler must not know it, or it would compute the results itself. */
volatile int count = 1000;

int main(void)
{
    int i, threads = 0, n = count;
    long squares = 0;
    double area = 0;
#pragma omp parallel num_threads(2) reduction(+ : threads)
    threads++;
#pragma omp parallel for num_threads(2) schedule(dynamic, 7) reduction(+ : squares, area)
    for (i = 1; i <= n; i++) {
        squares += (long)i * i;
        area += 4 / (1 + pow((i - 0.5) / n, 2)) / n;
    }
    printf("%d %ld %ld\n", threads, pass_on(squares), (long)floor(area * 100000));
    return 0;
}
