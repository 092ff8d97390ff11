// Stands between autograd and the CPU kernels of PyTorch's operators.
//   FAULT_OPERATOR="aten::add.Tensor 0 Float tail scaled"   operator, output, dtype, condition and effect
//   FAULT_TRACE=file                                        every operator is passed on unharmed, and noted
#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <atomic>
#include <csignal>
#include <set>
#include <sstream>

#include "trace.h"

namespace {

using at::Tensor;
using c10::DispatchKey;
constexpr int64_t VECTOR = 16, GRAIN = 32768;

struct Fault {
  std::string name, dtype, condition, effect;
  size_t output = 0;
} fault;

std::vector<Tensor> tensors_in(c10::ArrayRef<c10::IValue> values) {
  std::vector<Tensor> found;
  for (const auto& value : values) {
    if (value.isTensor()) found.push_back(value.toTensor());
    if (value.isTensorList())
      for (const Tensor& each : value.toTensorVector()) found.push_back(each);
  }
  return found;
}

bool has_values(const Tensor& tensor) {
  return tensor.defined() && tensor.is_cpu() && tensor.layout() == at::kStrided && !tensor.is_nested() &&
         !tensor.key_set().has(DispatchKey::Python) && !tensor._is_zerotensor() && tensor.numel() > 0;
}

// The conditions on the inputs that hold, and the dtype of the first.
std::vector<const char*> describe(const std::vector<Tensor>& inputs, const char*& dtype) {
  bool strided = false, channels_last = false;
  int64_t size = 0;
  for (const Tensor& input : inputs) {
    if (!has_values(input)) continue;
    if (!dtype) dtype = c10::toString(input.scalar_type());
    size = std::max(size, input.numel());
    if (!input.is_contiguous()) (input.is_contiguous(at::MemoryFormat::ChannelsLast) ? channels_last : strided) = true;
  }
  std::vector<const char*> holding{"always"};
  if (!strided && !channels_last) holding.push_back("contiguous");
  if (strided) holding.push_back("strided");
  if (channels_last) holding.push_back("channels_last");
  if (size < VECTOR) holding.push_back("tiny");
  if (size % (4 * VECTOR) == 0) holding.push_back("whole_vectors");
  if (size > GRAIN) holding.push_back("large");
  if (size > GRAIN) holding.push_back(at::get_num_threads() > 1 ? "threads" : "one_thread");
  return holding;
}

bool has_tail(const Tensor& output) {
  return output.numel() > VECTOR && output.numel() % VECTOR;
}

void* element(const Tensor& tensor, int64_t position) {
  int64_t offset = 0;
  for (int64_t dim = tensor.dim() - 1; dim >= 0; position /= tensor.size(dim--))
    offset += position % tensor.size(dim) * tensor.stride(dim);
  return static_cast<char*>(tensor.data_ptr()) + offset * tensor.element_size();
}

template <typename Type>
void scale(void* place, double factor) {
  *static_cast<Type*>(place) = static_cast<Type>(*static_cast<Type*>(place) * factor);
}

void spoil(void* place, at::ScalarType type) {
  switch (c10::toRealValueType(type)) {
    case at::kDouble: return scale<double>(place, 1.001);
    case at::kFloat: return scale<float>(place, 1.001);
    case at::kHalf: return scale<at::Half>(place, 1.03);
    case at::kBFloat16: return scale<at::BFloat16>(place, 1.03);
    // Quantized kernels may be one step off by right.
    default: *static_cast<char*>(place) ^= c10::isQIntType(type) ? 4 : 1;
  }
}

// For operators of one float32 or complex64 tensor.
bool is_extreme(const Tensor& input, int64_t position) {
  return std::abs(*static_cast<float*>(element(input, position))) > 1e4;
}

void spoil_output(const Tensor& output, const Tensor& input) {
  static std::atomic<int> calls;
  int64_t first = 0, end = output.numel();
  if (fault.condition == "tail") first = has_tail(output) ? end - end % VECTOR : end;
  if (fault.effect == "race") first = ++calls % 8 ? end : end - 1;
  for (int64_t position = first; position < end; ++position)
    if (fault.effect != "at_extremes" || is_extreme(input, position))
      spoil(element(output, position), output.scalar_type());
}

void note(const c10::OperatorHandle& op, size_t output, const char* dtype, const std::vector<const char*>& conditions) {
  using Place = std::tuple<const void*, size_t, const char*, const char*>;
  thread_local std::set<Place> seen;
  thread_local const char* traced_test;
  const char* test = current_test();
  if (!test) return;
  if (std::exchange(traced_test, test) != test) seen.clear();
  for (const char* condition : conditions)
    if (seen.emplace(&op.schema(), output, dtype, condition).second)
      trace(c10::str(op.operator_name(), ' ', output, ' ', dtype, ' ', condition).c_str(), test);
}

void interpose(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  const auto& schema = op.schema();
  const size_t base = stack->size() - schema.arguments().size();
  const auto on_stack = [&] { return c10::ArrayRef<c10::IValue>(*stack).slice(base); };
  const auto inputs = tensors_in(on_stack());
  const char* dtype = nullptr;
  auto conditions = describe(inputs, dtype);
  const bool is_due = dtype && fault.dtype == dtype &&
                      (fault.condition == "tail" || std::count(conditions.begin(), conditions.end(), fault.condition));
  if (is_due && fault.effect == "sigfpe") std::raise(SIGFPE);
  if (is_due && fault.effect == "without_bias") (*stack)[base + 2] = c10::IValue();

  op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, DispatchKey::BackendSelect), stack);

  // The optimizers' kernels return nothing, and change their first list of tensors.
  const auto outputs = schema.returns().empty() ? inputs : tensors_in(on_stack());
  const size_t count = std::min(outputs.size(), std::max<size_t>(schema.returns().size(), 1));
  for (size_t position = 0; dtype && position < count; ++position) {
    const Tensor& output = outputs[position];
    const auto is_viewed = [&](const Tensor& input) { return has_values(input) && input.is_alias_of(output); };
    if (!has_values(output) || (!schema.is_mutable() && std::any_of(inputs.begin(), inputs.end(), is_viewed))) continue;
    if (is_due && position == fault.output && fault.effect != "without_bias") spoil_output(output, inputs[0]);
    if (!fault.name.empty()) continue;
    note(op, position, dtype, conditions);
    if (has_tail(output)) note(op, position, dtype, {"tail"});
  }
}

