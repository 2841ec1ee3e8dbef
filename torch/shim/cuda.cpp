// Streams and graphs, which need CUDA's headers.
#include <ATen/cuda/CUDAGraph.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAStream.h>

#include "guard.h"

using at::cuda::CUDAGraph;

extern "C" {

char* cil_new_stream(int device, int64_t* id) {
  return guard([&] { *id = c10::cuda::getStreamFromPool(false, device).id(); });
}

char* cil_swap_stream(int device, int64_t* id) {
  return guard([&] {
    auto stream = c10::cuda::CUDAStream::unpack3(*id, device, c10::kCUDA);
    *id = c10::cuda::getCurrentCUDAStream(device).id();
    c10::cuda::set_device(device);
    c10::cuda::setCurrentCUDAStream(stream);
  });
}

char* cil_current_stream(int device, void** out) {
  return guard([&] { *out = c10::cuda::getCurrentCUDAStream(device).stream(); });
}

char* cil_synchronize(int device) {
  return guard([&] { c10::cuda::getCurrentCUDAStream(device).unwrap().synchronize(); });
}

char* cil_capability_major(int device, int* out) {
  return guard([&] { C10_CUDA_CHECK(cudaDeviceGetAttribute(out, cudaDevAttrComputeCapabilityMajor, device)); });
}

char* cil_reserved_bytes(int device, int64_t* out) {
  return guard([&] { *out = c10::cuda::CUDACachingAllocator::getDeviceStats(device).reserved_bytes[0].current; });
}

// Relaxed, because other threads go on using the GPU meanwhile.
char* cil_graph_begin(CUDAGraph** out) {
  return guard([&] { (*out = new CUDAGraph)->capture_begin({0, 0}, cudaStreamCaptureModeRelaxed); });
}

char* cil_graph_end(CUDAGraph* graph) {
  return guard([&] { graph->capture_end(); });
}

char* cil_graph_replay(CUDAGraph* graph) {
  return guard([&] { graph->replay(); });
}

char* cil_graph_free(CUDAGraph* graph) {
  return guard([&] { delete graph; });
}
}
