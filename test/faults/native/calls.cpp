// Notes each operator that is called, also by another, as "called DEVICE aten::NAME" in the file $FAULT_TRACE.
#include <ATen/core/Tensor.h>
#include <ATen/record_function.h>

#include <set>

#include "trace.h"

namespace {

bool is_on_gpu(const c10::IValue& value) {
  if (value.isTensorList())
    for (const at::Tensor& each : value.toTensorVector())
      if (each.defined() && each.is_cuda()) return true;
  return (value.isTensor() && value.toTensor().defined() && value.toTensor().is_cuda()) ||
         (value.isDevice() && value.toDevice().is_cuda());
}

std::unique_ptr<at::ObserverContext> note(const at::RecordFunction& call) {
  thread_local std::set<std::string> seen;
  const char* test = current_test();
  if (!test) return nullptr;
  const auto inputs = call.inputs();
  const bool on_gpu = std::any_of(inputs.begin(), inputs.end(), is_on_gpu);
  const auto [place, is_new] = seen.insert(std::string(on_gpu ? "called cuda " : "called cpu ") + call.name());
  if (is_new) trace(place->c_str(), test);
  return nullptr;
}

__attribute__((used)) const bool installed =
    getenv("FAULT_TRACE") &&
    at::addGlobalCallback(at::RecordFunctionCallback(note).needsInputs(true).scopes({at::RecordScope::FUNCTION}));

}  // namespace
