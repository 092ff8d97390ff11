#include <torch/extension.h>

#include <string>

// Tensors and strings cross the boundary, so a mismatch of the C++ ABI shows.
torch::Tensor scaled_sum(const torch::Tensor& x, double factor, const std::string& name) {
  TORCH_CHECK(x.dim() == 1, name, " must be a vector");
  return (x * factor).sum();
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {
  module.def("scaled_sum", &scaled_sum);
}
