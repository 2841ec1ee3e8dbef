// Calls into libtorch that tch does not wrap.
#include <ATen/Context.h>
#include <ATen/ops/_fused_adam.h>
#include <ATen/ops/empty.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/utils.h>

#include "guard.h"

using at::Tensor;
using torch::autograd::variable_list;

namespace {
struct RustBackward : torch::autograd::Node {
  void* closure;
  bool (*call)(void*, const Tensor*, Tensor* const*);
  void (*drop)(void*);

  ~RustBackward() override { drop(closure); }

  variable_list apply(variable_list&& incoming) override {
    Tensor gradient = incoming[0].contiguous();
    variable_list outgoing(num_outputs());
    std::vector<Tensor*> slots;
    for (auto& tensor : outgoing) slots.push_back(&tensor);
    TORCH_CHECK(call(closure, &gradient, slots.data()), "a fused backward pass failed");
    return outgoing;
  }
};
}  // namespace

extern "C" {

bool cil_grad_enabled() { return at::GradMode::is_enabled(); }

void cil_assign(Tensor* slot, const Tensor* value) { *slot = *value; }

char* cil_attach_backward(Tensor* output, const Tensor* const* inputs, size_t count, void* closure,
                          decltype(RustBackward::call) call, decltype(RustBackward::drop) drop) {
  return guard([&] {
    auto node = std::make_shared<RustBackward>();
    node->closure = closure, node->call = call, node->drop = drop;
    for (size_t i = 0; i < count; i++) node->add_next_edge(torch::autograd::impl::gradient_edge(*inputs[i]));
    torch::autograd::set_history(*output, node);
  });
}

char* cil_fused_adam(const Tensor* weights, const Tensor* gradient, const Tensor* mean, const Tensor* square,
                     const Tensor* step, const Tensor* rate, double beta1, double beta2, double epsilon) {
  return guard([&] {
    at::_fused_adam_({*weights}, {*gradient}, {*mean}, {*square}, {}, {*step}, *rate, beta1, beta2, 0, epsilon, false, false);
  });
}

char* cil_copy_async(Tensor* to, const Tensor* from) {
  return guard([&] { to->copy_(*from, true); });
}

char* cil_pinned_bytes(Tensor* out, int64_t count) {
  return guard([&] { *out = at::empty({count}, at::TensorOptions(at::kByte).pinned_memory(true)); });
}

char* cil_allow_tf32(bool allow) {
  return guard([&] {
    at::globalContext().setAllowTF32CuBLAS(allow);
    at::globalContext().setAllowTF32CuDNN(allow);
  });
}
}
