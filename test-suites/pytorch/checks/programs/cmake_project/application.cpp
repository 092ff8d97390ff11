#include <ATen/core/Tensor.h>
#include <ATen/ops/ones.h>

#include <iostream>

int main() {
  const at::Tensor matrix = at::ones({2, 3});
  std::cout << "sum " << matrix.mm(at::ones({3, 4})).sum().item<float>() << "\n";
  try {
    matrix.mm(matrix);
  } catch (const c10::Error&) {
    std::cout << "caught\n";
  }
}