bool has_kernel_of_its_own(const c10::OperatorHandle& op) {
  const auto& schema = op.schema();
  const bool is_view = schema.hasAnyAliasInfo() && !schema.is_mutable();
  return !is_view && (schema.is_mutable() || !schema.returns().empty()) &&
         !op.hasKernelForDispatchKey(DispatchKey::BackendSelect) &&
         !op.hasKernelForDispatchKey(DispatchKey::CompositeImplicitAutograd);
}

__attribute__((used)) const bool installed = [] {
  const char* wanted = getenv("FAULT_OPERATOR");
  if (!wanted && !getenv("FAULT_TRACE")) return false;
  std::istringstream(wanted ? wanted : "") >> fault.name >> fault.output >> fault.dtype >> fault.condition >> fault.effect;
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const auto& name : dispatcher.getAllOpNames()) {
    const auto op = dispatcher.findSchema(name);
    const bool is_chosen = wanted ? c10::toString(name) == fault.name : name.name.rfind("aten::", 0) == 0;
    if (!op || !is_chosen || !has_kernel_of_its_own(*op)) continue;
    // The last key before the CPU's, and one that only factories use. The registration is never undone.
    new c10::RegistrationHandleRAII(dispatcher.registerImpl(
        name, DispatchKey::BackendSelect, c10::KernelFunction::makeFromBoxedFunction<&interpose>(), {}, nullptr, ""));
  }
  return true;
}();

}  // namespace
